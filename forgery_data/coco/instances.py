"""Reads and checks a COCO instances file. Keypoints are ignored."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from forgery_core.errors import UserError
from forgery_data.source import Finding, findings_notes

MAX_BYTES = 4 * 10**9

T = TypeVar("T")

# The 80 categories of COCO (Lin et al., 2014), from id 1 to 90. Ten ids are unused.
_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,backpack,umbrella,,,"
    "handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,"
    "surfboard,tennis racket,bottle,,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,"
    "broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,,dining table,,,toilet,,tv,"
    "laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,,book,clock,vase,"
    "scissors,teddy bear,hair drier,toothbrush"
)

COCO_CATEGORIES = {number: name for number, name in enumerate(_NAMES.split(","), 1) if name}
GROUNDED = {1, 2, 3, 4, 6, 7, 8, 9, 11, 15, *range(17, 26), 62, 63, 70, 82}
"""The ids of what needs a floor: people, land and water vehicles, hydrants, beasts, and some furniture."""

# As a share of the image's side. Rounding leaves less, and a file in another box format far more.
_OVERHANG = 0.02


class Annotation(NamedTuple):
    bbox: tuple[float, ...]
    """Left, top, width and height, in pixels."""
    category_id: int
    area: float
    crowd: bool
    segmentation: Any = None
    """Polygons or RLE, as in the file. Kept only on request."""


class ImageEntry(NamedTuple):
    id: int | str
    file_name: str
    height: int
    width: int
    annotations: list[Annotation]
    licence: int | None = None

    def shows(self, annotation: Annotation) -> bool:
        left, top, width, height = annotation.bbox
        return min(left + width, self.width) > max(left, 0) and min(top + height, self.height) > max(top, 0)


@dataclasses.dataclass(frozen=True)
class Instances:
    categories: dict[int, str]
    images: list[ImageEntry]
    dropped: list[Finding]
    """Boxes that are empty or lie wholly outside their image. COCO's own files have a few."""


def read_instances(
    path: Path, *, outlines: bool = False, keep_dropped: bool = False, needs_file_names: bool = True
) -> Instances:
    """Raises a `UserError` that names the first malformed entry.

    Args:
        outlines: Keeps each annotation's segmentation, which takes most of the memory.
        keep_dropped: Leaves the `dropped` boxes in their images, so that positions match the file's.
        needs_file_names: If false, an image without one is named after its id.
    """
    document = _parse(path, unused=("keypoints",) if outlines else ("keypoints", "segmentation"))

    def entries(section: str, read: Callable[[Any], T]) -> Iterator[T]:
        for position, entry in enumerate(document[section]):
            try:
                yield read(entry)
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                problem = f"has no {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
                raise UserError(f"In {path}, {section}[{position}] {problem}.") from error

    def by_id(section: str, pairs: Iterator[tuple[Any, T]]) -> dict[Any, T]:
        found: dict[Any, T] = {}
        for position, (key, value) in enumerate(pairs):
            if key in found:
                raise UserError(f"In {path}, {section}[{position}] repeats the id {key!r}.")
            found[key] = value
        return found

    categories = by_id("categories", entries("categories", _category))
    listed = entries("images", lambda entry: _image(entry, needs_file_names))
    images = by_id("images", ((image.id, image) for image in listed))
    dropped = []
    annotations = entries("annotations", lambda entry: _annotation(entry, images, categories))
    for position, (image, annotation) in enumerate(annotations):
        if (shown := image.shows(annotation)) or keep_dropped:
            image.annotations.append(annotation)
        if not shown:
            number = document["annotations"][position].get("id")
            box = f"the box {list(annotation.bbox)}" + ("" if number is None else f" with id {number}")
            dropped.append(Finding(f"annotations[{position}]", f"{box} covers nothing of {image.file_name}"))
    return Instances(dict(sorted(categories.items())), list(images.values()), dropped)


def _parse(path: Path, unused: tuple[str, ...]) -> dict[str, Any]:
    def trimmed(entry: dict[str, Any]) -> dict[str, Any]:
        for key in unused:
            entry.pop(key, None)
        return entry

    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 10**9} GB. Split it.")
    try:
        document = json.loads(path.read_bytes(), object_hook=trimmed)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut short or is not JSON: {error}.") from error
    for section in ("images", "annotations", "categories"):
        if not isinstance(document, dict) or not isinstance(document.get(section), list):
            raise UserError(f'{path} is not a COCO instances file: it has no "{section}" list.')
    return document


def _category(entry: Any) -> tuple[int, str]:
    if not 0 <= (number := _whole(entry, "id")) < 2**31:
        raise ValueError(f"its id {number} is negative or too large")
    return number, str(entry["name"]).strip()


def _image(entry: Any, needs_file_name: bool) -> ImageEntry:
    image_id = entry["id"] if isinstance(entry["id"], int | str) else _whole(entry, "id")
    file_name = str(entry["file_name"] if needs_file_name else entry.get("file_name", f"image {image_id}"))
    file_name = file_name.replace("\\", "/")  # As tools on Windows write it.
    height, width = _whole(entry, "height"), _whole(entry, "width")
    return ImageEntry(image_id, file_name, height, width, [], entry.get("license"))


def _annotation(
    entry: Any, images: dict[Any, ImageEntry], categories: dict[int, str]
) -> tuple[ImageEntry, Annotation]:
    category = _whole(entry, "category_id")
    if category not in categories:
        raise ValueError(f"its category_id {category} is not among the categories")
    if entry["image_id"] not in images:
        raise ValueError(f"its image_id {entry['image_id']!r} is not among the images")
    bbox = tuple(map(float, entry["bbox"]))
    if len(bbox) != 4 or not math.isfinite(sum(bbox)):
        raise ValueError("its bbox is not four finite numbers")
    area = float(entry.get("area") or bbox[2] * bbox[3])
    crowd = bool(int(entry.get("iscrowd") or 0))
    return images[entry["image_id"]], Annotation(bbox, category, area, crowd, entry.get("segmentation"))


def _whole(entry: Any, key: str) -> int:
    if not float(entry[key]).is_integer():
        raise ValueError(f"its {key} {entry[key]!r} is not a whole number")
    return int(float(entry[key]))


def box_notes(instances: Instances) -> list[str]:
    """What a user should know about the boxes of a file that is read as layouts."""
    overhanging = [
        Finding(image.file_name, f"the box {list(box.bbox)} in an image of {image.width}x{image.height}")
        for image in instances.images
        for box in image.annotations
        if image.shows(box)
        and (_overhangs(*box.bbox[::2], side=image.width) or _overhangs(*box.bbox[1::2], side=image.height))
    ]
    return [
        *findings_notes("Boxes left out", instances.dropped, rest=""),
        *findings_notes(
            "Boxes cut to their image (a bbox is left, top, width, height)", overhanging, rest=""
        ),
    ]


def _overhangs(start: float, length: float, *, side: int) -> bool:
    return max(-start, start + length - side) > _OVERHANG * side
