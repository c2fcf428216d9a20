"""The adapted localizer in PyTorch: transformers' DINOv2, PEFT's LoRA, self-similarity and the same head."""

import peft
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.torch_msed import ASPP, ConvNorm, enlarge
from benchmarks.torch_similarity import self_similarity

_WIDTH, _CLUES, _NOISE = 128, 40, 10


def with_lora(backbone: nn.Module, rank: int) -> nn.Module:
    layers = [name for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear)]
    return peft.inject_adapter_in_model(
        peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=layers), backbone
    )


class TorchAdapted(nn.Module):
    def __init__(self, size: int, train: bool) -> None:
        super().__init__()
        backbone = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
        self.backbone = with_lora(backbone, 16) if train else backbone  # Merged adapters cost nothing.
        self.project, self.clues = (
            ConvNorm(4 * backbone.config.hidden_size, _WIDTH, 1),
            ConvNorm(_CLUES, 32, 3),
        )
        self.compare, self.aspp = ConvNorm(2 * _WIDTH + 32, _WIDTH, 3), ASPP(_WIDTH, _WIDTH, (1, 3, 6))
        self.stem = nn.Sequential(ConvNorm(3, 16, 3, 2), nn.ReLU(), ConvNorm(16, 32, 3, 2), nn.ReLU())
        self.low_level = ConvNorm(_NOISE, 16, 3)
        self.refine = nn.Sequential(ConvNorm(_WIDTH + 48, 64, 3), nn.ReLU(), ConvNorm(64, 64, 3), nn.ReLU())
        self.heads = nn.ModuleList(nn.Conv2d(inputs, 1, 1) for inputs in (_WIDTH, _WIDTH + 48, 64))
        self.grid = grid = size // 14
        self.register_buffer("noise", torch.randn(1, _NOISE, 3 * grid, 3 * grid))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        n, pixels = len(images), (images / 64 - 2).permute(0, 3, 1, 2)
        hidden = self.backbone(pixels, output_hidden_states=True).hidden_states
        taps = [self.backbone.layernorm(layer[:, 1:]) for layer in hidden[3::3]]
        alike, places = self_similarity(images, taps[:3])
        x, noise = self.project(self._as_map(torch.cat(taps, -1))).relu_(), self.noise.expand(n, -1, -1, -1)
        by_cell = [functional.avg_pool2d(noise, 3), -functional.max_pool2d(-noise, 3)]
        clue = self.clues(torch.cat([self._as_map(alike), *by_cell], 1)).relu_()
        twins = self._as_map(x.flatten(2).mT[torch.arange(n, device=x.device)[:, None], places])
        coarse = self.aspp(self.compare(torch.cat([x, twins, clue], 1)).relu_())
        edges, grain = self.stem(pixels), self.low_level(noise).relu_()
        joined = torch.cat([enlarge(coarse, edges), edges, enlarge(grain, edges)], 1)
        return (
            self.heads[0](coarse),
            self.heads[1](joined),
            enlarge(self.heads[2](self.refine(joined)), pixels),
        )

    def _as_map(self, cells: Tensor) -> Tensor:
        return cells.unflatten(1, (self.grid, self.grid)).permute(0, 3, 1, 2)
