"""A seeded trial's photos: whole objects, pasted where they do or do not belong.

What is usual comes from counts over many layouts, and no choice here depends on a detector or a scorer.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import cv2
import numpy as np

from forgery_core.errors import UserError
from forgery_data.coco.instances import GROUNDED
from forgery_data.degradations import Photo
from forgery_data.generated.edits import log_uniform, one_of
from forgery_data.generated.originals import Original, Outline
from forgery_data.generated.regions import blend, carry
from forgery_data.layouts.arrays import Cooccurrence, Layouts
from forgery_data.layouts.boxes import area, shared_area

FOREIGN, MISPLACED, RESIZED, PLAUSIBLE = KINDS = ("foreign", "misplaced", "resized", "plausible")

# By COCO's ids. Cut out, these are shapeless or slivers: bags, ties, skis, bats, gloves, cutlery, bowls,
# sandwiches, broccoli, carrots, beds, tables, ovens, sinks and books.
_UNRECOGNISABLE = {27, 31, 32, 35, 39, 40, 48, 49, 50, 51, 54, 56, 57, 65, 67, 79, 81, 84}
_PERSON = 1  # Goes with nearly everything, so it makes nothing usual.

_SMALLEST_CUT_OUT, _MOST_COVERED, _MARGIN, _UPRIGHT = 3500, 0.05, 0.005, 1.8
_FOREIGN_LIFT, _USUAL_LIFT = 0.3, 2.0
_AREAS, _FOREIGN_AREAS = (0.012, 0.3), (0.03, 0.15)  # Of a paste's box, as shares of the photo.
_MOST_ENLARGED, _RESIZING = 2.5, (3.0, 4.0)
_LOWEST_IN_THE_AIR, _HIGHEST_GROUND = 0.35, 0.6
_ATTEMPTS = 60


@dataclasses.dataclass(frozen=True)
class CutOut:
    donor: Original
    outline: Outline
    size: np.ndarray
    """Its width and height in the donor's pixels."""


@dataclasses.dataclass(frozen=True)
class Paste:
    kind: str
    host: Original
    cut_out: CutOut
    box: np.ndarray
    """Left, top, right and bottom, as shares of the host."""

    def photo(self) -> Photo:
        host, donor = self.host.read(), self.cut_out.donor.read()
        start, end = self.box.reshape(2, 2) * host.shape[1::-1]
        region, scale = self.cut_out.outline.mask(*donor.shape[:2]) > 0, (end - start) / self.cut_out.size
        return blend(host, *carry(donor, region, host.shape, (start + end) / 2, scale=scale[1]), 1)


def cut_outs(donors: Sequence[Original]) -> list[CutOut]:
    """The objects that are large, in one piece, clear of the frame, and hardly hidden by another."""
    found = []
    for donor in (donor for donor in donors if donor.outlines):
        shape = donor.read().shape[:2]
        masks = [outline.mask(*shape) > 0 for outline in donor.outlines]
        labelled = np.any(masks, axis=0)
        for outline, mask in zip(donor.outlines, masks, strict=True):
            box = outline.box
            size = (box[2:] - box[:2]) * shape[::-1]
            is_bust = outline.category_id == _PERSON and size[1] < _UPRIGHT * size[0]
            is_fragment = len(outline.polygons) > 1 or mask.sum() < _SMALLEST_CUT_OUT or is_bust
            if is_fragment or outline.category_id in _UNRECOGNISABLE:
                continue
            corners = cv2.convexHull((outline.polygons[0] * shape[::-1]).astype(np.int32))
            hull = cv2.fillConvexPoly(np.zeros(shape, np.uint8), corners, (1,)) > 0
            if min(*box[:2], *1 - box[2:]) > _MARGIN and (labelled & ~mask)[hull].mean() < _MOST_COVERED:
                found.append(CutOut(donor, outline, size))
    return found


