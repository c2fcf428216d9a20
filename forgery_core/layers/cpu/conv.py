"""Convolution as matrix products, by the cheapest way for each shape."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
from jaxtyping import Array

from forgery_core.layers.cpu import patches, taps, unfused, winograd

# What Winograd's transforms of the tiles and of the kernel cost, measured in channel-by-channel products.
_TILE_OVERHEAD, _KERNEL_OVERHEAD = 1.5, 2000
_FEW_CHANNELS = 64


# Jitted so that the many layers of one shape are traced once.
@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def convolve(x: Array, kernel: Array, stride: int, dilation: int, stock: Callable[..., Array]) -> Array:
    """Without gradients, XLA is the faster where products would spend their time rearranging."""
    products, by_xla = (
        functools.partial(way, stride=stride, dilation=dilation) for way in (_as_products, stock)
    )
    channels = x.shape[-1]
    rearranges = stride > 1 or channels <= _FEW_CHANNELS or x.size < 2 * channels**2
    if rearranges and dilation == 1 and kernel.shape[:2] != (1, 1):
        return _with_gradients_of(products, alone=by_xla)(x, kernel)
    return products(x, kernel)


def _as_products(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    if stride > 1 or kernel.shape[:2] == (1, 1):
        return patches.convolve(x, kernel, stride, dilation)
    return _same_size(x, kernel, dilation)


def _lowering(x: Array, kernel: Array, dilation: int) -> ModuleType:
    n, height, width, _ = x.shape
    # Winograd's transforms amplify rounding errors too much for 16-bit floats.
    if kernel.shape[:2] != (3, 3) or x.dtype.itemsize < 4:
        return taps
    by_winograd = _TILE_OVERHEAD * n * winograd.products(height, width, dilation) + _KERNEL_OVERHEAD
    return winograd if by_winograd < n * taps.products(height, width, (3, 3), dilation) else taps


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
@unfused(2)
def _same_size(x: Array, kernel: Array, dilation: int) -> Array:
    return _lowering(x, kernel, dilation).convolve(x, kernel, dilation)


def _same_size_forward(x: Array, kernel: Array, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return _same_size(x, kernel, dilation), (x, kernel)


@unfused(0, sums_rows=True)
def _same_size_backward(dilation: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    dx = _same_size(dy, kernel[::-1, ::-1].swapaxes(2, 3), dilation)
    return dx, _lowering(x, kernel, dilation).kernel_gradient(x, dy, kernel.shape[:2], dilation)


_same_size.defvjp(_same_size_forward, _same_size_backward)


def _with_gradients_of(differentiable: Callable[..., Any], alone: Callable[..., Any]) -> Callable[..., Any]:
    """Joins two ways to compute one function. `alone` runs unless the result is differentiated."""
    joined = jax.custom_vjp(alone)
    joined.defvjp(functools.partial(jax.vjp, differentiable), lambda pull_back, dy: pull_back(dy))
    return joined
