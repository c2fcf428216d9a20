"""The ordinary photos that forgeries are made from, with their objects' outlines and their splits."""

import dataclasses
import functools
import importlib.resources
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from forgery_core import images
from forgery_core.errors import UserError
from forgery_data import splits
from forgery_data.coco.instances import ImageEntry, read_instances
from forgery_data.locations import locate
from forgery_data.readers import wild
from forgery_data.source import Finding, Split

DEMO_PHOTOS: dict[Split, tuple[str, ...]] = {
    "train": (
        "astronaut.png",
        "brick.png",
        "coffee.png",
        "grass.png",
        "hubble_deep_field.jpg",
        "ihc.png",
        "motorcycle_left.png",
        "retina.jpg",
    ),
    "validation": ("coins.png", "grace_hopper.jpg", "gravel.png"),
    "test": ("camera.png", "chelsea.png", "rocket.jpg"),
}

# COCO's numbers for CC BY, no known restrictions, and a work of the United States government.
_FREE_LICENCES = (4, 7, 8)
_FREE_SOURCES = ("dreambooth",)  # Of the wild set. It is CC BY 4.0.
LONGEST_SIDE = 1024
SMALLEST_SIDE, _SMALLEST_OBJECT = 64, 900
_OBTAIN = (
    "Get COCO's 2017 images and annotations from https://cocodataset.org/#download, unpack them into a "
    "folder named coco, and pass the folder above it as --manual_dir."
)


@dataclasses.dataclass(frozen=True)
class Outline:
    category_id: int
    polygons: list[np.ndarray]
    """Each has rows of x and y, as shares of the photo's width and height."""

    @functools.cached_property
    def box(self) -> np.ndarray:
        """Left, top, right and bottom, in the same shares."""
        corners = np.concatenate(self.polygons)
        return np.concatenate([corners.min(0), corners.max(0)])

    def mask(self, height: int, width: int) -> UInt8[np.ndarray, "height width"]:
        canvas = Image.new("L", (width, height))
        for polygon in self.polygons:
            ImageDraw.Draw(canvas).polygon((polygon * (width, height) - 0.5).ravel().tolist(), fill=255)
        return np.array(canvas)


@dataclasses.dataclass(frozen=True)
class Original:
    name: str
    path: Path
    split: Split
    outlines: Sequence[Outline] = ()
    category_ids: frozenset[int] = frozenset()
    """Of all its labelled objects, with an outline or without."""
    mask_file: Path | None = None
    """White on its objects, as the photo is displayed."""

    def files(self) -> list[Path]:
        return [self.path, *([self.mask_file] if self.mask_file else [])]

    def identity(self, digests: Mapping[Path, str]) -> list[object]:
        polygons = [polygon.tolist() for outline in self.outlines for polygon in outline.polygons]
        return [self.name, self.split, *(digests[file] for file in self.files()), *polygons]

    def object_masks(self, height: int, width: int) -> Iterator[UInt8[np.ndarray, "height width"]]:
        yield from (outline.mask(height, width) for outline in self.outlines)
        if self.mask_file:
            drawn = images.read_mask(self.mask_file, upright=True).astype(np.uint8)
            fitted = cv2.resize(drawn, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            _, parts, boxes, _ = cv2.connectedComponentsWithStats(fitted)
            for part in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= _SMALLEST_OBJECT) + 1:
                yield (parts == part) * np.uint8(255)

    def read(self) -> UInt8[np.ndarray, "height width 3"]:
        return shrunk(images.read_image(self.path, upright=True))


def shrunk(pixels: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "rows columns 3"]:
    photo = Image.fromarray(pixels)
    photo.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.array(photo)


def find_originals(photos: str, outlines: str, manual_dir: Path) -> list[Original]:
    """A folder's photos, with objects from a COCO-format file or a folder of masks. By default, COCO's."""
    if not photos:
        if outlines:
            raise UserError("--config.data.outlines needs --config.data.photos, the folder of its photos.")
        return coco_originals(manual_dir, otherwise=" Or name your own photos with --config.data.photos=DIR.")
    folder = locate("photos", photos, manual_dir)
    paths = {path.relative_to(folder).as_posix(): path for path in images.find_images(folder)}
    by_name, masks = _objects(locate("outlines", outlines, manual_dir)) if outlines else ({}, {})
    held_out = max(2, round(0.15 * len(paths)))
    sides = splits.sides_by_count("photos", paths, validation=held_out, test=held_out)
    if outlines and not (by_name.keys() & paths.keys() or masks.keys() & set(map(_key, paths))):
        what = "mask" if masks else "file_name"
        raise UserError(f"No {what} in {outlines} is {'of ' if masks else ''}a photo in {folder}.")
    return [
        _original(name, path, sides[name], by_name.get(name), masks.get(_key(name)))
        for name, path in paths.items()
    ]


