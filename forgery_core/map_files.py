"""Saves maps as their photos are displayed, with a note of how to turn them back."""

from pathlib import Path

import numpy as np
from jaxtyping import UInt16
from PIL import Image, PngImagePlugin

from forgery_core import decoding

# A PNG text entry. An EXIF tag would make viewers turn the map a second time.
_ORIENTATION_KEY = "photo_orientation"


def write_map(path: Path, levels: UInt16[np.ndarray, "height width"], photo_orientation: int) -> None:
    """Writes the upright map of a photo that has the given EXIF orientation, as a 16-bit grey PNG."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text(_ORIENTATION_KEY, str(photo_orientation))
    # The low byte is noise, so harder compression takes longer and gains little.
    Image.fromarray(levels).save(path, "PNG", pnginfo=notes, compress_level=1)


def read_photo_orientation(path: Path) -> int:
    """The orientation that `write_map` noted, or 1 for a map from elsewhere."""
    with decoding.open_image(path) as file:
        orientation = int(file.info.get(_ORIENTATION_KEY, 1))
    return orientation if orientation in range(1, 9) else 1
