"""Stores an evaluation: `results.json`, its per-image files and a picture. None replaces another's."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from forgery_core import storage
from forgery_core.pictures import encode_png
from forgery_core.training.workdir import Workdir

FORMAT_VERSION = 1

_RESULTS, _PICTURE = "results.json", "pictures/test.png"
# Two evaluations that agree in all but these are the same one.
_OUTCOME = ("format_version", "test", "notes")


def store(
    workdir: Workdir,
    results: dict[str, Any],
    details: Mapping[str, Callable[[Path], None]],
    sheet: np.ndarray,
    *,
    own: bool,
) -> Path:
    """Returns the path of `results.json`. `details` has a writer for each other file, by its name.

    The top of a training run's workdir is for its `own` weights and data, and the top of any other for the
    latest evaluation. The rest lie under `evaluations/`.
    """
    folder = workdir.root
    if not own and workdir.record.exists():
        folder = _archive(workdir, results)
    elif (folder / _RESULTS).exists():
        earlier = _archive(workdir, storage.read_json(folder / _RESULTS, FORMAT_VERSION))
        if earlier != _archive(workdir, results):
            for name in (*details, _PICTURE, _RESULTS):
                if (folder / name).exists():
                    (earlier / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).replace(earlier / name)
    storage.write_whole(folder / _PICTURE, encode_png(sheet))
    for name, write in details.items():
        write(folder / name)
    storage.write_json(folder / _RESULTS, {"format_version": FORMAT_VERSION, **results})
    return folder / _RESULTS


def _archive(workdir: Workdir, results: dict[str, Any]) -> Path:
    identity = json.dumps({key: results[key] for key in results.keys() - _OUTCOME}, sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return workdir.root / "evaluations" / f"{results['dataset']['name']}-{digest}"
