"""How alike two aligned views of a photo are, around each pixel."""

import cv2
import numpy as np
from jaxtyping import Float32

Plane = Float32[np.ndarray, "height width"]

_WINDOW = 9
_BEND, _SMOOTH = np.array([-1, 0, 2, 0, -1], np.float32) / 4, np.array([1, 2, 1], np.float32) / 4
_BLANK = 0.005  # In squared grey levels. Two blank areas are no evidence of a copy.


def likeness(here: Plane, there: Plane) -> Plane:
    """The correlation along the rows or the columns, whichever is lower. Any two edges match across."""
    by_axis = (
        _correlation(cv2.sepFilter2D(here, -1, *kernels), cv2.sepFilter2D(there, -1, *kernels))
        for kernels in ((_BEND, _SMOOTH), (_SMOOTH, _BEND))
    )
    return np.minimum(*by_axis)


def fine_detail(plane: Plane) -> Plane:
    return np.abs(plane - cv2.GaussianBlur(plane, (0, 0), 0.8))


def _correlation(first: Plane, second: Plane) -> Plane:
    pairs = (first, second), (first, first), (second, second)
    shared, one, other = (cv2.blur(a * b, (_WINDOW, _WINDOW)) for a, b in pairs)
    return shared / np.sqrt((np.abs(one) + _BLANK) * (np.abs(other) + _BLANK))
