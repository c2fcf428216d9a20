"""Convolution as one matrix product per kernel tap, over only the pixels whose tap lands in the map.

At ASPP's rates most taps land in the padding, so this skips much of the work.
"""

import functools
import operator
from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import Array, Float

from forgery_core.layers.cpu import product, unfused
from forgery_core.layers.cpu.patches import over_rows

# Top, bottom, left and right.
_Window = tuple[int, int, int, int]


def products(height: int, width: int, size: tuple[int, int], dilation: int) -> int:
    """How many channel-by-channel products one image takes."""
    windows = (source for _, source, _ in _taps(height, width, size, dilation))
    return sum((bottom - top) * (right - left) for top, bottom, left, right in windows)


def convolve(
    x: Float[Array, "n h w in"], kernel: Float[Array, "kh kw in out"], dilation: int
) -> Float[Array, "n h w out"]:
    """Convolves at stride 1, keeping the size."""
    n, height, width, _ = x.shape
    parts = []
    for tap, source, (top, bottom, left, right) in _taps(height, width, kernel.shape[:2], dilation):
        part = _tap_product(x, kernel[tap], source).reshape(n, bottom - top, right - left, -1)
        parts.append(jnp.pad(part, [(0, 0), (top, height - bottom), (left, width - right), (0, 0)]))
    return functools.reduce(operator.add, parts)


def kernel_gradient(
    x: Float[Array, "n h w in"], dy: Float[Array, "n h w out"], size: tuple[int, int], dilation: int
) -> Float[Array, "kh kw in out"]:
    """The gradient of `convolve` with respect to its kernel."""
    _, height, width, inputs = x.shape
    gradients = {
        tap: _tap_gradient(x, dy, source, target)
        for tap, source, target in _taps(height, width, size, dilation)
    }
    unused = jnp.zeros((inputs, dy.shape[-1]), x.dtype)
    every_tap = [gradients.get((i, j), unused) for i in range(size[0]) for j in range(size[1])]
    return jnp.stack(every_tap).reshape(*size, *unused.shape)


# These two stand apart so that one window at a time is copied out of a wide map.
@unfused(2)
def _tap_product(x: Array, matrix: Array, source: _Window) -> Array:
    return product(_rows(x, source), matrix)


@unfused(2, 3, sums_rows=True)
def _tap_gradient(x: Array, dy: Array, source: _Window, target: _Window) -> Array:
    return over_rows(_rows(x, source), _rows(dy, target))


def _rows(x: Array, window: _Window) -> Array:
    top, bottom, left, right = window
    return x[:, top:bottom, left:right].reshape(-1, x.shape[-1])


def _taps(
    height: int, width: int, size: tuple[int, ...], dilation: int
) -> Iterator[tuple[tuple[int, int], _Window, _Window]]:
    """Yields each tap that reaches the map, the window that it reads and the window that it adds to."""
    for i, source_rows, target_rows in _overlaps(height, size[0], dilation):
        for j, source_columns, target_columns in _overlaps(width, size[1], dilation):
            yield (i, j), source_rows + source_columns, target_rows + target_columns


def _overlaps(
    length: int, size: int, dilation: int
) -> Iterator[tuple[int, tuple[int, int], tuple[int, int]]]:
    for tap in range(size):
        shift = (tap - size // 2) * dilation
        start, stop = max(0, -shift), min(length, length - shift)
        if start < stop:
            yield tap, (start + shift, stop + shift), (start, stop)
