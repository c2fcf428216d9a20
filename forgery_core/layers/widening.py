"""A 1x1 convolution to many more channels and its batch normalisation, without storing the product.

The statistics of `x @ kernel` follow from the mean and covariance of the narrow `x`. So the
normalisation folds into the kernel, and training keeps one wide map for each bottleneck instead of two.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from forgery_core.layers.fusion import unfused
from forgery_core.layers.norm import BatchNorm, activate
from forgery_core.layers.products import dense


def train_widening(
    x: Float[Array, "n h w in"],
    kernel: Float[Array, "in out"],
    norm: BatchNorm,
    shortcut: Float[Array, "n h w out"] | None,
    relu: bool,
) -> Float[Array, "n h w out"]:
    """Equals `norm(x @ kernel, train=True, shortcut=shortcut, relu=relu)`."""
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
    return x.T @ x


# One product, where automatic differentiation takes one for each factor.
_gram.defvjp(lambda x: (x.T @ x, x), lambda x, dgram: (x @ (dgram + dgram.T),))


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
