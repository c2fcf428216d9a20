"""Runs a detector on files and folders of photos, and writes COCO results."""

import io
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tqdm import tqdm

from detection.detections import coco_results
from detection.detector import Detector
from detection.drawing import draw_boxes
from forgery_core import images
from forgery_core.errors import UserError
from forgery_core.photo_search import find_photos
from forgery_core.storage import write_whole

_DRAWN = ".boxes.jpg"
_OUR_START = re.compile(rb'\s*(\[\s*(\]|\{\s*"image_id")|$)')
# As in 000000000139.jpg and COCO_val2014_000000000139.jpg.
_COCO_STEM = re.compile(r"(?:COCO_[a-z-]+\d{4}_)?([0-9]{1,15})")


class PredictionJob:
    """Checks the paths at once, before any weights are fetched. `pictures` is a folder to draw in."""

    def __init__(self, inputs: Sequence[Path], output: Path, pictures: Path | None = None) -> None:
        self._output, self._pictures = output, pictures
        check_output(output, ".json", "detections", lambda file: _OUR_START.match(file.read(256)))
        if pictures is not None:
            pictures.mkdir(parents=True, exist_ok=True)
        self.file_names = photo_names(inputs)

    def run(self, detector: Detector) -> list[str]:
        """Returns a message for each file that could not be read. The others go on."""
        results, failed = [], []
        for path, image_id in tqdm(image_ids(self.file_names).items(), "Detecting", unit="photo"):
            try:
                photo = images.read_image(path, upright=True)
            except images.ImageError as error:
                failed.append(str(error))
                tqdm.write(f"Skipped: {error}", file=sys.stderr)
                continue
            name, entries = self.file_names[path], coco_results(detector.detect(photo))
            results += [{"image_id": image_id, "file_name": str(name), **entry} for entry in entries]
            if self._pictures is not None:
                encoded = io.BytesIO()
                draw_boxes(photo, entries, detector.names).save(encoded, "JPEG", quality=90)
                write_whole(self._pictures / f"{name}{_DRAWN}", encoded.getvalue())
        write_results(self._output, results)
        return failed


def photo_names(inputs: Sequence[Path]) -> dict[Path, PurePosixPath]:
    """The photos among files and folders, each with a name that no other has."""
    found = find_photos(inputs, lambda path: path.name.endswith(_DRAWN))
    clashing = len(set(found.values())) < len(found)
    # Inputs may end in the same name, such as a/photos and b/photos.
    return {path: _whole_name(path) if clashing else name for path, name in found.items()}


def write_results(path: Path, results: Sequence[Mapping[str, Any]]) -> None:
    write_whole(path, ("[" + ",\n ".join(map(json.dumps, results)) + "]\n").encode())


def check_output(output: Path, suffix: str, contents: str, looks_ours: Callable[[BinaryIO], object]) -> None:
    """Makes the file's folder. Refuses a file that exists and does not hold such `contents`."""
    if output.suffix.lower() != suffix or output.is_dir():
        raise UserError(f"--output must name a {suffix} file, not {output}.")
    output.parent.mkdir(parents=True, exist_ok=True)
    if output.exists():
        with output.open("rb") as file:
            if not looks_ours(file):
                raise UserError(f"{output} holds something other than {contents}. Choose another --output.")


def _whole_name(path: Path) -> PurePosixPath:
    return PurePosixPath(*(path.parent.resolve() / path.name).parts[1:])


def image_ids(file_names: Mapping[Path, PurePosixPath]) -> dict[Path, int]:
    """The numbers in COCO's file names if all have their own, or else the positions from 1."""
    numbers = {path: int(found[1]) for path in file_names if (found := _COCO_STEM.fullmatch(path.stem))}
    if len(set(numbers.values())) == len(file_names):
        return numbers
    return {path: position for position, path in enumerate(file_names, 1)}
