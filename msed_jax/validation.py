"""Scores a model in training on held-out data, and fits its `Calibration` there."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from forgery_core.errors import UserError
from forgery_core.images.levels import ALARM_SHARE
from forgery_core.localization import Example
from forgery_core.runtime import cluster
from forgery_core.runtime.predictor import Compute, Predictor
from forgery_core.scores import Tally, statistics
from forgery_core.scores.pixels import mask_f1
from forgery_core.training.task import Validation
from msed_jax.calibration import Calibration, Look
from msed_jax.encoders.frozen.cache import Cached
from msed_jax.inference import MSEDLocalizer, as_batch, findings
from msed_jax.model import MSED
from msed_jax.report import collapse_warning, evaluate_everywhere, sample_sheet

Sources = Mapping[str, Sequence[Example]]

_LOGGED = ("auc", "f1", "f1_all_forged", "empty_share")
_SHOWN = 4
# Added to the logits, so that probability 0.5 is the threshold with the best F1 on the validation split.
_OFFSETS = np.linspace(-1.5, 1.5, 7)
# What an adapted encoder's `Calibration` is chosen from. Of equally good ones, the first is kept.
_DRAWN_WEIGHTS, _TILTS = (0.0, 0.3), (0.0, 0.15, 0.3, 0.45)
_WIDER_OFFSETS, _BARS = np.linspace(-1.5, 3.5, 11), np.linspace(-4, 3, 57)
_GATE, _LOWEST_TOP = 8.0, -2.0
_THRESHOLDS = np.linspace(-8, 12, 81)  # Of logits.
# Each point of false alarms beyond this costs a point of F1. It leaves room for other photos to reach 15%.
_TOLERATED_ALARMS = 0.125


def on_photos(localizer: MSEDLocalizer, validation: Sequence[Example]) -> Validation:
    """The best weights are those with the highest AUC."""
    scores = evaluate_everywhere(localizer, validation).summary()
    if scores["auc"] is None:
        raise UserError("Every validation mask is wholly forged, so there is no AUC. Check the masks.")
    picture = sample_sheet(localizer, validation, _SHOWN) if cluster.is_lead() else None
    return Validation(scores["auc"], _logged(scores), picture, collapse_warning(scores))


def on_features(model: MSED, validation: Cached, compute: Compute) -> Validation:
    """The best weights have the highest F1 at their best offset, at the cached masks' resolution."""
    masks = [row["mask"] >= 0.5 for row in validation]
    predictor = Predictor(model, findings, masks[0].shape, compute=compute)
    logits = np.concatenate(
        [final for final, _ in predictor.map(as_batch(row["image"]) for row in validation)]
    )

    def mean_f1(offset: float) -> float:
        return float(np.mean([mask_f1(*pair) for pair in zip(logits + offset >= 0, masks, strict=True)]))

    offset, tally = max(_OFFSETS.tolist(), key=mean_f1), Tally()
    for number, mask in enumerate(masks):
        tally.add(str(number), expit(logits[number] + offset), mask)
    scores = tally.summary()
    return Validation(
        mean_f1(offset), _logged(scores), warning=collapse_warning(scores), fitted={"offset": offset}
    )


class Measured(NamedTuple):
    """One photo's results, at each of `_THRESHOLDS`."""

    source: str
    forged: bool
    look: Look
    """The most suspect of its views."""
    f1: np.ndarray
    marked_share: np.ndarray


def on_sources(localizer: MSEDLocalizer, sources: Sources) -> Validation:
    """Each source of forgeries counts equally, so that the largest does not choose the weights."""
    places = [(name, index) for name, examples in sources.items() for index in range(len(examples))]

    def one(place: tuple[str, int]) -> Measured:
        return measure(localizer, place[0], sources[place[0]][place[1]])

    def own_share() -> list[Measured]:
        with ThreadPoolExecutor(localizer.callers) as pool:
            return list(pool.map(one, places[jax.process_index() :: jax.process_count()]))

    calibration, metrics = calibrate(list(itertools.chain.from_iterable(cluster.on_each(own_share))))
    localizer.calibration, first = calibration, next(iter(sources.values()))
    picture = sample_sheet(localizer, first, _SHOWN) if cluster.is_lead() else None
    return Validation(_merit(metrics), metrics, picture, fitted=dataclasses.asdict(calibration))


