"""Fresh training samples without end. Each is a pure function of its place in the epoch and a generator."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from forgery_core.localization import KINDS, Example
from forgery_data.degradations import Degradation, Photo
from forgery_data.generated import edits, publishing
from forgery_data.generated.edits import Style, log_uniform, one_of
from forgery_data.generated.inpainting import add_object, inpaint
from forgery_data.generated.pool import Objects, Pool
from forgery_data.generated.publishing import Labels
from forgery_data.generated.regions import blend, part_of, random_window
from forgery_data.generated.shots import Shot, worth_copying
from forgery_data.generated.twins import Twin
from forgery_data.source import Mask

VERSION = 3
"""Raise it when anything is drawn differently, so that no run resumes on other samples."""

FORGED, SOURCE, DRAWN = 1, 2, 4
"""The bits of a pixel's label: it was edited, it was copied elsewhere, a generator drew it."""

# Both kinds of host stay unedited equally often, so that what they look like says nothing.
_UNEDITED, _WITH_TWIN = 0.33, 0.35
_EDITS = {
    "splice": 0.2,
    "scene": 0.05,
    "copy-move": 0.26,
    "removal": 0.02,
    "inpainting": 0.37,
    "addition": 0.1,
}
_EDITS_WITH_TWIN = {"generated": 0.35, "inpainting": 0.4, "addition": 0.15, "splice": 0.05, "copy-move": 0.05}
# A network that has only seen one edit in a photo stops looking once it has found a plain one.
_EDIT_COUNTS, _REAL_EDITED_AGAIN = (1, 1, 1, 1, 1, 2, 2, 3), 0.25
_SIDES_EDITED_AGAIN = range(64, 2049)  # Beyond these an edit takes seconds.
_MOST_TWIN_USE = 3  # Times that of another photo, so that a few twins are not learnt by heart.
# An autoencoder's traces would not survive a messenger.
_HARSH, _HARSH_WITH_TWIN = 0.5, 0.15
_WHOLE_FRAME = 0.3
_SMALL_EDITS, _SMALLEST_EDIT = 0.15, 0.001
_LEAST_CHANGE, _LEAST_REDRAWN_CHANGE, _ATTEMPTS = 6, 1.5, 8  # In grey levels.
_LONG_SIDES = (1.1, 2.0)  # Of hosts, in windows.


class Labelled(NamedTuple):
    photo: Photo
    labels: Labels
    kind: str = ""
    """One of `KINDS`, or empty if it is unedited, has edits of several kinds, or nobody says."""
    exact: bool = True
    """Whether `SOURCE` and `DRAWN` are known. A dataset's masks give only `FORGED`."""
    history: Sequence[Degradation] = ()


