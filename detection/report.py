"""Scores a detector on a test set, and reports the result with all that qualifies it."""

import dataclasses
import functools

from detection.detector import Detector
from detection.evaluation import evaluate_everywhere, sample_sheet
from detection.prediction import write_results
from forgery_core import cluster, results
from forgery_core.training import workdir
from forgery_core.weights import Weights
from forgery_data.coco.prepared import BoxedPhotos

_SHOWN = 6
_ABOUT_WEIGHTS = ("model", "architecture", "step", "validation", "trained_on")
_HEADLINE = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar100")


def report_test(
    stored: Weights, detector: Detector, photos: BoxedPhotos, location: str, *, own: bool
) -> None:
    """Writes the results to the workdir at `location`. `own` says if they are those of its training run."""
    description = stored.description
    evaluation = evaluate_everywhere(detector, photos, progress=True)
    notes = [*photos.notes, *evaluation.notes]
    if any(other["fingerprint"] == photos.fingerprint for other in description.get("trained_on", [])):
        notes.append("The weights were trained on these photos, so the scores say nothing about others.")
    report = {
        "test": evaluation.scores,
        "dataset": photos.identity,
        "weights": {"digest": stored.digest()} | {key: description.get(key) for key in _ABOUT_WEIGHTS},
        "detect": dataclasses.asdict(detector.resizing) | dataclasses.asdict(detector.selection),
        "notes": notes,
    }

    def publish() -> None:
        sheet = sample_sheet(detector, photos, _SHOWN)
        details = {"test_detections.json": functools.partial(write_results, results=evaluation.results)}
        with workdir.visit(location) as folder:
            path = folder.shown(results.store(folder, report, details, sheet, own=own))
        scores = evaluation.scores
        lines = [f"  {name:11}{scores[name]:.3f}" for name in _HEADLINE if scores[name] is not None]
        print("\n".join([f"Box scores on {len(photos)} photos:", *lines, *notes, f"Wrote {path}"]))

    cluster.on_lead(publish)
