"""An imitation of what inpainters leave: the right colours with no seam, and detail that is slightly wrong.

An autoencoder's own traces are faint, and JPEG takes most of them. These flaws are coarse enough to stay.
"""

import cv2
import numpy as np
from jaxtyping import Float32

from forgery_data.degradations import Photo
from forgery_data.generated.edits import USUAL, Style, log_uniform, one_of
from forgery_data.generated.regions import any_region, blend, carry, grown
from forgery_data.generated.shots import Shot
from forgery_data.source import Mask

Pixels = Float32[np.ndarray, "height width 3"]


def inpaint(
    host: Shot, drawn: Photo, donor: Shot, rng: np.random.Generator, style: Style = USUAL
) -> tuple[Photo, Mask]:
    """Paints up to three holes anew.

    Args:
        drawn: The host's twin, or the host itself.
        donor: Lends the holes its objects' outlines, as if those had stood there.
    """
    region = np.any([_hole(host, donor, style.area, rng) for _ in range(one_of((1, 1, 2, 3), rng))], axis=0)
    # In pixels of a photo of 512, since a model works at one size.
    filling, unit = drawn.astype(np.float32), max(region.shape) / 512
    flaws = [_retextured, _melted, _softened]
    for index in np.sort(rng.permutation(len(flaws))[: rng.integers(1, 4)]):
        filling = flaws[index](filling, region, unit, rng)
    return blend(host.photo, filling, region, style.softness * rng.uniform(1, 3)), region


def _hole(host: Shot, donor: Shot, area: float, rng: np.random.Generator) -> Mask:
    """A brush is drawn loosely around what is to go."""
    shape, share, choice = host.photo.shape, area * log_uniform(0.015, 0.25, rng), rng.random()
    objects = [mask for mask in host.objects if mask.mean() < 0.4 * area]
    if objects and choice < 0.25:
        return grown(one_of(objects, rng), int(rng.integers(3, 20)))
    if not donor.objects or choice > 0.7:
        return any_region(shape, share, rng)
    outline = one_of(donor.objects, rng)
    place = shape[1::-1] * rng.uniform((0.05, 0.3), (0.95, 0.9))
    scale = np.sqrt(0.6 * share * shape[0] * shape[1] / outline.sum())
    return grown(carry(donor.photo, outline, shape, place, scale=scale)[1], int(rng.integers(2, 10)))


def _retextured(photo: Pixels, region: Mask, unit: float, rng: np.random.Generator) -> Pixels:
    """Texture from either side takes the place of some of its own."""
    detail = photo - cv2.GaussianBlur(photo, (0, 0), unit * log_uniform(0.8, 2.5, rng))
    left, right = (
        np.roll(detail, (unit * rng.uniform((-6, 15), (6, 70)) * (1, side)).astype(int), (0, 1))
        for side in (-1, 1)
    )
    share = (0.5 + _waves(region, 30 * unit, rng)).clip(0, 1)[..., None]
    # Borrowed edges would show as ghosts, and a smooth sky stays smooth.
    limit = 1.5 * cv2.GaussianBlur(np.abs(detail).mean(-1), (0, 0), 5 * unit)[..., None]
    borrowed = np.clip(share * left + (1 - share) * right, -limit, limit)
    return photo + rng.uniform(0.3, 0.8) * (borrowed - detail)


def _melted(photo: Pixels, region: Mask, unit: float, rng: np.random.Generator) -> Pixels:
    """Lines wobble, less so towards the rim, which they must meet."""
    length = unit * log_uniform(8, 36, rng)
    depth = cv2.distanceTransform(region.astype(np.uint8), cv2.DIST_L2, 3)
    reach = np.minimum(depth / length, 1) * np.float32(length * rng.uniform(0.05, 0.16))
    rows, columns = (axis + reach * _waves(region, length, rng) for axis in np.indices(region.shape, "f4"))
    return cv2.remap(photo, columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _softened(photo: Pixels, region: Mask, unit: float, rng: np.random.Generator) -> Pixels:
    """Drawn at a lower resolution, or with crisp edges and no grain between them."""
    if rng.random() < 0.5:
        return cv2.bilateralFilter(photo, 5, rng.uniform(15, 50), 2)
    size = np.ceil(np.multiply(region.shape[::-1], rng.uniform(0.45, 0.85))).astype(int).tolist()
    small = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, region.shape[::-1], interpolation=cv2.INTER_CUBIC)


def _waves(region: Mask, length: float, rng: np.random.Generator) -> Float32[np.ndarray, "height width"]:
    """Smooth noise of about unit size."""
    knots = rng.standard_normal([2 + int(side / length) for side in region.shape], np.float32)
    return cv2.resize(knots, region.shape[::-1], interpolation=cv2.INTER_CUBIC)
