"""Dropout as a pure function."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32


def dropout(x: Float[Array, "*shape"], rate: float, key: PRNGKeyArray | None) -> Float[Array, "*shape"]:
    """Zeroes a share `rate` of the values and scales up the rest. Without a key it does nothing."""
    if key is None:
        return x
    # A keyed hash of each position fuses into one pass; on a CPU, `bernoulli` is a loop over whole maps.
    draws = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape)
    for word in jax.random.bits(key, (2,), jnp.uint32):
        draws = _scramble(draws ^ word)
    return jnp.where(draws >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def _scramble(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)
