"""From an image's objects to a verdict: the scorer, its thresholds and its reasons."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from context_jax import networks, scoring
from context_jax.cl_cnn import scorer as cl_cnn
from context_jax.networks import classes_of, unknown_category
from context_jax.scoring import Scores
from context_jax.set_model import model as set_model
from forgery_core import configs, weights
from forgery_core.errors import UserError, require_at_least
from forgery_data.coco.instances import Annotation, ImageEntry
from forgery_data.layouts.arrays import MOST_OBJECTS, Cooccurrence, Layouts, Padded, from_images, is_object
from forgery_data.layouts.edits import Edit

TOO_FEW = "too few objects to judge: it takes two of different categories"

_SHIPPED = Path(__file__).parent / "shipped"
# Two classes that meet at most this many times as often as chance has it are "rarely seen" together.
_RARE_LIFT = 0.4
_MOST_NAMED = 3


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The `verdict` part of a config.

    Attributes:
        false_alarms: The share of untouched layouts to flag, from 0.005 to 0.5. Thresholds are fitted on the
            held-out tenth, one for each range of object counts that has 300 layouts there.
        top_n: How many suspects to name.
        rule: For CL-CNN. "gain" blames the object whose removal helps most, and "printed" follows the paper's
            equations 5 and 6.
        printed_threshold: Equation 6's, for the rule "printed".
    """

    false_alarms: float = 0.05
    top_n: int = 1
    rule: str = "gain"
    printed_threshold: float = 0.2

    def __post_init__(self) -> None:
        require_at_least("verdict.top_n", self.top_n, 1)
        low, *_, high = scoring.RATES
        if not low <= self.false_alarms <= high:
            raise UserError(
                f"verdict.false_alarms must be between {low} and {high}, not {self.false_alarms}."
            )
        if self.rule not in cl_cnn.RULES:
            raise UserError(f"verdict.rule is one of {list(cl_cnn.RULES)}, not {self.rule!r}.")
        if not 0 < self.printed_threshold < 1:
            raise UserError(
                f"verdict.printed_threshold must be between 0 and 1, not {self.printed_threshold}."
            )


class Judge:
    """Scores whose scale is the same for every scorer: an image is flagged above 0.5."""

    def __init__(self, stored: weights.Weights, verdict: Verdict | None = None) -> None:
        description = stored.description
        self._calibration = calibration_of(description)
        self.verdict, self.categories = verdict or Verdict(), dict(description["categories"])
        self.table = networks.table_of(description)
        self.network = weights.filled(networks.abstract_network(description), stored.tensors)
        is_cl_cnn = description["model"] == networks.CL_CNN
        self._printed = is_cl_cnn and self.verdict.rule == "printed"
        self._scorer = (
            cl_cnn.make_scorer(self.network, self.verdict.rule)
            if is_cl_cnn
            else set_model.make_scorer(self.network)
        )

    def classes_of(self, categories: Mapping[int, str]) -> dict[int, int]:
        return classes_of(categories, self.categories)

    def score(self, layouts: Layouts) -> Scores:
        """A layout's score is how far it is above its threshold. No layout may be empty."""
        return self.above_threshold(self._scorer(layouts), layouts)

    def above_threshold(self, scores: Scores, layouts: Layouts) -> Scores:
        if self._printed:
            threshold = -logit(self.verdict.printed_threshold)
        else:
            threshold = self._calibration.threshold(layouts.counts, self.verdict.false_alarms)
        return dataclasses.replace(scores, layouts=scores.layouts - threshold)

    def __call__(self, images: Sequence[ImageEntry], categories: Mapping[int, str]) -> list[dict[str, Any]]:
        """A line of `docs/context.md`'s output for each image. `categories` names the ids that they use."""
        classes = self.classes_of(categories)
        layouts = from_images(images, classes)
        if layouts.counts.max(initial=0) > MOST_OBJECTS:
            name = images[int(layouts.counts.argmax())].file_name
            raise UserError(f"{name} has more than {MOST_OBJECTS} objects, which is too many to score.")
        lines = [_blank_line(image, categories, classes) for image in images]
        judged = np.flatnonzero(layouts.category_counts() > 1)
        layouts = layouts[judged]
        scores = self.score(layouts)
        abnormality = expit(scores.objects.astype(float))
        for index, start, count, margin in zip(
            judged, layouts.starts, layouts.counts, scores.layouts, strict=True
        ):
            line, own = lines[index], slice(start, start + count)
            places = [place for place, entry in enumerate(line["objects"]) if "ignored" not in entry]
            for place, value in zip(places, abnormality[own].tolist(), strict=True):
                line["objects"][place]["abnormality"] = value
            line |= {
                "score": float(expit(margin)),
                "flagged": bool(margin > 0),
                "judged": True,
                "reason": None,
            }
            if line["flagged"]:
                ranked = np.argsort(-scores.objects[own], kind="stable")[: self.verdict.top_n].tolist()
                line["suspects"] = [places[rank] for rank in ranked]
                # The runners-up of a lone suspect may be quite innocent.
                accused = ranked[:1] + [rank for rank in ranked[1:] if abnormality[start + rank] > 0.5]
                line["reason"] = "; ".join(
                    self._reason(start + rank, own, layouts, scores) for rank in accused
                )
        return lines

    def judge_boxes(
        self, boxes: ArrayLike, names: Sequence[str], *, height: int, width: int
    ) -> dict[str, Any]:
        """The line of one image of this size. A box is left, top, width and height, in pixels."""
        return self([self._entry(boxes, names, height, width)], self.categories)[0]

    def layout(self, boxes: ArrayLike, names: Sequence[str], *, height: int, width: int) -> Padded:
        """The same boxes as the networks and `encode` take them, in a batch of one."""
        image = self._entry(boxes, names, height, width)
        return from_images([image], self.classes_of(self.categories)).padded(max(len(names), 1))

    def _entry(self, boxes: ArrayLike, names: Sequence[str], height: int, width: int) -> ImageEntry:
        rows = np.asarray(boxes, float).reshape(-1, 4) if np.size(boxes) == 4 * len(names) else None
        if rows is None or not np.isfinite(rows).all() or min(height, width) < 1:
            raise UserError("Give the image's size, and for each name a box: left, top, width and height.")
        if len(rows) and rows.max() <= 1 < min(height, width):
            raise UserError("The boxes look like shares of the image. Give them in pixels.")
        named = dict(enumerate(map(str, names)))
        known = {place: self.classes_of({place: name}).get(place) for place, name in named.items()}
        ids, image = list(self.categories), ImageEntry(1, "", height, width, [])
        for place, row in enumerate(rows.tolist()):
            if (position := known[place]) is None:
                raise unknown_category("The image", place, named, self.categories)
            image.annotations.append(box := Annotation(tuple(row), ids[position], area=0, crowd=False))
            if not image.shows(box):
                raise UserError(f"Box {place}, {row}, covers nothing of an image of {width}x{height} pixels.")
        return image

    def _reason(self, suspect: int, own: slice, layouts: Layouts, scores: Scores) -> str:
        edit = Edit.FOREIGN if scores.edits is None else scores.edits[suspect]
        names = list(self.categories.values())
        return explain(int(layouts.classes[suspect]), layouts.classes[own], edit, self.table, names)


