"""The noise stream: how strong a photo's finest detail is, measured on all of its pixels."""

from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

CHANNELS = 10

_SECOND_DIFFERENCE = np.array([[1, -2, 1]], np.float32) / 2
# Blind to ramps and to straight edges along the axes (Immerkaer, 1996).
_CHEQUER = _SECOND_DIFFERENCE.T @ _SECOND_DIFFERENCE
# In grey levels. Rounding to 8 bits alone leaves about this much.
_FLOOR = 0.15


def noise_stream(
    photo: UInt8[np.ndarray, "height width 3"], side: int
) -> Float32[np.ndarray, "side side 10"]:
    """Seven residuals' log strengths in each cell, then the cell's colour.

    Each strength is relative to the photo's median, so the quality of the whole file says little.
    """

    def pooled(planes: np.ndarray) -> np.ndarray:
        return cv2.resize(planes, (side, side), interpolation=cv2.INTER_AREA)

    strengths = np.log(_FLOOR + np.dstack([pooled(np.abs(plane, out=plane)) for plane in _residuals(photo)]))
    colours = pooled(photo).astype(np.float32) / 64 - 2
    return np.dstack([strengths - np.median(strengths, axis=(0, 1)), colours])


def _residuals(photo: UInt8[np.ndarray, "height width 3"]) -> Iterator[Float32[np.ndarray, "height width"]]:
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    for kernel in (_CHEQUER, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE.T):
        yield cv2.filter2D(grey, cv2.CV_32F, kernel)
    for smooth in (cv2.medianBlur(grey, 3), cv2.blur(grey, (5, 5))):
        yield np.subtract(grey, smooth, dtype=np.float32)
    for channel in (0, 2):
        yield cv2.filter2D(np.subtract(photo[..., channel], photo[..., 1], dtype=np.float32), -1, _CHEQUER)
