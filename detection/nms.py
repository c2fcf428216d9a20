"""Greedy non-maximum suppression with fixed shapes."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from detection.boxes import iou
from forgery_core.layers import cpu

State = TypeVar("State")

_TILE = 128


def nms(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, " n"],
    threshold: float,
    *,
    limit: int,
    groups: Int[Array, " n"] | None = None,
) -> tuple[Int[Array, " limit"], Bool[Array, " limit"]]:
    """Keeps each box unless a better kept one of its group overlaps it by an IoU above `threshold`.

    A score of minus infinity marks padding, and of equal scores the earlier is better. Boxes are visited a
    tile at a time until `limit` are kept, so memory does not grow with the square of their number.

    Returns:
        The kept boxes' indices, best first and padded with 0, and which of them are real.
    """
    boxes, scores = jnp.asarray(boxes), jnp.asarray(scores)
    group = jnp.zeros(len(boxes), jnp.int32) if groups is None else jnp.asarray(groups)
    kept = jnp.zeros(limit, jnp.int32)
    if not len(boxes):
        return kept, kept > 0
    candidates = (scores > -jnp.inf).sum()
    order = jnp.pad(jnp.argsort(-scores, stable=True), (0, -len(boxes) % _TILE))

    def clashes(first: Array, second: Array) -> Array:
        return (iou(boxes[first], boxes[second]) > threshold) & (group[first, None] == group[second])

    def visit(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, count, kept = state
        tile = lax.dynamic_slice_in_dim(order, start, _TILE)
        beaten = (clashes(kept, tile) & (jnp.arange(limit) < count)[:, None]).any(0)
        open_ = (start + jnp.arange(_TILE) < candidates) & ~beaten
        survivors = _settle(open_, jnp.triu(clashes(tile, tile), 1))
        places = jnp.where(survivors, count + jnp.cumsum(survivors) - 1, limit)
        return start + _TILE, count + survivors.sum(), kept.at[places].set(tile, mode="drop")

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < candidates) & (state[1] < limit)

    _, count, kept = _repeat(goes_on, visit, (jnp.int32(0), jnp.int32(0), kept), len(order) // _TILE)
    return kept, jnp.arange(limit) < count


def _settle(open_: Bool[Array, " n"], beats: Bool[Array, "n n"]) -> Bool[Array, " n"]:
    """A box survives if no survivor beats it. Each round settles at least one more, best first."""

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[1], open_ & ~(beats & state[1][:, None]).any(0)

    return _repeat(lambda state: (state[0] != state[1]).any(), again, (~open_, open_), _TILE)[1]


def _repeat(
    goes_on: Callable[[State], Array], body: Callable[[State], State], state: State, most: int
) -> State:
    """Rounds beyond the end must do no harm. To stop early, a batch's devices would all have to agree."""
    if cpu.active() and not cpu.may_nest_collectives():
        return lax.fori_loop(0, most, lambda _, state: body(state), state)
    return lax.while_loop(goes_on, body, state)
