"""Edits as a person with a photo editor makes them. Each returns the edited photo and its exact mask."""

import cv2
import numpy as np

from forgery_data.degradations import Photo
from forgery_data.generated.pasting import blend, carry, centre_of
from forgery_data.generated.regions import any_region
from forgery_data.generated.shots import Shot
from forgery_data.source import Mask

_PLACES_TRIED = 8


def splice(host: Shot, donor: Shot, rng: np.random.Generator) -> tuple[Photo, Mask]:
    """An object or a free shape from another photo, half of the time tinted towards its new place."""
    shape, size = host.photo.shape, np.array(host.photo.shape[1::-1])
    if donor.objects and rng.random() < 0.75:
        region = _one_of(donor.objects, rng)
        scale = np.sqrt(_log_uniform(0.015, 0.3, rng) * size.prod() / region.sum()).clip(0.25, 1.6)
    else:
        region, scale = any_region(donor.photo.shape, _log_uniform(0.03, 0.45, rng), rng), 1.0
    degrees = rng.uniform(-20, 20) if rng.random() < 0.25 else 0
    filling, region = carry(
        donor.photo, region, shape, size * rng.uniform(0.15, 0.85, 2), scale=scale, degrees=degrees
    )
    if region.any() and rng.random() < 0.5:
        filling = filling + rng.uniform(0.1, 0.6) * (host.photo[region].mean(0) - filling[region].mean(0))
    return blend(host.photo, filling, region, _feather(rng)), region


def copy_move(host: Shot, rng: np.random.Generator) -> tuple[Photo, Mask]:
    """An object or a free shape, repeated clear of itself, and often turned, rescaled, mirrored or relit."""
    shape, size = host.photo.shape, np.array(host.photo.shape[1::-1])
    objects = [mask for mask in host.objects if mask.mean() < 0.25]
    if objects and rng.random() < 0.8:
        source = _one_of(objects, rng)
    else:
        source = any_region(shape, _log_uniform(0.015, 0.18, rng), rng)
    scale = _log_uniform(0.7, 1.35, rng) if rng.random() < 0.35 else 1
    degrees = rng.normal(0, 20) if rng.random() < 0.3 else 0
    # Things stand on the same ground as their twins, so most copies move sideways.
    places = size * rng.uniform(0.12, 0.88, (_PLACES_TRIED, 2))
    if rng.random() < 0.6:
        places[:, 1] = centre_of(source)[1] + rng.normal(0, 0.06 * size[1], _PLACES_TRIED)
    mirror = rng.random() < 0.15
    for place in places:
        filling, region = carry(host.photo, source, shape, place, scale=scale, degrees=degrees, mirror=mirror)
        if (region & source).sum() < 0.05 * region.sum():
            gain = rng.uniform(0.8, 1.2) if rng.random() < 0.25 else 1.0
            return blend(host.photo, gain * filling, region, _feather(rng)), region
    return host.photo, np.zeros_like(source)


def removal(host: Shot, rng: np.random.Generator) -> tuple[Photo, Mask]:
    """An object or a free shape, painted over from its rim, and at times healed with nearby texture."""
    shape = host.photo.shape
    objects = [mask for mask in host.objects if mask.mean() < 0.15]
    region = _one_of(objects, rng) if objects else any_region(shape, _log_uniform(0.01, 0.1, rng), rng)
    hole = cv2.dilate(region.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9)))
    filling = cv2.inpaint(host.photo, hole, 3, cv2.INPAINT_TELEA).astype(np.float32)
    if rng.random() < 0.5:
        detail = filling - cv2.GaussianBlur(filling, (0, 0), 4)
        width = cv2.boundingRect(hole)[2]
        filling += np.roll(detail, rng.choice([-1, 1]) * width, axis=1) - detail
    return blend(host.photo, filling, hole > 0, _feather(rng)), hole > 0


def _feather(rng: np.random.Generator) -> float:
    return rng.uniform(0.5, 1.8) if rng.random() < 0.55 else 0


def _one_of(masks: list[Mask], rng: np.random.Generator) -> Mask:
    return masks[rng.integers(len(masks))]


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
