"""Batch normalisation with PyTorch's running statistics."""

import functools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers.fusion import unfused

_EPSILON = 1e-5
# Flax's default of 0.99 lags so far behind that a short run evaluates badly.
_MOMENTUM = 0.9
# Centring first costs a copy of the map, so it is kept for a few values, which may be nearly equal.
_FEW_VALUES = 1024


class BatchNorm(nnx.Module):
    """Normalises each channel. Under a sharded batch the statistics are those of the whole batch."""

    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(jnp.ones(channels))
        self.bias = nnx.Param(jnp.zeros(channels))
        self.mean = nnx.BatchStat(jnp.zeros(channels))
        self.var = nnx.BatchStat(jnp.ones(channels))
        self.epsilon = _EPSILON

    def __call__(
        self,
        x: Float[Array, "n h w c"],
        *,
        train: bool,
        shortcut: Float[Array, "n h w c"] | None = None,
        relu: bool = False,
    ) -> Float[Array, "n h w c"]:
        """Adding a `shortcut` and then applying `relu` happen in the same pass over the map."""
        count = math.prod(x.shape[:-1])
        rows, shortcut = jax.tree.map(lambda map_: map_.reshape(count, -1), (x, shortcut))
        scale, bias = self.scale[...], self.bias[...]
        # A single value, as after image pooling in a batch of one, would normalise to a constant.
        if not train or count == 1:
            y = _apply(rows, self.mean[...], self.gain(self.var[...]), bias, shortcut, relu)
        else:
            y, mean, var = _normalize(rows, scale, bias, shortcut, relu, self.epsilon)
            self.track(mean, var, count)
        return y.reshape(x.shape)

    def gain(self, var: Float[Array, " c"]) -> Float[Array, " c"]:
        return self.scale[...] * lax.rsqrt(var + self.epsilon)

    def track(self, mean: Float[Array, " c"], var: Float[Array, " c"], count: int) -> None:
        """Moves the running statistics towards those of `count` values."""
        self.mean.set_value(_follow(self.mean.get_value(), mean, 1.0))
        self.var.set_value(_follow(self.var.get_value(), var, count / (count - 1)))


# Jitted so that the many layers of one width are traced once.
@functools.partial(jax.jit, static_argnums=2)
def _follow(running: Array, measured: Array, correction: float) -> Array:
    return _MOMENTUM * running + (1 - _MOMENTUM) * lax.stop_gradient(measured * correction)


def activate(y: Array, shortcut: Array | None, relu: bool) -> Array:
    y = y if shortcut is None else y + shortcut
    # Unlike `maximum` on a CPU, this lets a NaN through to where it is noticed.
    return jnp.where(y <= 0, 0, y) if relu else y


@unfused(5)
def _apply(x: Array, mean: Array, gain: Array, bias: Array, shortcut: Array | None, relu: bool) -> Array:
    return activate((x - mean) * gain + bias, shortcut, relu).astype(x.dtype)


def _centred_dot(x: Array, mean: Array, other: Array, other_sum: Array) -> Array:
    """The sum over rows of (x - mean) * other."""
    other = other.astype(jnp.float32)
    if len(x) < _FEW_VALUES:
        return ((x - mean) * (other - other_sum / len(x))).sum(0)
    return (x * other).sum(0) - mean * other_sum


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _normalize(
    x: Array, scale: Array, bias: Array, shortcut: Array | None, relu: bool, epsilon: float
) -> tuple[Array, ...]:
    mean = x.mean(0, dtype=jnp.float32)
    var = jnp.maximum(_centred_dot(x, mean, x, mean * len(x)) / len(x), 0)
    return _apply(x, mean, scale * lax.rsqrt(var + epsilon), bias, shortcut, relu), mean, var


def _normalize_forward(
    x: Array, scale: Array, bias: Array, shortcut: Array | None, relu: bool, epsilon: float
) -> tuple[tuple[Array, ...], tuple]:
    y, mean, var = _normalize(x, scale, bias, shortcut, relu, epsilon)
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


_normalize.defvjp(_normalize_forward, _normalize_backward)
