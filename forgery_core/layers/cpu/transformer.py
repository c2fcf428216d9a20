"""A transformer's two costly parts, with gradients written by hand."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from forgery_core.layers.cpu import product, rounded, unfused
from forgery_core.layers.cpu.patches import over_rows

Heads = Float[Array, "n tokens heads width"]

_CACHED_LOGITS = 2**21
_NEGLIGIBLE_LOGIT = -70.0
# The polynomial through 2**x at Chebyshev's nodes, which between 0 and 1 has float32's precision.
_NODES = np.polynomial.chebyshev.chebpts1(6) / 2 + 0.5
_POWER_OF_TWO = np.polyfit(_NODES, 2**_NODES, 5).tolist()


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
        total = shares.sum(-1, jnp.float32, keepdims=True)
        return product(shares, value) / total, highest + jnp.log(total)

    mixed, log_total = _by_head(head, query, key, value)
    return mixed, (bias, query, key, value, mixed, log_total)


def _attend_backward(saved: tuple, dy: Heads) -> tuple[Array | None, ...]:
    bias, query, key, value, mixed, log_total = saved

    def head(query: Array, key: Array, value: Array, log_total: Array, dy: Array, mean: Array) -> tuple:
        # With a row for each key, two of the three last products read the logits as they lie.
        shares = _shares(_logits(key, query, None if bias is None else bias.mT), log_total.mT)
        dlogits = _logits_gradient(shares, product(value, dy.mT), mean.mT)
        scale = query.shape[-1] ** -0.5
        return scale * over_rows(dlogits, key), scale * product(dlogits, query), product(shares, dy)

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
    # XLA would lay out every block's zeros at the program's start, and hold them until they are needed.
    late = inputs[-1][:, :1, :, :1]
    blank = [jnp.broadcast_to(late, (*x.shape[:2], heads, x.shape[3])) for x in jax.eval_shape(of, 0)]
    return lax.fori_loop(0, heads // size, add, blank)


@unfused()
def _logits(query: Array, key: Array, bias: Array | None) -> Array:
    logits = product(query * query.shape[-1] ** -0.5, key.mT)
    return logits if bias is None else logits + bias.repeat(len(logits) // len(bias), 0)


@unfused()
def _shares(logits: Array, offset: Array) -> Array:
    """Apart, since the library that XLA would fuse it into takes twice as long over an exponential."""
    return rounded(_exp(logits - offset))


@unfused()
def _logits_gradient(shares: Array, dshares: Array, mean: Array) -> Array:
    return rounded(shares * (dshares - mean))


def _exp(x: Array) -> Array:
    """For what is not far above 0. XLA's own minds every extreme, and takes three times as long."""
    power = jnp.where(x < _NEGLIGIBLE_LOGIT, _NEGLIGIBLE_LOGIT, x) * math.log2(math.e)
    whole = jnp.floor(power)
    fraction = functools.reduce(lambda value, term: value * (power - whole) + term, _POWER_OF_TWO)
    # With 2**23 added, a float's lowest bits are its integer, which moves up to be an exponent.
    exponent = lax.bitcast_convert_type(whole + (2**23 + 127), jnp.int32) << 23
    return fraction * lax.bitcast_convert_type(exponent, jnp.float32)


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
