"""A transform of a dataset: each photo becomes a few augmented views, and each view its features on disk."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from PIL import Image

from forgery_core.backbones.dinov2 import PATCH
from forgery_core.errors import UserError
from forgery_core.localization import Example
from forgery_core.runtime import console, storage
from forgery_data import degradations
from forgery_data.generated.regions import part_of
from msed_jax.encoders.frozen.features import Backbone, Features
from msed_jax.encoders.noise import FINE_CELLS

# Raise this when the same photo would give other features or views.
_VERSION = 1
_DEGRADED = 0.6


@dataclasses.dataclass(frozen=True)
class Cached(Sequence[dict[str, Any]]):
    """Each item has `Features` as its `image`, and a `mask` with each cell's forged share."""

    files: list[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __add__(self, other: "Cached") -> "Cached":
        return Cached(self.files + other.files)

    def __getitem__(self, index: int) -> dict[str, Any]:  # type: ignore[override]
        try:
            record = safetensors.numpy.load_file(self.files[index])
        except safetensors.SafetensorError as error:
            raise UserError(f"{self.files[index]} is damaged. Delete it and run again.") from error
        features = Features(*(record[name] for name in Features._fields))
        return {"image": features, "mask": record["mask"] / np.float32(255)}


class FeatureCache:
    """Files are named after their photo's contents, so runs share them and none can be stale."""

    def __init__(self, root: Path, backbone: Backbone, size: int) -> None:
        self.folder = root / "features" / f"{backbone.identity['digest']}_{size}_{_VERSION}"
        self._backbone, self._size = backbone, size

    def fill(self, examples: Sequence[Example], views: int) -> Cached:
        """Computes what is missing. Processes start far apart, so a shared folder splits the work."""
        order = np.roll(np.arange(len(examples)), len(examples) * jax.process_index() // jax.process_count())
        indices, threads = order.tolist(), self._backbone.predictor.capacity + 1
        made = console.thread_map(
            lambda n: self._files(examples[n], views), indices, threads, "Caching features"
        )
        files = dict(zip(indices, made, strict=True))
        return Cached([file for index in sorted(files) for file in files[index]])

    def _files(self, example: Example, views: int) -> list[Path]:
        digest = hashlib.sha256(
            example.image.tobytes() + example.mask.tobytes() + repr(example.mask.shape).encode()
        )
        name = digest.hexdigest()[:24]
        files = [self.folder / f"{name}_{view}.safetensors" for view in range(views)]
        for view, file in enumerate(files):
            if not file.exists():
                viewed = random_view(example, view, np.random.default_rng([int(name, 16), view]))
                storage.write_whole(file, safetensors.numpy.save(self._record(viewed)))
        return files

    def _record(self, example: Example) -> dict[str, np.ndarray]:
        side = 2 * FINE_CELLS * self._size // PATCH
        mask = Image.fromarray(example.mask * np.uint8(255)).resize((side, side), Image.Resampling.BOX)
        record = self._backbone(example.image, self._size)._asdict() | {"mask": mask}
        return {name: np.ascontiguousarray(value) for name, value in record.items()}


def random_view(example: Example, number: int, rng: np.random.Generator) -> Example:
    """View 0 is the example itself. Odd views are mirrored. Forged and authentic photos are treated alike.

    CASIA's two classes were saved with different JPEG settings. Re-saving both, and cutting authentic
    photos out of forged files, keeps the head from relying on that.
    """
    if not number:
        return example
    window = part_of(example.mask, rng)
    direction = -1 if number % 2 else 1
    image, mask = (
        np.ascontiguousarray(plane[window][:, ::direction]) for plane in (example.image, example.mask)
    )
    viewed = Example(example.name, image, mask)
    if rng.random() < _DEGRADED:
        for degradation in degradations.draw(rng):
            viewed = degradation.of_example(viewed)
    return viewed
