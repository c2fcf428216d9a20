"""Every workaround for XLA on a CPU, and the one switch for them. Accelerators get stock JAX."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Bool, PRNGKeyArray

Function = TypeVar("Function", bound=Callable[..., Any])

# Part of the key of JAX's caches, so that a function is traced again when it changes.
_CHOICE, _ROUNDING = jax.make_user_context(None), jax.make_user_context(False)
_WORTH_ROUNDING = 48  # A narrower product takes less time than rounding its operands.


def workarounds(enabled: bool | None) -> AbstractContextManager[None]:
    """Turns them on or off for what this thread traces. None, the default, is on for a CPU alone."""
    return _CHOICE(enabled)


def active() -> bool:
    return jax.default_backend() == "cpu" if _CHOICE.value is None else _CHOICE.value


def bfloat16_products(enabled: bool) -> AbstractContextManager[None]:
    """Within this, `product` rounds its operands. Results stay in float32, which a CPU writes faster."""
    return _ROUNDING(enabled)


def product(a: Array, b: Array) -> Array:
    """`a @ b`, for layers whose gradients are written by hand."""
    if not _ROUNDING.value or min(*a.shape[-2:], b.shape[-1]) < _WORTH_ROUNDING:
        return a @ b
    # Apart, or XLA would fold a transposition into the product, which it then does in float32.
    operands = (_rounded_apart(x) if x.dtype == jnp.float32 else x for x in (a, b))
    return jnp.matmul(*operands, preferred_element_type=jnp.float32)


def rounded(x: Array) -> Array:
    """What `product` would make of an operand, for the pass that computes it. Twice as fast as `astype`."""
    if not _ROUNDING.value or x.dtype != jnp.float32:
        return x
    upper_half = (lax.bitcast_convert_type(x, jnp.uint32) + 0x8000) >> 16
    return lax.bitcast_convert_type(upper_half.astype(jnp.uint16), jnp.bfloat16)


def may_nest_collectives() -> bool:
    """Whether a call or a loop may hold a sum over the batch, which several devices make together.

    XLA's CPU runtime keeps such exchanges in order only at a program's top level. Nested ones race, and
    then the devices hang, abort, or add up the wrong arrays.
    """
    return jax.device_count() == 1


def unfused(*static_argnums: int, sums_rows: bool = False) -> Callable[[Function], Function]:
    """Compiles a function apart from its caller, so that its inputs and its result are computed once.

    XLA's CPU backend copies cheap operations into every consumer, and it drops optimization barriers
    first. Left alone, each residual block would add up all the blocks before it again.

    Args:
        sums_rows: It sums over the batch, as a parameter's gradient does. See `may_nest_collectives`.
    """

    def decorate(function: Function) -> Function:
        jitted = jax.jit(function, static_argnums=static_argnums)

        @functools.wraps(function)
        def apart(*arguments: Any) -> Any:
            result = jitted(*arguments)
            is_apart = active() and (not sums_rows or may_nest_collectives())
            return set_xla_metadata(result, inlineable="false") if is_apart else result

        return cast(Function, apart)

    return decorate


_rounded_apart = unfused()(rounded)


def apart(function: Function) -> Function:
    """As `unfused`, for a cheap function and its gradient, which computes it again and so stores less."""
    forward = unfused()(function)
    backward = unfused(sums_rows=True)(lambda arguments, dy: jax.vjp(function, *arguments)[1](dy))
    joined = jax.custom_vjp(forward)
    joined.defvjp(lambda *arguments: (forward(*arguments), arguments), backward)
    return cast(Function, lambda *arguments: (joined if active() else function)(*arguments))


def kept(key: PRNGKeyArray, rate: float, shape: tuple[int, ...]) -> Bool[Array, "*shape"]:
    """Dropout's mask. A keyed hash of each position fuses into one pass, and `bernoulli` does not."""
    bits = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape)
    for word in jax.random.bits(key, (2,), jnp.uint32):
        bits ^= word
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser.
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
        bits ^= bits >> 16
    return bits >= np.uint32(rate * 2**32)


def apply_block(
    structure: nnx.GraphDef, train: bool, state: nnx.State, x: Array, extra: Any
) -> tuple[Array, Any]:
    module = nnx.merge(structure, state, copy=True)
    return module(x, extra, train), nnx.state(module, nnx.BatchStat)


# XLA drops the barriers that `jax.checkpoint` relies on, and then recomputes everything early.
forgetful = jax.custom_vjp(apply_block, nondiff_argnums=(0, 1))


def _forward(structure: nnx.GraphDef, train: bool, *inputs: Any) -> tuple[Any, Any]:
    return apply_block(structure, train, *inputs), inputs


@unfused(0, 1, sums_rows=True)
def _backward(structure: nnx.GraphDef, train: bool, inputs: Any, cotangents: Any) -> tuple[Any, ...]:
    (state, x, extra), cotangents = lax.optimization_barrier((inputs, cotangents))
    _, pull_back = jax.vjp(functools.partial(apply_block, structure, train, extra=extra), state, x)
    return *pull_back(cotangents), None


forgetful.defvjp(_forward, _backward)