def load_judge(source: str | Path = networks.SET_MODEL, verdict: Verdict | None = None) -> Judge:
    """Opens the shipped "context" or "cl_cnn", or a weights file or workdir."""
    return Judge(read_weights(source), verdict)


def read_weights(location: str | Path, models: Collection[str] = tuple(networks.NETWORKS)) -> weights.Weights:
    shipped = {name: functools.partial(_SHIPPED.joinpath, f"{name}.safetensors") for name in networks.SCORERS}
    stored = weights.load(weights.find(location, shipped))
    if (model := stored.description.get("model")) not in networks.SCORERS:
        raise UserError(f"{location} holds no context scorer, but the weights of {model!r}.")
    if model not in models:
        raise UserError(
            f"{location} holds the scorer {model!r}, where {' or '.join(map(repr, models))} is needed."
        )
    return stored


def calibration_of(description: Mapping[str, Any]) -> scoring.Calibration:
    if "calibration" not in description:
        raise UserError(f"These weights have no thresholds. Use a finished run's {weights.BEST_NAME}.")
    return configs.build(scoring.Calibration, description["calibration"])


def unjudged(reason: str) -> dict[str, Any]:
    return {"score": 0.0, "flagged": False, "judged": False, "reason": reason, "suspects": []}


def _blank_line(
    image: ImageEntry, categories: Mapping[int, str], classes: Mapping[int, int]
) -> dict[str, Any]:
    objects = []
    for box in image.annotations:
        entry = {
            "category_id": box.category_id,
            "name": categories.get(box.category_id),
            "bbox": list(box.bbox),
            "abnormality": 0.0,
        }
        if box.category_id not in classes:
            entry["ignored"] = "unknown category"
        elif not is_object(image, box):
            entry["ignored"] = "crowd" if box.crowd else "empty or outside the image"
        objects.append(entry)
    return {"image_id": image.id, "file_name": image.file_name, **unjudged(TOO_FEW), "objects": objects}


def explain(suspect: int, classes: np.ndarray, edit: int, table: Cooccurrence, names: Sequence[str]) -> str:
    """`suspect` is a class among the layout's `classes`. Rarity is claimed only where the table shows it."""
    name = names[suspect]
    if edit == Edit.MOVED:
        return f"{name} is in an unusual place for this scene"
    if edit == Edit.RESCALED:
        return f"{name} has an unusual size for this scene"
    if rare := strangers(suspect, classes, table):
        return f"{name} is rarely seen with {_listed([names[other] for other in rare])}"
    others = [names[other] for other in _least_met(suspect, classes, table)]
    return f"{name} is unusual, at this size and place, beside {_listed(others)}"


def strangers(suspect: int, classes: np.ndarray, table: Cooccurrence) -> list[int]:
    return [
        other for other in _least_met(suspect, classes, table) if table.lift[suspect, other] <= _RARE_LIFT
    ]


def _least_met(suspect: int, classes: np.ndarray, table: Cooccurrence) -> list[int]:
    return sorted(set(classes.tolist()) - {suspect}, key=table.lift[suspect].__getitem__)[:_MOST_NAMED]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
