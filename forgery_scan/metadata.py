"""What a file says about itself. Only the fields named here are read, so its location never is."""

import html
import re
import struct
from typing import Any

from PIL import ExifTags, Image

_LONGEST = 200
_EXIF = {
    "Camera make": ExifTags.Base.Make,
    "Camera model": ExifTags.Base.Model,
    "Software": ExifTags.Base.Software,
    "Taken": ExifTags.Base.DateTimeOriginal,
    "Digitised": ExifTags.Base.DateTimeDigitized,
    "Modified": ExifTags.Base.DateTime,
}
_PNG = {"Software": "Software", "Created": "Creation Time"}
_XMP = {"Creator tool": "xmp:CreatorTool", "Created": "xmp:CreateDate", "Modified": "xmp:ModifyDate"}


def read_metadata(file: Image.Image) -> dict[str, str]:
    tags, packet = _exif(file), _text(file.info.get("xmp", ""))
    fields = [
        *((label, tags.get(tag)) for label, tag in _EXIF.items()),
        *((label, file.info.get(key)) for label, key in _PNG.items()),
        *((label, _in_xmp(packet, name)) for label, name in _XMP.items()),
        ("Format", file.format),
    ]
    found: dict[str, str] = {}
    for label, value in fields:
        if value and (text := _text(value).strip("\0 \n")[:_LONGEST]):
            found.setdefault(label, text)
    return found


def _exif(file: Image.Image) -> dict[int, Any]:
    try:
        tags = file.getexif()
        return dict(tags) | tags.get_ifd(ExifTags.IFD.Exif)
    except (SyntaxError, struct.error, ValueError, TypeError, OSError):  # The photo is still worth scanning.
        return {}


def _in_xmp(packet: str, name: str) -> str | None:
    """As an attribute or as an element."""
    match = re.search(rf"""{name}(?:=["']|>)([^"'<]{{1,{_LONGEST}}})""", packet)
    return html.unescape(match[1]) if match else None


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