class Paster:
    """`layouts` say what is usual. Their classes are the positions in `categories`, whose ids are COCO's."""

    def __init__(self, layouts: Layouts, categories: Mapping[int, str], donors: Sequence[Original]) -> None:
        self._classes = {number: position for position, number in enumerate(categories)}
        self._cut_outs: dict[int, list[CutOut]] = {}
        for each in cut_outs(donors):
            if each.outline.category_id in self._classes:
                self._cut_outs.setdefault(each.outline.category_id, []).append(each)
        self._table = Cooccurrence.count(layouts, len(categories))
        # Each layout's tallest box of each class.
        self._tallest = np.zeros((len(categories), len(layouts), 2), np.float32)
        order = np.argsort(layouts.boxes[:, 3] - layouts.boxes[:, 1], kind="stable")
        self._tallest[layouts.classes[order], layouts.owners[order]] = layouts.boxes[order, 1::2]
        self._present = self._tallest[..., 1] > self._tallest[..., 0]
        self._beside, self._fitting = functools.cache(self._medians), functools.cache(self._categories)

    def pastes(self, hosts: Sequence[Original], counts: Mapping[str, int]) -> list[Paste]:
        """The hosts take turns, and one that has no place for a kind is passed over."""
        sized = [(host, np.array(host.read().shape[1::-1])) for host in hosts if host.outlines]
        made = [itertools.islice(self._of_kind(kind, sized), count) for kind, count in counts.items()]
        if not (pastes := list(itertools.chain(*made))):
            raise UserError("The photos have no polygons to cut whole objects out by.")
        return pastes

    def _of_kind(self, kind: str, hosts: Sequence[tuple[Original, np.ndarray]]) -> Iterator[Paste]:
        for turn in itertools.count():
            has_pasted = False
            for number, (host, size) in enumerate(hosts):
                rng = np.random.default_rng([KINDS.index(kind), turn, number])
                attempts = (self._attempt(kind, host, size, rng) for _ in range(_ATTEMPTS))
                if paste := next(filter(None, attempts), None):
                    has_pasted = True
                    yield paste
            if not has_pasted:
                return

    def _attempt(self, kind: str, host: Original, size: np.ndarray, rng: np.random.Generator) -> Paste | None:
        anchor = max(host.outlines, key=lambda outline: float(area(outline.box)))
        anchor = anchor if rng.random() < 0.5 else one_of(host.outlines, rng)
        if not (
            fitting := self._fitting(
                kind, host.category_ids, anchor.category_id, anchor.box[3] > _HIGHEST_GROUND
            )
        ):
            return None
        cut_out = one_of(self._cut_outs[category := one_of(fitting, rng)], rng)
        if cut_out.donor is host:
            return None
        aspect = cut_out.size[0] / cut_out.size[1] * size[1] / size[0]

        if kind == FOREIGN:
            height, bottom = np.sqrt(log_uniform(*_FOREIGN_AREAS, rng) / aspect), rng.uniform(0.65, 0.98)
        else:
            height, bottom = self._usual_height_and_bottom(category, anchor)
            height *= log_uniform(0.8, 1.25, rng)
        if kind == RESIZED:
            height *= rng.uniform(*_RESIZING) ** one_of((-1, 1), rng)
        elif kind == MISPLACED:
            bottom = rng.uniform(0.15, min(_LOWEST_IN_THE_AIR, max(anchor.box[1], 0.15)))
            height = min(height, bottom - 0.02)
        left = rng.uniform(0, 1) * (1 - aspect * height)
        box = np.array([left, bottom - height, left + aspect * height, bottom])

        others = np.array([outline.box for outline in host.outlines])
        shared = shared_area(box, others)
        hides = (shared > 0.3 * area(others)).any()
        rests = kind == MISPLACED and (shared.any() or bottom > anchor.box[1])
        is_possible = 0 <= box.min() <= box.max() <= 1 and _AREAS[0] <= area(box) <= _AREAS[1]
        if hides or rests or not is_possible or height * size[1] > _MOST_ENLARGED * cut_out.size[1]:
            return None
        return Paste(kind, host, cut_out, box)

    def _categories(self, kind: str, present: frozenset[int], anchor: int, is_low: bool) -> list[int]:
        """Those that can be pasted as this kind among the `present` ones."""
        setting = [self._classes[other] for other in (present - {_PERSON}) & self._classes.keys()]

        def fits(category: int) -> bool:
            lifts = self._table.lift[self._classes[category], setting]
            if kind == FOREIGN:
                return category not in present and bool(setting) and lifts.max() < _FOREIGN_LIFT
            is_likely = lifts.max(initial=0) > _USUAL_LIFT and lifts.min() > _FOREIGN_LIFT
            meets = (
                anchor in self._classes
                and self._table.together[self._classes[category], self._classes[anchor]] > 0
            )
            stands = {category, anchor} <= GROUNDED and is_low
            return (category in present or is_likely) and meets and (stands or kind != MISPLACED)

        return list(filter(fits, self._cut_outs))

    def _usual_height_and_bottom(self, category: int, anchor: Outline) -> tuple[float, float]:
        _, top, _, bottom = anchor.box
        ratio, offset = self._beside(self._classes[category], self._classes[anchor.category_id])
        return ratio * (bottom - top), min(bottom + offset * (bottom - top), 0.99)

    def _medians(self, own: int, other: int) -> tuple[float, float]:
        """One class's height, and how far its foot is below another's, in heights of that other."""
        both = self._present[own] & self._present[other]
        (top, bottom), (other_top, other_bottom) = (self._tallest[each, both].T for each in (own, other))
        return tuple(np.median([bottom - top, bottom - other_bottom] / (other_bottom - other_top), 1))
