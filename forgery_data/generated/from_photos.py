"""A dataset of splices, copy-moves and removals, made from any folder of photos."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from forgery_core.errors import UserError
from forgery_core.localization import Example
from forgery_data import degradations, fingerprints
from forgery_data.generated import retouching
from forgery_data.generated.pool import Original, find_originals, unusable
from forgery_data.generated.shots import random_shot
from forgery_data.generated.sized import Generated
from forgery_data.source import SPLITS, Finding, Sample, Split
from forgery_data.spec import ALL_TEST, DataSpec

PROTOCOLS = {"default": "Generated forgeries: training, validation and test are made from different photos."}

# Raise this when the same seed would give another sample, so that prepared sets are made again.
_VERSION = 1
_KINDS = (
    "splice",
    "copy-move",
    "removal",
    "authentic",
    "splice",
    "copy-move",
    "splice",
    "authentic",
    "copy-move",
    "splice",
)
_MOST_SAMPLES = 1_000_000
_SMALLEST_EDIT, _ATTEMPTS = 0.004, 50
_FEWEST_PHOTOS = 2


@dataclasses.dataclass(frozen=True)
class FromPhotos(Generated):
    """A `Source` in which each sample depends only on its split's photos and its number."""

    originals: list[Original]

    def identity(self) -> object:
        photos = [
            [photo.name, photo.split, fingerprints.of_file(photo.path)]
            + [polygon.tolist() for outline in photo.outlines for polygon in outline.polygons]
            for photo in self.originals
        ]
        return [_VERSION, self.count, self.everything_in_test, fingerprints.of_json(photos)]

    def _generate(self, split: Split) -> Iterator[Sample | Finding]:
        usable = []
        for original in (original for original in self.originals if original.split == split):
            if finding := unusable(original):
                yield finding
            else:
                usable.append(original)
        if len(usable) < _FEWEST_PHOTOS:
            raise UserError(
                f"The {split} split has {len(usable)} usable photo(s), and a splice takes two. Give "
                f"--config.data.photos a folder of at least {len(SPLITS) * _FEWEST_PHOTOS}."
            )
        for number in range(self._count(split)):
            seed = [SPLITS.index(split), number]
            yield make_sample(f"{split}_{number:06d}", _KINDS[number % len(_KINDS)], usable, seed)


def make_sample(name: str, kind: str, originals: Sequence[Original], seed: Sequence[int]) -> Sample:
    """With the same seed, every kind has the same host and the same processing after the edit."""
    shooting, editing, finishing = np.random.default_rng(seed).spawn(3)
    host, *others = (originals[index] for index in shooting.permutation(len(originals)))
    shot = random_shot(host, shooting)

    def splice(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return retouching.splice(shot, random_shot(others[rng.integers(len(others))], rng), rng)

    ways = {
        "splice": splice,
        "copy-move": functools.partial(retouching.copy_move, shot),
        "removal": functools.partial(retouching.removal, shot),
    }
    photo, mask = shot.photo, np.zeros(shot.photo.shape[:2], bool)
    for _ in range(_ATTEMPTS if kind != "authentic" else 0):
        photo, mask = ways[kind](editing)  # type: ignore[operator]
        if mask.mean() >= _SMALLEST_EDIT:
            break
    kind = kind if mask.any() else "authentic"

    example, chain = Example(name, photo, mask), degradations.draw(finishing)
    saved = chain.pop() if chain and chain[-1].kind in ("jpeg", "webp") else None
    for degradation in chain:
        example = degradation.of_example(example)
    suffix, settings = (
        (saved.kind, {"quality": int(saved.amount)}) if saved else ("png", {"compress_level": 1})
    )
    encoded = degradations.encode(example.image, suffix, **settings)
    return Sample(f"{name}_{kind}.{suffix}", host.name, kind, encoded, example.mask if mask.any() else None)


def read(spec: DataSpec, manual_dir: Path) -> FromPhotos:
    if not 1 <= spec.count <= _MOST_SAMPLES:
        raise UserError(f"The count is {spec.count}. Set --config.data.count from 1 to {_MOST_SAMPLES}.")
    originals = find_originals(spec.photos, spec.outlines, manual_dir)
    return FromPhotos(originals, count=spec.count, everything_in_test=spec.protocol == ALL_TEST)
