"""COCO-format datasets ready for training and evaluation."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import Bool, Float32, Int32, UInt8

from forgery_core.errors import UserError
from forgery_core.images import read_image
from forgery_data import fingerprints, splits, store
from forgery_data.coco.builder import SPLIT, CocoBoxes, CocoSource
from forgery_data.coco.instances import Instances, read_instances
from forgery_data.coco.spec import CocoSpec
from forgery_data.locations import locate, manual_root

_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 500
_OBTAIN = (
    " For COCO itself, get the 2017 images and annotations from https://cocodataset.org/#download, unpack"
    " them into one folder named coco, and pass the folder above it as --manual_dir. To train with no test"
    " set, pass --config.data.test_json= with nothing after it."
)


class BoxedPhoto(NamedTuple):
    id: int | str
    file_name: str
    image: UInt8[np.ndarray, "height width 3"]
    bbox: Float32[np.ndarray, "boxes 4"]
    """Left, top, width and height, as in the file."""
    category_id: Int32[np.ndarray, " boxes"]
    area: Float32[np.ndarray, " boxes"]
    crowd: Bool[np.ndarray, " boxes"]


@dataclasses.dataclass(frozen=True)
class BoxedPhotos(Sequence[BoxedPhoto]):
    """Photos that are decoded when they are asked for, by index. Safe to share between threads."""

    name: str
    fingerprint: str
    categories: dict[int, str] = dataclasses.field(repr=False)
    notes: list[str]
    _records: Sequence[Mapping[str, Any]] = dataclasses.field(repr=False)
    _entries: Sequence[Mapping[str, Any]] = dataclasses.field(repr=False)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> BoxedPhoto:  # type: ignore[override]
        entry = self._entries[index]
        record = self._records[entry["position"]]
        image = read_image(record["image"], upright=bool(record["upright"]))
        per_box = (record[key] for key in ("bbox", "category_id", "area", "crowd"))
        return BoxedPhoto(entry["id"], entry["file_name"], image, *per_box)

    @property
    def identity(self) -> dict[str, Any]:
        """How results and weights name this dataset."""
        return {"name": self.name, "fingerprint": self.fingerprint, "photos": len(self)}

    @property
    def box_counts(self) -> list[int]:
        return [entry["boxes"] for entry in self._entries]

    @property
    def most_boxes(self) -> int:
        return max(self.box_counts, default=0)

    def drawn(self, count: int) -> tuple["BoxedPhotos", "BoxedPhotos"]:
        """A seeded choice among the photos that have boxes, and all the others."""
        ranked = sorted(self._entries, key=lambda entry: _rank(entry["file_name"], entry["boxes"]))
        return self._with(ranked[:count]), self._with(ranked[count:])

    def _with(self, entries: Iterable[Mapping[str, Any]]) -> "BoxedPhotos":
        return dataclasses.replace(self, _entries=sorted(entries, key=lambda entry: entry["position"]))


def load(
    spec: CocoSpec, part: Literal["train", "test"], *, manual_dir: str | None, data_dir: str | None
) -> BoxedPhotos:
    """One of the spec's two files. With `overfit`, both parts are the same few training photos."""
    part = "train" if spec.overfit else part
    if not getattr(spec, f"{part}_json"):
        raise UserError(f"Name a COCO instances file with --config.data.{part}_json.")
    root = manual_root(manual_dir, data_dir)
    path, folder = (
        locate(setting, getattr(spec, setting), root, _OBTAIN)
        for setting in (f"{part}_json", f"{part}_images")
    )
    instances = read_instances(path)
    if spec.overfit:
        present = [
            image for image in instances.images if (folder / image.file_name).exists()
        ] or instances.images
        ranked = sorted(present, key=lambda image: _rank(image.file_name, len(image.annotations)))
        instances = Instances(instances.categories, ranked[: spec.overfit], dropped=[])
    with ThreadPoolExecutor() as pool:
        contents = list(
            pool.map(fingerprints.of_file, (folder / image.file_name for image in instances.images))
        )
    fingerprint = fingerprints.of_json([fingerprints.of_file(path), contents, spec.boxes_drawn, spec.overfit])
    source = CocoSource(instances, folder, spec.boxes_drawn)
    photos = _open(store.prepare(CocoBoxes, source, fingerprint, data_dir), path.stem, fingerprint, instances)
    if not photos.most_boxes:
        raise UserError(" ".join([f"No usable photo in {path} has a box.", *photos.notes]))
    return photos


def training_and_validation(spec: CocoSpec, photos: BoxedPhotos) -> tuple[BoxedPhotos, BoxedPhotos]:
    if spec.overfit:
        return photos, photos
    validation, training = photos.drawn(
        min(max(1, round(_VALIDATION_SHARE * sum(map(bool, photos.box_counts)))), _MOST_VALIDATION)
    )
    if not training.most_boxes:
        raise UserError("Training needs at least two photos with boxes, since one is kept for validation.")
    return training, validation


def _rank(file_name: str, boxes: int) -> tuple[bool, float]:
    return not boxes, splits.draw("coco", file_name)


def _open(
    builder: tfds.core.DatasetBuilder, name: str, fingerprint: str, instances: Instances
) -> BoxedPhotos:
    records = builder.as_data_source(SPLIT, decoders={"image": tfds.decode.SkipDecoding()})
    metadata = builder.info.metadata
    entries = [entry | {"position": position} for position, entry in enumerate(metadata["photos"])]
    return BoxedPhotos(name, fingerprint, instances.categories, metadata["notes"], records, entries)
