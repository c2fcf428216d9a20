"""ImageNet weights for `ResNet`, from timm's repositories on the Hugging Face hub."""

from collections.abc import Iterator, Mapping

import huggingface_hub
import numpy as np
import safetensors.numpy

from forgery_core.backbones.resnet import ResNet
from forgery_core.errors import UserError
from forgery_core.weights import assign

_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def load_imagenet(resnet: ResNet) -> None:
    """Replaces the network's weights with timm's, downloaded once into the hub's cache."""
    repository = f"timm/resnet{resnet.depth}.a1_in1k"
    try:
        path = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        raise UserError(
            f"Could not fetch the ImageNet weights {repository} from the Hugging Face hub"
            f" ({type(error).__name__}). Run `hf download {repository} model.safetensors` on a machine that"
            " reaches it and copy its cache here, or start from random weights with --config.imagenet=False."
        ) from error
    load_pytorch_state(resnet, safetensors.numpy.load_file(path))


def load_pytorch_state(resnet: ResNet, state: Mapping[str, np.ndarray]) -> None:
    """Loads tensors named and laid out as in timm and torchvision. The classifier is left out."""
    tensors = {}
    for ours, conv, norm in _unit_names(resnet):
        tensors[f"{ours}.conv.kernel"] = state[f"{conv}.weight"].transpose(2, 3, 1, 0)
        tensors |= {f"{ours}.norm.{name}": state[f"{norm}.{theirs}"] for name, theirs in _NORM_NAMES.items()}
    assign(resnet, tensors)


def _unit_names(resnet: ResNet) -> Iterator[tuple[str, str, str]]:
    """Yields our name for each `ConvNorm`, with PyTorch's names for its two halves."""
    yield "stem", "conv1", "bn1"
    for s, stage in enumerate(resnet.stages):
        for b, block in enumerate(stage):
            ours, theirs = f"stages.{s}.{b}", f"layer{s + 1}.{b}"
            for u in range(len(block.units)):
                yield f"{ours}.units.{u}", f"{theirs}.conv{u + 1}", f"{theirs}.bn{u + 1}"
            if block.shortcut is not None:
                yield f"{ours}.shortcut", f"{theirs}.downsample.0", f"{theirs}.downsample.1"
