"""Features on disk, so that the backbone sees each view of a photo once and not once an epoch."""

import dataclasses
import hashlib
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from PIL import Image
from tqdm import tqdm

from forgery_core import cluster, storage
from forgery_core.backbones.dinov2 import PATCH
from forgery_core.errors import UserError
from forgery_core.localization import Example
from msed_jax.frozen.features import FINE_CELLS, Backbone, Features
from msed_jax.frozen.views import random_view

# Raise this when the same photo would give other features or views.
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Cached(Sequence[dict[str, np.ndarray]]):
    """Each item has the fields of `Features`, and a `mask` with each cell's forged share in 0..255."""

    files: list[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:  # type: ignore[override]
        try:
            return safetensors.numpy.load_file(self.files[index])
        except safetensors.SafetensorError as error:
            raise UserError(f"{self.files[index]} is damaged. Delete it and run again.") from error


class FeatureCache:
    """Files are named after their photo's contents, so runs share them and none can be stale."""

    def __init__(self, root: Path, backbone: Backbone, size: int) -> None:
        self.folder = root / "features" / f"{backbone.identity['digest']}_{size}_{_VERSION}"
        self._backbone, self._size = backbone, size

    def fill(self, examples: Sequence[Example], views: int) -> Cached:
        """Computes what is missing. Processes start far apart, so a shared folder splits the work."""
        order = np.roll(np.arange(len(examples)), len(examples) * jax.process_index() // jax.process_count())
        pool = ThreadPoolExecutor(jax.local_device_count() + 1)
        try:
            made = pool.map(lambda index: self._files(examples[index], views), order.tolist())
            shown = tqdm(
                made, "Caching features", len(order), leave=False, disable=None if cluster.is_lead() else True
            )
            files = dict(zip(order.tolist(), shown, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return Cached([file for index in sorted(files) for file in files[index]])

    def features(self, photo: np.ndarray, size: int) -> Features:
        """Stands in for the backbone, for photos that many runs are tested on."""
        if size != self._size:
            return self._backbone(photo, size)
        record = Cached(self._files(Example("", photo, np.zeros(photo.shape[:2], bool)), views=1))[0]
        return Features(*(record[name] for name in Features._fields))

    def _files(self, example: Example, views: int) -> list[Path]:
        digest = hashlib.sha256(
            example.image.tobytes() + example.mask.tobytes() + repr(example.mask.shape).encode()
        )
        name = digest.hexdigest()[:24]
        files = [self.folder / f"{name}_{view}.safetensors" for view in range(views)]
        for view, file in enumerate(files):
            if not file.exists():
                viewed = random_view(example, view, np.random.default_rng([int(name, 16), view]))
                # Another thread or host may be writing the same file.
                draft = file.with_name(f".{uuid.uuid4().hex}")
                storage.write_whole(draft, safetensors.numpy.save(self._record(viewed)))
                draft.replace(file)
        return files

    def _record(self, example: Example) -> dict[str, np.ndarray]:
        side = 2 * FINE_CELLS * self._size // PATCH
        mask = Image.fromarray(example.mask * np.uint8(255)).resize((side, side), Image.Resampling.BOX)
        record = self._backbone(example.image, self._size)._asdict() | {"mask": mask}
        return {name: np.ascontiguousarray(value) for name, value in record.items()}
