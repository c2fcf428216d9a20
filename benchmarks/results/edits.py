"""How well localizers find each source's edits, as they are and after a messenger. Prints the table."""

import functools
import json
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.results import lab, photos
from forgery_core.images import levels
from forgery_core.localization import Example
from forgery_core.runtime import resources, storage
from forgery_core.scores import statistics as intervals
from forgery_core.scores import tables
from forgery_core.scores.pixels import mask_f1
from forgery_data.degradations import Degradation
from forgery_scan.calibrate.measuring import Labelled
from msed_jax.localizer import calibration_mark, localizer_of, read_weights

_CONDITIONS = {"as they are": (), "halved, JPEG 75": (Degradation("resize", 0.5), Degradation("jpeg", 75))}


class Found(NamedTuple):
    logit: float
    marked_share: float
    f1: float
    generated: float | None


class Subject:
    """A localizer whose results are kept on disk."""

    def __init__(self, source: str, runs: Path) -> None:
        stored = read_weights(source)
        self._localizer = localizer_of(stored)
        self._folder = runs / "edits" / (stored.digest() + calibration_mark(stored))

    def on(self, labelled: Sequence[Labelled], chain: Sequence[Degradation] = ()) -> list[Found]:
        with ThreadPoolExecutor(resources.available_cpus()) as pool:
            return list(pool.map(lambda photo: self._one(photo, chain), labelled))

    def _one(self, labelled: Labelled, chain: Sequence[Degradation]) -> Found:
        path = self._folder / "_".join([labelled.digest, labelled.mask_digest[:8], *map(str, chain)])
        if not path.exists():
            photo, mask = labelled.read()
            blank = np.zeros(photo.upright.shape[:2], bool)
            example = Example("", photo.upright, blank if mask is None else mask)
            example = functools.reduce(lambda example, step: step.of_example(example), chain, example)
            found = self._localizer.examine(example.image)
            marked = found.map >= 0.5
            f1 = mask_f1(marked, example.mask)
            storage.write_whole(path, json.dumps([found.logit, marked.mean(), f1, found.generated]).encode())
        return Found(*json.loads(path.read_text()))


def table(shared: lab.Lab, sources: Sequence[str]) -> str:
    test = photos.test(shared.raw)
    masked = {
        "diffusion removals, validation": photos.removals(shared.raw),
        "MagicBrush": test["MagicBrush"],
        "CASIA v1": test["CASIA v1"],
        "COVERAGE": photos.all_of_coverage(shared.raw),
        "Columbia": test["Columbia"],
    }
    unedited = [photo for name, each in test.items() if "messenger" not in name for photo in _of(each, False)]
    generated, real = photos.generated_and_real(shared.raw)

    def column(subject: Subject, chain: Sequence[Degradation]) -> dict[str, str]:
        cells = {}
        for name, source in masked.items():
            f1s = [found.f1 for found in subject.on(_of(source, True), chain)]
            cells[f"F1: {name} ({len(f1s)})"] = tables.with_interval(
                statistics.fmean(f1s), intervals.bootstrap_mean(f1s)
            )
        for name in ("Photoshop battles", "MagicBrush"):
            classes = (subject.on(_of(test[name], edited), chain) for edited in (True, False))
            cells[f"image AUC: {name}"] = _auc(*([found.logit for found in each] for each in classes))
        marks = [found.marked_share > levels.ALARM_SHARE for found in subject.on(unedited, chain)]
        cells["unedited photos with a mark"] = tables.share(marks)
        drawn = [[found.generated for found in subject.on(each, chain)] for each in (generated, real)]
        cells["AUC: wholly generated"] = "" if None in drawn[0] else _auc(*drawn)
        return cells

    subjects = {Path(source).stem: Subject(source, shared.runs) for source in sources}
    parts = []
    for condition, chain in _CONDITIONS.items():
        columns = [column(subject, chain) for subject in subjects.values()]
        rows = [(title, *(cells[title] for cells in columns)) for title in columns[0]]
        parts.append(tables.markdown((condition, *(f"`{name}`" for name in subjects)), rows))
    return "\n\n".join(parts)


def _of(source: Sequence[Labelled], edited: bool) -> list[Labelled]:
    return [photo for photo in source if photo.edited == edited]


def _auc(positive: list[Any], negative: list[Any]) -> str:
    return tables.with_interval(intervals.auc(positive, negative), intervals.auc_interval(positive, negative))


if __name__ == "__main__":
    flags = lab.parser(__doc__)
    flags.add_argument("localizers", nargs="+", help="shipped names, weights files or workdirs")
    given = flags.parse_args()
    print(table(lab.Lab(given.manual_dir, given.runs), given.localizers))
