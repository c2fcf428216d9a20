"""Error level analysis (Krawetz, 2007): a region with another JPEG history changes more when saved again."""

import cv2
import numpy as np
from scipy import fft, ndimage
from scipy.special import expit

from forgery_data.degradations import Degradation
from forgery_scan.cues import evidence
from forgery_scan.cues.evidence import Evidence, NotApplicable, Pixels

_BLOCK, _STRIP = 8, 1024
_RESAVE = Degradation("jpeg", 90)
_FLOOR = 0.5  # In grey levels.
_SUSPICIOUS_RATIO, _SHARPNESS = 1.6, 4
_MOST_BLOCKS_SAMPLED = 64  # Along each side.
_LEAST_EXCESS_OF_ZEROS = 0.08


def error_levels(pixels: Pixels) -> Evidence | NotApplicable:
    """Marks the blocks whose error is well above the photo's median."""
    if evidence.is_too_small(pixels):
        return evidence.TOO_SMALL
    if not shows_jpeg_grid(pixels):
        return NotApplicable("the pixels show no JPEG compression, so there is no error level to compare")
    strips = (pixels[top : top + _STRIP] for top in range(0, len(pixels) - _BLOCK + 1, _STRIP))
    errors = np.vstack([_block_errors(strip) for strip in strips])
    errors = ndimage.uniform_filter(errors, 3) + _FLOOR
    excess = np.log(errors / (_SUSPICIOUS_RATIO * np.median(errors)))
    return evidence.from_blocks(expit(_SHARPNESS * excess), _BLOCK, pixels.shape)


def shows_jpeg_grid(pixels: Pixels) -> bool:
    """Whether DCT coefficients vanish more often on JPEG's grid than off it.

    The pixels decide and not the file's format, so a JPEG that was exported as a PNG gets the same result.
    """

    def zeros(offset: int) -> np.ndarray:
        rows, columns = (
            np.arange(0, length - 2 * _BLOCK, _BLOCK * (1 + length // (_BLOCK * _MOST_BLOCKS_SAMPLED)))[
                :, None
            ]
            + np.arange(offset, offset + _BLOCK)
            for length in pixels.shape[:2]
        )
        grey = pixels[rows[:, None, :, None], columns[None, :, None, :]] @ np.array([0.299, 0.587, 0.114])
        return np.mean(np.abs(fft.dctn(grey, axes=(2, 3), norm="ortho")) < 0.5, axis=(0, 1))

    # Fine detail is gone at a low quality, and coarse detail is the last to be rounded at a high one.
    excess = np.sort(zeros(0) - zeros(_BLOCK // 2), axis=None)
    return bool(excess[len(excess) // 2 :].mean() > _LEAST_EXCESS_OF_ZEROS)


def _block_errors(strip: Pixels) -> np.ndarray:
    red, green, blue = cv2.split(cv2.absdiff(strip, _RESAVE(strip)))
    return evidence.block_means(np.maximum(np.maximum(red, green), blue), _BLOCK)
