"""Scores stored weights on a test split, and reports the result with all that qualifies it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from forgery_core import cluster, results
from forgery_core.cluster_evaluation import evaluate_everywhere, sample_sheet
from forgery_core.training import console, workdir
from forgery_core.weights import Weights
from forgery_data.prepared import PreparedDataset
from msed_jax.localizer import AnyLocalizer, read_description
from msed_jax.task import collapse_warning

_SHOWN = 8
_ABOUT_WEIGHTS = ("step", "validation", "trained_on", "architecture")
# CASIA's two protocols draw on the same photos.
_SAME_PHOTOS = {"casia1": "casia"}


def report_test(
    stored: Weights, localizer: AnyLocalizer, dataset: PreparedDataset, location: str, *, workdirs_best: bool
) -> None:
    """Writes the results to the workdir at `location`. `workdirs_best` says if these are its own weights."""
    description = stored.description
    tally = evaluate_everywhere(localizer, dataset.split("test"), progress=True)
    report: dict[str, Any] = {
        "test": tally.summary(),
        "selected_on": description.get("selected_on"),
        "dataset": dataset.identity,
        "weights": {"digest": stored.digest()} | {key: description.get(key) for key in _ABOUT_WEIGHTS},
        "framing": dataclasses.asdict(localizer.framing),
        "notes": [*dataset.notes, *leak_notes(description, dataset.identity)],
    }
    own = (
        workdirs_best
        and description.get("trained_on", [])[-1:] == [dataset.identity]
        and localizer.framing == read_description(description)[1]
    )

    def publish() -> None:
        shown = dataset.split("test", authentic=False) or dataset.split("test")
        sheet = sample_sheet(localizer, shown, _SHOWN)
        with workdir.visit(location) as folder:
            details = {"test_scores.csv": tally.write_table}
            path = folder.shown(results.store(folder, report, details, sheet, own=own))
        print("\n".join([_summarize(report["test"]), *report["notes"], f"Wrote {path}"]))
        if warning := collapse_warning(report["test"]):
            console.warn(warning)

    cluster.on_lead(publish)


def _summarize(scores: dict[str, Any]) -> str:
    """The headline scores, for a terminal."""
    lines = [f"Test scores on {scores['images']} forged and {scores['authentic_images']} authentic images:"]
    for name in ("f1", "auc", "f1_pooled", "auc_pooled", "iou", "mcc", "f1_all_forged", "false_alarm_rate"):
        if scores[name] is not None:
            interval = scores["intervals"].get(name)
            spread = f"  (95% interval {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
            lines.append(f"  {name:17}{scores[name]:.3f}{spread}")
    return "\n".join(lines)


def leak_notes(description: Mapping[str, Any], tested: Mapping[str, str]) -> list[str]:
    def photos(dataset: Mapping[str, str]) -> str:
        return _SAME_PHOTOS.get(dataset["name"], dataset["name"])

    notes = []
    trained_on = description.get("trained_on", [])
    if description.get("selected_on") == "test":
        notes.append(
            f"The weights were chosen on {trained_on[-1]['name']}'s test split, which flatters them there."
        )
    if any(other != tested and photos(other) == photos(tested) for other in trained_on):
        notes.append(
            f"The weights were trained on another {photos(tested)} split, which may hold these photos."
        )
    return notes
