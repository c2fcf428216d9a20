"""Opens image files with Pillow, within limits, and keeps track of their orientation."""

import contextlib
import io
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pillow_heif
from jaxtyping import Shaped
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from forgery_core.errors import UserError

Source = Path | bytes

MAX_PIXELS = 250_000_000
SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "HEIF": (".heic", ".heif", ".hif"),
    "AVIF": (".avif",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
}
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels. Crop it or scale it down."
# Pillow's and libheif's decoders report a damaged file with any of these.
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit refuses the photos of 200-megapixel phones.


class ImageError(UserError):
    """A file that cannot be used as the photo, mask or map it was given as."""


def image_error(source: Source, problem: str) -> ImageError:
    """Makes an error whose message is the file's name followed by `problem`."""
    return ImageError(f"{'The image' if isinstance(source, bytes) else source} {problem}")


@contextlib.contextmanager
def open_image(source: Source) -> Iterator[ImageFile.ImageFile]:
    """Reads the header. Any failure to decode, here or within the block, becomes an `ImageError`."""
    try:
        stream = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        raise image_error(source, f"cannot be read: {error.strerror}.") from error
    try:
        with stream, Image.open(stream, formats=list(SUFFIXES_BY_FORMAT)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise image_error(source, _TOO_LARGE)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise image_error(source, _TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        formats = ", ".join(SUFFIXES_BY_FORMAT)
        raise image_error(source, f"is damaged or is not in a supported format ({formats}).") from error
    except _DECODER_ERRORS as error:
        raise image_error(source, f"is damaged or incomplete ({str(error).strip()}).") from error


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Like a viewer, takes a missing or damaged tag for 1."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def loses_low_byte(image: ImageFile.ImageFile) -> bool:
    """Whether a freshly opened image has 16-bit colour, of which Pillow decodes only the high bytes."""
    return len(image.getbands()) > 1 and any(";16" in str(tile.args) for tile in image.tile)


def load_stored(image: Image.Image) -> tuple[Image.Image, int]:
    """Decodes a freshly opened image. Returns its pixels in stored order, and its orientation."""
    orientation = orientation_of(image)
    image.load()
    if isinstance(image, TiffImagePlugin.TiffImageFile) and orientation != 1:
        # Pillow turns a TIFF upright as it loads, unlike any other format.
        return image.transpose(_UNDO_ORIENTATION[orientation]), orientation
    return image, orientation


_UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def turn_upright(stored: Shaped[np.ndarray, "..."], orientation: int) -> Shaped[np.ndarray, "..."]:
    """A view of stored pixels (height and width first) as a viewer displays them."""
    pixels = stored.swapaxes(0, 1) if orientation >= 5 else stored
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