@dataclasses.dataclass(frozen=True)
class Stream:
    """An epoch has `views` views of each real example, and `generated` samples from the pool.

    Attributes:
        size: The side of the network's windows. Photos are drawn somewhat larger.
    """

    real: Sequence[Sequence[Example]]
    views: int
    size: int
    generated: int = 0
    pool: Pool | None = None
    twins: Sequence[Twin] = ()

    def __len__(self) -> int:
        return self.views * sum(map(len, self.real)) + self.generated

    def draw(self, index: int, rng: np.random.Generator) -> Labelled:
        # Not `rng.spawn`, which ignores the state that Grain sets: all workers would draw the same samples.
        making, styling, saving = map(np.random.default_rng, rng.integers(2**63, size=3))
        sample, harshness = self._made(index, making)
        photo, labels = publishing.styled(sample.photo, sample.labels, styling)
        history = publishing.history(harshness, saving)
        photo = functools.reduce(lambda photo, degradation: degradation(photo), history, photo)
        labels = cv2.resize(labels, (self.size,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
        return sample._replace(photo=photo, labels=labels, history=history)

    def _made(self, index: int, rng: np.random.Generator) -> tuple[Labelled, float]:
        for examples in self.real:
            if index < self.views * len(examples):
                sample = _viewed(examples[index % len(examples)], rng)
                fits = max(sample.labels.shape) in _SIDES_EDITED_AGAIN
                if self.pool and fits and sample.labels.any() and rng.random() < _REAL_EDITED_AGAIN:
                    sample = self._with_edit(sample, _chosen(_EDITS, rng), [], None, rng)
                return sample, _HARSH
            index -= self.views * len(examples)
        assert self.pool
        if rng.random() < min(_WITH_TWIN, _MOST_TWIN_USE * len(self.twins) / len(self.pool.rows)):
            twin = one_of(self.twins, rng)
            host, redrawn = _shot(*twin.view(self.pool)), twin.redrawn()
            return self._edited(host, redrawn, rng), _HARSH_WITH_TWIN
        return self._edited(self._any_shot(0.35, rng), None, rng), _HARSH

    def _edited(self, host: Shot, redrawn: Photo | None, rng: np.random.Generator) -> Labelled:
        sample = Labelled(host.photo, np.zeros(host.photo.shape[:2], np.uint8))
        chances = _EDITS if redrawn is None else _EDITS_WITH_TWIN
        count = 0 if rng.random() < _UNEDITED else one_of(_EDIT_COUNTS, rng)
        names = [_chosen(chances, rng) for _ in range(count)]
        # Many tools decode the whole frame, and a wholly generated picture has no edited part.
        if redrawn is not None and "generated" not in names and rng.random() < _WHOLE_FRAME:
            sample = Labelled(redrawn, sample.labels | DRAWN)
        for name in names:
            sample = self._with_edit(sample, name, host.objects, redrawn, rng)
        return sample

    def _with_edit(
        self,
        sample: Labelled,
        name: str,
        objects: list[Mask],
        redrawn: Photo | None,
        rng: np.random.Generator,
    ) -> Labelled:
        for _ in range(_ATTEMPTS):
            small, soft = rng.random() < _SMALL_EDITS, rng.random() < 0.3
            style = Style(log_uniform(0.04, 0.3, rng) if small else 1, rng.uniform(1.5, 4) if soft else 1)
            photo, labels, kind, *_ = self._applied(name, Shot(sample.photo, objects), redrawn, style, rng)
            forged = labels & FORGED
            # Sky copied onto sky cannot be found, and would only teach guessing.
            change = np.mean(cv2.mean(cv2.absdiff(photo, sample.photo), forged)[:3])
            least = _LEAST_REDRAWN_CHANGE if name in ("generated", "inpainting") else _LEAST_CHANGE
            if change >= least and cv2.countNonZero(forged) >= _SMALLEST_EDIT * forged.size:
                mixed = sample.kind != kind and (sample.labels & FORGED).any()
                labels = labels | np.where(forged, sample.labels & DRAWN, sample.labels)
                return sample._replace(photo=photo, labels=labels, kind="" if mixed else kind)
        return sample

    def _applied(
        self, name: str, host: Shot, redrawn: Photo | None, style: Style, rng: np.random.Generator
    ) -> Labelled:
        marks, others = FORGED, 0
        drawn, drawn_marks = (host.photo, FORGED) if redrawn is None else (redrawn, FORGED | DRAWN)
        if name == "splice":
            photo, mask = edits.splice(host, self._any_shot(0.75, rng), rng, style)
        elif name == "scene":
            name, (photo, mask) = "splice", edits.scene_splice(host, rng, style)
        elif name == "copy-move":
            photo, mask, source = edits.clone(host, rng, style)
            others = source * np.uint8(SOURCE)
        elif name == "removal":
            photo, mask = edits.removal(host, (), rng, style)
        elif name == "inpainting":
            name, marks = "removal" if redrawn is None else "generated", drawn_marks
            photo, mask = inpaint(host, drawn, self._any_shot(1, rng), rng, style)
        elif name == "addition":
            name, marks = "generated", drawn_marks
            donor = self._any_shot(1, rng) if redrawn is None else self._any_twin(rng)
            photo, mask = add_object(host, drawn, donor, rng, style)
        else:
            marks, (photo, mask) = drawn_marks, edits.redraw(host, drawn, rng, style)
        return Labelled(photo, np.where(mask, marks, others).astype(np.uint8), name)

    def _any_twin(self, rng: np.random.Generator) -> Shot:
        assert self.pool
        with_objects = [twin for twin in self.twins if self.pool.rows[twin.position]["objects"]]
        twin = one_of(with_objects or self.twins, rng)
        return _shot(twin.redrawn(), twin.view(self.pool)[1])

    def _any_shot(self, with_objects: float, rng: np.random.Generator) -> Shot:
        """Photos with repeated objects, or with a sharp subject on a blur, are what raises false alarms."""
        assert self.pool
        wanted = ("repeats" if rng.random() < 0.1 else "objects") if rng.random() < with_objects else "name"
        photo, objects = self.pool.read(one_of(self._positions[wanted] or self._positions["name"], rng))
        window = random_window(objects.shape, 0.65, rng) if rng.random() < 0.5 else np.s_[:, :]
        photo, objects = photo[window], objects[window]
        if (scale := self.size * rng.uniform(*_LONG_SIDES) / max(objects.shape)) < 0.8:
            size = [max(8, round(scale * side)) for side in objects.shape[::-1]]
            photo = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
            objects = cv2.resize(objects, size, interpolation=cv2.INTER_NEAREST_EXACT)
        shot = _shot(np.ascontiguousarray(photo), objects)
        if shot.objects and rng.random() < 0.08:
            blurred = cv2.GaussianBlur(shot.photo, (0, 0), rng.uniform(1.5, 5))
            return Shot(blend(blurred, shot.photo, objects > 0, rng.uniform(1, 3)), shot.objects)
        return shot

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        rows = self.pool.rows.items() if self.pool else ()
        return {
            key: [position for position, row in rows if row[key]] for key in ("name", "objects", "repeats")
        }


def _chosen(chances: Mapping[str, float], rng: np.random.Generator) -> str:
    return list(chances)[rng.choice(len(chances), p=list(chances.values()))]


def _shot(photo: Photo, objects: Objects) -> Shot:
    return Shot(photo, worth_copying(objects == number for number in range(1, int(objects.max()) + 1)))


def _viewed(example: Example, rng: np.random.Generator) -> Labelled:
    window = part_of(example.mask, rng)
    kind = example.kind if example.kind in KINDS else ""
    return Labelled(example.image[window], example.mask[window] * np.uint8(FORGED), kind, exact=False)
