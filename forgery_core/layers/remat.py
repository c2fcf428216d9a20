"""Rematerialisation that also saves memory on a CPU.

There XLA drops the barriers that `jax.checkpoint` relies on, and then recomputes everything early.
"""

import functools
from typing import Any

import jax
from flax import nnx
from jax import lax
from jaxtyping import Array

from forgery_core.layers.fusion import unfused


def rematerialised(module: nnx.Module, x: Array, extra: Any, train: bool) -> Array:
    """`module(x, extra, train)`, keeping only its inputs for the gradients. `extra` gets none."""
    structure, state = nnx.split(module)
    y, statistics = _forgetful(structure, train, state, x, extra)
    nnx.update(module, statistics)
    return y


def _apply(structure: nnx.GraphDef, train: bool, state: nnx.State, x: Array, extra: Any) -> tuple[Array, Any]:
    module = nnx.merge(structure, state, copy=True)
    return module(x, extra, train), nnx.state(module, nnx.BatchStat)


_forgetful = jax.custom_vjp(_apply, nondiff_argnums=(0, 1))


def _forward(structure: nnx.GraphDef, train: bool, *inputs: Any) -> tuple[Any, Any]:
    return _apply(structure, train, *inputs), inputs


@unfused(0, 1)
def _backward(structure: nnx.GraphDef, train: bool, inputs: Any, cotangents: Any) -> tuple[Any, ...]:
    (state, x, extra), cotangents = lax.optimization_barrier((inputs, cotangents))
    _, pull_back = jax.vjp(functools.partial(_apply, structure, train, extra=extra), state, x)
    return *pull_back(cotangents), None


_forgetful.defvjp(_forward, _backward)
