"""The tables about the scan's verdict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from benchmarks.results import lab, photos
from forgery_core.scores import statistics, tables
from forgery_core.scores.pixels import mask_f1
from forgery_scan.calibrate import fitting
from forgery_scan.calibrate.measuring import AUTHENTIC, Labelled, Measurements
from forgery_scan.cues import CONTEXT, CUES
from forgery_scan.fusion import INCONCLUSIVE, MANIPULATED, NO_EVIDENCE, Fusion, path_beside
from forgery_scan.photo import Photo
from forgery_scan.scanner import Scanner

_EVERY_NTH_FOR_COMMERCIAL, _OF_EACH_CLASS_FOR_CONTEXT = 4, 40


class Outcome(NamedTuple):
    truth: str
    verdict: str
    score: float
    kind: str | None
    f1: float | None

    @property
    def edited(self) -> bool:
        return self.truth != AUTHENTIC


def tables_of(shared: lab.Lab) -> dict[str, str]:
    sources, research, commercial = (
        photos.test(shared.raw),
        shared.scanner("research"),
        shared.scanner("commercial"),
    )
    outcomes = {source: outcomes_of(research, each) for source, each in sources.items()}
    outcomes["all of these"] = [outcome for each in outcomes.values() for outcome in each]
    edited, unedited = _by_class(sources["CASIA v1"])
    fewer = {"COCO": sources["COCO"], "CASIA v1": edited[::_EVERY_NTH_FOR_COMMERCIAL] + unedited}
    outcomes |= {
        f"{source}, with `commercial`": outcomes_of(commercial, each) for source, each in fewer.items()
    }
    called = [each for each in outcomes["CASIA v1"] if each.edited and each.verdict == MANIPULATED]
    return {
        "verdicts": _verdicts(outcomes),
        "named": tables.share([each.kind is not None for each in called]),
        "rightly_named": tables.share([each.kind == each.truth for each in called if each.kind]),
        **cues(shared),
    }


def cues(shared: lab.Lab) -> dict[str, str]:
    """What each cue adds, by cross-validation on the research fusion's own photos."""
    validation, measurements = photos.validation(shared.raw, "research"), shared.measurements("research")
    rows = [measurements.of(photo).signals for photo in validation]
    edited = np.array([photo.edited for photo in validation])
    real = np.array([photo.name != photos.OURS for photo in validation])
    useful = Fusion.read(path_beside("research")).useful()

    def row(title: str, names: Sequence[str]) -> tuple[str, ...]:
        scores, verdicts = fitting.cross_validated(
            [{n: each[n] for n in each if n in names} for each in rows], edited
        )
        called = (
            _share((verdicts[among] == MANIPULATED).tolist())
            for among in (edited & real, edited & ~real, ~edited)
        )
        return title, _auc(scores[real], edited[real]), *called

    compared = [row("the default scan", useful)] + [
        row(f"without `{name}`", [each for each in useful if each != name]) for name in useful
    ]
    header = (
        "validation photos",
        "image AUC, real photos",
        "real edits called",
        "our edits called",
        "unedited called",
    )
    idle = [f"`{name}`" for name in measurements.versions if name not in useful]

    classes = _by_class([photo for photo in validation if photo.name != photos.OURS])
    sample = [
        each[len(each) * n // _OF_EACH_CLASS_FOR_CONTEXT]
        for each in classes
        for n in range(_OF_EACH_CLASS_FOR_CONTEXT)
    ]
    context = Measurements({CONTEXT: shared.cue(CONTEXT)}, shared.runs / "measurements")
    signals = [
        measurements.of(photo).signals | context.of(photo).signals
        for photo in tqdm(sample, CUES[CONTEXT].title)
    ]
    labels = np.array([photo.edited for photo in sample])
    return {
        "cues": tables.markdown(header, compared),
        "idle": ", ".join(idle),
        "context_photos": str(len(sample)),
        "context_applies": str(sum(CONTEXT in each for each in signals)),
        "context_auc": _auc(np.array([each.get(CONTEXT, 0) for each in signals]), labels),
        "context_weight": f"{fitting.fit_verdict(signals, labels).photo.weights.get(CONTEXT, 0):g}",
    }


def outcomes_of(scanner: Scanner, labelled: Sequence[Labelled]) -> list[Outcome]:
    outcomes = []
    for each in tqdm(labelled, "Scanning", leave=False, mininterval=30):
        photo, mask = each.read()
        result, f1 = scanner(Photo(photo.stored, photo.orientation, file_metadata=photo.file_metadata)), None
        if mask is not None:
            f1 = mask_f1(result.map >= 0.5, mask)
        outcomes.append(Outcome(each.kind, result.verdict, result.score, result.kind, f1))
    return outcomes


def _verdicts(sources: dict[str, list[Outcome]]) -> str:
    columns = {
        "edited: manipulated": (True, MANIPULATED),
        "edited: no evidence": (True, NO_EVIDENCE),
        "unedited: manipulated": (False, MANIPULATED),
        "unedited: inconclusive": (False, INCONCLUSIVE),
    }
    rows = []
    for source, outcomes in sources.items():
        shares = (
            _share([each.verdict == verdict for each in outcomes if each.edited == edited])
            for edited, verdict in columns.values()
        )
        auc = _auc(np.array([each.score for each in outcomes]), np.array([each.edited for each in outcomes]))
        f1s = [each.f1 for each in outcomes if each.f1 is not None]
        f1 = tables.with_interval(float(np.mean(f1s)), statistics.bootstrap_mean(f1s)) if f1s else ""
        rows.append((source, auc, *shares, f1))
    return tables.markdown(("test photos", "image AUC", *columns, "the map's `f1`"), rows)


def _by_class(labelled: Sequence[Labelled]) -> tuple[list[Labelled], list[Labelled]]:
    return [each for each in labelled if each.edited], [each for each in labelled if not each.edited]


def _auc(scores: np.ndarray, edited: np.ndarray) -> str:
    classes = scores[edited], scores[~edited]
    return (
        tables.with_interval(statistics.auc(*classes), statistics.auc_interval(*classes))
        if edited.any()
        else ""
    )


def _share(outcomes: list[bool]) -> str:
    return tables.share(outcomes) if outcomes else ""
