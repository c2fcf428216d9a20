"""A transformer's two costly parts, with gradients written by hand."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers.cpu import product, unfused
from forgery_core.layers.cpu.patches import over_rows

Heads = Float[Array, "heads n tokens width"]


@jax.custom_vjp
def attend(query: Heads, key: Heads, value: Heads, bias: Float[Array, "n #queries keys"] | None) -> Heads:
    """One head at a time, so that its logits stay in the processor's cache. That halves the time."""
    return _attend(query, key, value, bias)[0]


def _attend(query: Heads, key: Heads, value: Heads, bias: Array | None) -> tuple[Heads, tuple]:
    def head(inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        query, key, value = inputs
        logits = _logits(query, key, bias)
        highest = logits.max(-1, keepdims=True)
        shares = jnp.exp(logits - highest)
        # Dividing after the product is half the time of a softmax, since the result is far smaller.
        total = shares.sum(-1, keepdims=True)
        return product(shares, value) / total, highest + jnp.log(total)

    mixed, log_total = lax.map(head, (query, key, value))
    return mixed, (bias, query, key, value, mixed, log_total)


def _attend_backward(saved: tuple, dy: Heads) -> tuple[Array | None, ...]:
    bias, *by_head = saved

    def head(inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        query, key, value, mixed, log_total, dy = inputs
        shares = jnp.exp(_logits(query, key, bias) - log_total)
        dlogits = shares * (product(dy, value.mT) - (dy * mixed).sum(-1, keepdims=True))
        scale = query.shape[-1] ** -0.5
        return scale * product(dlogits, key), scale * over_rows(dlogits, query), over_rows(shares, dy)

    return *lax.map(head, (*by_head, dy)), None


attend.defvjp(_attend, _attend_backward)


def _logits(query: Array, key: Array, bias: Array | None) -> Array:
    logits = product(query * query.shape[-1] ** -0.5, key.mT)
    return logits if bias is None else logits + bias


@jax.custom_vjp
def adapted(
    x: Float[Array, "rows in"],
    kernel: Float[Array, "in out"],
    down: Float[Array, "in rank"],
    up: Float[Array, "rank out"],
) -> Float[Array, "rows out"]:
    """`x @ (kernel + down @ up)`. Merging the kernel first saves two passes over the wide result."""
    return _adapted(x, kernel, down, up)[0]


def _adapted(x: Array, kernel: Array, down: Array, up: Array) -> tuple[Array, tuple[Array, ...]]:
    merged = kernel + down @ up
    return product(x, merged), (x, merged, down, up)


@unfused()
def _adapted_backward(saved: tuple[Array, ...], dy: Array) -> tuple[Array | None, ...]:
    x, merged, down, up = saved
    return product(dy, merged.T), None, over_rows(x, product(dy, up.T)), over_rows(product(x, down), dy)


adapted.defvjp(_adapted, _adapted_backward)