def wild_originals(manual_dir: Path, *, commercial: bool = False, split: Split = "train") -> list[Original]:
    """The wild set's photos, or only those whose own licences allow commercial use."""
    folder = wild.root(manual_dir) / "objects"
    masks = _objects(folder)[1] if folder.is_dir() else {}
    entries = {
        f"{listing.stem}/{name}": entry
        for listing in sorted(folder.glob("*.json"))
        for name, entry in _objects(listing)[0].items()
    }
    free = {name for name, entry in entries.items() if entry.licence in _FREE_LICENCES}
    return [
        _original(f"wild/{name}", path, split, entries.get(name), masks.get(_key(name)))
        for name, path in wild.photos(manual_dir, split).items()
        if not commercial or name in free or wild.source_of(name) in _FREE_SOURCES
    ]


def coco_originals(
    manual_dir: Path, parts: Sequence[str] = ("train2017", "val2017"), otherwise: str = ""
) -> list[Original]:
    """The photos that allow commercial use. Detectors have seen train2017, so it is only trained on."""
    originals = []
    for part in parts:
        if not (listing := manual_dir / f"coco/annotations/instances_{part}.json").exists():
            raise UserError(f"There is no {listing}. {_OBTAIN}{otherwise}")
        folder = manual_dir / "coco" / part
        entries = {
            entry.file_name: entry
            for entry in read_instances(listing, outlines=True).images
            if entry.licence in _FREE_LICENCES and (folder / entry.file_name).exists()
        }
        sevenths = len(entries) // 7 if part == "val2017" else 0
        sides = splits.sides_by_count("photos", entries, validation=2 * sevenths, test=3 * sevenths)
        originals += [_original(name, folder / name, sides[name], entry) for name, entry in entries.items()]
    return originals


def demo_originals() -> list[Original]:
    """Those that scikit-image and matplotlib install. `skimage.data` itself may try to download."""

    def installed(name: str) -> Path:
        place = ("matplotlib", "mpl-data/sample_data") if name == "grace_hopper.jpg" else ("skimage", "data")
        return Path(str(importlib.resources.files(place[0])), place[1], name)

    return [Original(name, installed(name), split) for split, names in DEMO_PHOTOS.items() for name in names]


def unusable(original: Original) -> Finding | None:
    try:
        if min(original.read().shape[:2]) < SMALLEST_SIDE:
            return Finding(original.name, f"a side is under {SMALLEST_SIDE} pixels")
    except images.ImageError as error:
        return Finding(original.name, str(error).replace(str(original.path), "it").removesuffix("."))
    return None


def _objects(place: Path) -> tuple[dict[str, ImageEntry], dict[str, Path]]:
    """A COCO-format file's entries by name, or a folder's masks by `_key`."""
    if place.is_dir():
        return {}, {_key(path.relative_to(place).as_posix()): path for path in images.find_images(place)}
    return {entry.file_name: entry for entry in read_instances(place, outlines=True).images}, {}


def _key(name: str) -> str:
    return f"{PurePath(name).parent}/{images.mask_key(PurePath(name))}"


def _original(
    name: str, path: Path, split: Split, entry: ImageEntry | None, mask_file: Path | None = None
) -> Original:
    if entry is None:
        return Original(name, path, split, mask_file=mask_file)
    outlines = []
    for box in entry.annotations:
        if isinstance(box.segmentation, list) and not box.crowd and box.area >= _SMALLEST_OBJECT:
            try:
                corners = [
                    np.reshape(points, (-1, 2)) / (entry.width, entry.height) for points in box.segmentation
                ]
            except (TypeError, ValueError) as error:
                raise UserError(f"A polygon of {name} is not a list of x and y numbers.") from error
            if polygons := [polygon for polygon in corners if len(polygon) > 2]:
                outlines.append(Outline(box.category_id, polygons))
    return Original(name, path, split, outlines, frozenset(box.category_id for box in entry.annotations))
