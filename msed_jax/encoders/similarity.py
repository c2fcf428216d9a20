"""Self-similarity: how closely each cell of a photo is repeated elsewhere in it, and where."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from forgery_core.backbones.dinov2 import PATCH, DINOv2
from forgery_core.layers.cpu import unfused
from forgery_core.layers.functional import for_each

TAPS, _COMPARED_TAPS = 4, 3
CHANNELS = 5 * _COMPARED_TAPS + 5
"""Five for each layer that is compared, and five for the pixels."""

_NEAREST_TWIN = 3  # In cells. Closer ones are alike in any photo.
_SHRINK, _SIDE = 2, 8  # Pixels are compared in squares of this side, at half size.
_STEP = PATCH // _SHRINK
_OWN_REACH = 2 * _STEP  # A square always matches itself.
_FLAT = 2.0  # In grey levels. Keeps a blank square from matching anything well.
_CONVINCING_VOTES = 4
_AROUND = list(itertools.product(range(5), repeat=2))

_Rows = Float[Array, "side side+7 8"]


def tapped(
    backbone: DINOv2, windows: Real[Array, "n size size 3"]
) -> tuple[
    Float[Array, "n grid grid taps*width"], Float[Array, "n grid grid channels"], Int[Array, "n grid grid"]
]:
    """The tokens after each quarter of the blocks, and their `self_similarity`, which has no gradient."""
    maps = backbone(windows)
    taps = [maps[len(maps) * tap // TAPS - 1] for tap in range(1, TAPS + 1)]
    compared = jax.lax.stop_gradient(taps[:_COMPARED_TAPS])
    alike, twins = for_each(self_similarity, windows, compared)
    return jnp.concatenate(taps, axis=-1), alike, twins


def at_twins(
    x: Float[Array, "n grid grid c"], twins: Int[Array, "n grid grid"]
) -> Float[Array, "n grid grid c"]:
    """Of two twins, the one that looks more edited is the copy."""
    return jax.vmap(lambda own, places: own.reshape(-1, x.shape[-1])[places])(x, twins)


def self_similarity(
    window: Real[Array, "size size 3"], layers: Sequence[Float[Array, "grid grid width"]]
) -> tuple[Float[Array, "grid grid features"], Int[Array, "grid grid"]]:
    """Features of each cell, and the flat index of its likeliest twin.

    Tokens still match after a turn or a change of size. Pixels tell a copy from a look-alike.
    """
    grid = len(layers[0])
    cells = np.indices((grid, grid)).reshape(2, -1).T
    far = np.abs(cells[:, None] - cells).max(-1) >= _NEAREST_TWIN
    features, agreement = [], jnp.zeros(far.shape)
    for tokens in layers:
        alone, with_neighbours = (jnp.where(far, cosines, -1) for cosines in _cosines(tokens))
        best, best_patch = (_highest(cosines)[0] for cosines in (alone, with_neighbours))
        features += [4 * best[:, 0] - 2, 4 * best_patch[:, 0] - 1.5, 8 * (best[:, 0] - best[:, -1]) - 1]
        features += [12 * (best_patch[:, 0] - best_patch[:, rank]) - 1 for rank in (3, -1)]
        agreement += with_neighbours
    of_pixels, pixel_twins, convincing = _pixel_matches(window, cells)
    twins = jnp.where(convincing, pixel_twins, agreement.argmax(1))
    return jnp.stack(features + of_pixels, axis=-1).reshape(grid, grid, -1), twins.reshape(grid, grid)


def _highest(values: Float[Array, "rows columns"]) -> tuple[Array, Array]:
    # Without the barrier XLA merges the slices that follow, and then sorts each whole row.
    # The pair goes through it reversed, or XLA aborts when it compiles for several devices.
    return jax.lax.optimization_barrier(jax.lax.top_k(values, 8)[::-1])[::-1]


@unfused()
def _cosines(tokens: Float[Array, "grid grid width"]) -> tuple[Array, Array]:
    """Between all cells, and between their 3x3 neighbourhoods as they are or mirrored."""
    grid = len(tokens)
    flat = tokens.reshape(grid * grid, -1)
    flat -= flat.mean(0)
    flat /= jnp.sqrt((flat**2).sum(-1, keepdims=True) + 1e-6)
    cosines = flat @ flat.T
    padded = jnp.pad(cosines.reshape((grid,) * 4), 1)
    rows: Array = sum((padded[y : y + grid, :, y : y + grid] for y in range(3)), jnp.zeros(()))
    straight, mirrored = (
        sum(rows[:, x : x + grid, :, other : other + grid] for x, other in enumerate(columns))
        for columns in ((0, 1, 2), (2, 1, 0))
    )
    return cosines, jnp.maximum(straight, mirrored).reshape(cosines.shape) / 9


def _pixel_matches(window: Real[Array, "size size 3"], cells: np.ndarray) -> tuple[list[Array], Array, Array]:
    """Finds each cell's square at every other position. Cells of one copy agree on the shift."""
    grid, corners = len(window) // PATCH, cells * _STEP
    rows, scales = _squares(_detail(window))
    # The best line is found first, since a maximum is many times cheaper than its position.
    best_lines, lines = _highest(_best_by_line(rows, scales, corners))
    y, mirrored = jnp.divmod(lines[:, 0], 2)
    x = (_along_line(rows, scales, y, mirrored) + _barred(corners, y, len(rows)).T).argmax(1)
    shifts = jnp.stack([y - corners[:, 0], x + (2 * mirrored - 1) * corners[:, 1], 9 * mirrored], axis=-1)
    # Squared, since on a GPU XLA drops an `abs` here, taking the difference to be positive.
    gaps = jnp.square(shifts[:, None] - shifts).max(-1)
    distance = np.abs(cells[:, None] - cells).max(-1)
    # Neighbours may drift a little, as they do in a turned or rescaled copy.
    votes, local_votes = (gaps <= 1).sum(1), ((gaps <= 3**2) & (distance <= 1)).sum(1)
    features = [
        6 * best_lines[:, 0] - 3.5,
        10 * (best_lines[:, 0] - best_lines[:, -1]) - 1,
        jnp.log(votes),
        (local_votes - 1) / 2,
        ((gaps <= 5**2) & (distance <= 2)).sum(1) / 5 - 0.5,
    ]
    twin_row, twin_column = (jnp.minimum((value + _STEP // 2) // _STEP, grid - 1) for value in (y, x))
    return features, twin_row * grid + twin_column, local_votes >= _CONVINCING_VOTES


@unfused()
def _detail(window: Real[Array, "size size 3"]) -> Float[Array, "side side"]:
    """Half-size grey, less its local mean. Ramps and soft edges would match all along their length."""
    side = len(window) // _SHRINK
    grey = jax.image.resize(window.astype(jnp.float32).mean(-1), (side, side), "bilinear")
    around = jax.lax.optimization_barrier(jnp.pad(grey, 2, "edge"))
    return grey - sum(around[y : y + side, x : x + side] for y, x in _AROUND) / len(_AROUND)


@unfused()
def _squares(detail: Float[Array, "side side"]) -> tuple[_Rows, Float[Array, "side side"]]:
    """The pixels under each one, and what brings the square at each position to unit length."""
    side, padded = len(detail), jnp.pad(detail, (0, _SIDE - 1))
    rows = jnp.stack([padded[y : y + side] for y in range(_SIDE)], axis=-1)
    energy = jax.lax.optimization_barrier((rows**2).sum(-1))
    return rows, jax.lax.rsqrt(sum(_columns(energy)) + _FLAT**2)


def _columns(rows: Array) -> list[Array]:
    """Each column of the squares, at all positions."""
    return [rows[:, x : x + rows.shape[1] - _SIDE + 1] for x in range(_SIDE)]


def _of_cells(values: Array) -> Array:
    return values[::_STEP, ::_STEP].reshape(-1, *values.shape[2:])


def _best_by_line(rows: _Rows, scales: Array, corners: np.ndarray) -> Float[Array, "cells 2*side"]:
    """Each cell's best correlation on each line, as it is and then mirrored."""
    side, halves = len(rows), _halves(rows, scales)
    queries = [_of_cells(half).T for half in halves]

    def strip(top: Array, kept: Array, negated: Array) -> Array:
        folded = _folded(kept @ queries[0], negated @ queries[1], _barred(corners, top, side))
        return jnp.stack([correlations.max(1) for correlations in folded], axis=1)

    strips = (half.reshape(-1, _STEP, *half.shape[1:]) for half in halves)
    best = jax.lax.map(lambda inputs: strip(*inputs), (jnp.arange(0, side, _STEP), *strips))
    return best.reshape(2 * side, -1).T


@unfused()
def _halves(rows: _Rows, scales: Float[Array, "side side"]) -> list[Float[Array, "side side pixels/2"]]:
    """What mirroring keeps of each square, and what it negates. Two half products then give both matches."""
    columns, scales = _columns(rows), scales[..., None] * 0.5**0.5
    return [
        jnp.concatenate([(columns[x] + sign * columns[-1 - x]) * scales for x in range(_SIDE // 2)], axis=-1)
        for sign in (1, -1)
    ]


@unfused()
def _folded(kept: Array, negated: Array, barred: Array) -> list[Float[Array, "lines grid cells"]]:
    """Most of a maximum along the lines. XLA's own would first store the sums."""
    parts = list(zip(*(jnp.split(whole, _STEP, axis=-2) for whole in (kept, negated, barred)), strict=True))
    return [functools.reduce(_larger, (a + sign * b + c for a, b, c in parts)) for sign in (1, -1)]


def _larger(a: Array, b: Array) -> Array:
    return jnp.where(a > b, a, b)  # `maximum` also looks for NaN.


def _along_line(
    rows: _Rows, scales: Array, y: Int[Array, " cells"], mirrored: Int[Array, " cells"]
) -> Float[Array, "cells side"]:
    """Each cell's correlations along the line that it has chosen."""
    own = jnp.stack([_of_cells(column) for column in _columns(rows)])
    own = jnp.where(mirrored[:, None], own[::-1], own) * _of_cells(scales)[:, None]
    return _weighted_columns(rows[y], own).sum(-1) * scales[y]


@unfused()
def _weighted_columns(rows: Array, weights: Float[Array, "8 cells 8"]) -> Float[Array, "cells side 8"]:
    return sum(
        (column * own[:, None] for column, own in zip(_columns(rows), weights, strict=True)), jnp.zeros(())
    )


@unfused(2)
def _barred(corners: np.ndarray, y: Array, side: int) -> Float[Array, "side cells"]:
    """On line `y`, this sinks the positions around each cell below any correlation."""
    first = jnp.clip(corners[:, 0] - _OWN_REACH, 0, side - 2 * _OWN_REACH)
    in_band = (first <= y) & (y < first + 2 * _OWN_REACH)
    beside = jnp.square(jnp.arange(side)[:, None] - corners[:, 1]) < _OWN_REACH**2
    return jnp.where(in_band & beside, -2.0, 0.0)
