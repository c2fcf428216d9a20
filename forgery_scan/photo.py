"""A photo in both of its frames: as it is stored, and as it is displayed."""

import dataclasses
import functools
import io
from pathlib import Path

import numpy as np
from PIL import Image

from forgery_core import decoding, images
from forgery_scan.cues.evidence import Pixels
from forgery_scan.metadata import read_metadata

Given = str | Path | bytes | Image.Image | np.ndarray


@dataclasses.dataclass(frozen=True)
class Photo:
    stored: Pixels
    orientation: int = 1
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)
    """For the report alone."""

    @classmethod
    def of(cls, image: Given) -> "Photo":
        """From a file, its contents, a Pillow image, or an RGB array."""
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
                raise ValueError(
                    f"A photo is uint8 of shape (height, width, 3), not {image.dtype} {image.shape}."
                )
            return cls(np.ascontiguousarray(image))
        if isinstance(image, Image.Image):
            image.load()  # Pillow turns a TIFF upright as it loads, and then drops the tag.
            # Through a lossless file, so that every mode is converted as a file's would be.
            encoded = io.BytesIO()
            (image.convert("RGBA") if image.has_transparency_data else image.copy()).save(
                encoded, "TIFF", compression=None
            )
            return cls(cls.of(encoded.getvalue()).stored, decoding.orientation_of(image))
        source = image if isinstance(image, bytes) else Path(image).expanduser()
        with decoding.open_image(source) as file:
            # What was erased to transparency must neither be judged nor reappear in the report.
            return cls(*images.stored_pixels(file, source, flatten=True), read_metadata(file))

    @functools.cached_property
    def upright(self) -> Pixels:
        return self.turned(self.stored)

    def turned(self, stored: np.ndarray) -> np.ndarray:
        """A map of the stored pixels, as the photo is displayed."""
        return np.ascontiguousarray(decoding.turn_upright(stored, self.orientation))
