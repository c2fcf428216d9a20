"""A transformer's two costly parts, with gradients written by hand."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from forgery_core.layers.cpu import product, unfused
from forgery_core.layers.cpu.patches import over_rows

Heads = Float[Array, "n tokens heads width"]


@jax.custom_vjp
def attend(query: Heads, key: Heads, value: Heads, bias: Float[Array, "n #queries keys"] | None) -> Heads:
    """One head at a time, so that its logits stay in the processor's cache. That halves the time."""
    return _attend(query, key, value, bias)[0]


def _attend(query: Heads, key: Heads, value: Heads, bias: Array | None) -> tuple[Heads, tuple]:
    def head(query: Array, key: Array, value: Array) -> tuple[Array, Array]:
        logits = _logits(query, key, bias)
        highest = logits.max(-1, keepdims=True)
        shares = _shares(logits, highest)
        # Dividing after the product is half the time of a softmax, since the result is far smaller.
        total = shares.sum(-1, keepdims=True)
        return product(shares, value) / total, highest + jnp.log(total)

    mixed, log_total = _by_head(head, query, key, value)
    return mixed, (bias, query, key, value, mixed, log_total)


def _attend_backward(saved: tuple, dy: Heads) -> tuple[Array | None, ...]:
    bias, query, key, value, mixed, log_total = saved

    def head(query: Array, key: Array, value: Array, log_total: Array, dy: Array, mean: Array) -> tuple:
        shares = _shares(_logits(query, key, bias), log_total)
        dlogits = shares * (product(dy, value.mT) - mean)
        scale = query.shape[-1] ** -0.5
        return scale * product(dlogits, key), scale * over_rows(dlogits, query), over_rows(shares, dy)

    return *_by_head(head, query, key, value, log_total, dy, (dy * mixed).sum(-1, keepdims=True)), None


attend.defvjp(_attend, _attend_backward)


def _by_head(function: Callable[..., tuple[Array, ...]], *inputs: Heads) -> list[Heads]:
    """`lax.map` over the heads where they lie, which saves transposing all that goes in and comes out."""
    heads, function = inputs[0].shape[2], jax.jit(function)

    def of(head: Any) -> tuple[Array, ...]:
        return function(*(lax.dynamic_index_in_dim(x, head, 2, keepdims=False) for x in inputs))

    def add(head: Array, results: list[Heads]) -> list[Heads]:
        pairs = zip(results, of(head), strict=True)
        return [lax.dynamic_update_index_in_dim(whole, part, head, 2) for whole, part in pairs]

    blank = [jnp.zeros((*x.shape[:2], heads, x.shape[2]), x.dtype) for x in jax.eval_shape(of, 0)]
    return lax.fori_loop(0, heads, add, blank)


@unfused()
def _logits(query: Array, key: Array, bias: Array | None) -> Array:
    logits = product(query * query.shape[-1] ** -0.5, key.mT)
    return logits if bias is None else logits + bias


@unfused()
def _shares(logits: Array, offset: Array) -> Array:
    """Apart, since the library that XLA would fuse it into takes twice as long over an exponential."""
    return jnp.exp(logits - offset)


@jax.custom_vjp
def adapted(
    rows: Partial, kernel: Float[Array, "in out"], down: Float[Array, "in rank"], up: Float[Array, "rank out"]
) -> Float[Array, "rows out"]:
    """`rows() @ (kernel + down @ up)`. Merging the kernel first saves two passes over the wide result.

    The gradient calls `rows` again, so what that returns is not stored.
    """
    return _adapted(rows, kernel, down, up)[0]


def _adapted(rows: Partial, kernel: Array, down: Array, up: Array) -> tuple[Array, tuple]:
    return product(rows(), kernel + down @ up), (rows, kernel, down, up)


@unfused()
def _adapted_backward(saved: tuple, dy: Array) -> tuple[Any, ...]:
    rows, kernel, down, up = saved
    x, pull_back = jax.vjp(operator.call, rows)
    dx = product(dy, kernel.T + up.T @ down.T)
    return *pull_back(dx), None, over_rows(x, _narrowed(dy, up.T)), over_rows(_narrowed(x, down), dy)


# Apart, or XLA would transpose the wide operand in place of the narrow result.
_narrowed = unfused()(product)


adapted.defvjp(_adapted, _adapted_backward)
