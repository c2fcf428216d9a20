"""Draws labelled boxes for people to look at."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont

SHOWN_FROM = 0.5

Photo = UInt8[np.ndarray, "height width 3"]
Entries = Sequence[Mapping[str, Any]]

_GOLDEN_RATIO = 0.618  # Steps of it keep the hues of neighbouring ids far apart.
_THUMBNAIL, _GAP, _HEADER = 480, 8, 28


def draw_boxes(
    photo: Photo, entries: Entries, names: Mapping[int, str], *, longest: int = 2048
) -> Image.Image:
    """Draws COCO annotations, or results that score `SHOWN_FROM` or more, on a copy that fits `longest`."""
    picture = Image.fromarray(photo)
    picture.thumbnail((longest, longest))
    scale, text_size = picture.width / photo.shape[1], max(12, max(picture.size) // 50)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(text_size)
    for entry in reversed(entries):  # The best ends up on top.
        if entry.get("score", 1) < SHOWN_FROM:
            continue
        left, top, width, height = (scale * value for value in entry["bbox"])
        colour = _colour(entry["category_id"])
        draw.rectangle((left, top, left + width, top + height), outline=colour, width=text_size // 6)
        name = names.get(entry["category_id"], f"class {entry['category_id']}")
        label = f"{name} {entry['score']:.2f}" if "score" in entry else name
        label_width, label_height = font.getbbox(label)[2] + 4, 1.25 * text_size
        x, y = max(0, min(left, picture.width - label_width)), max(0, top - label_height)
        draw.rectangle((x, y, x + label_width, y + label_height), fill=colour)
        draw.text((x + 2, y), label, fill="black", font=font)
    return picture


def comparison_sheet(rows: Sequence[tuple[Photo, Entries, Entries]], names: Mapping[int, str]) -> Photo:
    """Each row is a photo, its annotations and its results."""
    pairs = [
        [draw_boxes(photo, entries, names, longest=_THUMBNAIL) for entries in both] for photo, *both in rows
    ]
    lefts = _GAP, _THUMBNAIL + 2 * _GAP
    size = 2 * _THUMBNAIL + 3 * _GAP, _HEADER + sum(truth.height + _GAP for truth, _ in pairs)
    sheet, top = Image.new("RGB", size, "white"), _HEADER
    for left, title in zip(lefts, ("truth", f"detected, with a score of {SHOWN_FROM} or more"), strict=True):
        ImageDraw.Draw(sheet).text((left, _GAP), title, fill="black", font=ImageFont.load_default(14))
    for pair in pairs:
        for left, picture in zip(lefts, pair, strict=True):
            sheet.paste(picture, (left, top))
        top += pair[0].height + _GAP
    return np.array(sheet)


def _colour(category_id: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(category_id * _GOLDEN_RATIO % 1, 0.6, 1))
