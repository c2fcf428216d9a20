"""Fresh training samples without end. Each is a pure function of its place in the epoch and a generator."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from forgery_core.localization import KINDS, Example
from forgery_data.degradations import Degradation, Photo
from forgery_data.generated import edits, publishing
from forgery_data.generated.edits import Style, log_uniform, one_of
from forgery_data.generated.inpainting import inpaint
from forgery_data.generated.pool import Objects, Pool
from forgery_data.generated.publishing import Labels
from forgery_data.generated.regions import blend, part_of, random_window
from forgery_data.generated.shots import Shot, worth_copying
from forgery_data.generated.twins import Twin

VERSION = 2
"""Raise it when anything is drawn differently, so that no run resumes on other samples."""

FORGED, SOURCE, DRAWN = 1, 2, 4
"""The bits of a pixel's label: it was edited, it was copied elsewhere, a generator drew it."""

# Both kinds of host stay unedited equally often, so that what they look like says nothing.
_UNEDITED, _WITH_TWIN = 0.33, 0.35
_EDITS = {"splice": 0.22, "scene": 0.06, "copy-move": 0.28, "removal": 0.04, "inpainting": 0.4}
_EDITS_WITH_TWIN = {"generated": 0.4, "inpainting": 0.5, "splice": 0.05, "copy-move": 0.05}
# An autoencoder's traces would not survive a messenger.
_HARSH, _HARSH_WITH_TWIN = 0.5, 0.15
_NEW_CONTENT, _WHOLE_FRAME = 0.15, 0.3
_SMALL_EDITS, _SMALLEST_EDIT = 0.15, 0.001
_LEAST_CHANGE, _LEAST_REDRAWN_CHANGE, _ATTEMPTS = 6, 1.5, 8  # In grey levels.
_LONG_SIDES = (1.1, 2.0)  # Of hosts, in windows.


class Labelled(NamedTuple):
    photo: Photo
    labels: Labels
    kind: str = ""
    """One of `KINDS`, or empty if it is unedited or nobody says."""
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
                return _viewed(examples[index % len(examples)], rng), _HARSH
            index -= self.views * len(examples)
        assert self.pool
        if self.twins and rng.random() < _WITH_TWIN:
            twin = one_of(self.twins, rng)
            host, redrawn = _shot(*twin.view(self.pool)), twin.redrawn()
            return self._edited(host, redrawn, rng), _HARSH_WITH_TWIN
        return self._edited(self._any_shot(0.35, rng), None, rng), _HARSH

    def _edited(self, host: Shot, redrawn: Photo | None, rng: np.random.Generator) -> Labelled:
        blank = np.zeros(host.photo.shape[:2], np.uint8)
        if rng.random() < _UNEDITED:  # A wholly generated picture has no edited part either.
            wholly = redrawn is not None and rng.random() < 0.5
            return Labelled(redrawn, blank | DRAWN) if wholly else Labelled(host.photo, blank)  # type: ignore[arg-type]
        chances = _EDITS if redrawn is None else _EDITS_WITH_TWIN
        name = list(chances)[rng.choice(len(chances), p=list(chances.values()))]
        if redrawn is not None and name == "inpainting" and rng.random() < _WHOLE_FRAME:
            host, blank = Shot(redrawn, host.objects), np.full_like(blank, DRAWN)  # Many tools decode it all.
        for _ in range(_ATTEMPTS):
            small, soft = rng.random() < _SMALL_EDITS, rng.random() < 0.3
            style = Style(log_uniform(0.04, 0.3, rng) if small else 1, rng.uniform(1.5, 4) if soft else 1)
            sample = self._applied(name, host, redrawn, style, rng)
            forged = sample.labels & FORGED
            # Sky copied onto sky cannot be found, and would only teach guessing.
            change = np.mean(cv2.mean(cv2.absdiff(sample.photo, host.photo), forged)[:3])
            least = _LEAST_REDRAWN_CHANGE if name in ("generated", "inpainting") else _LEAST_CHANGE
            if change >= least and cv2.countNonZero(forged) >= _SMALLEST_EDIT * forged.size:
                return sample._replace(labels=sample.labels | blank)
        return Labelled(host.photo, blank)

    def _applied(
        self, name: str, host: Shot, redrawn: Photo | None, style: Style, rng: np.random.Generator
    ) -> Labelled:
        marks, others = FORGED, 0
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
            name, marks = ("removal", FORGED) if redrawn is None else ("generated", FORGED | DRAWN)
            drawn = host.photo if redrawn is None else redrawn
            photo, mask = inpaint(host, drawn, self._any_shot(1, rng), rng, style)
        else:
            assert redrawn is not None
            marks, (photo, mask) = FORGED | DRAWN, edits.redraw(host, redrawn, rng, style)
            if rng.random() < _NEW_CONTENT:  # Generative fill also adds what was never there.
                assert self.pool
                other = one_of(self.twins, rng)
                photo, mask = edits.splice(host, _shot(other.redrawn(), other.view(self.pool)[1]), rng, style)
        return Labelled(photo, np.where(mask, marks, others).astype(np.uint8), name)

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


def _shot(photo: Photo, objects: Objects) -> Shot:
    return Shot(photo, worth_copying(objects == number for number in range(1, int(objects.max()) + 1)))


def _viewed(example: Example, rng: np.random.Generator) -> Labelled:
    window = part_of(example.mask, rng)
    kind = example.kind if example.kind in KINDS else ""
    return Labelled(example.image[window], example.mask[window] * np.uint8(FORGED), kind, exact=False)
