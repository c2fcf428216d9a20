"""Networks and classic cues behind one interface. All report in the frame of the displayed photo."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from context_jax.judge import Judge
from context_jax.judge import shipped_weights as shipped_scorer
from context_jax.networks import SET_MODEL
from context_jax.photos import PhotoJudge
from detection import loading
from detection.detections import Selection
from detection.resizing import Resizing
from forgery_core import levels
from forgery_core.errors import UserError
from forgery_core.localization import Localizer
from forgery_scan import models
from forgery_scan.cues import CLASSIC, Evidence, NotApplicable, evidence
from forgery_scan.photo import Photo
from msed_jax.localizer import localizer_of, read_description, shipped_weights

LOCALIZER, CONTEXT, COPY_MOVE = "localizer", "context", "copy_move"
CUES = (LOCALIZER, COPY_MOVE, CONTEXT, "ela", "noi1", "cfa1")

Finding = Evidence | NotApplicable

# Raise this when a classic cue would find something else, so that collections are scanned again.
_CLASSIC_VERSION = "1"
# Under half of the detector's usual work. The objects that set a scene are large.
_RESIZING, _SELECTION = Resizing(480, 800), Selection(min_score=0.7)


@dataclasses.dataclass(frozen=True)
class Examiner:
    examine: Callable[[Photo], Finding]
    version: str


@dataclasses.dataclass(frozen=True)
class Context(Evidence):
    """The map marks the suspect's box if the scene is flagged."""

    line: dict[str, Any]
    """As `context_jax` writes it."""


def open_examiners(cues: Collection[str], localizer: str, folder: str | Path | None) -> dict[str, Examiner]:
    """`localizer` names a shipped head, and `folder` holds fetched models."""
    if not cues or set(cues) - set(CUES):
        raise UserError(f"The cues are one or more of {', '.join(CUES)}, not {', '.join(cues) or 'none'}.")
    networks = {LOCALIZER: lambda: _open_localizer(localizer, folder), CONTEXT: lambda: _open_context(folder)}
    return {name: networks[name]() if name in networks else _classic(name) for name in CUES if name in cues}


def of_localizer(localizer: Localizer, version: str) -> Examiner:
    def examine(photo: Photo) -> Finding:
        if evidence.is_too_small(photo.stored):
            return evidence.TOO_SMALL
        probabilities = localizer(photo.upright)
        return Evidence(probabilities, levels.image_score(levels.histogram(levels.quantize(probabilities))))

    return Examiner(examine, version)


def of_context(judge: PhotoJudge, version: str) -> Examiner:
    def examine(photo: Photo) -> Finding:
        line = judge(photo.upright)
        if not line["judged"]:
            found = ", ".join(sorted({entry["name"] for entry in line["objects"]})) or "none"
            return NotApplicable(f"{line['reason']} (found: {found})")
        marked = np.zeros(photo.upright.shape[:2], np.float32)
        for suspect in line["suspects"]:
            left, top, width, height = map(round, line["objects"][suspect]["bbox"])
            marked[top : top + height, left : left + width] = line["score"]
        return Context(marked, line["score"], line)

    return Examiner(examine, version)


def _open_localizer(head: str, folder: str | Path | None) -> Examiner:
    stored = shipped_weights(head)
    backbone = models.locate(models.BACKBONE, folder)
    localizer = localizer_of(stored, read_description(stored.description)[1], backbone_file=backbone)
    digest = stored.description["backbone"]["digest"]
    return of_localizer(localizer, f"{head} head {stored.digest()[:8]} on {models.BACKBONE} {digest[:8]}")


def _open_context(folder: str | Path | None) -> Examiner:
    scorer, detr = shipped_scorer(SET_MODEL), loading.read_weights(models.locate(models.DETECTOR, folder))
    judge = PhotoJudge(loading.make_detector(detr, _RESIZING, _SELECTION), Judge(scorer))
    return of_context(judge, f"scorer {scorer.digest()[:8]} on {models.DETECTOR} {detr.digest()[:8]}")


def _classic(name: str) -> Examiner:
    def examine(photo: Photo) -> Finding:
        if name == COPY_MOVE:  # It relies on no grid, so turning the pixels first loses nothing.
            return CLASSIC[name](photo.upright)
        found = CLASSIC[name](photo.stored)
        return (
            dataclasses.replace(found, map=photo.turned(found.map)) if isinstance(found, Evidence) else found
        )

    return Examiner(examine, _CLASSIC_VERSION)
