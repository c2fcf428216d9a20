"""One photo's verdict."""

import dataclasses
import functools
import importlib.metadata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import cv2
from scipy.special import expit

from forgery_core.errors import UserError
from forgery_scan import fusion, signals
from forgery_scan.cues import Evidence
from forgery_scan.cues.copy_move import Copy
from forgery_scan.examiners import COPY_MOVE, CUES, LOCALIZER, Context, Examiner, Finding, open_examiners
from forgery_scan.photo import Given, Photo
from msed_jax.localizer import SHIPPED as HEADS

_SHOWN_COPY = 0.5
_OUTLINE_TOLERANCE = 2.0  # In pixels.


@dataclasses.dataclass(frozen=True)
class Result:
    """Maps and coordinates are those of the photo as it is displayed.

    Attributes:
        verdict: "manipulated", "inconclusive" or "no_evidence". The last does not mean authentic.
        score: In 0..1. It is the chance of an edit only if half of the photos that you scan are edited.
        kind: "splice", "copy-move" or "removal", if the photo is manipulated and the evidence shows how.
        map: Each pixel's probability of being edited, given that the photo is.
        cues: For each cue, what `results.jsonl` says about it.
        findings: The `Evidence` or `NotApplicable` of each cue that ran.
    """

    verdict: str
    score: float
    kind: str | None
    map: signals.Plane = dataclasses.field(repr=False)
    cues: dict[str, dict[str, Any]]
    findings: Mapping[str, Finding] = dataclasses.field(repr=False)


class Scanner:
    """Holds the models. Several threads may call it at once."""

    def __init__(self, examiners: Mapping[str, Examiner], model: fusion.Fusion) -> None:
        self.examiners, self.fusion = dict(examiners), model
        self.thresholds = model.thresholds(examiners)
        self.versions = {
            "forgery-jax": importlib.metadata.version("forgery-jax"),
            **{name: examiner.version for name, examiner in examiners.items()},
            "fusion": model.digest(),
        }

    @classmethod
    def open(
        cls, cues: Collection[str] = CUES, localizer: str = HEADS[0], models: str | Path | None = None
    ) -> "Scanner":
        """Raises a `UserError` if a model that the cues need is missing.

        Args:
            localizer: "research", or "commercial" for the head and the fusion that have not seen CASIA.
            models: A folder from `forgery-scan --fetch-models`. By default they come from the hub.
        """
        if localizer not in HEADS:
            raise UserError(f"The localizer is {' or '.join(HEADS)}, not {localizer!r}.")
        return cls(
            open_examiners(cues, localizer, models), fusion.Fusion.read(fusion.SHIPPED / f"{localizer}.json")
        )

    def __call__(self, image: Given | Photo) -> Result:
        photo = image if isinstance(image, Photo) else Photo.of(image)
        return self.weigh(photo, {name: examiner.examine(photo) for name, examiner in self.examiners.items()})

    def weigh(self, photo: Photo, findings: Mapping[str, Finding]) -> Result:
        found = {name: finding for name, finding in findings.items() if isinstance(finding, Evidence)}
        numbers, copies = signals.of_photo(found), self.fusion.copies(found)
        score, terms = float(expit(self.fusion.photo(numbers))), self.fusion.photo.terms(numbers)
        verdict = self.thresholds.verdict(score)
        # A copy is evidence however quiet the other cues are, and a missing localizer clears nothing.
        doubtful = LOCALIZER not in found or any(copy.score >= _SHOWN_COPY for copy in copies)
        if verdict == fusion.NO_EVIDENCE and doubtful:
            verdict = fusion.INCONCLUSIVE
        probabilities = self.fusion.map(found, copies, photo.upright.shape)
        kind = (
            self.fusion.kind(found, photo.upright, probabilities) if verdict == fusion.MANIPULATED else None
        )
        cues = {name: _summary(finding, terms.get(name, 0)) for name, finding in findings.items()}
        if COPY_MOVE in found:
            cues[COPY_MOVE]["copies"] = [_described(copy) for copy in copies if copy.score >= _SHOWN_COPY]
        return Result(verdict, score, kind, probabilities, cues, findings)


def scan(
    image: Given, *, cues: Collection[str] = CUES, localizer: str = HEADS[0], models: str | Path | None = None
) -> Result:
    """Scans a file, its contents, a Pillow image or an RGB array. The options are `Scanner.open`'s."""
    return _kept_scanner(tuple(cues.split(",") if isinstance(cues, str) else cues), localizer, models)(image)


_kept_scanner = functools.lru_cache(1)(Scanner.open)


def _summary(finding: Finding, log_odds: float) -> dict[str, Any]:
    if not isinstance(finding, Evidence):
        return {"status": "not applicable", "reason": finding.reason, "score": None}
    summary = {"status": "ok", "score": finding.score, "log_odds": log_odds}
    if isinstance(finding, Context):
        summary |= {key: finding.line[key] for key in ("flagged", "reason", "suspects", "objects")}
    return summary


def _described(copy: Copy) -> dict[str, Any]:
    source, target = (
        [cv2.approxPolyDP(outline, _OUTLINE_TOLERANCE, True)[:, 0].tolist() for outline in part]
        for part in (copy.source, copy.target)
    )
    return {
        "score": copy.score,
        "direction": float(expit(copy.direction)),
        "source": source,
        "target": target,
    }
