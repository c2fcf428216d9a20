"""Joins the cues' evidence into one score, one map and a kind of edit, with a handful of logistic weights."""

import dataclasses
import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from scipy.special import expit

from forgery_core import storage
from forgery_scan import signals
from forgery_scan.cues.copy_move import Copy
from forgery_scan.cues.evidence import Pixels
from forgery_scan.examiners import COPY_MOVE, LOCALIZER
from forgery_scan.signals import Found, Plane

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "shipped"

MANIPULATED, INCONCLUSIVE, NO_EVIDENCE, ERROR = "manipulated", "inconclusive", "no_evidence", "error"
FALSE_ALARMS, UNCLEARED = 0.05, 0.2
"""The shares of authentic photos that are called manipulated, and that are not cleared."""

# How far the evidence must move the log odds, so that cues with little to say raise no alarm.
_LEAST_SHIFT = 0.5
_SURE_OF_KIND = 0.7


@dataclasses.dataclass(frozen=True)
class Linear:
    """Log odds. A signal that is missing adds nothing, as does one that is at its `neutral` value."""

    bias: float
    weights: dict[str, float]
    neutral: dict[str, float] = dataclasses.field(default_factory=dict)

    def terms(self, numbers: Mapping[str, float]) -> dict[str, float]:
        return {
            name: self.weights.get(name, 0) * (value - self.neutral.get(name, 0))
            for name, value in numbers.items()
        }

    def __call__(self, numbers: Mapping[str, float]) -> float:
        return self.bias + sum(self.terms(numbers).values())


@dataclasses.dataclass(frozen=True)
class Thresholds:
    """Of the score, which is in 0..1."""

    no_evidence: float
    manipulated: float

    def verdict(self, score: float) -> str:
        if score > self.manipulated:
            return MANIPULATED
        return NO_EVIDENCE if score < self.no_evidence else INCONCLUSIVE


@dataclasses.dataclass(frozen=True)
class Fusion:
    photo: Linear
    direction: Linear
    pixel: Linear
    pixel_without_localizer: Linear
    copy_or_not: Linear
    removal_or_splice: Linear
    authentic: list[dict[str, float]]
    """The signals of authentic photos, from which the thresholds for any choice of cues follow."""

    @classmethod
    def read(cls, path: Path) -> "Fusion":
        stored = storage.read_json(path, FORMAT_VERSION)
        models = {
            field.name: Linear(**stored[field.name])
            for field in dataclasses.fields(cls)
            if field.type is Linear
        }
        return cls(**models, authentic=stored["authentic"])

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(dataclasses.asdict(self)).encode()).hexdigest()[:8]

    def thresholds(self, cues: Collection[str]) -> Thresholds:
        """Any cues keep the rate of false alarms. Only the localizer sees enough to clear a photo."""
        odds = [self.photo({name: row[name] for name in row if name in cues}) for row in self.authentic]
        low = np.quantile(odds, 1 - UNCLEARED) if LOCALIZER in cues else -np.inf
        high = max(np.quantile(odds, 1 - FALSE_ALARMS), self.photo.bias + _LEAST_SHIFT)
        return Thresholds(float(expit(low)), float(expit(high)))

    def copies(self, found: Found) -> list[Copy]:
        """Each turned the way that all the evidence favours."""
        weighed = [
            dataclasses.replace(copy, direction=self.direction(signals.of_copy(copy, found)))
            for copy in signals.copies_in(found)
        ]
        return [copy if copy.direction >= 0 else copy.reversed() for copy in weighed]

    def map(self, found: Found, copies: list[Copy], shape: tuple[int, ...]) -> Plane:
        model = self.pixel if LOCALIZER in found else self.pixel_without_localizer
        total = np.full(shape[:2], model.bias, np.float32)
        pasted: Plane | float = 0.0
        for name, plane in signals.of_pixels(found, copies):
            total += np.float32(model.weights.get(name, 0)) * plane
            pasted = plane if name == "pasted" else pasted
        # The localizer may see little of a clean copy, and must not erase a region that was matched exactly.
        return np.maximum(expit(total, out=total), pasted, out=total)

    def kind(self, found: Found, pixels: Pixels, probabilities: Plane) -> str | None:
        """None unless one kind is clearly the likeliest. Without the search for a copy, none can be."""
        if COPY_MOVE not in found:
            return None
        numbers = signals.of_region(found, pixels, probabilities)
        copied, removed = expit([self.copy_or_not(numbers), self.removal_or_splice(numbers)])
        chances = {
            "copy-move": copied,
            "removal": (1 - copied) * removed,
            "splice": (1 - copied) * (1 - removed),
        }
        likeliest = max(chances, key=chances.__getitem__)
        supported = chances[likeliest] >= _SURE_OF_KIND and (likeliest == "copy-move" or LOCALIZER in found)
        return likeliest if supported else None
