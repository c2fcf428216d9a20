"""Dense products, and strided windows as slices, in the forms whose gradients XLA runs fastest."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers.cpu import product, unfused


def over_rows(
    x: Float[Array, "*batch rows in"], dy: Float[Array, "*batch rows out"]
) -> Float[Array, "*batch in out"]:
    """`x.T @ dy`, a kernel's gradient. XLA takes almost twice as long if it transposes the wider one."""
    if x.shape[-1] > dy.shape[-1]:
        return lax.optimization_barrier(product(dy.mT, x)).mT
    return product(x.mT, dy)


@jax.custom_vjp
def dense(x: Float[Array, "rows in"], kernel: Float[Array, "in out"]) -> Float[Array, "rows out"]:
    return product(x, kernel)


def _dense_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return product(x, kernel), (x, kernel)


@unfused(sums_rows=True)
def _dense_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return product(dy, kernel.T), over_rows(x, dy)


dense.defvjp(_dense_forward, _dense_backward)


def convolve(
    x: Float[Array, "n h w in"], kernel: Float[Array, "kh kw in out"], stride: int, dilation: int
) -> Float[Array, "n h/stride w/stride out"]:
    """Convolves by laying each output pixel's patch in a row of one matrix."""
    for axis in (2, 1):
        x = jnp.concatenate(_shifted(x, axis, kernel.shape[axis - 1], stride, dilation, fill=0.0), axis=-1)
    y = dense(x.reshape(-1, x.shape[-1]), kernel.reshape(x.shape[-1], -1))
    return y.reshape(*x.shape[:3], -1)


def with_sliced_gradient(max_pool: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """For 3x3 max pooling at stride 2."""
    pool = jax.custom_jvp(max_pool)
    pool.defjvp(functools.partial(jax.jvp, _pool_slices))
    return pool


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
