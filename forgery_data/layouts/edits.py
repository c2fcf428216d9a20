"""Forged layouts, made from real ones, and a detector's noise. `docs/context.md` says how each is drawn.

Every edit takes the layouts, which of them to change, and a generator. Boxes stay inside the image.
"""

import dataclasses
import enum

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from forgery_data.layouts.arrays import Cooccurrence, Layouts
from forgery_data.layouts.boxes import area

Chosen = Bool[np.ndarray, " layouts"]

_RESCALING = (2.0, 4.0)
_LAST_RESORT = 1e-9
_MISSED, _MISSED_IF_SMALL, _SMALL_AREA = 0.08, 0.4, 0.004
_DUPLICATED = 0.04
_JITTER = 0.04


class Edit(enum.IntEnum):
    NONE = 0
    FOREIGN = 1
    MOVED = 2
    RESCALED = 3


class Editor:
    """Edits that draw on the real boxes of `donors`, which have `classes` classes."""

    def __init__(self, donors: Layouts, classes: int) -> None:
        self._boxes = donors.boxes[donors.classes.argsort(kind="stable")]
        self._sizes = np.bincount(donors.classes, minlength=classes)
        self._starts = self._sizes.cumsum() - self._sizes
        by_crowding = donors[donors.counts.argsort(kind="stable")]
        self._crowding, self._boxes_by_crowding = by_crowding.counts[by_crowding.owners], by_crowding.boxes

    def insert(self, layouts: Layouts, chosen: Chosen, rng: np.random.Generator, *, uniform: bool) -> Layouts:
        """Adds a real box of a class that the layout lacks, drawn uniformly or as often as it occurs."""
        owners, classes = self._absent_classes(layouts, chosen, rng, uniform)
        boxes = self._boxes[self._starts[classes] + rng.integers(self._sizes[classes])]
        return layouts.extended(owners, classes, boxes, np.full(len(owners), Edit.FOREIGN))

    def swap(self, layouts: Layouts, chosen: Chosen, rng: np.random.Generator) -> Layouts:
        """Gives one object a class that the layout lacks, drawn as often as it occurs."""
        owners, classes = self._absent_classes(layouts, chosen, rng, uniform=False)
        objects = layouts.starts[owners] + rng.integers(layouts.counts[owners])
        return _changed(layouts, objects, Edit.FOREIGN, classes=classes)

    def relocate(self, layouts: Layouts, chosen: Chosen, rng: np.random.Generator) -> Layouts:
        """The paper's negative set 1: every object takes the box of a random object of any class.

        That object's layout has as many objects, or else small boxes in a sparse scene would give it away.
        """
        objects = np.flatnonzero(chosen[layouts.owners])
        counts = layouts.counts[layouts.owners[objects]]
        first = np.searchsorted(self._crowding, np.minimum(counts, self._crowding[-1]))
        ends = np.searchsorted(self._crowding, self._crowding[first], "right")
        boxes = self._boxes_by_crowding[rng.integers(first, ends)]
        return _changed(layouts, objects, Edit.MOVED, boxes=boxes)

    def recombine(
        self, layouts: Layouts, chosen: Chosen, rng: np.random.Generator, *, table: Cooccurrence
    ) -> Layouts:
        """The paper's negative set 2: one class stays, and each other becomes one that it seldom meets.

        The numbers of objects and of classes are kept, and the objects are then relocated.
        """
        present = layouts.presence(len(self._sizes))
        anchors = _ranked(present, rng)[:, 0]
        weights = np.where(table.seldom_together[anchors], 1, _LAST_RESORT) * (self._sizes > 0)
        rows = np.arange(len(layouts))
        weights[rows, anchors], present[rows, anchors] = 0, False
        replacements = _ranked(weights, rng)
        objects = np.flatnonzero(chosen[layouts.owners] & (layouts.classes != anchors[layouts.owners]))
        owners = layouts.owners[objects]
        classes = replacements[owners, present.cumsum(1)[owners, layouts.classes[objects]] - 1]
        return self.relocate(_changed(layouts, objects, Edit.FOREIGN, classes=classes), chosen, rng)

    def _absent_classes(
        self, layouts: Layouts, chosen: Chosen, rng: np.random.Generator, uniform: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chosen layouts that lack a class, and one such class for each."""
        weights = ~layouts[chosen].presence(len(self._sizes)) * (self._sizes > 0 if uniform else self._sizes)
        lacking = weights.any(1)
        totals = weights[lacking].cumsum(1)
        return np.flatnonzero(chosen)[lacking], (totals <= rng.integers(totals[:, -1:])).sum(1)


def move(layouts: Layouts, chosen: Chosen, rng: np.random.Generator) -> Layouts:
    """Puts one object at a uniformly drawn place. The more room it has, the likelier it is picked."""
    room = 1 - _extents(layouts.boxes)
    objects = layouts.highest(np.log(room.mean(1) + _LAST_RESORT) + rng.gumbel(size=len(room)))[chosen]
    corners = room[objects] * rng.random((len(objects), 2))
    return _changed(layouts, objects, Edit.MOVED, boxes=np.hstack([corners, corners + 1 - room[objects]]))


def rescale(layouts: Layouts, chosen: Chosen, rng: np.random.Generator) -> Layouts:
    """Makes one object 2 to 4 times smaller, or half of the time as much larger if that fits."""
    objects = layouts.starts[chosen] + rng.integers(layouts.counts[chosen])
    boxes = layouts.boxes[objects]
    factors = rng.uniform(*_RESCALING, (len(objects), 1))
    grows = (rng.random(factors.shape) < 0.5) & (factors * _extents(boxes) <= 1).all(1, keepdims=True)
    extents = _extents(boxes) * np.where(grows, factors, 1 / factors)
    corners = ((boxes[:, :2] + boxes[:, 2:] - extents) / 2).clip(0, 1 - extents)
    return _changed(layouts, objects, Edit.RESCALED, boxes=np.hstack([corners, corners + extents]))


def _changed(layouts: Layouts, objects: np.ndarray, edit: Edit, **fields: np.ndarray) -> Layouts:
    copies = {name: getattr(layouts, name).copy() for name in ("edits", *fields)}
    for name, values in {"edits": edit, **fields}.items():
        copies[name][objects] = values
    return dataclasses.replace(layouts, **copies)


def _ranked(
    weights: Float[np.ndarray, "n classes"], rng: np.random.Generator
) -> Int[np.ndarray, "n classes"]:
    """Each row's classes in the order of weighted draws without replacement."""
    return (-weights.astype(float) / rng.exponential(size=weights.shape)).argsort(1)


def _extents(boxes: Float32[np.ndarray, "n 4"]) -> Float32[np.ndarray, "n 2"]:
    return boxes[:, 2:] - boxes[:, :2]


def as_detected(layouts: Layouts, chosen: Chosen, rng: np.random.Generator) -> Layouts:
    """Misses some objects, finds some twice, and moves every edge. Forged objects fare as the others do."""
    areas = area(layouts.boxes)
    missed = rng.random(len(areas)) < np.where(areas < _SMALL_AREA, _MISSED_IF_SMALL, _MISSED)
    layouts = layouts.kept(~(missed & chosen[layouts.owners]))

    twice = chosen[layouts.owners] & (rng.random(len(layouts.owners)) < _DUPLICATED)
    layouts = layouts.extended(
        layouts.owners[twice], layouts.classes[twice], layouts.boxes[twice], layouts.edits[twice]
    )

    extents = np.tile(layouts.boxes[:, 2:] - layouts.boxes[:, :2], 2)
    shifts = _JITTER * extents * rng.standard_normal(extents.shape) * chosen[layouts.owners, None]
    return dataclasses.replace(layouts, boxes=(layouts.boxes + shifts).clip(0, 1).astype(np.float32))


def mirrored(layouts: Layouts, chosen: Chosen) -> Layouts:
    left, top, right, bottom = layouts.boxes.T
    flipped = np.stack([1 - right, top, 1 - left, bottom], axis=1)
    return dataclasses.replace(layouts, boxes=np.where(chosen[layouts.owners, None], flipped, layouts.boxes))
