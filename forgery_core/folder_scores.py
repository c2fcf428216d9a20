"""Scores folders of maps, from any model."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt16
from tqdm import tqdm

from forgery_core import decoding, images, map_files
from forgery_core.errors import UserError
from forgery_core.map_pairing import pair_maps
from forgery_core.prediction_folder import LISTING
from forgery_core.scores import Tally


def score_folders(
    predictions: Path,
    masks: Path,
    *,
    authentic: Sequence[Path] = (),
    upright_masks: bool = False,
    progress: bool = False,
) -> Tally:
    """Pairs maps with masks by name, and scores them.

    Args:
        predictions: A folder of 8 or 16-bit grey maps.
        masks: A folder of true masks.
        authentic: Folders, inside `predictions` or not, of maps of authentic photos. These need no masks.
        upright_masks: Whether masks were drawn on the photos as displayed, not on their stored pixels.
        progress: Whether to show a progress bar on stderr.
    """
    predictions = _map_folder(predictions)
    excused = tuple(folder.resolve() for folder in authentic)
    maps = [
        path
        for path in _find_some(predictions, "maps")
        if not any(path.parent.resolve().is_relative_to(folder) for folder in excused)
    ]
    pairs = pair_maps(maps, _find_some(masks, "masks"), predictions, masks)
    tally = score_authentic(authentic, progress=progress)
    for path, mask in tqdm(pairs.items(), "Scoring", unit="map", leave=False, disable=not progress):
        tally.add(path.relative_to(predictions).as_posix(), *_read_pair(path, mask, upright_masks))
    return tally


def score_authentic(folders: Sequence[Path], *, progress: bool = False) -> Tally:
    """Scores the false alarms in folders of maps of authentic photos."""
    names = {
        path.parent.resolve() / path.name: Path(folder.resolve().name, path.relative_to(folder))
        for folder in folders
        for path in _find_some(_map_folder(folder), "maps")
    }
    tally = Tally()
    for path, name in tqdm(names.items(), "Scoring", unit="map", leave=False, disable=not progress):
        levels = images.read_map(path)
        tally.add(name.as_posix(), levels, np.zeros(levels.shape, bool))
    return tally


def _map_folder(folder: Path) -> Path:
    """Steps into a prediction folder, whose masks and overlays are not maps."""
    return folder / "maps" if (folder / LISTING).exists() and (folder / "maps").is_dir() else folder


def _find_some(folder: Path, kind: str) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder that holds the {kind}.")
    if not (found := images.find_images(folder)):
        raise UserError(f"{folder} has no images. Name the folder that holds the {kind}.")
    return found


def _read_pair(
    map_path: Path, mask_path: Path, upright_masks: bool
) -> tuple[UInt16[np.ndarray, "height width"], Bool[np.ndarray, "height width"]]:
    levels, mask = images.read_map(map_path), images.read_mask(mask_path, upright=upright_masks)
    orientation = map_files.read_photo_orientation(map_path)
    turned = mask if upright_masks else decoding.turn_upright(mask, orientation)
    if levels.shape == turned.shape:
        if orientation != 1 and levels.shape == mask.shape and not upright_masks:
            # The sizes fit either way, so a wrong guess would otherwise pass unnoticed.
            logging.getLogger(__name__).warning(
                "%s is taken to match the stored pixels of a photo with an EXIF rotation. "
                "If it matches the photo as displayed, pass --masks_drawn_on=displayed.",
                mask_path,
            )
        return levels, turned
    sizes = f"{map_path} is {_size(levels.shape)} and its mask {mask_path} is {_size(mask.shape)}"
    if orientation >= 5 and levels.shape == turned.shape[::-1]:
        drawn_on = "stored" if upright_masks else "displayed"
        raise UserError(f"{sizes}, but the photo has an EXIF rotation. Try --masks_drawn_on={drawn_on}.")
    raise UserError(f"{sizes}. Save each map at the size of its mask.")


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]}"