def measure(localizer: MSEDLocalizer, source: str, example: Example) -> Measured:
    """`localizer` must be uncalibrated."""
    found = localizer.see(example.image)
    if not np.isfinite(found.looks).all():
        raise UserError("Training has diverged (an image logit is not finite). Lower the learning rate.")
    step = max(1, max(example.mask.shape) // 512)
    logits, mask = logit(found.map[::step, ::step].clip(0, 1)), example.mask[::step, ::step]
    hits, marked = (
        len(part) - np.searchsorted(np.sort(part), _THRESHOLDS) for part in (logits[mask], logits.ravel())
    )
    f1 = 2 * hits / np.maximum(marked + mask.sum(), 1)
    look = max(found.looks, key=lambda look: look.image)
    return Measured(source, bool(example.mask.any()), look, f1, marked / mask.size)


def calibrate(photos: Sequence[Measured]) -> tuple[Calibration, dict[str, float]]:
    """The calibration with the best F1 less a cost for false alarms, and its scores."""
    forged, sources = (np.array([getattr(photo, name) for photo in photos]) for name in ("forged", "source"))
    looks = Look(*np.transpose([photo.look for photo in photos]))
    curves = np.array([photo.f1 if photo.forged else photo.marked_share for photo in photos])
    counts = collections.Counter((photo.source, photo.forged) for photo in photos)
    weights = np.array([1 / counts[photo.source, photo.forged] for photo in photos])
    members = {f"f1_{source}": forged & (sources == source) for source, is_forged in counts if is_forged}

    def scores(calibration: Calibration) -> dict[str, float]:
        found = _at(curves, -calibration.shift(looks))
        means = {name: float(found[among].mean()) for name, among in members.items()}
        rates = {} if forged.all() else {"false_alarm_rate": float(np.mean(found[~forged] > ALARM_SHARE))}
        return {"f1": sum(means.values()) / len(means), **rates, **(means if len(means) > 1 else {})}

    candidates = [Calibration()] if forged.all() else list(_gates(looks, forged, weights))
    best = max(
        (
            dataclasses.replace(candidate, tilt=tilt, offset=offset)
            for tilt, candidate, offset in itertools.product(_TILTS, candidates, _WIDER_OFFSETS.tolist())
        ),
        key=lambda candidate: _merit(scores(candidate)),
    )
    logits = best.image_logit(looks)
    ranking = {} if forged.all() else {"image_auc": statistics.auc(logits[forged], logits[~forged])}
    return best, scores(best) | ranking


def _gates(looks: Look, forged: np.ndarray, weights: np.ndarray) -> Iterator[Calibration]:
    for drawn_weight in _DRAWN_WEIGHTS:
        slope, bias = _platt(Calibration(drawn_weight=drawn_weight).image_logit(looks), forged, weights)
        for bar in _BARS.tolist():
            yield Calibration(0, slope, bias, _GATE, bar, drawn_weight, lowest_top=_LOWEST_TOP)


def _at(curves: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Each photo's curve, interpolated at its own threshold."""
    places, rows = np.interp(thresholds, _THRESHOLDS, np.arange(len(_THRESHOLDS))), np.arange(len(curves))
    below, above = (curves[rows, rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    return below + (above - below) * (places % 1)


def _platt(logits: np.ndarray, forged: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """With both classes weighing the same, and Platt's softened targets, which keep the slope finite."""
    weights = weights / np.where(forged, weights[forged].sum(), weights[~forged].sum())
    targets = np.where(forged, 1 - 1 / (forged.sum() + 2), 1 / ((~forged).sum() + 2))

    def loss(line: np.ndarray) -> float:
        odds = line[0] * logits + line[1]
        return weights @ (np.logaddexp(0, odds) - targets * odds)

    slope, bias = optimize.minimize(loss, [1.0, 0.0], bounds=[(1e-3, None), (None, None)]).x.tolist()
    return slope, bias


def _merit(scores: Mapping[str, float]) -> float:
    return scores["f1"] - max(scores.get("false_alarm_rate", 0) - _TOLERATED_ALARMS, 0)


def _logged(scores: Mapping[str, Any]) -> dict[str, float]:
    return {name: scores[name] for name in _LOGGED if scores[name] is not None}
