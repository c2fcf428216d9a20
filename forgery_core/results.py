"""Stores an evaluation: `results.json`, the per-image table and a picture. None replaces another's."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from forgery_core import storage
from forgery_core.pictures import encode_png
from forgery_core.scores import Tally
from forgery_core.training.workdir import Workdir

FORMAT_VERSION = 1

_RESULTS, _TABLE, _PICTURE = "results.json", "test_scores.csv", "pictures/test.png"
# Two evaluations that agree in these are the same one.
_IDENTITY = ("dataset", "weights", "framing")


def store(workdir: Workdir, results: dict[str, Any], tally: Tally, sheet: np.ndarray, *, own: bool) -> Path:
    """Returns the path of `results.json`.

    The top of a training run's workdir is for its `own` weights and data, and the top of any other for the
    latest evaluation. The rest lie under `evaluations/`.
    """
    folder = workdir.root
    if not own and workdir.record.exists():
        folder = _archive(workdir, results)
    elif (folder / _RESULTS).exists():
        earlier = _archive(workdir, storage.read_json(folder / _RESULTS, FORMAT_VERSION))
        if earlier != _archive(workdir, results):
            for name in (_TABLE, _PICTURE, _RESULTS):
                if (folder / name).exists():
                    (earlier / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).replace(earlier / name)
    storage.write_whole(folder / _PICTURE, encode_png(sheet))
    tally.write_table(folder / _TABLE)
    storage.write_json(folder / _RESULTS, {"format_version": FORMAT_VERSION, **results})
    return folder / _RESULTS


def summarize(scores: dict[str, Any]) -> str:
    """The headline scores, for a terminal."""
    lines = [f"Test scores on {scores['images']} forged and {scores['authentic_images']} authentic images:"]
    for name in ("f1", "auc", "f1_pooled", "auc_pooled", "iou", "mcc", "f1_all_forged", "false_alarm_rate"):
        if scores[name] is not None:
            interval = scores["intervals"].get(name)
            spread = f"  (95% interval {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
            lines.append(f"  {name:17}{scores[name]:.3f}{spread}")
    return "\n".join(lines)


def _archive(workdir: Workdir, results: dict[str, Any]) -> Path:
    identity = json.dumps([results[key] for key in _IDENTITY], sort_keys=True)
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return workdir.root / "evaluations" / f"{results['dataset']['name']}-{digest}"
