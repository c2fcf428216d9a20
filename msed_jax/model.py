"""MSED (Yu, Zhou and Li, 2021): a dilated ResNet, ASPP, a decoder and three supervised heads."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, Real

from forgery_core.backbones.resnet import BLOCKS_PER_STAGE, PIXEL_MEAN, PIXEL_STD, ResNet, standardize
from forgery_core.errors import UserError
from forgery_core.layers.conv import Conv, ConvMethod
from forgery_core.layers.conv_norm import ConvNorm
from forgery_core.layers.dropout import dropout

_ASPP_RATES = {8: (12, 24, 36), 16: (6, 12, 18)}
_LOW_LEVEL_CHANNELS = 48


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that weights depend on. The defaults are the paper's network."""

    depth: int = 101
    output_stride: int = 8
    width: int = 256
    """Channels of each ASPP branch and of the decoder."""
    pixel_mean: tuple[float, ...] = PIXEL_MEAN
    pixel_std: tuple[float, ...] = PIXEL_STD

    def __post_init__(self) -> None:
        if self.depth not in BLOCKS_PER_STAGE:
            raise UserError(f"The ResNet's depth is one of {list(BLOCKS_PER_STAGE)}, not {self.depth}.")
        if self.output_stride not in _ASPP_RATES:
            raise UserError(f"The output stride is one of {list(_ASPP_RATES)}, not {self.output_stride}.")
        if self.width < 1:
            raise UserError(f"The width must be positive, not {self.width}.")


class Logits(NamedTuple):
    """The three heads, each at its own resolution. `final` is the prediction."""

    encoder: Float[Array, "n h/stride w/stride"]
    decoder: Float[Array, "n h/4 w/4"]
    final: Float[Array, "n h w"]


class ASPP(nnx.Module):
    """Atrous spatial pyramid pooling: a 1x1 branch, three dilated 3x3 branches and the image's mean."""

    def __init__(
        self, inputs: int, width: int, rates: tuple[int, ...], *, method: ConvMethod, rngs: nnx.Rngs
    ) -> None:
        dilated = [ConvNorm(inputs, width, 3, dilation=rate, method=method, rngs=rngs) for rate in rates]
        self.branches = nnx.List([ConvNorm(inputs, width, 1, method=method, rngs=rngs), *dilated])
        self.pooled = ConvNorm(inputs, width, 1, method=method, rngs=rngs)
        self.project = ConvNorm((len(rates) + 2) * width, width, 1, method=method, rngs=rngs)

    def __call__(self, x: Float[Array, "n h w in"], *, train: bool) -> Float[Array, "n h w width"]:
        branches = [branch(x, train=train) for branch in self.branches]
        pooled = self.pooled(x.mean((1, 2), keepdims=True), train=train)
        x = jnp.concatenate([*branches, jnp.broadcast_to(pooled, branches[0].shape)], axis=-1)
        return self.project(x, train=train)


class MSED(nnx.Module):
    """Maps RGB images in 0..255, of any size, to logits of each pixel being forged."""

    def __init__(
        self,
        architecture: Architecture,
        *,
        method: ConvMethod = "auto",
        dtype: str = "float32",
        remat: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        def head(inputs: int) -> Conv:
            init = nnx.initializers.normal(0.01)
            return Conv(inputs, 1, 1, use_bias=True, method=method, kernel_init=init, rngs=rngs)

        self.architecture, self.dtype = architecture, dtype
        stride, width = architecture.output_stride, architecture.width
        joined = width + _LOW_LEVEL_CHANNELS
        self.backbone = ResNet(
            architecture.depth, output_stride=stride, method=method, remat=remat, rngs=rngs
        )
        self.aspp = ASPP(self.backbone.channels[-1], width, _ASPP_RATES[stride], method=method, rngs=rngs)
        self.low_level = ConvNorm(self.backbone.channels[0], _LOW_LEVEL_CHANNELS, 1, method=method, rngs=rngs)
        self.refine = nnx.List(
            [ConvNorm(inputs, width, 3, method=method, rngs=rngs) for inputs in (joined, width)]
        )
        self.encoder_head, self.decoder_head, self.final_head = head(width), head(joined), head(width)

    def start_at(self, probability: float) -> None:
        """Sets the heads' biases to this guess.

        If they start too high, every feature learns to vote against forgery, and since features cannot
        be negative, no pixel can then rise above the bias.
        """
        for head in (self.encoder_head, self.decoder_head, self.final_head):
            head.bias = nnx.Param(jnp.full(1, math.log(probability / (1 - probability))))

    def __call__(
        self, images: Real[Array, "n h w 3"], *, train: bool = False, dropout_key: PRNGKeyArray | None = None
    ) -> Logits:
        """`train` uses and tracks the batch's statistics. Dropout applies when it has a key."""
        keys = [None] * 3 if dropout_key is None else list(jax.random.split(dropout_key, 3))
        pixels = standardize(images, self.architecture.pixel_mean, self.architecture.pixel_std)
        features = self.backbone(pixels.astype(self.dtype), train=train)
        encoded = dropout(self.aspp(features[-1], train=train), 0.5, keys[0])

        low_level = self.low_level(features[0], train=train)
        joined = jnp.concatenate([_upsample(encoded, like=low_level), low_level], axis=-1)
        refined = dropout(self.refine[0](joined, train=train), 0.5, keys[1])
        refined = dropout(self.refine[1](refined, train=train), 0.1, keys[2])

        return Logits(
            encoder=self.encoder_head(encoded)[..., 0].astype(jnp.float32),
            decoder=self.decoder_head(joined)[..., 0].astype(jnp.float32),
            # A 1x1 head commutes with upsampling, so only one channel is enlarged.
            final=_upsample(self.final_head(refined).astype(jnp.float32), like=images)[..., 0],
        )


def _upsample(x: Float[Array, "n h w c"], like: Real[Array, "n h2 w2 _"]) -> Float[Array, "n h2 w2 c"]:
    return jax.image.resize(x, (*like.shape[:3], x.shape[-1]), "bilinear", antialias=False)
