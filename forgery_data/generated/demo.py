"""The demo dataset, made from photos that scikit-image and matplotlib install."""

import dataclasses
import hashlib
import importlib.resources
from collections.abc import Iterator

import numpy as np
from PIL import Image

from forgery_core.errors import UserError
from forgery_core.images import read_image
from forgery_data.generated.forge import GENERATOR_VERSION, forge
from forgery_data.generated.sized import Generated
from forgery_data.source import SPLITS, Sample, Split
from forgery_data.spec import ALL_TEST, DataSpec

PROTOCOLS = {"default": "Generated demo data: training, validation and test are made from different photos."}

PHOTOS: dict[Split, tuple[str, ...]] = {
    "train": (
        "astronaut.png",
        "brick.png",
        "coffee.png",
        "grass.png",
        "hubble_deep_field.jpg",
        "ihc.png",
        "motorcycle_left.png",
        "retina.jpg",
    ),
    "validation": ("coins.png", "grace_hopper.jpg", "gravel.png"),
    "test": ("camera.png", "chelsea.png", "rocket.jpg"),
}

_KINDS = ("splice", "copy-move", "removal", "authentic") + ("splice", "copy-move", "removal") * 2
_LIMITS = {"count": (1, 100_000), "size": (32, 1024)}


@dataclasses.dataclass(frozen=True)
class Demo(Generated):
    """A `Source` in which each sample depends only on its split, its number and the size."""

    size: int

    def identity(self) -> object:
        photos = [
            [hashlib.sha256(_installed(name)).hexdigest() for name in PHOTOS[split]] for split in SPLITS
        ]
        return [GENERATOR_VERSION, self.count, self.size, self.everything_in_test, photos]

    def _generate(self, split: Split) -> Iterator[Sample]:
        photos = {name: Image.fromarray(read_image(_installed(name), upright=True)) for name in PHOTOS[split]}
        for number in range(self._count(split)):
            kind = _KINDS[number % len(_KINDS)]
            rng = np.random.default_rng([SPLITS.index(split), number])
            yield forge(f"{split}_{number:05d}_{kind}.png", kind, photos, self.size, rng)


def read(spec: DataSpec) -> Demo:
    for field, (low, high) in _LIMITS.items():
        if not low <= (value := getattr(spec, field)) <= high:
            raise UserError(f"The demo's {field} is {value}. Set --config.data.{field} from {low} to {high}.")
    return Demo(spec.size, count=spec.count, everything_in_test=spec.protocol == ALL_TEST)


def _installed(name: str) -> bytes:
    """Reads the file itself, because `skimage.data` may try to download."""
    if name == "grace_hopper.jpg":
        return (importlib.resources.files("matplotlib") / "mpl-data" / "sample_data" / name).read_bytes()
    return (importlib.resources.files("skimage") / "data" / name).read_bytes()
