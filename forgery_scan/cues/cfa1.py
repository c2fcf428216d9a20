"""CFA1 (Ferrara, Bianchi, De Rosa and Piva, 2012): an edit erases the pattern that demosaicing leaves.

A camera measures green on a chequerboard and interpolates the rest, so half of the pixels are easier to
predict from their neighbours.
"""

import cv2
import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.special import expit

from forgery_scan.cues import evidence
from forgery_scan.cues.evidence import Evidence, NotApplicable, Pixels

_BLOCK = 8
_PREDICTION_ERROR = np.array([[0, -1, 0], [-1, 4, -1], [0, -1, 0]], np.float32) / 4
_GAUSSIAN = cv2.getGaussianKernel(7, 1.5) @ cv2.getGaussianKernel(7, 1.5).T
_SAME_COLOUR = _GAUSSIAN * (np.indices((7, 7)).sum(0) % 2 == 0)
_WINDOW = (_SAME_COLOUR / _SAME_COLOUR.sum()).astype(np.float32)
_FLOOR = 0.02
_WEAKEST_PATTERN = 0.25
_ITERATIONS, _NARROWEST = 30, 0.05


def demosaicing(pixels: Pixels) -> Evidence | NotApplicable:
    """Each block's probability of lacking the pattern that the rest of the photo has."""
    if evidence.is_too_small(pixels):
        return evidence.TOO_SMALL
    errors = cv2.filter2D(np.ascontiguousarray(pixels[..., 1]), cv2.CV_32F, _PREDICTION_ERROR)
    spread = cv2.filter2D(errors**2, -1, _WINDOW) - cv2.filter2D(errors, -1, _WINDOW) ** 2
    spread = np.log(np.maximum(spread, 0) + _FLOOR)
    telling = evidence.block_means(spread, _BLOCK) > np.log(2 * _FLOOR)
    spread[::2, 1::2] *= -1
    spread[1::2, ::2] *= -1
    # The log ratio of the two colours' geometric means. Which was measured depends on the camera.
    imbalance = 2 * evidence.block_means(spread, _BLOCK)
    typical = float(np.median(imbalance[telling])) if telling.any() else 0
    if abs(typical) < _WEAKEST_PATTERN:
        return NotApplicable("there is no demosaicing pattern, which resizing and JPEG compression erase")

    imbalance *= np.sign(typical)
    log_odds = np.where(telling, _log_odds_of_absence(imbalance, *_fit(imbalance[telling])), 0)
    return evidence.from_blocks(expit(ndimage.median_filter(log_odds, 5) - 1), _BLOCK, pixels.shape)


def _fit(values: Float[np.ndarray, " blocks"]) -> tuple[float, float, float]:
    """EM for two Gaussians: the pattern's mean and deviation, and the deviation of a second one at 0."""
    mean, deviation = np.median(values), max(values.std(), _NARROWEST)
    absent_deviation, prior = deviation / 2, 0.0
    for _ in range(_ITERATIONS):
        absent = expit(_log_odds_of_absence(values, mean, deviation, absent_deviation) + prior).clip(
            1e-6, 1 - 1e-6
        )
        mean = np.average(values, weights=1 - absent)
        deviation = max(np.average((values - mean) ** 2, weights=1 - absent) ** 0.5, _NARROWEST)
        absent_deviation = np.clip(np.average(values**2, weights=absent) ** 0.5, _NARROWEST, deviation)
        prior = np.log(absent.sum() / (1 - absent).sum())
    return mean, deviation, absent_deviation


def _log_odds_of_absence(
    values: np.ndarray, mean: float, deviation: float, absent_deviation: float
) -> np.ndarray:
    # A reversed pattern was pasted at an odd offset, and is no more genuine than none.
    values = np.maximum(values, 0)
    present, absent = (values - mean) / deviation, values / absent_deviation
    return (present**2 - absent**2) / 2 + np.log(deviation / absent_deviation)
