"""Runs a localizer on files and folders of photos, and saves what it finds."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from forgery_core import images, levels, map_files, pictures
from forgery_core.localization import Localizer
from forgery_core.photo_search import find_photos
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
    names = folder.start(find_photos([Path(path) for path in inputs], folder.owns))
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
        folder.append(photo, line)
        if "error" in line:
            failed.append(line["error"])
            tqdm.write(f"Skipped: {line['error']}", file=sys.stderr)
    return PredictionReport(done=len(names) - len(failed), failed=failed)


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
