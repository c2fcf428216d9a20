"""What fitting needs to know of each labelled photo. It is small, and kept on disk so that a run resumes."""

import dataclasses
import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from forgery_core.images import Photo
from forgery_core.runtime import storage
from forgery_data import fingerprints
from forgery_data.source import Mask
from forgery_scan import examination, signals
from forgery_scan.cues import Cue
from forgery_scan.cues.copy_move import Copy
from forgery_scan.cues.copy_move.regions import filled
from forgery_scan.fusion import Fusion
from forgery_scan.scanner import versions_of

# Raise this when a photo would be measured differently. Older measurements are then made again.
FORMAT_VERSION = 3
AUTHENTIC = "authentic"

_SAMPLED_SIDE = 48

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A photo that is read only when it is needed.

    Attributes:
        kind: "authentic", or the kind of edit, or "forged" if that is unknown.
        read: Gives the photo and, if it is known, the mask of its edited pixels as they are displayed.
    """

    name: str
    kind: str
    read: Callable[[], tuple[Photo, Mask | None]]
    digest: str
    mask_digest: str

    @classmethod
    def of(cls, name: str, kind: str, read: Callable[[], tuple[Photo, Mask | None]]) -> "Labelled":
        """A blank mask says that the photo is authentic."""
        photo, mask = read()
        pixels = hashlib.sha256(np.ascontiguousarray(photo.stored).data).hexdigest()
        digest = fingerprints.of_json([pixels, photo.stored.shape, int(photo.orientation)])
        if mask is None or not mask.any():
            return cls(name, kind if mask is None else AUTHENTIC, read, digest, "")
        return cls(name, kind, read, digest, hashlib.sha256(np.packbits(mask).data).hexdigest())

    @property
    def edited(self) -> bool:
        return self.kind != AUTHENTIC


class MeasuredCopy(NamedTuple):
    copy: Copy
    signals: dict[str, float]
    truth: float
    """The share of its target that the mask marks, less that of its source."""


@dataclasses.dataclass(frozen=True)
class Measurement:
    """Only a photo with a mask has more than `signals`. The mask and the planes are `sampled`."""

    photo: Labelled
    signals: dict[str, float]
    shape: tuple[int, ...]
    mask: np.ndarray | None
    planes: Arrays
    copies: list[MeasuredCopy]


class Measurements:
    """Runs the cues on a photo, unless `folder` has what these versions of them found in it."""

    def __init__(self, cues: Mapping[str, Cue], folder: Path) -> None:
        self._cues, self._folder = cues, folder
        self.versions = versions_of(cues)

    def of(self, photo: Labelled) -> Measurement:
        record, arrays = self._kept([photo.digest, photo.mask_digest], lambda: self._measure(photo))
        copies = [
            MeasuredCopy(_copy_from(each["copy"]), each["signals"], each["truth"])
            for each in record["copies"]
        ]
        mask = arrays.pop("", None)
        return Measurement(photo, record["signals"], tuple(record["shape"]), mask, arrays, copies)

    def of_region(self, labelled: Labelled, fusion: Fusion) -> dict[str, float]:
        """The signals of the region that a fusion marks. They need whole maps, so the cues run again."""

        def measure() -> tuple[dict[str, float], Arrays]:
            photo, _, found = self._examine(labelled)
            marked = fusion.map(found, fusion.copies(found), photo.upright.shape)
            return signals.of_region(found, photo.upright, marked), {}

        return self._kept([labelled.digest, fusion.digest()], measure)[0]

    def _examine(self, labelled: Labelled) -> tuple[Photo, Mask | None, signals.Found]:
        """Of a screenshot or a collage, its largest photo."""
        file, mask = labelled.read()
        part = examination.examine(self._cues, file)[0]
        if part.box and mask is not None:
            mask = mask[part.box.window]
        return part.photo, mask, signals.evidence_in(part.findings)

    def _measure(self, labelled: Labelled) -> tuple[dict[str, Any], Arrays]:
        photo, mask, found = self._examine(labelled)
        record = {"signals": signals.of_photo(found), "shape": photo.upright.shape[:2], "copies": []}
        if mask is None or not labelled.edited:
            return record, {}
        copies = []
        for copy in signals.copies_in(found):
            source, target = (
                cv2.mean(mask.astype(np.uint8), filled(part, mask.shape))[0]
                for part in (copy.source, copy.target)
            )
            numbers = signals.of_copy(copy, found)
            copies.append({"copy": dataclasses.asdict(copy), "signals": numbers, "truth": target - source})
        planes = {name: sampled(plane) for name, plane in signals.planes_of_cues(found)}
        # No cue has the empty name.
        return record | {"copies": copies}, {"": sampled(mask), **planes}

    def _kept(
        self, key: list[str], measure: Callable[[], tuple[dict[str, Any], Arrays]]
    ) -> tuple[dict[str, Any], Arrays]:
        path = self._folder / f"{fingerprints.of_json([FORMAT_VERSION, self.versions, key])}.npz"
        try:
            return _load(path.read_bytes())
        except (FileNotFoundError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            pass
        record, arrays = measure()
        encoded = io.BytesIO()
        text = json.dumps([record, list(arrays)], default=np.ndarray.tolist)
        np.savez(encoded, np.frombuffer(text.encode(), np.uint8), *arrays.values())
        storage.write_whole(path, encoded.getvalue())
        return _load(encoded.getvalue())


def sampled(plane: np.ndarray) -> np.ndarray:
    """On a grid of a fixed size, so that each photo counts equally."""
    size = (_SAMPLED_SIDE, _SAMPLED_SIDE)
    return cv2.resize(np.asarray(plane, np.float32), size, interpolation=cv2.INTER_NEAREST).ravel()


def _load(contents: bytes) -> tuple[dict[str, Any], Arrays]:
    with np.load(io.BytesIO(contents)) as file:
        text, *arrays = file.values()
    record, names = json.loads(text.tobytes())
    return record, dict(zip(names, arrays, strict=True))


def _copy_from(fields: dict[str, Any]) -> Copy:
    source, target = (
        tuple(np.array(outline, np.int32) for outline in fields[part]) for part in ("source", "target")
    )
    return Copy(source, target, np.array(fields["affine"]), fields["score"], fields["direction"])
