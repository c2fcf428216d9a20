"""A page of photos with their masks drawn on, to check pairing and polarity by eye."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from forgery_core.images import read_image
from forgery_core.pictures import overlay
from forgery_data.source import Sample

COLUMNS = 6
_SIDE, _LINE, _GAP = 220, 15, 10
_CAPTION_LINES, _CAPTION_CHARACTERS = 2, 30


def tile(sample: Sample) -> Image.Image:
    """A captioned thumbnail, small enough to keep while the rest of a dataset is read."""
    picture = ImageOps.contain(
        Image.fromarray(read_image(sample.encoded_image, upright=False)), (_SIDE, _SIDE)
    )
    if sample.mask is not None:
        mask = Image.fromarray(sample.mask).resize(picture.size, Image.Resampling.NEAREST)
        picture = Image.fromarray(overlay(np.asarray(picture), np.asarray(mask, np.float32)))
    canvas = Image.new("RGB", (_SIDE, _SIDE + _CAPTION_LINES * _LINE + _GAP), "white")
    canvas.paste(picture, (0, _SIDE - picture.height))
    ending = sample.name[-_CAPTION_LINES * _CAPTION_CHARACTERS :]
    caption = textwrap.fill(ending, _CAPTION_CHARACTERS)
    ImageDraw.Draw(canvas).text((0, _SIDE + 2), caption, "black", ImageFont.load_default(12))
    return canvas


def draw_sheet(sections: Mapping[str, Sequence[Image.Image]]) -> Image.Image:
    """Each section's heading, and under it its tiles. Empty sections are left out."""
    headings, places, top = [], [], _GAP
    for heading, tiles in sections.items():
        if tiles:
            headings.append((heading, top))
            top += 2 * _LINE
        for start in range(0, len(tiles), COLUMNS):
            row = tiles[start : start + COLUMNS]
            places += [(picture, (_GAP + column * (_SIDE + _GAP), top)) for column, picture in enumerate(row)]
            top += row[0].height + _GAP
    sheet = Image.new("RGB", (_GAP + COLUMNS * (_SIDE + _GAP), top), "white")
    for heading, top in headings:
        ImageDraw.Draw(sheet).text((_GAP, top), heading, "black", ImageFont.load_default(20))
    for picture, corner in places:
        sheet.paste(picture, corner)
    return sheet
