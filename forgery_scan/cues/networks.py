"""The two cues that are networks. They import JAX only when they are opened."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from forgery_core.localization import Localized
from forgery_scan.cues import evidence
from forgery_scan.cues.evidence import Evidence, Find, Finding, NotApplicable, Pixels, Plane

# The localizer's plane is measured from this, so that 0 says nothing.
USUAL_LOG_ODDS = -3.0


@dataclasses.dataclass(frozen=True)
class Context(Evidence):
    """The map marks the suspect's box if the scene is flagged."""

    line: dict[str, Any]
    """As `context_jax` writes it."""

    def details(self) -> dict[str, Any]:
        return {key: self.line[key] for key in ("flagged", "reason", "suspects", "objects")}


def of_localizer(examine: Callable[[Pixels], Localized]) -> Find:
    def find(pixels: Pixels) -> Finding:
        if evidence.is_too_small(pixels):
            return evidence.TOO_SMALL
        found = examine(pixels)
        return Evidence(found.map, float(expit(found.logit)), logit=found.logit, kind=found.suspected)

    return find


def localizer_plane(found: Evidence) -> Plane:
    return evidence.log_odds(found.map) - np.float32(USUAL_LOG_ODDS)


def open_localizer(source: str | Path, folder: str | Path | None) -> tuple[Find, str]:
    from forgery_data import fingerprints
    from forgery_scan import models
    from msed_jax.localizer import SHIPPED, calibration_mark, localizer_of, read_weights

    stored = read_weights(source)
    description = stored.description
    if source in SHIPPED:
        version = f"{source} head {stored.digest()[:8]}"
    else:
        # The same tensors give other maps in another framing. The path is no part of it, so they can move.
        settings = [sorted(description["framing"].items()), description.get("offset", 0)]
        settings += [
            description[name] for name in ("image_slope", "image_bias", "gate") if name in description
        ]
        version = f"weights {stored.digest()[:8]} framed {fingerprints.of_json(settings)[:8]}"
    backbone_file = None
    if repository := models.backbone_of(description):
        backbone_file = models.locate(repository, folder)
        version += f" on {repository} {description['backbone']['digest'][:8]}"
    version += calibration_mark(stored)
    return of_localizer(localizer_of(stored, backbone_file=backbone_file).examine), version


def of_context(judge: Callable[[Pixels], dict[str, Any]]) -> Find:
    def find(pixels: Pixels) -> Finding:
        line = judge(pixels)
        if not line["judged"]:
            found = ", ".join(sorted({entry["name"] for entry in line["objects"]})) or "none"
            return NotApplicable(f"{line['reason']} (found: {found})")
        marked = np.zeros(pixels.shape[:2], np.float32)
        for suspect in line["suspects"]:
            left, top, width, height = map(round, line["objects"][suspect]["bbox"])
            marked[top : top + height, left : left + width] = line["score"]
        return Context(marked, line["score"], line)

    return find


def open_context(_localizer: str | Path, folder: str | Path | None) -> tuple[Find, str]:
    from context_jax.judge import read_weights
    from context_jax.networks import SCENE
    from context_jax.scene.judge import judge_of
    from forgery_scan import models

    stored = read_weights(SCENE, (SCENE,))
    detector, backbone = (models.locate(each, folder) for each in (models.DETECTOR, models.BACKBONE))
    fitted_to = stored.description["survey"]["digests"]["detector"]
    version = f"scorer {stored.digest()[:8]} on {models.DETECTOR} {fitted_to[:8]}"
    return of_context(judge_of(stored, detector_file=detector, backbone_file=backbone)), version
