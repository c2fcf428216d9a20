"""DINOv2 (Oquab et al., 2023), a self-supervised vision transformer, and LoRA (Hu et al., 2021) on it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Real

from forgery_core.backbones.resnet import PIXEL_MEAN, PIXEL_STD, standardize
from forgery_core.layers import cpu
from forgery_core.layers.functional import attention, linear, rematerialised, traced_once

PATCH = 14

_HEAD_WIDTH, _EPSILON = 64, 1e-6
_LINEARS = ("query", "key", "value", "out", "fc1", "fc2")
_CUBIC = -0.75  # PyTorch's bicubic kernel, which the positions were trained with. JAX's has -0.5.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The defaults are ViT-S."""

    width: int = 384
    layers: int = 12
    trained_grid: int = 37


class Adapter(nnx.Module):
    """Adds `down @ up` to a layer's kernel. It starts at zero."""

    def __init__(self, layer: nnx.Linear, rank: int, *, rngs: nnx.Rngs) -> None:
        self.down = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), (layer.in_features, rank)))
        self.up = nnx.Param(jnp.zeros((rank, layer.out_features)))


class Block(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.norm1, self.norm2 = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        self.query, self.key, self.value, self.out = (nnx.Linear(width, width, rngs=rngs) for _ in range(4))
        self.fc1, self.fc2 = nnx.Linear(width, 4 * width, rngs=rngs), nnx.Linear(4 * width, width, rngs=rngs)
        self.layer_scale1, self.layer_scale2 = (nnx.Param(jnp.ones(width)) for _ in range(2))
        self.adapters: nnx.Dict = nnx.Dict()
        self.dtype = "float32"

    def __call__(
        self,
        x: Float[Array, "n tokens width"],
        mask: Bool[Array, "n tokens tokens"] | None = None,
        _train: bool = False,
    ) -> Float[Array, "n tokens width"]:
        """The residual stream stays in float32."""

        def layer(name: str, rows: Array | Partial) -> tuple[Array, Array]:
            """The product and the bias, which is added in the pass that follows."""
            own, adapter = getattr(self, name), self.adapters.get(name)
            low_rank = (adapter.down[...], adapter.up[...]) if adapter else None
            kernel, bias, low_rank = jax.tree.map(
                lambda tensor: tensor.astype(self.dtype), (own.kernel[...], own.bias[...], low_rank)
            )
            return linear(rows, kernel, low_rank), bias

        shape, x = x.shape, x.reshape(-1, x.shape[-1])
        normed = _normalized(x, self.norm1).astype(self.dtype)
        query, key, value = (jnp.add(*layer(name, normed)).reshape(shape) for name in _LINEARS[:3])
        mixed = attention(query, key, value, shape[-1] // _HEAD_WIDTH, mask).reshape(x.shape)
        x = _add(x, self.layer_scale1[...], *layer("out", mixed))
        hidden = Partial(_gelu, *layer("fc1", _normalized(x, self.norm2).astype(self.dtype)))
        return _add(x, self.layer_scale2[...], *layer("fc2", hidden)).reshape(shape)


class DINOv2(nnx.Module):
    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        self.architecture, width = architecture, architecture.width
        self.patches = nnx.Conv(3, width, (PATCH, PATCH), PATCH, rngs=rngs)
        self.class_token = nnx.Param(jnp.zeros((1, 1, width)))
        self.positions = nnx.Param(jnp.zeros((1, 1 + architecture.trained_grid**2, width)))
        self.blocks = nnx.List([Block(width, rngs=rngs) for _ in range(architecture.layers)])
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.remat = False

    def adapt(self, rank: int, *, rngs: nnx.Rngs) -> None:
        """Gives every linear layer an `Adapter`. Their paths, and no others, have `adapters` in them."""
        for block in self.blocks:
            block.adapters.update({name: Adapter(getattr(block, name), rank, rngs=rngs) for name in _LINEARS})

    def merge(self) -> None:
        """Folds the adapters into their layers, so that they cost nothing in prediction."""
        for block in self.blocks:
            for name, adapter in block.adapters.items():
                kernel = getattr(block, name).kernel
                kernel.set_value(_merged(kernel[...], adapter.down[...], adapter.up[...]))
            block.adapters = nnx.Dict()

    def __call__(
        self, images: Real[Array, "n h w 3"], mask: Bool[Array, "n tokens tokens"] | None = None
    ) -> list[Float[Array, "n h/14 w/14 width"]]:
        """Each block's patch tokens, after the last normalisation. Images are RGB in 0..255.

        A row of `mask` says which tokens one may attend to. The class token comes first.
        """
        n, rows, columns = len(images), images.shape[1] // PATCH, images.shape[2] // PATCH
        squares = standardize(images, PIXEL_MEAN, PIXEL_STD).reshape(n, rows, PATCH, columns, -1)
        x = self._embedded(squares.swapaxes(2, 3).reshape(n, rows, columns, -1))
        side = self.architecture.trained_grid
        own, grid = self.positions[0, :1], self.positions[0, 1:].reshape(side, side, -1)
        x += jnp.einsum("ri,ijc,sj->rsc", _bicubic(side, rows), grid, _bicubic(side, columns))
        first = jnp.broadcast_to(self.class_token[...] + own, (n, 1, x.shape[-1]))
        x = jnp.concatenate([first, x.reshape(n, rows * columns, -1)], axis=1)
        outputs = []
        for block in self.blocks:
            x = rematerialised(block, x, mask, True) if self.remat else traced_once(block, x, mask)
            outputs.append(_normalized(x, self.norm)[:, 1:].reshape(n, rows, columns, -1))
        return outputs

    def _embedded(self, squares: Float[Array, "*cells pixels"]) -> Float[Array, "*cells width"]:
        """As a product, which is three times as fast on a CPU as XLA's convolution."""
        assert self.patches.bias is not None
        return squares @ self.patches.kernel[...].reshape(squares.shape[-1], -1) + self.patches.bias[...]


def _bicubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None].astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    shares = np.where(d <= 1, ((_CUBIC + 2) * d - _CUBIC - 3) * d**2 + 1, _CUBIC * (d - 1) * (d - 2) ** 2)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return matrix


def _normalized(x: Array, norm: nnx.LayerNorm) -> Array:
    assert norm.scale is not None and norm.bias is not None
    return _layer_norm(x, norm.scale[...], norm.bias[...])


@cpu.apart
def _layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + _EPSILON) * scale + bias


@cpu.apart
def _gelu(y: Array, bias: Array) -> Array:
    x = y + bias
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


@cpu.apart
def _add(x: Array, gain: Array, y: Array, bias: Array) -> Array:
    return x + gain * (y + bias)


@jax.jit
def _merged(kernel: Array, down: Array, up: Array) -> Array:
    return kernel + jnp.matmul(down, up, precision="highest")
