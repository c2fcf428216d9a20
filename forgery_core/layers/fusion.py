"""Control over how XLA compiles a function on a CPU."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.experimental.xla_metadata import set_xla_metadata

Function = TypeVar("Function", bound=Callable[..., Any])


def unfused(*static_argnums: int) -> Callable[[Function], Function]:
    """Compiles a function apart from its caller, so that its inputs and its result are computed once.

    XLA's CPU backend copies cheap operations into every consumer, and it drops optimization barriers
    first. Left alone, each residual block would add up all the blocks before it again.
    """

    def decorate(function: Function) -> Function:
        jitted = jax.jit(function, static_argnums=static_argnums)

        @functools.wraps(function)
        def apart(*arguments: Any) -> Any:
            result = jitted(*arguments)
            return set_xla_metadata(result, inlineable="false") if jax.default_backend() == "cpu" else result

        return cast(Function, apart)

    return decorate


def with_gradients_of(differentiable: Callable[..., Any], alone: Callable[..., Any]) -> Callable[..., Any]:
    """Joins two ways to compute one function. `alone` runs unless the result is differentiated."""
    joined = jax.custom_vjp(alone)
    joined.defvjp(functools.partial(jax.vjp, differentiable), lambda pull_back, dy: pull_back(dy))
    return joined
