"""Runs a localizer on files and folders of photos, and saves what it finds."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from tqdm import tqdm

from forgery_core import images, levels, map_files, pictures
from forgery_core.errors import UserError
from forgery_core.localization import Localizer
from forgery_core.prediction_folder import Line, PredictionFolder, picture_paths

_LONGEST_JPEG_SIDE = 65500


@dataclasses.dataclass(frozen=True)
class PredictionReport:
    """How many photos got their predictions, and a message for each file that did not."""

    done: int
    failed: list[str]


def predict_files(localizer: Localizer, inputs: Sequence[Path], output: Path) -> PredictionReport:
    """Writes a map, a mask, an overlay and a line of `predictions.jsonl` for each photo.

    A file that cannot be read is named on stderr and in the listing, and the others go on.
    `docs/predict.md` describes the output.

    Args:
        localizer: Sees each photo upright, as it is displayed.
        inputs: Photos, and folders to search at any depth.
        output: A folder, which is created if need be.

    Raises:
        UserError: Before anything is written, if an input is missing or has no photos, or the
            output folder has other files in the way.
    """
    folder = PredictionFolder(Path(output))
    names = folder.start(_find_photos([Path(path) for path in inputs], folder))
    failed = []
    for photo, name in tqdm(names.items(), "Predicting", unit="photo"):
        try:
            line = _predict(localizer, photo, name, folder)
        except images.ImageError as error:
            line = {"error": str(error)}
        except levels.InvalidMapError as error:
            line = {"error": f"{photo}: {error}"}
        except MemoryError:
            line = {"error": f"{photo} is too large for the free memory. Crop it or scale it down."}
        folder.append({"path": str(photo), **line})
        if "error" in line:
            failed.append(line["error"])
            tqdm.write(f"Skipped: {line['error']}", file=sys.stderr)
    return PredictionReport(done=len(names) - len(failed), failed=failed)


def _find_photos(inputs: Sequence[Path], folder: PredictionFolder) -> dict[Path, PurePosixPath]:
    """Finds each photo once, with the relative path that its pictures are named after."""
    if not inputs:
        raise UserError("No input was given. Name a photo or a folder of photos.")
    photos: dict[Path, tuple[Path, PurePosixPath]] = {}
    for given in inputs:
        if not given.exists():
            raise UserError(f"The input {given} does not exist.")
        if folder.owns(given):
            raise UserError(f"The input {given} lies where predictions are written. Choose another output.")
        if given.is_dir():
            prefix = given.resolve().name if len(inputs) > 1 else ""
            found = {
                path: PurePosixPath(prefix, *path.relative_to(given).parts)
                for path in images.find_images(given)
                if not folder.owns(path)
            }
        else:
            found = {given: PurePosixPath(given.name)}
        if not found:
            raise UserError(f"The folder {given} has no photos ({' '.join(sorted(images.SUFFIXES))}).")
        for path, relative in found.items():
            photos.setdefault(path.parent.resolve() / path.name, (path, relative))
    return dict(photos.values())


def _predict(localizer: Localizer, photo: Path, name: str, folder: PredictionFolder) -> Line:
    image = images.read_image(photo, upright=True)
    orientation = images.read_orientation(photo)
    probabilities = np.asarray(localizer(image))
    quantized = levels.quantize(probabilities)
    mask = quantized >= levels.FORGED_LEVEL
    # Made from bare pixels, so that it carries none of the photo's metadata.
    overlay = Image.fromarray(pictures.overlay(image, probabilities))
    overlay.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))

    paths = picture_paths(name)
    try:
        for path in paths.values():
            (folder.root / path).parent.mkdir(parents=True, exist_ok=True)
        map_files.write_map(folder.root / paths["map"], quantized, orientation)
        Image.fromarray(mask * np.uint8(255)).save(folder.root / paths["mask"])
        overlay.save(folder.root / paths["overlay"], quality=90, subsampling=0)
    except BaseException:
        folder.remove_pictures(paths)  # A full disk or Ctrl-C leaves no half-written picture.
        raise
    return {
        "score": levels.image_score(levels.histogram(quantized)),
        "predicted_share": np.count_nonzero(mask) / mask.size,
        **paths,
    }
