"""Strided windows as slices, for convolution and pooling whose gradients are fast on a CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers.products import dense


def convolve(
    x: Float[Array, "n h w in"], kernel: Float[Array, "kh kw in out"], stride: int, dilation: int
) -> Float[Array, "n h/stride w/stride out"]:
    """Convolves by laying each output pixel's patch in a row of one matrix."""
    for axis in (2, 1):
        x = jnp.concatenate(_shifted(x, axis, kernel.shape[axis - 1], stride, dilation, fill=0.0), axis=-1)
    y = dense(x.reshape(-1, x.shape[-1]), kernel.reshape(x.shape[-1], -1))
    return y.reshape(*x.shape[:3], -1)


def max_pool(x: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 c"]:
    """ResNet's 3x3 max pooling at stride 2."""
    pool = jax.custom_jvp(_pool_windows)
    pool.defjvp(functools.partial(jax.jvp, _pool_slices))
    return pool(x) if jax.default_backend() == "cpu" else _pool_windows(x)


def _pool_windows(x: Array) -> Array:
    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def _pool_slices(x: Array) -> Array:
    for axis in (1, 2):
        x = functools.reduce(jnp.maximum, _shifted(x, axis, size=3, stride=2, dilation=1, fill=-jnp.inf))
    return x


def _shifted(x: Array, axis: int, size: int, stride: int, dilation: int, fill: float) -> list[Array]:
    """What each tap of a centred window sees along one axis."""
    length, reach = x.shape[axis], dilation * (size // 2)
    count = -(-length // stride)
    groups = count + 2 * reach // stride
    margins = [(0, 0, 0)] * x.ndim
    margins[axis] = (reach, groups * stride - length - reach, 0)
    # A reshape stands in for strided slices, whose gradient is a slow interior padding.
    x = lax.pad(x, jnp.array(fill, x.dtype), margins)
    phases = jnp.unstack(x.reshape(*x.shape[:axis], groups, stride, *x.shape[axis + 1 :]), axis=axis + 1)
    offsets = (divmod(tap * dilation, stride) for tap in range(size))
    return [lax.slice_in_dim(phases[phase], start, start + count, axis=axis) for start, phase in offsets]
