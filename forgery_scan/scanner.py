"""One photo's verdict."""

import dataclasses
import functools
import importlib.metadata
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from scipy.special import expit

from forgery_core import images
from forgery_core.errors import UserError
from forgery_scan import examination, signals
from forgery_scan.cues import CONTEXT, COPY_MOVE, LOCALIZER, USUAL, Cue, Evidence, Finding, open_cues
from forgery_scan.cues.copy_move import Copy
from forgery_scan.cues.evidence import Plane
from forgery_scan.fusion import (
    HEADS,
    INCONCLUSIVE,
    MANIPULATED,
    NO_EVIDENCE,
    Fusion,
    path_beside,
    suspect_first,
)
from forgery_scan.panels import Box
from forgery_scan.photo import Given, Photo
from forgery_scan.provenance import Provenance, TrustList
from forgery_scan.provenance.reading import gather

_CALIBRATE = "`python -m forgery_scan.calibrate`"
_SHOWN_COPY = 0.5
_OUTLINE_TOLERANCE = 2.0  # In pixels.
_NOTABLE_LOG_ODDS = 0.5


@dataclasses.dataclass(frozen=True)
class Basis:
    """What decided a verdict.

    Attributes:
        rule: "score" if the score's place among the thresholds did. Otherwise the score is low, and the photo
            is "inconclusive" because it has a "copy", or because of "blindness": the localizer did not run,
            or was too weak in the calibration to clear a photo.
        cues: Those that raised the score notably, strongest first.
        as_high: How many unedited photos of the calibration scored at least as high.
        unedited: How many unedited photos the calibration had.
        as_alike: If a copy decided, how many of them had one that was at least as convincing.
    """

    rule: Literal["score", "copy", "blindness"]
    cues: tuple[str, ...]
    as_high: int
    unedited: int
    as_alike: int | None = None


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
        calibrated: False if the weights have no fusion. The verdict is then always "inconclusive", the score
            and the map are the localizer's own (or else the first cue's), and no cue has `log_odds`.
        basis: None if it is not calibrated.
        panels: The photos that were found and judged in a screenshot, between bars or in a collage. The
            verdict and `cues` are those of the first. There is none if the whole file was judged.
        provenance: What the file declares, which has no part in the verdict. None if given bare pixels.
        page_number: Which page of the file all this is about, from 1.
    """

    verdict: str
    score: float
    kind: str | None
    map: Plane = dataclasses.field(repr=False)
    cues: dict[str, dict[str, Any]]
    findings: Mapping[str, Finding] = dataclasses.field(repr=False)
    calibrated: bool = True
    basis: Basis | None = None
    panels: tuple[Box, ...] = ()
    provenance: Provenance | None = None
    page_number: int = 1


class Scanner:
    """Holds the models. Several threads may call it at once.

    Attributes:
        cues: As `open_cues` gives them.
        fusion: None if it is not calibrated.
        thresholds: Of the verdicts, for these cues. None without a fusion.
        trust_list: Whose C2PA signatures are trusted. None if there is no list at hand.
        versions: All that a result depends on, besides the photo.
    """

    def __init__(
        self, cues: Mapping[str, Cue], fusion: Fusion | None, trust_list: TrustList | None = None
    ) -> None:
        """Raises a `UserError` if the fusion was fitted to other weights or cues."""
        if fusion and (reason := fusion.mismatch(versions_of(cues))):
            raise UserError(f"This fusion cannot be used, since {reason}. Fit another with {_CALIBRATE}.")
        self.cues, self.fusion, self.trust_list = dict(cues), fusion, trust_list
        self.thresholds = fusion.thresholds(cues) if fusion else None
        self._unedited = expit(fusion.unedited_odds(cues)) if fusion else np.empty(0)
        self.versions = {
            "forgery-jax": importlib.metadata.version("forgery-jax"),
            **versions_of(cues),
            "fusion": fusion.digest() if fusion else "none",
        }

    @classmethod
    def open(
        cls,
        cues: Collection[str] | None = None,
        localizer: str | Path = HEADS[0],
        models: str | Path | None = None,
        fusion: str | Path | None = None,
        trust_list: str | Path | None = None,
    ) -> "Scanner":
        """Raises a `UserError` if a model that the cues need is missing.

        Args:
            cues: Names, which may be joined by commas, or "all". By default, those that the fusion weighs.
            localizer: "research", "commercial" for the weights and the fusion that have not seen CASIA,
                or any MSED's weights file or workdir. A `Path` never names a shipped one.
            models: A folder from `forgery-scan --fetch-models`. By default they come from the hub.
            fusion: A file from `forgery_scan.calibrate`, which must have been fitted to these weights. By
                default it is the localizer's own. With none, results are not `calibrated`.
            trust_list: A file of PEM certificates. By default the C2PA's list, if it has been fetched.
        """
        trusted = TrustList.find(trust_list, models)
        path = _fusion_file(localizer, fusion)
        fitted = Fusion.read(path) if fusion or path.exists() else None
        opened = open_cues(
            (fitted.useful() if fitted else USUAL) if cues is None else cues, localizer, models
        )
        if fitted and not fusion and (reason := fitted.mismatch(versions_of(opened))):
            logging.getLogger(__name__).warning(
                f"{path} is not used, since {reason}. Run {_CALIBRATE} again."
            )
            fitted = None
        return cls(opened, fitted, trusted)

    @property
    def callers(self) -> int:
        """How many threads it takes to fill the networks' batches, and to read one photo during another."""
        if not self.cues.keys() & {LOCALIZER, CONTEXT}:
            return 2
        from forgery_core.runtime.predictor import Compute

        return Compute().callers()

    def __call__(self, image: Given | Photo) -> Result:
        """A file of several pages gets the result of the most suspect one."""
        if not isinstance(image, str | Path | bytes):
            return self._of_photo(image if isinstance(image, Photo) else Photo.of(image))
        source = image if isinstance(image, bytes) else Path(image).expanduser()

        def of_page(index: int) -> Result:
            result = self._of_photo(photo := Photo.of(source, index))
            declared = gather(image, photo.file_metadata, self.trust_list)
            return dataclasses.replace(result, provenance=declared, page_number=index + 1)

        return min(map(of_page, range(images.read_header(source).pages)), key=_suspect_first)

    def _of_photo(self, photo: Photo) -> Result:
        parts = examination.examine(self.cues, photo)
        if parts[0].box:
            return self._of_panels(parts, photo.upright.shape)
        return self.weigh(photo, parts[0].findings)

    def weigh(self, photo: images.Photo, findings: Mapping[str, Finding], among: int = 1) -> Result:
        """Each of the photos that a file shows is a chance of a false alarm, so each needs more evidence."""
        found, shape = signals.evidence_in(findings), photo.upright.shape[:2]
        if not (self.fusion and self.thresholds):
            own = found.get(LOCALIZER) or next(iter(found.values()), Evidence(np.zeros(shape, np.float32), 0))
            cues = _summaries(findings, {}, signals.copies_in(found))
            return Result(INCONCLUSIVE, own.score, None, own.map, cues, findings, calibrated=False)

        numbers, copies = signals.of_photo(found), self.fusion.copies(found)
        score = float(expit(self.fusion.photo(numbers) - np.log(among)))
        verdict, terms = self.thresholds.verdict(score), self.fusion.photo.terms(numbers)
        rule: Literal["score", "copy", "blindness"] = "score"
        # A copy is evidence however quiet the other cues are, and a missing localizer clears nothing.
        if verdict == NO_EVIDENCE and any(copy.score >= signals.CONVINCING_COPY for copy in copies):
            verdict, rule = INCONCLUSIVE, "copy"
        elif verdict != MANIPULATED and not (LOCALIZER in found and self.fusion.clears):
            verdict, rule = INCONCLUSIVE, "blindness"
        notable = sorted(
            (name for name in terms if terms[name] >= _NOTABLE_LOG_ODDS), key=lambda name: -terms[name]
        )
        basis = Basis(rule, tuple(notable), int((self._unedited >= score).sum()), len(self._unedited))
        if rule == "copy":
            alike = sum(row.get(COPY_MOVE, 0) >= numbers[COPY_MOVE] for row in self.fusion.authentic)
            basis = dataclasses.replace(basis, as_alike=int(alike))
        probabilities = self.fusion.map(found, copies, shape)
        kind = self.fusion.kind(found, photo.upright, probabilities) if verdict == MANIPULATED else None
        cues = _summaries(findings, terms, copies)
        return Result(verdict, score, kind, probabilities, cues, findings, basis=basis)

    def _of_panels(self, parts: list[examination.Examined], shape: tuple[int, ...]) -> Result:
        """The most suspect photo decides, and the others' maps fade with their scores."""
        judged = [(part.box, self.weigh(part.photo, part.findings, len(parts))) for part in parts if part.box]
        judged.sort(key=lambda each: _suspect_first(each[1]))
        (box, first), whole = judged[0], np.zeros(shape[:2], np.float32)
        for other, result in judged:
            whole[other.window] = result.map * (
                result.score / first.score if result.score < first.score else 1
            )
        findings = {
            name: examination.in_file(finding, box, shape) for name, finding in first.findings.items()
        }
        found = signals.evidence_in(findings)
        copies = self.fusion.copies(found) if self.fusion else signals.copies_in(found)
        cues = _summaries(findings, {name: cue.get("log_odds") for name, cue in first.cues.items()}, copies)
        return dataclasses.replace(
            first, map=whole, cues=cues, findings=findings, panels=tuple(each for each, _ in judged)
        )


