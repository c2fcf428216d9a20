"""How well one score per image separates forged images from authentic ones."""

import numpy as np
from numpy.typing import ArrayLike


def auc(forged: ArrayLike, authentic: ArrayLike) -> float:
    """The chance that a forged image scores above an authentic one. A tie counts half."""
    ranked = np.sort(authentic)
    beaten = np.searchsorted(ranked, forged, "left") + np.searchsorted(ranked, forged, "right")
    return float(np.mean(beaten) / (2 * len(ranked)))


def found_at(forged: ArrayLike, authentic: ArrayLike, false_alarms: float) -> float:
    """The share of forged images above the lowest threshold that at most that share of others exceed."""
    ranked = np.sort(authentic)[::-1]
    return float(np.mean(np.asarray(forged) > ranked[int(false_alarms * len(ranked))]))


def auc_interval(forged: ArrayLike, authentic: ArrayLike) -> list[float]:
    """A seeded 95% bootstrap interval, resampling each class."""
    rng = np.random.default_rng(0)
    resampled = [
        auc(*(rng.choice(scores, np.size(scores)) for scores in (forged, authentic))) for _ in range(2000)
    ]
    return np.quantile(resampled, (0.025, 0.975)).tolist()
