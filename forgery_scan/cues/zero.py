"""ZERO (Nikoukhah, Anger, Colom, Morel and Grompone von Gioi, 2021): a foreign or a missing JPEG grid.

Compression sets DCT coefficients to zero, so of the 64 blocks that hold a pixel, the one with the most zeros
lies on the grid of its last compression. The paper lets every pixel vote and then discounts the votes for
their overlap. Here one pixel in each cell of 16 votes, which is four times cheaper and makes the votes
independent.
"""

import dataclasses
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Int, UInt8
from scipy import special

from forgery_data.degradations import Degradation
from forgery_scan.cues import blocks, evidence
from forgery_scan.cues.evidence import Evidence, NotApplicable, Pixels

Cells = Bool[np.ndarray, "rows columns"]

_CELL, _GRIDS, _NO_VOTE = 16, 64, -1
_CELLS_AT_ONCE = 64  # Their coefficients fit the processor's cache.
_FEWEST_VOTES = 6
_LOST_BY_CHANCE = 1 / 32  # Colours that an earlier copy clipped cost unedited cells their grid too.
_LARGEST_SHARE = 0.5
# A grid that this share of the other cells have too is that of an earlier copy of the whole photo.
_EVERYWHERE = 0.1
# The paper compresses again at 99, which hardly marks grainy cells. A deep grid allows a coarser comparison.
_QUALITIES, _SAMPLED_CELLS, _CELLS_IN_A_FILE = (95, 99), 256, 2048

# The DCTs of the eight runs of 8 in a row of 15, by offset and frequency.
_SLIDING = np.vstack([np.pad(blocks.DCT, ((0, 0), (offset, 7 - offset))) for offset in range(8)])


@dataclasses.dataclass(frozen=True)
class Grids(Evidence):
    trace: str | None
    """What was found: a "foreign grid", or else a "missing grid"."""
    log10_nfa: float
    """The number of false alarms: how many such regions a photo would have by chance."""

    def details(self) -> dict[str, Any]:
        return {"trace": self.trace, "log10_nfa": self.log10_nfa}


