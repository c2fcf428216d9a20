"""Decides which pixels of a drawn mask are marked, whatever tool drew it."""

import numpy as np
from jaxtyping import Bool, Integer, UInt8
from scipy import ndimage

_DIMMEST_MARK = 32  # Anything fainter, bar an exact 0/1 mask, may as well be compression noise.


class AmbiguousMaskError(Exception):
    """The message says what the mask looks like, to follow the words "the mask"."""


def binarize_grey(levels: Integer[np.ndarray, "height width"]) -> Bool[np.ndarray, "height width"]:
    """Marks the pixels brighter than half of the brightest."""
    peak = int(levels.max())
    if 1 < peak < _DIMMEST_MARK:
        raise AmbiguousMaskError(f"is almost black (its brightest value is {peak})")
    marked = levels > peak // 2
    grey = (levels > peak // 5) & (levels <= peak * 3 // 4)
    if grey.any():
        # Anti-aliasing and JPEG ringing leave grey slopes along edges, but never flat grey areas.
        flat = ndimage.morphological_gradient(levels, size=3) <= peak // 100
        if grey.mean() > 0.4 or np.count_nonzero(grey & flat) > 0.02 * np.count_nonzero(marked):
            raise AmbiguousMaskError("has grey areas that are neither background nor mark")
    return marked


def binarize_colour(rgba: UInt8[np.ndarray, "height width 4"]) -> Bool[np.ndarray, "height width"]:
    """Marks the pixels of any colour on a black or transparent background."""
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    levels = np.maximum(np.maximum(red, green), blue)
    if alpha.min() < alpha.max():
        levels = (levels * alpha.astype(np.uint16) // alpha.max()).astype(np.uint8)
        if not levels.any():
            raise AmbiguousMaskError("is black and transparent, and either could be the mark")
    elif not alpha.any() and levels.min() == levels.max():  # An empty layer, of whatever hidden colour.
        return np.zeros(levels.shape, bool)
    marked = binarize_grey(levels)
    if marked.mean() > 0.9:
        half = levels.max() // 2
        if any(0.001 < (channel[marked] > half).mean() < 0.999 for channel in (red, green, blue)):
            raise AmbiguousMaskError("has several colours and no black background")
    return marked
