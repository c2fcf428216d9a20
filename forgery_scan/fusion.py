"""Joins the cues' evidence into one score, one map and a kind of edit, with a handful of logistic weights."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from scipy.special import expit

from forgery_core.errors import UserError
from forgery_core.runtime import storage
from forgery_scan import signals
from forgery_scan.cues import CONTEXT, COPY_MOVE, CUES, LOCALIZER
from forgery_scan.cues.copy_move import Copy
from forgery_scan.cues.evidence import Pixels, Plane
from forgery_scan.signals import Found

FORMAT_VERSION = 3
HEADS = ("research", "commercial")
"""The shipped localizers, each of which has a fusion in `SHIPPED`."""
SHIPPED = Path(__file__).parent / "shipped"

MANIPULATED, INCONCLUSIVE, NO_EVIDENCE, ERROR = "manipulated", "inconclusive", "no_evidence", "error"
FALSE_ALARMS, UNCLEARED = 0.02, 0.2
"""The shares of authentic photos that are called manipulated, and that are not cleared."""

# How far the evidence must move the log odds, so that cues with little to say raise no alarm.
_LEAST_SHIFT = 0.5
_SURE_OF_KIND = 0.7

# What formats 1 and 2 took for granted: the rate of false alarms, and the highest signals.
_EARLIER_FALSE_ALARMS, _EARLIER_LIMIT, _EARLIER_LOCALIZER_LIMIT = 0.05, -np.log(0.002), -np.log(1e-5)
# Format 1 could be fitted only to the heads of 0.2.0. These are they, by their own fusions' digests.
_FIRST_HEADS = {"f1b7df02": "research head 64d8605b", "15b0a898": "commercial head cc5a532c"}
_FIRST_CUES = dict.fromkeys((COPY_MOVE, "ela", "noi1", "cfa1"), "1") | {
    CONTEXT: "scorer 880b0753 on facebook/detr-resnet-50 e5a549dc"
}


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


class Hinged(Linear):
    """A cue adds next to nothing up to its `neutral` signal, and its weight for each unit beyond.

    Each cue sees only some edits, so one that finds nothing takes nothing from another that does.
    """

    def terms(self, numbers: Mapping[str, float]) -> dict[str, float]:
        return {
            name: float(hinge(value, self.weights.get(name, 0), self.neutral.get(name, 0)))
            for name, value in numbers.items()
        }


class _Clipped(Linear):
    """The verdict of formats 1 and 2."""

    def terms(self, numbers: Mapping[str, float]) -> dict[str, float]:
        return super().terms(
            {
                name: min(value, float(_EARLIER_LOCALIZER_LIMIT if name == LOCALIZER else _EARLIER_LIMIT))
                for name, value in numbers.items()
            }
        )


def suspect_first(verdict: str, score: float) -> tuple[bool, float]:
    """Orders the pages or photos of a file. One that was not cleared comes first, whatever its score."""
    return verdict == NO_EVIDENCE, -score


def hinge(signal: float | np.ndarray, weight: float, knee: float) -> np.ndarray:
    return np.logaddexp(0, weight * (signal - knee)) - np.logaddexp(0, -weight * knee)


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
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    """Of the cues that it was fitted to. Another cue has no weight. Files of format 1 do not say."""
    clears: bool = True
    """Whether it sees enough for a low score to set a photo aside."""

    @classmethod
    def read(cls, path: Path) -> "Fusion":
        try:
            stored = json.loads(path.read_bytes())
            storage.check_version(path, stored["format_version"], FORMAT_VERSION)
            parts = {
                field.name: Linear(**stored[field.name])
                for field in dataclasses.fields(cls)
                if field.type is Linear
            }
            parts["photo"] = (Hinged if stored["format_version"] > 2 else _Clipped)(**stored["photo"])
            versions = dict(stored["versions"]) if stored["format_version"] > 1 else {}
            clears = bool(stored.get("clears", True))
            fusion = cls(**parts, authentic=stored["authentic"], versions=versions, clears=clears)
            if not np.isfinite(fusion.thresholds(fusion.photo.weights).manipulated):
                raise ValueError("its thresholds are not numbers")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is damaged or is not a fusion. `python -m forgery_scan.calibrate` writes one."
            ) from error
        return fusion

    def write(self, path: Path) -> None:
        """A line for each part, so that the weights can be read."""
        version = FORMAT_VERSION if isinstance(self.photo, Hinged) else 2 if self.versions else 1
        parts = {"format_version": version, "versions": self.versions, **dataclasses.asdict(self)}
        lines = (f"  {json.dumps(name)}: {json.dumps(part, allow_nan=False)}" for name, part in parts.items())
        storage.write_whole(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def digest(self) -> str:
        """Of what a result depends on. A fusion that format 1 could hold keeps the digest that it had."""
        unsaid = ("versions", "clears") if self.clears else ("versions",)
        numbers = {name: part for name, part in dataclasses.asdict(self).items() if name not in unsaid}
        return hashlib.sha256(json.dumps(numbers).encode()).hexdigest()[:8]

    def mismatch(self, versions: Mapping[str, str]) -> str | None:
        """Why it may not judge cues of these versions, if it may not."""
        if not self.versions:
            heads = [_FIRST_HEADS[own]] if (own := self.digest()) in _FIRST_HEADS else _FIRST_HEADS.values()
            known = (_FIRST_CUES | {LOCALIZER: f"{head} on facebook/dinov2-small f1e54e2c"} for head in heads)
            reasons = [dataclasses.replace(self, versions=each).mismatch(versions) for each in known]
            return reasons[0] if all(reasons) else None
        for name, version in versions.items():
            if name == LOCALIZER and name not in self.versions:
                return "it was fitted without a localizer"
            if self.versions.get(name, version) not in (
                version,
                version.partition(", calibration")[0],  # The same network keeps its scale.
                *(CUES[name].follows if name in CUES else ()),
            ):
                return f"it was fitted to {name} {self.versions[name]!r}, and this is {version!r}"
        return None if versions.keys() & self.versions else f"it was not fitted to {' or '.join(versions)}"

    def useful(self) -> list[str]:
        """The cues that are worth their time: those with a say in the verdict, and two that the map needs."""
        fitted = self.versions or self.photo.weights
        needed = (LOCALIZER, COPY_MOVE)
        return [name for name in CUES if self.photo.weights.get(name) or (name in needed and name in fitted)]

    def unedited_odds(self, cues: Collection[str]) -> np.ndarray:
        """The log odds that these cues gave each authentic photo of the calibration."""
        return np.array(
            [self.photo({name: row[name] for name in row if name in cues}) for row in self.authentic]
        )

    def thresholds(self, cues: Collection[str]) -> Thresholds:
        """Any cues keep the rate of false alarms. Only the localizer sees enough to clear a photo."""
        odds = self.unedited_odds(cues)
        low = np.quantile(odds, 1 - UNCLEARED) if self.clears and LOCALIZER in cues else -np.inf
        if isinstance(self.photo, Hinged):  # This quantile is the one that new photos exceed at that rate.
            high = np.quantile(odds, 1 - FALSE_ALARMS, method="weibull")
        else:
            high = np.quantile(odds, 1 - _EARLIER_FALSE_ALARMS)
        high = max(high, self.photo.bias + _LEAST_SHIFT)
        return Thresholds(float(expit(low)), float(expit(high)))

    def copies(self, found: Found) -> list[Copy]:
        return [self.oriented(copy, signals.of_copy(copy, found)) for copy in signals.copies_in(found)]

    def oriented(self, copy: Copy, numbers: Mapping[str, float]) -> Copy:
        """Turned the way that all the evidence favours."""
        weighed = dataclasses.replace(copy, direction=self.direction(numbers))
        return weighed if weighed.direction >= 0 else weighed.reversed()

    def map(self, found: Found, copies: list[Copy], shape: tuple[int, ...]) -> Plane:
        model = self.pixel if LOCALIZER in found else self.pixel_without_localizer
        total = np.full(shape[:2], model.bias, np.float32)
        pasted: Plane | float = 0.0
        for name, plane in itertools.chain(
            signals.planes_of_cues(found), signals.planes_of_copies(copies, shape)
        ):
            total += np.float32(model.weights.get(name, 0)) * plane
            pasted = plane if name == "pasted" else pasted
        # The localizer may see little of a clean edit, and must not erase what another cue is sure of.
        np.maximum(expit(total, out=total), pasted, out=total)
        for name, evidence in found.items():
            if (
                not CUES[name].plane
                and name != COPY_MOVE
                and self.photo.weights.get(name)
                and evidence.score > 0.5
            ):
                np.maximum(total, evidence.map, out=total)
        return total

    def kind(self, found: Found, pixels: Pixels, probabilities: Plane) -> str | None:
        """None unless one kind is clearly the likeliest. Without the search for a copy, none can be."""
        if COPY_MOVE not in found:
            return None
        numbers = signals.of_region(found, pixels, probabilities)
        copied, removed = expit([self.copy_or_not(numbers), self.removal_or_splice(numbers)])
        named = found[LOCALIZER].kind if LOCALIZER in found and found[LOCALIZER].map.max() >= 0.5 else None
        if not self.removal_or_splice.weights and named in ("splice", "removal"):  # Too few to fit on.
            removed = float(named == "removal")
        chances = {
            "copy-move": copied,
            "removal": (1 - copied) * removed,
            "splice": (1 - copied) * (1 - removed),
        }
        likeliest = max(chances, key=chances.__getitem__)
        # A copy that the search missed, or a generated part, is no reason to name one of the other two.
        is_other = LOCALIZER in found and named not in ("copy-move", "generated")
        supported = chances[likeliest] >= _SURE_OF_KIND and (likeliest == "copy-move" or is_other)
        return likeliest if supported else None


def path_beside(localizer: str | Path) -> Path:
    """Where a shipped head's, a weights file's or a workdir's own fusion lies, if it has one."""
    if localizer in HEADS:
        return SHIPPED / f"{localizer}.json"
    from forgery_core import weights
    from forgery_core.runtime import remote

    file = weights.locate(localizer, HEADS)
    path = file.with_suffix(".fusion.json")
    if remote.is_remote(localizer):
        folder = str(localizer).removesuffix(f"/{file.name}").rstrip("/")
        return remote.cached(f"{folder}/{path.name}")
    return path
