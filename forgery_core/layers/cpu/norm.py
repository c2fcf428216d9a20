"""Batch normalisation in few passes over the map, with gradients written by hand."""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers.cpu import product, unfused
from forgery_core.layers.cpu.patches import dense, over_rows

if TYPE_CHECKING:
    from forgery_core.layers.norm import BatchNorm

# Centring first costs a copy of the map, so it is kept for a few values, which may be nearly equal.
_FEW_VALUES = 1024


def activate(y: Array, shortcut: Array | None, relu: bool) -> Array:
    y = y if shortcut is None else y + shortcut
    # Unlike `maximum` on a CPU, this lets a NaN through to where it is noticed.
    return jnp.where(y <= 0, 0, y) if relu else y


@unfused(5)
def apply(x: Array, mean: Array, gain: Array, bias: Array, shortcut: Array | None, relu: bool) -> Array:
    return activate((x - mean) * gain + bias, shortcut, relu).astype(x.dtype)


def _centred_dot(x: Array, mean: Array, other: Array, other_sum: Array) -> Array:
    """The sum over rows of (x - mean) * other."""
    other = other.astype(jnp.float32)
    if len(x) < _FEW_VALUES:
        return ((x - mean) * (other - other_sum / len(x))).sum(0)
    return (x * other).sum(0) - mean * other_sum


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def normalize(
    x: Array, scale: Array, bias: Array, shortcut: Array | None, relu: bool, epsilon: float
) -> tuple[Array, ...]:
    mean = x.mean(0, dtype=jnp.float32)
    var = jnp.maximum(_centred_dot(x, mean, x, mean * len(x)) / len(x), 0)
    return apply(x, mean, scale * lax.rsqrt(var + epsilon), bias, shortcut, relu), mean, var


def _normalize_forward(
    x: Array, scale: Array, bias: Array, shortcut: Array | None, relu: bool, epsilon: float
) -> tuple[tuple[Array, ...], tuple]:
    y, mean, var = normalize(x, scale, bias, shortcut, relu, epsilon)
    return (y, mean, var), (x, scale, mean, var, y if relu else None, None if shortcut is None else ())


def _normalize_backward(
    relu: bool, epsilon: float, saved: tuple, cotangents: tuple[Array, ...]
) -> tuple[Array | None, ...]:
    """Two sums and one pass; automatic differentiation keeps and reads more."""
    x, scale, mean, var, y, shortcut, dy = lax.optimization_barrier((*saved, cotangents[0]))
    if relu:
        dy = jnp.where(y > 0, dy, 0)
    inverse_std = lax.rsqrt(var + epsilon)
    dbias = dy.sum(0, dtype=jnp.float32)
    dscale = _centred_dot(x, mean, dy, dbias) * inverse_std
    dx = _input_gradient(x, dy, mean, dbias / len(x), dscale * inverse_std / len(x), scale * inverse_std)
    return dx, dscale, dbias, None if shortcut is None else dy


@unfused()
def _input_gradient(x: Array, dy: Array, mean: Array, offset: Array, slope: Array, gain: Array) -> Array:
    return ((dy - offset - (x - mean) * slope) * gain).astype(x.dtype)


normalize.defvjp(_normalize_forward, _normalize_backward)


def widens(x: Float[Array, "n h w in"], kernel: Float[Array, "kh kw in out"], stride: int) -> bool:
    """Whether the input's covariance is cheap beside the product, and precise enough."""
    size, _, inputs, outputs = kernel.shape
    return x.dtype.itemsize >= 4 and size == stride == 1 and 4 * inputs <= outputs <= x.size // inputs


def train_widening(
    x: Float[Array, "n h w in"],
    kernel: Float[Array, "in out"],
    norm: "BatchNorm",
    shortcut: Float[Array, "n h w out"] | None,
    relu: bool,
) -> Float[Array, "n h w out"]:
    """Equals `norm(x @ kernel, train=True, shortcut=shortcut, relu=relu)`, without storing the product.

    The statistics of `x @ kernel` follow from the mean and covariance of the narrow `x`. So the
    normalisation folds into the kernel, and training keeps one wide map for each bottleneck instead of two.
    """
    rows, shortcut = jax.tree.map(lambda map_: map_.reshape(-1, map_.shape[-1]), (x, shortcut))
    input_mean = rows.mean(0)
    covariance = _gram(rows) / len(rows) - jnp.outer(input_mean, input_mean)
    mean, var = input_mean @ kernel, jnp.maximum(((covariance @ kernel) * kernel).sum(0), 0)
    norm.track(mean, var, len(rows))
    gain = norm.gain(var)
    y = _shift(dense(rows, kernel * gain), norm.bias[...] - mean * gain, shortcut, relu)
    return y.reshape(*x.shape[:3], -1)


@jax.custom_vjp
def _gram(x: Array) -> Array:
    return over_rows(x, x)


# One product, where automatic differentiation takes one for each factor.
_gram.defvjp(lambda x: (_gram(x), x), lambda x, dgram: (product(x, dgram + dgram.T),))


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
@unfused(3)
def _shift(y: Array, offset: Array, shortcut: Array | None, relu: bool) -> Array:
    return activate(y + offset, shortcut, relu)


def _shift_forward(y: Array, offset: Array, shortcut: Array | None, relu: bool) -> tuple[Array, tuple]:
    y = _shift(y, offset, shortcut, relu)
    return y, (y if relu else None, None if shortcut is None else ())


def _shift_backward(relu: bool, saved: tuple, dy: Array) -> tuple[Array | None, ...]:
    y, shortcut = saved
    dy = jnp.where(y > 0, dy, 0) if relu else dy
    return dy, dy.sum(0), None if shortcut is None else dy


_shift.defvjp(_shift_forward, _shift_backward)
