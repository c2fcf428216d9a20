"""The TFDS builder of COCO-format datasets."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
import tqdm

from forgery_core import images
from forgery_core.errors import UserError
from forgery_data import store
from forgery_data.coco.instances import ImageEntry, Instances
from forgery_data.inventory import findings_notes
from forgery_data.source import Finding

SPLIT = "photos"


class CocoSource(NamedTuple):
    instances: Instances
    folder: Path
    boxes_drawn: str


class CocoBoxes(store.Builder):
    """One instances file: each photo as its file's own bytes, with its boxes."""

    VERSION = tfds.core.Version("1.0.0")
    _source: CocoSource

    def _info(self) -> tfds.core.DatasetInfo:
        def per_box(dtype: type, *shape: int) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=(None, *shape), dtype=dtype, encoding="bytes")

        return self._describe(
            {
                "image": tfds.features.Image(),
                "upright": np.bool_,
                "bbox": per_box(np.float32, 4),
                "category_id": per_box(np.int32),
                "area": per_box(np.float32),
                "crowd": per_box(np.bool_),
            }
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, store.Shards]:
        left_out: list[Finding] = []
        if shards := store.one_shard(self._records(left_out)):
            return {SPLIT: shards}
        causes = findings_notes("Left out", left_out, rest="")
        raise UserError(" ".join([f"No photo in {self._source.folder} is usable.", *causes]))

    def _records(self, left_out: list[Finding]) -> Iterator[dict[str, Any]]:
        instances, folder, boxes_drawn = self._source
        kept = []
        for entry in tqdm.tqdm(instances.images, "Preparing the photos", leave=False, disable=None):
            path = folder / entry.file_name
            try:
                upright = _is_drawn_upright(entry, path, boxes_drawn)
            except images.ImageError as error:
                reason = str(error).replace(str(path), "it").removesuffix(".")
                left_out.append(Finding(entry.file_name, reason))
                continue
            kept.append({"id": entry.id, "file_name": entry.file_name, "boxes": len(entry.annotations)})
            yield _record(entry, path, upright)
        self.info.metadata["photos"] = kept
        self.info.metadata["notes"] = [
            *findings_notes(f"Left out {len(left_out)} of {len(instances.images)} photos", left_out, rest=""),
            *findings_notes("Boxes left out", instances.dropped, rest=""),
        ]


def _is_drawn_upright(entry: ImageEntry, path: Path, boxes_drawn: str) -> bool:
    """Whether the boxes follow the photo as it is displayed, and not its stored pixels."""
    # Decoding in full finds a truncated file now, and not hours into training.
    stored = images.read_image(path, upright=False).shape[:2]
    orientation = images.read_orientation(path)
    sizes = {"stored": stored, "displayed": stored[::-1] if orientation >= 5 else stored}
    frames = [name for name in sizes if boxes_drawn in ("auto", name)]
    fitting = [name for name in frames if sizes[name] == (entry.height, entry.width)]
    if not fitting:
        height, width = sizes[frames[-1]]
        raise images.ImageError(f"it is {width}x{height}, but is listed as {entry.width}x{entry.height}")
    if len(fitting) > 1 and orientation != 1:
        raise images.ImageError(
            "it has an EXIF rotation that its size does not show. Set --config.data.boxes_drawn to stored "
            "or displayed"
        )
    return fitting[-1] == "displayed"


def _record(entry: ImageEntry, path: Path, upright: bool) -> dict[str, Any]:
    return {
        "image": io.BytesIO(path.read_bytes()),
        "upright": upright,
        "bbox": np.array([box.bbox for box in entry.annotations], np.float32).reshape(-1, 4),
        "category_id": np.array([box.category_id for box in entry.annotations], np.int32),
        "area": np.array([box.area for box in entry.annotations], np.float32),
        "crowd": np.array([box.crowd for box in entry.annotations], bool),
    }
