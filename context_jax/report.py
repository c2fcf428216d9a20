"""Scores stored weights on a test file, and reports and draws the result with all that qualifies it."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from context_jax import trials
from context_jax.cl_cnn.model import CLCNN
from context_jax.cl_cnn.training import accuracies
from context_jax.judge import Judge
from context_jax.networks import classes_of, unknown_category
from forgery_core.commands.results import Report
from forgery_core.errors import UserError
from forgery_core.scores import tables
from forgery_core.weights import Weights
from forgery_data.layouts.arrays import Cooccurrence, Layouts
from forgery_data.layouts.prepared import LayoutSet

_MOST_NAMED = 100


def in_classes_of(dataset: LayoutSet, categories: Mapping[int, str]) -> Layouts:
    """The test layouts, renumbered for a scorer of these categories."""
    known = classes_of(dataset.categories, categories)
    classes = np.array([known.get(number, -1) for number in dataset.categories])[dataset.layouts.classes]
    if classes.min() < 0:
        number = list(dataset.categories)[dataset.layouts.classes[classes.argmin()]]
        raise unknown_category(f"The test file {dataset.name}", number, dataset.categories, categories)
    layouts = dataclasses.replace(dataset.layouts, classes=classes)
    if len(trials.with_context(layouts)) < 2:
        raise UserError(f"{dataset.name} needs two images with two categories or more, to be tested on.")
    return layouts


def false_alarms(judge: Judge, layouts: Layouts) -> dict[str, float | None]:
    """At the judge's own thresholds, among the untouched layouts that it can judge."""
    layouts = trials.with_context(layouts)
    flagged, crowded = judge.score(layouts).layouts > 0, layouts.counts > trials.MOST_IN_SPARSE
    groups = {"all": flagged, "sparse": flagged[~crowded], "crowded": flagged[crowded]}
    return {name: float(group.mean()) if len(group) else None for name, group in groups.items()}


def report_on(stored: Weights, judge: Judge, dataset: LayoutSet, *, as_trained: bool) -> Report:
    layouts = in_classes_of(dataset, judge.categories)
    edited = trials.make_trials(layouts, len(judge.categories))
    by_edit = {kind: trials.measure(judge.score(trial), trial) for kind, trial in edited.items()}
    shares = accuracies(judge.network, layouts, judge.table) if isinstance(judge.network, CLCNN) else {}
    alarms = false_alarms(judge, layouts)
    notes = list(dataset.notes)
    if any(other["fingerprint"] == dataset.fingerprint for other in stored.description["trained_on"]):
        notes.append("The weights were trained on these layouts, so the scores say nothing about others.")
    rows = [(kind, *(f"{value:.3f}" for value in scores.values())) for kind, scores in by_edit.items()]
    table = tables.markdown(("edit", "names_object", "auc", "found"), rows)
    return Report(
        {**shares, **by_edit, "false_alarms": alarms},
        dataset.identity,
        {"verdict": dataclasses.asdict(judge.verdict)},
        notes,
        "\n".join([table, *_listed("", shares), *_listed("false_alarms, ", alarms)]),
        picture=lambda: trial_scores(by_edit),
        as_trained=as_trained,
    )


def _listed(prefix: str, scores: Mapping[str, Any]) -> list[str]:
    return [f"{prefix}{name}: {value:.3f}" for name, value in scores.items() if value is not None]


def cooccurrence(table: Cooccurrence, names: Sequence[str]) -> bytes:
    """A PNG of the most frequent classes."""
    shown = np.sort(np.argsort(-table.shares)[:_MOST_NAMED])
    lift = np.log2(table.lift[np.ix_(shown, shown)])
    np.fill_diagonal(lift, np.nan)
    figure = Figure(figsize=(11, 10), layout="constrained")
    axes = figure.subplots()
    picture = axes.imshow(lift, cmap="RdBu", vmin=-6, vmax=6)
    labels = [names[index] for index in shown]
    axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=7, parse_math=False)
    axes.set_yticks(range(len(shown)), labels, fontsize=7, parse_math=False)
    axes.set_title(f"Classes seen together in {table.images:,} training images")
    figure.colorbar(picture, shrink=0.6, label="log2 of images with both, over those expected by chance")
    return _png(figure)


def trial_scores(scores: Mapping[str, Mapping[str, float]]) -> np.ndarray:
    """Bars of three measures for each kind of edit."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    for offset, name in enumerate(next(iter(scores.values())), -1):
        axes.bar(
            np.arange(len(scores)) + offset / 4, [row[name] for row in scores.values()], 0.25, label=name
        )
    axes.set_xticks(range(len(scores)), [kind.replace("_", " ") for kind in scores], fontsize=9)
    axes.set(ylim=(0, 1), axisbelow=True)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3)
    return np.array(Image.open(io.BytesIO(_png(figure))).convert("RGB"))


def _png(figure: Figure) -> bytes:
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=100)
    return encoded.getvalue()
