"""Convolution as one matrix product per kernel tap, over only the pixels whose tap lands in the map.

At ASPP's rates most taps land in the padding, so this skips much of the work.
"""

import functools
import operator
from collections.abc import Iterator

import jax.numpy as jnp
from jaxtyping import Array, Float

_Window = tuple[slice, slice, slice]


def products(height: int, width: int, size: tuple[int, int], dilation: int) -> int:
    """How many channel-by-channel products one image takes."""
    return sum(
        (rows.stop - rows.start) * (columns.stop - columns.start)
        for _, (_, rows, columns), _ in _taps(height, width, size, dilation)
    )


def convolve(
    x: Float[Array, "n h w in"], kernel: Float[Array, "kh kw in out"], dilation: int
) -> Float[Array, "n h w out"]:
    """Convolves at stride 1, keeping the size."""
    n, height, width, channels = x.shape
    parts = []
    for tap, source, (_, rows, columns) in _taps(height, width, (kernel.shape[0], kernel.shape[1]), dilation):
        part = (x[source].reshape(-1, channels) @ kernel[tap]).reshape(*x[source].shape[:3], -1)
        margins = [(0, 0), (rows.start, height - rows.stop), (columns.start, width - columns.stop), (0, 0)]
        parts.append(jnp.pad(part, margins))
    return functools.reduce(operator.add, parts)


def kernel_gradient(
    x: Float[Array, "n h w in"], dy: Float[Array, "n h w out"], size: tuple[int, int], dilation: int
) -> Float[Array, "kh kw in out"]:
    """The gradient of `convolve` with respect to its kernel."""
    _, height, width, inputs = x.shape
    outputs = dy.shape[-1]
    gradients = {
        tap: x[source].reshape(-1, inputs).T @ dy[target].reshape(-1, outputs)
        for tap, source, target in _taps(height, width, size, dilation)
    }
    unused = jnp.zeros((inputs, outputs), x.dtype)
    every_tap = [gradients.get((i, j), unused) for i in range(size[0]) for j in range(size[1])]
    return jnp.stack(every_tap).reshape(*size, inputs, outputs)


def _taps(
    height: int, width: int, size: tuple[int, int], dilation: int
) -> Iterator[tuple[tuple[int, int], _Window, _Window]]:
    """Yields each tap that reaches the map, the window that it reads and the window that it adds to."""
    for i, source_rows, target_rows in _overlaps(height, size[0], dilation):
        for j, source_columns, target_columns in _overlaps(width, size[1], dilation):
            yield (
                (i, j),
                (slice(None), source_rows, source_columns),
                (slice(None), target_rows, target_columns),
            )


def _overlaps(length: int, size: int, dilation: int) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(size):
        shift = (tap - size // 2) * dilation
        start, stop = max(0, -shift), min(length, length - shift)
        if start < stop:
            yield tap, slice(start + shift, stop + shift), slice(start, stop)
