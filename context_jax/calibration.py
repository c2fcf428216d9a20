"""Thresholds that give a stated rate of false alarms, in sparse and in crowded scenes alike."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

_GROUP_STARTS = (3, 4, 6, 9, 13, 20)
_SMALLEST_GROUP = 300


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
