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

_CACHED_LOGITS = 2**21


@jax.custom_vjp
def attend(query: Heads, key: Heads, value: Heads, bias: Float[Array, "n #queries keys"] | None) -> Heads:
    """A few heads at a time, so that their logits stay in the processor's cache. That halves the time."""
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
    """Maps over groups of heads, which it reads and writes where they lie. Query and key come first."""
    (n, queries, heads, _), keys, function = inputs[0].shape, inputs[1].shape[1], jax.jit(function)
    fitting = max(_CACHED_LOGITS // (n * queries * keys), 1)
    size = max(size for size in range(1, heads + 1) if size <= fitting and heads % size == 0)

    def of(group: Any) -> list[Heads]:
        parts = (lax.dynamic_slice_in_dim(x, group * size, size, 2).swapaxes(1, 2) for x in inputs)
        results = function(*(lax.collapse(part, 0, 2) for part in parts))
        return [result.reshape(n, size, *result.shape[1:]).swapaxes(1, 2) for result in results]

    def add(group: Array, results: list[Heads]) -> list[Heads]:
        pairs = zip(results, of(group), strict=True)
        return [lax.dynamic_update_slice_in_dim(whole, part, group * size, 2) for whole, part in pairs]

    if size == heads:
        return of(0)
    blank = [jnp.zeros((*x.shape[:2], heads, x.shape[3]), x.dtype) for x in jax.eval_shape(of, 0)]
    return lax.fori_loop(0, heads // size, add, blank)


@unfused()
def _logits(query: Array, key: Array, bias: Array | None) -> Array:
    logits = product(query * query.shape[-1] ** -0.5, key.mT)
    return logits if bias is None else logits + bias.repeat(len(logits) // len(bias), 0)


@unfused()
def _shares(logits: Array, offset: Array) -> Array:
    """Apart, since the library that XLA would fuse it into takes twice as long over an exponential."""
    return jnp.exp(logits - offset)


@jax.custom_vjp
@unfused()
def adapted(
    rows: Partial, kernel: Float[Array, "in out"], down: Float[Array, "in rank"], up: Float[Array, "rank out"]
) -> Float[Array, "rows out"]:
    """`rows() @ (kernel + down @ up)`. Merging the kernel first saves two passes over the wide result.

    The gradient calls `rows` again, so what that returns is not stored.
    """
    return product(rows(), kernel + down @ up)


@unfused(sums_rows=True)
def _adapted_backward(saved: tuple, dy: Array) -> tuple[Any, ...]:
    rows, kernel, down, up = saved
    x, pull_back = jax.vjp(operator.call, rows)
    dx = product(dy, kernel.T + up.T @ down.T)
    return *pull_back(dx), None, over_rows(x, _narrowed(dy, up.T)), over_rows(_narrowed(x, down), dy)


# Apart, or XLA would transpose the wide operand in place of the narrow result.
_narrowed = unfused()(product)


adapted.defvjp(lambda *inputs: (adapted(*inputs), inputs), _adapted_backward)