def jpeg_grids(pixels: Pixels) -> Grids | NotApplicable:
    if evidence.is_too_small(pixels):
        return evidence.TOO_SMALL
    rows, columns = (length // _CELL for length in pixels.shape[:2])
    whole = pixels[: rows * _CELL, : columns * _CELL]
    zeros = _zeros(_in_cells(blocks.luminance(whole))).reshape(rows, columns, _GRIDS)
    votes = _votes(zeros)
    tally = np.bincount(votes[votes != _NO_VOTE], minlength=_GRIDS)
    main = int(tally.argmax())

    foreign = _foreign(zeros, votes, tally, main)
    if not foreign and _log10_tail(tally[main], tally.sum(), 1 / _GRIDS) > -np.log10(_GRIDS * votes.size):
        return NotApplicable("the pixels show no JPEG grid, as after resizing or at the highest qualities")
    regions = foreign + _missing(whole, zeros, votes, main)

    marked = np.zeros(votes.shape, np.float32)
    regions.sort(key=lambda region: region[0], reverse=True)
    for log10_nfa, cells in regions:
        marked[cells] = special.expit(_logit(log10_nfa))
    log10_nfa = regions[-1][0] if regions else 0.0
    trace = "foreign grid" if foreign else "missing grid" if regions else None
    logit = _logit(log10_nfa) if regions else evidence.NOTHING
    enlarged = evidence.enlarged(marked, _CELL, pixels.shape)
    return Grids(enlarged, float(special.expit(logit)), trace, log10_nfa, logit=logit)


def _logit(log10_nfa: float) -> float:
    """Far beyond chance, what can still be wrong is the model of chance."""
    return float(2 * np.log1p(-log10_nfa))


def _in_cells(plane: np.ndarray) -> np.ndarray:
    rows, columns = (length // _CELL for length in plane.shape)
    return plane.reshape(rows, _CELL, columns, _CELL).swapaxes(1, 2).reshape(-1, _CELL, _CELL)


def _zeros(cells: np.ndarray) -> UInt8[np.ndarray, "cells 64"]:
    """How many coefficients vanish in each of the blocks that hold a cell's middle pixel."""
    counts = np.zeros((len(cells), _GRIDS), np.uint8)
    for start in range(0, len(cells), _CELLS_AT_ONCE):
        some = (
            cells[start : start + _CELLS_AT_ONCE, :-1, :-1].transpose(2, 1, 0).astype(np.float32, order="C")
        )
        # Many small products, since BLAS's threads would spin while they wait for a busy core.
        transformed = _SLIDING @ (_SLIDING @ some).swapaxes(0, 1)
        vanishing = (np.abs(transformed, out=transformed) < 0.5).view(np.uint8).reshape(8, 8, _GRIDS, -1)
        by_row = vanishing.sum(1, dtype=np.uint8).reshape(8, 8, 8, -1)
        counts[start : start + _CELLS_AT_ONCE] = by_row.sum(2, dtype=np.uint8).reshape(_GRIDS, -1).T
    return counts


def _votes(zeros: UInt8[np.ndarray, "... 64"]) -> Int[np.ndarray, "..."]:
    """A tie is no vote, and nor is a block so blank that it may be constant along an axis."""
    most = zeros.max(-1, keepdims=True)
    is_clear = ((zeros == most).sum(-1) == 1) & (most[..., 0] < _GRIDS - 1)
    return np.where(is_clear, zeros.argmax(-1), _NO_VOTE)


def _foreign(zeros: np.ndarray, votes: np.ndarray, tally: np.ndarray, main: int) -> list[tuple[float, Cells]]:
    """Even the commonest grid is foreign if it is shifted and the rest of the photo lacks it."""
    found, earlier = [], None
    for grid in np.flatnonzero(tally[1:] >= _FEWEST_VOTES) + 1:
        for log10_nfa, cells in _regions(votes == grid, 1 / _GRIDS):
            if earlier is None:  # Elsewhere, the last compression may hide an earlier one.
                earlier = _votes(zeros * (np.arange(_GRIDS) != main))
            usual = np.mean((votes if grid == main else earlier)[~cells] == grid)
            if usual < _EVERYWHERE:
                found.append(
                    (_log10_nfa(votes == grid, cells, usual) if usual > 1 / _GRIDS else log10_nfa, cells)
                )
    return [region for region in found if region[0] < 0]


def _missing(pixels: Pixels, zeros: np.ndarray, votes: np.ndarray, main: int) -> list[tuple[float, Cells]]:
    """Where a gentler compression than the photo's own would leave a grid, that one should have too."""
    lacking = (zeros[..., main] < zeros.max(-1)).view(np.uint8)
    suspects = cv2.morphologyEx(lacking, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)).astype(bool)
    if np.mean(votes == main) < _LARGEST_SHARE or suspects.sum() < _FEWEST_VOTES:
        return []
    cells = pixels.reshape(len(votes), _CELL, -1, _CELL, 3).swapaxes(1, 2)
    # Half a block off the main grid, so as not to deepen a faint trace of that.
    other = main ^ 0o44
    sample = tuple(np.argwhere(votes == main)[:: 1 + votes.size // _SAMPLED_CELLS].T)
    for quality in _QUALITIES:
        if _compressed(cells[sample], other, quality)[:, other].mean() < zeros[sample][:, main].mean():
            break
    else:
        return []
    tried = cells[suspects]
    # Clipping to black or white undoes the zeros.
    is_unclipped = ((tried == 0) | (tried == 255)).mean((1, 2, 3)) < 0.01
    suspects[suspects.nonzero()] = is_unclipped & (_votes(_compressed(tried, other, quality)) == other)
    return _regions(suspects, _LOST_BY_CHANCE)


def _compressed(cells: np.ndarray, grid: int, quality: int) -> UInt8[np.ndarray, "cells 64"]:
    """The `_zeros` that each cell has after a compression on that grid."""
    shift, compress = np.array(divmod(grid, 8)), Degradation("jpeg", quality)
    shifted = np.roll(cells, -shift, (1, 2))
    columns = (
        shifted[start:][:_CELLS_IN_A_FILE].reshape(-1, _CELL, 3)
        for start in range(0, len(cells), _CELLS_IN_A_FILE)
    )
    grey = np.vstack([blocks.luminance(compress(column)) for column in columns])
    return _zeros(np.roll(grey.reshape(-1, _CELL, _CELL), shift, (1, 2)))


def _regions(voters: Cells, chance: float) -> list[tuple[float, Cells]]:
    """The groups of voters that chance would give in less than one photo, each with its `log10_nfa`."""
    joined = cv2.dilate(voters.view(np.uint8), np.ones((2, 2), np.uint8))
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(joined)
    votes, areas = np.bincount(labels[voters], minlength=count), boxes[:, 2] * boxes[:, 3]
    log10_nfas = _log10_tail(votes, areas, chance) + np.log10(_GRIDS * float(voters.size) ** 2)
    found = []
    for label in np.flatnonzero((votes >= _FEWEST_VOTES) & (log10_nfas < 0)):
        cells = np.zeros(voters.shape, np.uint8)
        cv2.fillConvexPoly(
            cells, cv2.convexHull(cv2.findNonZero((voters & (labels == label)).view(np.uint8))), 1
        )
        if cells.mean() < _LARGEST_SHARE:
            found.append((float(log10_nfas[label]), cells.astype(bool)))
    return found


def _log10_nfa(voters: Cells, cells: Cells, chance: float) -> float:
    _, _, width, height = cv2.boundingRect(cells.view(np.uint8))
    tail = _log10_tail(np.sum(voters & cells), (width + 1) * (height + 1), chance)
    return float(tail + np.log10(_GRIDS * float(voters.size) ** 2))


def _log10_tail(votes: Any, trials: Any, chance: float) -> np.ndarray:
    """Chernoff's bound on the chance of so many votes, which does not underflow."""
    share = np.maximum(votes / np.maximum(trials, 1), chance)
    return -trials * (special.rel_entr(share, chance) + special.rel_entr(1 - share, 1 - chance)) / np.log(10)
