"""NOI1 (Mahdian and Saic, 2009): a region from another source has another level of noise."""

import cv2
import numpy as np
import pywt
from scipy import ndimage
from scipy.special import expit
from skimage.segmentation import felzenszwalb

from forgery_scan.cues import evidence
from forgery_scan.cues.evidence import Evidence, NotApplicable, Pixels

_BLOCK = 8  # In wavelet coefficients, each of which spans two pixels.
_WAVELET = pywt.Wavelet("db8")
_MEDIAN_OF_UNIT_NOISE = 0.6745
_FLOOR = 0.3  # In grey levels. Rounding to 8 bits alone leaves about this much.
_SUSPICIOUS_RATIO, _SHARPNESS = 2.0, 4
_MERGING, _FEWEST_BLOCKS = 150, 4


def noise_levels(pixels: Pixels) -> Evidence | NotApplicable:
    """Merges blocks of like noise into regions, and marks those far from the photo's median."""
    if evidence.is_too_small(pixels):
        return evidence.TOO_SMALL
    detail = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    for axis in (0, 1):
        whole = pywt.dwt(detail, _WAVELET, "symmetric", axis)[1]
        detail = whole.take(
            range(_WAVELET.dec_len // 4, _WAVELET.dec_len // 4 + detail.shape[axis] // 2), axis
        )
    rows, columns = (length // _BLOCK for length in detail.shape)
    blocks = np.abs(detail[: rows * _BLOCK, : columns * _BLOCK]).reshape(rows, _BLOCK, columns, _BLOCK)
    deviations = np.median(blocks, axis=(1, 3)) / _MEDIAN_OF_UNIT_NOISE
    if np.quantile(deviations, 0.99) < _FLOOR / 3:
        return NotApplicable("the photo has no measurable noise")

    noise = np.log(deviations + _FLOOR)
    regions = felzenszwalb(noise, _MERGING, sigma=0, min_size=_FEWEST_BLOCKS, channel_axis=None)
    merged = ndimage.mean(noise, regions, np.arange(regions.max() + 1))[regions]
    excess = np.abs(merged - np.median(merged)) - np.log(_SUSPICIOUS_RATIO)
    return evidence.from_blocks(expit(_SHARPNESS * excess), 2 * _BLOCK, pixels.shape)
