"""Fits the `research` localizer's `Calibration` again, and stores it with the unchanged tensors.

The photos are the real ones that its fusion is fitted on, which are more and more varied than training's.
Run `benchmarks.results.calibrate` afterwards.
"""

import dataclasses
from pathlib import Path

import numpy as np
from tqdm import tqdm

import msed_jax
from benchmarks.results import lab, photos
from forgery_core import weights
from forgery_core.localization import Example
from msed_jax import validation
from msed_jax.calibration import Calibration
from msed_jax.localizer import localizer_of, read_weights

_HEAD = "research"  # No real forgery is licensed for the other.
_SOURCES = ("magicbrush", "diffusion-removal")


def measured(raw: Path) -> list[validation.Measured]:
    localizer, found = localizer_of(read_weights(_HEAD)), []
    localizer.calibration = Calibration()
    for each in tqdm([each for each in photos.validation(raw, _HEAD) if each.name != photos.OURS]):
        if each.mask_digest or not each.edited:
            photo, mask = each.read()
            mask = np.zeros(photo.upright.shape[:2], bool) if mask is None else mask
            source = next((name for name in _SOURCES if name in Path(each.name).parts), "casia1")
            example = Example(each.name, photo.upright, mask)
            found.append(validation.measure(localizer, source if each.edited else "unedited", example))
    return found


if __name__ == "__main__":
    arguments = lab.parser(__doc__).parse_args()
    calibration, scores = validation.calibrate(measured(lab.Lab(arguments.manual_dir, arguments.runs).raw))
    stored = read_weights(_HEAD)
    description = stored.description | dataclasses.asdict(calibration) | {"validation": scores}
    path = Path(msed_jax.__file__).parent / "shipped" / f"{_HEAD}.safetensors"
    weights.save(path, weights.Weights(stored.tensors, description))
    print(calibration, scores, sep="\n")
