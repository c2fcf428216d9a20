"""Judges photos and COCO instances files, and writes a line for each image."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from context_jax.categories import unknown_category
from context_jax.judge import Judge
from context_jax.photos import PhotoJudge
from detection.detector import Detector
from detection.prediction import check_output, image_ids, photo_names
from forgery_core import images
from forgery_core.errors import UserError
from forgery_core.storage import write_whole
from forgery_core.training import console
from forgery_data.coco.instances import read_instances
from forgery_data.layouts.notes import box_notes

FORMAT_VERSION = 1

_OUR_START = re.compile(rb'\s*$|\{"image_id": [^\n]*"file_name"')

Line = dict[str, Any]


class PredictionJob:
    """Checks the paths at once, before any weights are fetched."""

    def __init__(self, inputs: Sequence[Path], output: Path) -> None:
        self._output = output
        self._listings = [path for path in inputs if path.suffix.lower() == ".json" and path.is_file()]
        others = [path for path in inputs if path not in self._listings]
        self._photos = photo_names(others) if others else {}
        check_output(output, ".jsonl", "context scores", lambda file: _OUR_START.match(file.read(4096)))

    def run(self, judge: Judge, open_detector: Callable[[], Detector]) -> list[Line]:
        """A photo that cannot be read gets a line with an `error`, and the others go on."""
        lines = [line for path in self._listings for line in _judge_listing(judge, path)]
        if self._photos:
            lines += self._judge_photos(PhotoJudge(open_detector(), judge))
        text = "".join(json.dumps(line | {"version": FORMAT_VERSION}) + "\n" for line in lines)
        write_whole(self._output, text.encode())
        return lines

    def _judge_photos(self, judge: PhotoJudge) -> Iterator[Line]:
        for path, image_id in tqdm(image_ids(self._photos).items(), "Detecting", unit="photo"):
            name = str(self._photos[path])
            try:
                yield judge(images.read_image(path, upright=True), image_id, name)
            except images.ImageError as error:
                tqdm.write(f"Skipped: {error}", file=sys.stderr)
                yield {"image_id": image_id, "file_name": name, "error": str(error)}


def _judge_listing(judge: Judge, path: Path) -> list[Line]:
    instances = read_instances(path, keep_dropped=True, needs_file_names=False)
    if not instances.images:
        raise UserError(f"{path} lists no images.")
    known = judge.classes_of(instances.categories)
    for image in instances.images:
        for box in image.annotations:
            if box.category_id not in known:
                raise unknown_category(
                    f"In {path}, {image.file_name}", box.category_id, instances.categories, judge.categories
                )
    for note in box_notes(instances):
        console.warn(f"In {path}: {note}")
    return judge(instances.images, instances.categories)
