"""Batch normalisation with PyTorch's running statistics."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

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

    def __call__(self, x: Float[Array, "n h w c"], *, train: bool) -> Float[Array, "n h w c"]:
        count = math.prod(x.shape[:-1])
        # A single value, as after image pooling in a batch of one, would normalise to a constant.
        if not train or count == 1:
            gain = self.scale[...] * lax.rsqrt(self.var[...] + _EPSILON)
            return (x * gain + (self.bias[...] - self.mean[...] * gain)).astype(x.dtype)
        y, mean, var = _normalize(x.reshape(count, -1), self.scale[...], self.bias[...])
        mean, unbiased = lax.stop_gradient((mean, var * count / (count - 1)))
        self.mean[...] = _MOMENTUM * self.mean[...] + (1 - _MOMENTUM) * mean
        self.var[...] = _MOMENTUM * self.var[...] + (1 - _MOMENTUM) * unbiased
        return y.reshape(x.shape)


def _centred_dot(x: Array, mean: Array, other: Array, other_sum: Array) -> Array:
    """The sum over rows of (x - mean) * other."""
    other = other.astype(jnp.float32)
    if len(x) < _FEW_VALUES:
        return ((x - mean) * (other - other_sum / len(x))).sum(0)
    return (x * other).sum(0) - mean * other_sum


@jax.custom_vjp
def _normalize(x: Array, scale: Array, bias: Array) -> tuple[Array, Array, Array]:
    mean = x.mean(0, dtype=jnp.float32)
    var = jnp.maximum(_centred_dot(x, mean, x, mean * len(x)) / len(x), 0)
    y = (x - mean) * (scale * lax.rsqrt(var + _EPSILON)) + bias
    return y.astype(x.dtype), mean, var


def _normalize_forward(x: Array, scale: Array, bias: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    y, mean, var = _normalize(x, scale, bias)
    return (y, mean, var), (x, scale, mean, var)


def _normalize_backward(
    saved: tuple[Array, ...], cotangents: tuple[Array, ...]
) -> tuple[Array, Array, Array]:
    """Two sums and one pass, from the input alone; automatic differentiation keeps and reads more."""
    x, scale, mean, var, dy = lax.optimization_barrier((*saved, cotangents[0]))
    inverse_std = lax.rsqrt(var + _EPSILON)
    dbias = dy.sum(0, dtype=jnp.float32)
    dscale = _centred_dot(x, mean, dy, dbias) * inverse_std
    dx = (dy - dbias / len(x) - (x - mean) * (dscale * inverse_std / len(x))) * (scale * inverse_std)
    return dx.astype(x.dtype), dscale, dbias


_normalize.defvjp(_normalize_forward, _normalize_backward)
