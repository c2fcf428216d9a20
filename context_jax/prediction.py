"""Judges photos and COCO instances files, and writes a line for each image."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from context_jax.judge import Judge
from context_jax.networks import unknown_category
from context_jax.photos import JudgesPhotos
from detection.prediction import Numbered, PhotosToFile, check_output
from forgery_core import images
from forgery_core.commands.jobs import Page
from forgery_core.commands.outcome import Outcome, counted, write_lines
from forgery_core.commands.resuming import Line
from forgery_core.errors import UserError
from forgery_core.runtime import console
from forgery_data.coco.instances import box_notes, read_instances

FORMAT_VERSION = 1

_OUR_START = re.compile(rb'\s*$|\{"image_id": [^\n]*"file_name"')


class PredictionJob:
    """Checks the paths at once, before any weights are fetched."""

    def __init__(self, inputs: Sequence[Path], output: Path) -> None:
        check_output(output, ".jsonl", "context scores", lambda file: _OUR_START.match(file.read(4096)))
        self._output = output
        self._listings = [path for path in inputs if path.suffix.lower() == ".json" and path.is_file()]
        others = [path for path in inputs if path not in self._listings]
        self._photos = _ContextJob(others, output) if others or not inputs else None

    def run(
        self, judge: Judge, open_photo_judge: Callable[[], JudgesPhotos], *, model: str = "", workers: int = 0
    ) -> Outcome:
        """As `forgery_core.prediction.predict_files`. `model` must identify the detector's weights too."""
        listed = [line for path in self._listings for line in _judge_listing(judge, path)]
        counts = collections.Counter[str]()

        def tallied(lines: Iterable[Line]) -> Iterator[Line]:
            for line in lines:
                counts.update(key for key in ("flagged", "judged") if line.get(key))
                counts["images"] += "error" not in line
                yield line | {"version": FORMAT_VERSION}

        def write(pages: Numbered) -> None:
            found = (about | (line.get("result") or {"error": line["error"]}) for about, line in pages)
            write_lines(self._output, tallied(itertools.chain(listed, found)))

        if self._photos:
            self._photos.judge = open_photo_judge()
            self._photos.fewest_workers = self._photos.judge.detector.predictor.callers
            outcome = self._photos.run_and_write(write, model, workers, has_more=bool(listed))
        else:
            outcome = Outcome(_ContextJob.verb)
            write(iter(()))
        return dataclasses.replace(outcome, done=outcome.done + len(self._listings)).noting(
            f"Judged {counts['judged']} of {counted(counts['images'], 'image')} "
            f"and flagged {counts['flagged']}; {counts['images'] - counts['judged']} had too few objects. "
            f"See {self._output}"
        )


class _ContextJob(PhotosToFile):
    verb = "Read"
    judge: JudgesPhotos

    def result(self, photo: images.Photo, page: Page) -> Line:
        line = self.judge(photo.upright)
        return {key: value for key, value in line.items() if key not in ("image_id", "file_name")}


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
