"""The photos that fresh samples are made from, prepared with TFDS, each with a map of its objects."""

import collections
import dataclasses
import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds
import tqdm
from jaxtyping import Float32, UInt8
from PIL import Image
from scipy import ndimage

from forgery_core import images
from forgery_core.errors import UserError
from forgery_data import degradations, fingerprints, store
from forgery_data.degradations import Photo
from forgery_data.generated.originals import LONGEST_SIDE, SMALLEST_SIDE, Original, shrunk
from forgery_data.source import Finding, findings_notes

Objects = UInt8[np.ndarray, "height width"]
"""0, or an object's number."""

_THUMBNAIL, _ALIKE = 20, 0.55  # Among millions of unrelated pairs, none reached 0.5.
_REPEATS = 3


class Photos(store.Builder):
    """A large photo is kept twice: shrunk, and its middle at its own scale, as a closer tile would see it."""

    VERSION = tfds.core.Version("1.0.0")
    _source: Sequence[Original]

    def _info(self) -> tfds.core.DatasetInfo:
        objects = tfds.features.Image(shape=(None, None, 1))
        return self._describe({"image": tfds.features.Image(), "objects": objects})

    def _download_and_prepare(self, dl_manager: Any, download_config: Any) -> None:
        self._rows: list[dict[str, Any]] = []
        self._unusable: list[Finding] = []
        super()._download_and_prepare(dl_manager, download_config)
        notes = findings_notes("Photos left out as unusable", self._unusable, rest="")
        self.info.metadata.update(rows=self._rows, notes=notes)

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, store.Shards]:
        if not (shards := store.one_shard(self._records())):
            raise UserError(" ".join(findings_notes("No photo is usable", self._unusable, rest="")))
        return {"train": shards}

    def _records(self) -> Iterator[dict[str, Any]]:
        for original in tqdm.tqdm(self._source, "Preparing photos", leave=False, disable=None):
            try:
                photo = images.read_photo(original.path)
                versions = list(_versions(original, photo))
            except images.ImageError as error:
                self._unusable.append(Finding(original.name, str(error).removesuffix(".")))
                continue
            classes = collections.Counter(outline.category_id for outline in original.outlines)
            for encoded, objects in versions:
                self._rows.append(
                    {
                        "name": original.name,
                        "digest": hashlib.sha256(encoded).hexdigest()[:24],
                        "objects": bool(objects.any()),
                        "repeats": max(classes.values(), default=0) >= _REPEATS,
                        "thumbnail": _thumbnail(photo.upright).tobytes().hex(),
                    }
                )
                yield {
                    "image": io.BytesIO(encoded),
                    "objects": io.BytesIO(degradations.encode(objects, "png")),
                }


def _versions(original: Original, photo: images.Photo) -> Iterator[tuple[bytes, Objects]]:
    pixels = photo.upright
    if min(pixels.shape[:2]) * min(1, LONGEST_SIDE / max(pixels.shape)) < SMALLEST_SIDE:
        raise images.ImageError(f"it is too small or too narrow, at {pixels.shape[1]}x{pixels.shape[0]}")
    is_large = max(pixels.shape) > LONGEST_SIDE
    whole = shrunk(pixels) if is_large else pixels
    objects = np.zeros(whole.shape[:2], np.uint8)
    for number, mask in zip(range(1, 256), original.object_masks(*whole.shape[:2]), strict=False):
        objects[mask > 0] = number
    yield (
        degradations.encode(whole, "png", compress_level=1) if is_large else original.path.read_bytes(),
        objects,
    )
    if max(pixels.shape) > 2 * LONGEST_SIDE:
        top, left = (max(side - LONGEST_SIDE // 2, 0) // 2 for side in pixels.shape[:2])
        middle = pixels[top : top + LONGEST_SIDE // 2, left : left + LONGEST_SIDE // 2]
        yield degradations.encode(middle, "png", compress_level=1), np.zeros(middle.shape[:2], np.uint8)


@dataclasses.dataclass(frozen=True)
class Pool:
    """Safe to share between threads and to pickle.

    Attributes:
        rows: By position, each usable photo's `name` and `digest`, and whether it has `objects` or `repeats`.
    """

    fingerprint: str
    notes: list[str]
    rows: Mapping[int, Mapping[str, Any]] = dataclasses.field(repr=False)
    records: Sequence[Mapping[str, bytes]] = dataclasses.field(repr=False)

    def read(self, position: int) -> tuple[Photo, Objects]:
        record = self.records[position]
        return images.read_image(record["image"], upright=True), np.array(
            Image.open(io.BytesIO(record["objects"]))
        )

    def without(self, held_out: Iterable[Photo]) -> "Pool":
        """Less the photos that show the same view as one of these, even rescaled, mirrored or edited."""
        own = _patterns(
            [np.frombuffer(bytes.fromhex(row["thumbnail"]), np.uint8) for row in self.rows.values()]
        )
        thumbnails = [_thumbnail(photo) for photo in held_out]
        others = _patterns([*thumbnails, *map(np.fliplr, thumbnails)])
        alike = (own @ others.T).max(1, initial=0) > _ALIKE
        rows = {
            position: row for (position, row), seen in zip(self.rows.items(), alike, strict=True) if not seen
        }
        notes = [f"{alike.sum()} photo(s) look like held-out ones, and are not trained on."] * bool(
            alike.any()
        )
        return Pool(
            fingerprints.of_json([self.fingerprint, list(rows)]), self.notes + notes, rows, self.records
        )


def prepare(originals: Sequence[Original], data_dir: str | None) -> Pool:
    digests = fingerprints.of_files([file for original in originals for file in original.files()], data_dir)
    fingerprint = fingerprints.of_json([original.identity(digests) for original in originals])
    builder = store.prepare(Photos, originals, f"photos_{fingerprint}", data_dir)
    undecoded = {name: tfds.decode.SkipDecoding() for name in ("image", "objects")}
    records, metadata = builder.as_data_source("train", decoders=undecoded), builder.info.metadata
    return Pool(fingerprint, metadata["notes"], dict(enumerate(metadata["rows"])), records)


def _thumbnail(photo: Photo) -> UInt8[np.ndarray, "side side"]:
    return cv2.resize(
        cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA
    )


def _patterns(thumbnails: Sequence[np.ndarray]) -> Float32[np.ndarray, "n pixels"]:
    """Unit vectors of detail, since sky above ground is common. They saturate, so an edit weighs little."""
    planes = np.reshape(thumbnails, (-1, _THUMBNAIL, _THUMBNAIL)).astype(np.float32)
    detail = planes - planes.mean(1, keepdims=True)
    detail -= detail.mean(2, keepdims=True)
    detail = np.tanh((detail - ndimage.uniform_filter(detail, (1, 5, 5))) / 8).reshape(-1, _THUMBNAIL**2)
    return detail / np.sqrt((detail**2).sum(1, keepdims=True) + 1)
