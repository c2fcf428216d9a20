"""What every scorer gives, its thresholds, and how a network of fixed shapes is run on any layouts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Float, Int

from forgery_core.runtime.predictor import Compute, Predictor
from forgery_data.layouts.arrays import Layouts, Padded

# Each size is compiled once, when a layout first needs it.
_SLOTS = np.array([4, 8, 16, 32, 64, 128, 256, 512, 1024])
_OBJECTS_PER_BATCH = 1024
RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_GROUP_STARTS = (3, 4, 6, 9, 13, 20)
_SMALLEST_GROUP = 300


@dataclasses.dataclass(frozen=True)
class Scores:
    """Higher is more abnormal. The scale is the scorer's own."""

    layouts: Float[np.ndarray, " layouts"]
    objects: Float[np.ndarray, " objects"]
    edits: Int[np.ndarray, " objects"] | None = None
    """Each object's likeliest `Edit`, from a scorer that tells them apart."""


Scorer = Callable[[Layouts], Scores]


def predictor(model: nnx.Module, forward: Callable[[Any, Padded], Any]) -> Predictor:
    """`per_object` fills its batches itself, by the layouts' sizes."""
    return Predictor(model, forward, compute=Compute(batch=1))


def per_object(layouts: Layouts, network: Predictor, width: int) -> np.ndarray:
    """Runs a network whose result has the axes [layout, slot, `width`], and returns a row per object."""
    results = np.zeros((len(layouts.classes), width), np.float32)
    sizes = _SLOTS[np.searchsorted(_SLOTS, layouts.counts)]
    for slots in np.unique(sizes).tolist():
        members = np.flatnonzero(sizes == slots)
        # A few layouts go singly, which spares a photo the work of a whole batch.
        rows = 1 if len(members) < 4 else _OBJECTS_PER_BATCH // slots
        padded = layouts[np.resize(members, -(-len(members) // rows) * rows)].padded(slots)
        parts = (
            Padded(*(field[start : start + rows] for field in padded))
            for start in range(0, len(padded.valid), rows)
        )
        batches = list(network.map(parts))
        results[sizes[layouts.owners] == slots] = np.concatenate(batches)[: len(members)][
            padded.valid[: len(members)]
        ]
    return results


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Layouts are grouped by their number of objects, since each is one more chance of an alarm."""

    starts: tuple[int, ...]
    """The fewest objects in each group but the first."""
    thresholds: tuple[list[float], ...]
    """For each group, the score that each share in `RATES` of the untouched layouts exceeds."""

    @classmethod
    def fit(cls, scores: Float[np.ndarray, " n"], counts: Int[np.ndarray, " n"]) -> "Calibration":
        starts: list[int] = []
        for start in _GROUP_STARTS:
            before = (counts < start) & (counts >= (starts[-1] if starts else 0))
            if min(before.sum(), (counts >= start).sum()) >= _SMALLEST_GROUP:
                starts.append(start)
        groups = np.digitize(counts, starts)
        levels = 1 - np.array(RATES)
        rows = [np.quantile(scores[groups == group], levels).tolist() for group in range(len(starts) + 1)]
        return cls(tuple(starts), tuple(rows))

    def threshold(self, counts: Int[np.ndarray, " n"], false_alarms: float) -> Float[np.ndarray, " n"]:
        by_group = [np.interp(np.log(false_alarms), np.log(RATES), row) for row in self.thresholds]
        return np.array(by_group)[np.digitize(counts, self.starts)]

    def for_any_count(self, false_alarms: float) -> float:
        """The threshold of a calibration that has one group."""
        return float(self.threshold(np.ones(1), false_alarms)[0])