def scan(
    image: Given,
    *,
    cues: Collection[str] | None = None,
    localizer: str | Path = HEADS[0],
    models: str | Path | None = None,
    fusion: str | Path | None = None,
) -> Result:
    """Scans a file, its contents, a Pillow image or an RGB array. The options are `Scanner.open`'s."""
    files = [_fusion_file(localizer, fusion)]
    if localizer not in HEADS:
        from forgery_core import weights

        files.append(weights.locate(localizer))
    # A notebook may train or calibrate between two scans.
    stamps = tuple((file.resolve(), file.stat().st_mtime_ns) for file in files if file.exists())
    names = cues if cues is None or isinstance(cues, str) else tuple(cues)
    return _kept_scanner(stamps, names, localizer, models, fusion)(image)


def _suspect_first(result: Result) -> tuple[bool, float]:
    return suspect_first(result.verdict, result.score)


def versions_of(cues: Mapping[str, Cue]) -> dict[str, str]:
    return {name: cue.version for name, cue in cues.items()}


@functools.lru_cache(1)
def _kept_scanner(_stamps: object, *options: Any) -> Scanner:
    return Scanner.open(*options)


def _fusion_file(localizer: str | Path, fusion: str | Path | None) -> Path:
    if not fusion:
        return path_beside(localizer)
    if not (path := Path(fusion).expanduser()).is_file():
        raise UserError(f"There is no fusion file {path}. {_CALIBRATE} writes one.")
    return path


def _summaries(
    findings: Mapping[str, Finding], log_odds: Mapping[str, float | None], copies: list[Copy]
) -> dict[str, dict[str, Any]]:
    cues: dict[str, dict[str, Any]] = {
        name: {"status": "ok", "score": finding.score, "log_odds": log_odds.get(name), **finding.details()}
        if isinstance(finding, Evidence)
        else {"status": "not applicable", "reason": finding.reason, "score": None}
        for name, finding in findings.items()
    }
    if isinstance(findings.get(COPY_MOVE), Evidence):
        cues[COPY_MOVE]["copies"] = [_described(copy) for copy in copies if copy.score >= _SHOWN_COPY]
    return cues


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
