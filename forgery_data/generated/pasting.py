"""Cuts a region out of one photo and blends it into another, or into the same."""

import cv2
import numpy as np

from forgery_data.degradations import Photo
from forgery_data.source import Mask


def centre_of(region: Mask) -> np.ndarray:
    """The x and y of its bounding box's middle."""
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    return np.array([left + width // 2, top + height // 2])


def carry(
    photo: Photo,
    region: Mask,
    shape: tuple[int, ...],
    centre: np.ndarray,
    *,
    scale: float = 1.0,
    degrees: float = 0.0,
    mirror: bool = False,
) -> tuple[Photo, Mask]:
    """The photo and the region on a canvas of `shape`, with the region's middle at `centre`."""
    linear = cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2] * (-1 if mirror else 1, 1)
    affine = np.column_stack([linear, np.round(centre) - linear @ centre_of(region)])
    if scale < 0.8:  # A warp would alias, which no editor's resizing does.
        photo = cv2.GaussianBlur(photo, (0, 0), 0.35 / scale)
    pixels = cv2.warpAffine(photo, affine, shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return pixels, cv2.warpAffine(region * np.uint8(255), affine, shape[1::-1]) > 127


def blend(host: Photo, filling: np.ndarray, region: Mask, feather: float) -> Photo:
    """The filling fades in over `feather` pixels inside the region, so no pixel outside it changes."""
    alpha = region.astype(np.float32)
    if feather:
        alpha *= (1.6 * cv2.GaussianBlur(alpha, (0, 0), feather) - 0.6).clip(0.1, 1)
    return (
        (host + alpha[..., None] * (filling.astype(np.float32) - host)).round().clip(0, 255).astype(np.uint8)
    )
