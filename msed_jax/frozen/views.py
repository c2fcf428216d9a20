"""Augmentation before the backbone. It treats forged and authentic photos alike.

CASIA's two classes were saved with different JPEG settings. Re-saving both, and cutting authentic photos
out of forged files, keeps the head from relying on that.
"""

import numpy as np
from PIL import Image

from forgery_core.localization import Example
from forgery_data import degradations

_CLEAN_PART, _CROPPED, _DEGRADED = 0.15, 0.5, 0.6
_SMALLEST_SIDE, _SMALLEST_CLEAN_SHARE = 0.65, 0.45


def random_view(example: Example, number: int, rng: np.random.Generator) -> Example:
    """View 0 is the example itself. Odd views are mirrored."""
    if not number:
        return example
    window = _clean_part(example.mask) if rng.random() < _CLEAN_PART else None
    if window is None:
        window = _crop(example.mask, rng) if rng.random() < _CROPPED else np.s_[:, :]
    direction = -1 if number % 2 else 1
    image, mask = (
        np.ascontiguousarray(plane[window][:, ::direction]) for plane in (example.image, example.mask)
    )
    viewed = Example(example.name, image, mask)
    if rng.random() < _DEGRADED:
        for degradation in degradations.draw(rng):
            viewed = degradation.of_example(viewed)
    return viewed


def _crop(mask: np.ndarray, rng: np.random.Generator) -> tuple[slice, ...]:
    lengths = np.ceil(mask.shape * rng.uniform(_SMALLEST_SIDE, 1, 2)).astype(int)
    starts = rng.integers(mask.shape - lengths + 1)
    window = tuple(map(slice, starts, starts + lengths))
    # A sliver of an edit is not to be found, and would only teach guessing.
    return window if mask[window].sum() >= mask.sum() / 2 else np.s_[:, :]


def _clean_part(mask: np.ndarray) -> tuple[slice, ...] | None:
    """The largest side of the photo that the edit does not reach, if it is large enough."""
    if (box := Image.fromarray(mask).getbbox()) is None:
        return None
    left, top, right, bottom = box
    sides = [np.s_[:, :left], np.s_[:, right:], np.s_[:top, :], np.s_[bottom:, :]]
    largest = max(sides, key=lambda side: mask[side].size)
    return largest if mask[largest].size >= _SMALLEST_CLEAN_SHARE * mask.size else None
