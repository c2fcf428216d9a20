"""What every cue takes and gives."""

import dataclasses
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, Float32, UInt8

from forgery_core.images import levels

Pixels = UInt8[np.ndarray, "height width 3"]
Plane = Float32[np.ndarray, "height width"]

SMALLEST_SIDE = 32
NOTHING = -20.0
"""The logit of a cue that found no trace at all."""

_SUREST, _SUREST_SCORE = 0.998, 0.99999


@dataclasses.dataclass(frozen=True)
class Evidence:
    map: Plane
    """In 0..1, and above 0.5 where the cue finds its trace. It is not a calibrated probability."""
    score: float
    logit: float | None = dataclasses.field(default=None, kw_only=True)
    """The score's log odds, where a cue knows them better than a score near 1 can say."""
    kind: str | None = dataclasses.field(default=None, kw_only=True)
    """Of edit, if the cue names one. It may do so even if its map marks nothing."""

    def details(self) -> dict[str, Any]:
        """What a photo's line says of the cue besides its score."""
        return {}


@dataclasses.dataclass(frozen=True)
class NotApplicable:
    reason: str


Finding = Evidence | NotApplicable
Find = Callable[[Any], Finding]
"""Takes `Pixels`, or a `Photo` if its cue's frame is "file"."""

TOO_SMALL = NotApplicable(f"a side of the photo is under {SMALLEST_SIDE} pixels")


def is_too_small(pixels: Pixels) -> bool:
    return min(pixels.shape[:2]) < SMALLEST_SIDE


def block_means(plane: np.ndarray, side: int) -> Float32[np.ndarray, "rows columns"]:
    """Of the whole blocks. What is left at the right and the bottom is not counted."""
    rows, columns = (length // side for length in plane.shape)
    blocks = plane[: rows * side, : columns * side].reshape(rows, side, columns, side)
    return blocks.sum(1, dtype=np.float32).sum(2) / side**2


def from_blocks(values: Float[np.ndarray, "rows columns"], side: int, shape: tuple[int, ...]) -> Evidence:
    return Evidence(enlarged(values, side, shape), score_of(values.astype(np.float32)))


def enlarged(values: Float[np.ndarray, "rows columns"], side: int, shape: tuple[int, ...]) -> Plane:
    """A map of `shape` from one probability for each whole block."""
    padded = np.pad(values.astype(np.float32), ((0, 1), (0, 1)), "edge")
    return cv2.resize(padded, None, fx=side, fy=side)[: shape[0], : shape[1]].clip(0, 1)


def score_of(probabilities: np.ndarray) -> float:
    return levels.image_score(levels.histogram(levels.quantize(probabilities)))


def log_odds(probability: float | np.ndarray, surest: float = _SUREST) -> np.ndarray:
    bounded = np.clip(probability, 1 - surest, surest)
    return np.log(bounded / (1 - bounded))


def score_signal(found: Evidence) -> float:
    """The score's log odds, levelled off below 0.

    Past the point of finding nothing, a still lower score is no further sign that there is nothing.
    """
    return float(
        np.logaddexp(0, log_odds(found.score, _SUREST_SCORE) if found.logit is None else found.logit)
    )
