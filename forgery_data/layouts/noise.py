"""Makes labelled layouts look like a detector's output."""

import dataclasses

import numpy as np

from forgery_data.layouts.arrays import Layouts
from forgery_data.layouts.edits import Chosen

_MISSED, _MISSED_IF_SMALL, _SMALL_AREA = 0.08, 0.4, 0.004
_DUPLICATED = 0.04
_JITTER = 0.04


def as_detected(layouts: Layouts, chosen: Chosen, rng: np.random.Generator) -> Layouts:
    """Misses some objects, finds some twice, and moves every edge. Forged objects fare as the others do."""
    areas = np.prod(layouts.boxes[:, 2:] - layouts.boxes[:, :2], axis=1)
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
