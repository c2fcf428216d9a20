"""The ways in which users lay out their photos and masks."""

import collections
import dataclasses
import json
import os
from collections.abc import Callable
from pathlib import Path

from forgery_core.errors import UserError
from forgery_core.images import find_images
from forgery_core.mask_names import mask_key
from forgery_data.source import Finding


@dataclasses.dataclass(frozen=True)
class Item:
    """A photo that has no split yet. An authentic photo has no mask."""

    name: str
    image: Path
    mask: Path | None
    host: str


def from_folders(images: Path, masks: Path, orphans: list[Finding]) -> list[Item]:
    """Pairs by subfolder and stem, or by stem alone where no other photo or mask has it."""
    photo_files, mask_files = _photos_and_masks(images, masks)
    photo_stems = {path.stem.casefold() for path in photo_files}

    def stem(path: Path) -> str:
        # The mask of face_mask.jpg may be face_mask.png.
        own = path.stem.casefold()
        return own if own in photo_stems else mask_key(path).casefold()

    def place(path: Path, root: Path) -> str:
        return f"{path.parent.relative_to(root).as_posix().casefold()}/{stem(path)}"

    photos_at = _grouped(photo_files, lambda path: place(path, images))
    masks_at = _grouped(mask_files, lambda path: place(path, masks))
    photos_named, masks_named = _grouped(photo_files, stem), _grouped(mask_files, stem)
    items, claimed = [], set()
    for photo in photo_files:
        rivals, candidates = photos_at[place(photo, images)], masks_at[place(photo, images)]
        if not candidates:
            rivals = photos_named[stem(photo)]
            candidates = [mask for mask in masks_named[stem(photo)] if not photos_at[place(mask, masks)]]
        claimed.update(candidates)
        name = photo.relative_to(images).as_posix()
        if not candidates:
            orphans.append(Finding(name, "a photo with no mask"))
        elif len(rivals) > 1 or len(candidates) > 1:
            orphans.append(Finding(name, "several photos or masks have this stem; rename them apart"))
        else:
            items.append(Item(name, photo, candidates[0], host_of(name)))
    unclaimed = [mask for mask in mask_files if mask not in claimed]
    orphans += [Finding(mask.relative_to(masks).as_posix(), "a mask with no photo") for mask in unclaimed]
    return items


def from_benco_folder(root: Path, orphans: list[Finding]) -> list[Item]:
    folders = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    if not {"tp", "gt"} <= folders.keys():
        raise UserError(f"{root} must hold the folders Tp (photos) and Gt (masks). Or name a JSON list.")
    return from_folders(folders["tp"], folders["gt"], orphans)


def from_benco_list(listing: Path, orphans: list[Finding]) -> list[Item]:
    """Relative paths start at the list's folder or, failing that, at the current one."""

    def locate(written: str) -> Path:
        path = written.strip().replace("\\", "/")
        places = [Path(os.path.normpath(start / path)) for start in (listing.parent, Path.cwd())]
        return next(filter(Path.is_file, places), places[0])

    masks_of: dict[Path, set[Path | None]] = collections.defaultdict(set)
    for image, mask in _benco_rows(listing):
        photo, truth = locate(image), None if mask.strip().lower() == "negative" else locate(mask)
        if absent := [path for path in (photo, truth) if path and not path.is_file()]:
            orphans.append(Finding(image, f"{absent[0]} does not exist"))
        else:
            masks_of[photo].add(truth)
    if not masks_of:
        return []
    root, items = os.path.commonpath([photo.parent for photo in masks_of]), []
    for photo, truths in masks_of.items():
        name = photo.relative_to(root).as_posix()
        if len(truths) > 1:
            orphans.append(Finding(name, "listed with several different masks"))
        else:
            items.append(Item(name, photo, truths.pop(), host_of(name)))
    return items


def from_imd2020(root: Path, orphans: list[Finding]) -> list[Item]:
    """Each folder holds one original, its forgeries and their masks, so the folder is the host."""
    originals = {
        path.relative_to(root).as_posix(): path
        for path in find_images(root)
        if path.stem.lower().endswith("_orig")
    }
    unpaired: list[Finding] = []
    items = from_folders(root, root, unpaired) + [
        Item(name, path, None, "") for name, path in originals.items()
    ]
    orphans += [finding for finding in unpaired if finding.file not in originals]
    return [dataclasses.replace(item, host=item.image.parent.relative_to(root).as_posix()) for item in items]


def host_of(name: str) -> str:
    """Nothing says what a user's forgery was made from, so only a photo of the same name follows it."""
    return name.rpartition(".")[0].casefold() or name


def _photos_and_masks(images: Path, masks: Path) -> tuple[list[Path], list[Path]]:
    """The two folders may be one, or one may lie in the other."""
    photo_files, mask_files = find_images(images), find_images(masks)
    if images == masks:
        mask_files = [path for path in mask_files if mask_key(path) != path.stem]
    elif images.is_relative_to(masks):
        mask_files = [path for path in mask_files if not path.is_relative_to(images)]
    return sorted(set(photo_files) - set(mask_files)), mask_files


def _grouped(files: list[Path], key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = collections.defaultdict(list)
    for path in files:
        groups[key(path)].append(path)
    return groups


def _benco_rows(listing: Path) -> list[list[str]]:
    expected = 'Write it as [["photo.jpg", "mask.png"], ["authentic.jpg", "Negative"]].'
    try:
        rows = json.loads(listing.read_bytes())
    except ValueError as error:
        raise UserError(f"{listing} is not JSON: {error}. {expected}") from error
    if not isinstance(rows, list):
        raise UserError(f"{listing} is not a list. {expected}")
    for number, row in enumerate(rows, start=1):
        if not (isinstance(row, list) and len(row) == 2 and all(isinstance(cell, str) for cell in row)):
            raise UserError(
                f"Item {number} of {listing} is {json.dumps(row)[:80]}, not two paths. {expected}"
            )
    return rows
