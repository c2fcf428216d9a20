"""Layers as functions: attention, dense products, dropout, rematerialisation, and masks for padding."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from forgery_core.layers import cpu
from forgery_core.layers.cpu import patches, transformer

Dropout = Callable[[Array, float], Array]
"""From values and a rate to what is left of them."""
Extents = Int[Array, "n 2"]
"""Each image's height and width, in the cells of the map that it goes with.

An image may fill only the top left of its array. Blanking the rest before each window operation gives
exactly the results of an array of the image's own size, so one compiled program serves many sizes.
"""


def attention(
    query: Float[Array, "n queries width"],
    key: Float[Array, "n keys width"],
    value: Float[Array, "n keys width"],
    heads: int,
    mask: Bool[Array, "n #queries keys"] | None = None,
) -> Float[Array, "n queries width"]:
    """Multi-head attention, which is cuDNN's fused kernel on a GPU in 16 bits. `mask` says who sees whom."""
    q, k, v = (tokens.reshape(*tokens.shape[:2], heads, -1) for tokens in (query, key, value))
    if cpu.active() and query.dtype == jnp.float32:
        bias = None if mask is None else jnp.where(mask, 0, -1e30).astype(query.dtype)
        return transformer.attend(q, k, v, bias).reshape(query.shape)
    if jax.default_backend() == "gpu" and query.dtype.itemsize == 2 and mask is None:
        return _fused_attention(q, k, v).reshape(query.shape)
    mask = None if mask is None else mask[:, None]
    return jax.nn.dot_product_attention(q, k, v, mask=mask, implementation="xla").reshape(query.shape)


def _fused_attention(q: Array, k: Array, v: Array) -> Float[Array, "n queries heads width"]:
    """JAX refuses cuDNN's gradients for an odd number of tokens, which a class token makes. So it pads."""
    queries, keys = q.shape[1], k.shape[1]
    is_odd = queries % 2 or keys % 2
    return jax.nn.dot_product_attention(
        *(jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0)]) for x in (q, k, v)),
        query_seq_lengths=jnp.full(len(q), queries, jnp.int32) if is_odd else None,
        key_value_seq_lengths=jnp.full(len(q), keys, jnp.int32) if is_odd else None,
        implementation="cudnn",
    )[:, :queries]


def linear(
    x: Float[Array, "rows in"] | Partial,
    kernel: Float[Array, "in out"],
    low_rank: tuple[Array, Array] | None = None,
) -> Float[Array, "rows out"]:
    """`x @ kernel`. With `low_rank` the kernel is frozen, and gains their product.

    `x` may be a cheap function that gives the rows, which a CPU then need not store for the gradients.
    """
    make_rows = x if isinstance(x, Partial) else Partial(jnp.asarray, x)
    if low_rank and cpu.active():
        return transformer.adapted(make_rows, kernel, *low_rank)
    rows = make_rows()
    if low_rank:
        return rows @ jax.lax.stop_gradient(kernel) + rows @ low_rank[0] @ low_rank[1]
    return patches.dense(rows, kernel) if cpu.active() else rows @ kernel


def for_each(function: Callable[..., Any], *batches: Any) -> Any:
    """`jax.vmap`, but on a lone CPU one row after another, so that each stays in the cache."""
    if cpu.active() and cpu.may_nest_collectives():
        return jax.lax.map(lambda rows: function(*rows), batches)
    return jax.vmap(function)(*batches)


def dropout(x: Float[Array, "*shape"], rate: float, key: PRNGKeyArray | None) -> Float[Array, "*shape"]:
    """Zeroes a share `rate` of the values and scales up the rest. Without a key it does nothing."""
    if key is None:
        return x
    kept = cpu.kept(key, rate, x.shape) if cpu.active() else jax.random.bernoulli(key, 1 - rate, x.shape)
    return jnp.where(kept, x / (1 - rate), 0)


def dropouts(key: PRNGKeyArray | None) -> Dropout:
    """Dropout that draws afresh at each call, for one pass through a network."""
    calls = itertools.count()
    return lambda x, rate: dropout(x, rate, None if key is None else jax.random.fold_in(key, next(calls)))


def rematerialised(module: nnx.Module, x: Array, extra: Any, train: bool) -> Array:
    """`module(x, extra, train)`, keeping only its inputs for the gradients. `extra` gets none."""
    structure, state = nnx.split(module)
    apply = cpu.forgetful if cpu.active() else jax.checkpoint(cpu.apply_block, static_argnums=(0, 1))
    y, statistics = apply(structure, train, state, x, extra)
    nnx.update(module, statistics)
    return y


def traced_once(module: nnx.Module, x: Array, extra: Any = None) -> Array:
    """`module(x, extra, False)`, for a stack of like modules without statistics. It shortens each start."""
    structure, state = nnx.split(module)
    return _apply_block(structure, False, state, x, extra)[0]


_apply_block = jax.jit(cpu.apply_block, static_argnums=(0, 1))


def inside(shape: tuple[int, ...], extents: Extents) -> Bool[Array, "n h w"]:
    """For an array whose shape starts with (n, h, w)."""
    rows, columns = (jnp.arange(shape[1 + axis]) < extents[:, axis, None] for axis in (0, 1))
    return rows[:, :, None] & columns[:, None, :]


def blank_outside(x: Float[Array, "n h w c"], extents: Extents | None) -> Float[Array, "n h w c"]:
    return x if extents is None else jnp.where(inside(x.shape, extents)[..., None], x, 0)


def strided(extents: Extents, stride: int) -> Extents:
    return -(-extents // stride)
