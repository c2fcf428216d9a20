"""An imitation of what inpainters leave: the right colours with no seam, and detail that is slightly wrong.

An autoencoder's own traces are faint, and JPEG takes most of them. These flaws are coarse enough to stay.
"""

import cv2
import numpy as np
from jaxtyping import Float32
from scipy.special import softmax

from forgery_data.degradations import Photo
from forgery_data.generated.edits import USUAL, Style, log_uniform, one_of, splice
from forgery_data.generated.regions import any_region, blend, carry, grown
from forgery_data.generated.shots import Shot, quantize
from forgery_data.source import Mask

Pixels = Float32[np.ndarray, "height width 3"]

_SHIFTS_TRIED, _SHIFTS_KEPT = 16, 3
_LARGEST_ERASED = 0.4  # Of the frame. Beyond it there is too little to copy from.


def inpaint(
    host: Shot, drawn: Photo, donor: Shot, rng: np.random.Generator, style: Style = USUAL
) -> tuple[Photo, Mask]:
    """Paints a few holes anew, with what was there or with what lies beside them.

    Args:
        drawn: The host's twin, or the host itself.
        donor: Lends the holes its objects' outlines, as if those had stood there.
    """
    count = one_of((1, 1, 2, 3, 5), rng)
    region = np.any([_hole(host, donor, style.area / count**0.5, rng) for _ in range(count)], axis=0)
    filling = drawn.astype(np.float32)
    if rng.random() < 0.4 and 0 < region.mean() < _LARGEST_ERASED:
        filling = _continued(filling, region, rng)
    return _painted(host, filling, region, rng, style), region


def add_object(
    host: Shot, drawn: Photo, donor: Shot, rng: np.random.Generator, style: Style = USUAL
) -> tuple[Photo, Mask]:
    """Generative fill paints the whole of a loosely brushed area: the new object, and what is around it."""
    filling, added = splice(Shot(drawn, []), donor, rng, style._replace(softness=2 * style.softness))
    if not added.any():
        return host.photo, added
    hull = added.astype(np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(hull)), (1,))
    margin = np.sqrt(added.sum()) * rng.uniform(0.05, 0.4)
    distance = cv2.distanceTransform(1 - hull, cv2.DIST_L2, 3)
    region = distance <= margin * (1 + 0.4 * _waves(added, 4 * margin + 8, rng)).clip(0.2)
    return _painted(host, filling.astype(np.float32), region, rng, style), region


def _painted(host: Shot, filling: Pixels, region: Mask, rng: np.random.Generator, style: Style) -> Photo:
    unit = max(region.shape) / 512  # Flaws are in pixels of a photo of 512, since a model works at one size.
    flaws = [_retextured, _melted, _softened]
    for index in np.sort(rng.permutation(len(flaws))[: rng.integers(1, 4)]):
        filling = flaws[index](filling, region, unit, rng)
    return blend(host.photo, filling, region, style.softness * rng.uniform(1, 3))


def _hole(host: Shot, donor: Shot, area: float, rng: np.random.Generator) -> Mask:
    """A brush is drawn loosely around what is to go."""
    shape, share, choice = host.photo.shape, area * log_uniform(0.015, 0.35, rng), rng.random()
    objects = [mask for mask in host.objects if mask.mean() < 0.4 * area]
    if objects and choice < 0.25:
        return grown(one_of(objects, rng), int(rng.integers(3, 20)))
    if donor.objects and choice < 0.7:
        outline, share = one_of(donor.objects, rng), 0.6 * share
    else:
        outline = any_region((256, 256), 0.1, rng)
    # Passers-by are at the frame's edge as often as in its middle.
    place = shape[1::-1] * rng.uniform((0, 0.1), (1, 1))
    scale = np.sqrt(share * shape[0] * shape[1] / outline.sum())
    return grown(
        carry(outline.astype(np.uint8), outline, shape, place, scale=scale)[1], int(rng.integers(2, 10))
    )


def _continued(photo: Pixels, region: Mask, rng: np.random.Generator) -> Pixels:
    """As an eraser guesses: a patchwork of the shifts that best fit the rim, in the rim's colours."""

    def shifted(plane: np.ndarray, shift: np.ndarray) -> np.ndarray:
        affine = np.column_stack([np.eye(2), shift.round()])
        return cv2.warpAffine(plane, affine, plane.shape[1::-1], borderMode=cv2.BORDER_REFLECT)

    small, hole = photo[::4, ::4], region[::4, ::4].astype(np.uint8)
    rim = (grown(hole > 0, 2) & (hole == 0)).astype(np.uint8)

    def misfit(shift: np.ndarray) -> float:
        still_there = cv2.mean(shifted(hole, shift / 4), hole)[0]
        return sum(cv2.mean(cv2.absdiff(shifted(small, shift / 4), small), rim)) * (1 + 4 * still_there)

    width = 2 * cv2.distanceTransform(region.astype(np.uint8), cv2.DIST_L2, 3).max() + 8
    # Horizons and floors run sideways.
    shifts = width * rng.uniform((0.5, -1), (2, 1), (_SHIFTS_TRIED, 2)) ** (1, 5)
    shifts[::2] *= -1
    patches = [shifted(photo, shift) for shift in sorted(shifts, key=misfit)[:_SHIFTS_KEPT]]
    patches = [patch + _spread_inwards(photo - patch, region) for patch in patches]
    crispness = log_uniform(0.7, 5, rng)
    shares = softmax([crispness * _waves(region, width / 3, rng) for _ in patches], axis=0)[..., None]
    return np.where(region[..., None], (shares * patches).sum(0), photo)


def _spread_inwards(difference: Pixels, hole: Mask) -> Pixels:
    """A smooth field that meets `difference` at the hole's rim."""
    size = [-(-side // 3) for side in hole.shape[::-1]]
    small, unknown = (
        cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in (difference, hole.astype("f4"))
    )
    # OpenCV inpaints colours only in 8 bits.
    spread = cv2.inpaint(quantize(small / 2 + 128), (unknown > 0.5).astype(np.uint8), 2, cv2.INPAINT_NS)
    field = cv2.GaussianBlur(2 * (spread.astype(np.float32) - 128), (0, 0), 1)
    return cv2.resize(field, hole.shape[::-1])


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
