"""Many different shots from one photo, each with its objects' masks."""

import dataclasses

import numpy as np
from PIL import Image

from forgery_data.degradations import Degradation, Photo
from forgery_data.generated.pool import Original
from forgery_data.source import Mask

_LONG_SIDES = (320, 720)
_OBJECT_SHARES = (0.008, 0.45)


@dataclasses.dataclass(frozen=True)
class Shot:
    photo: Photo
    objects: list[Mask]
    """Those of a size that is worth copying."""


def random_shot(original: Original, rng: np.random.Generator) -> Shot:
    """A part of the photo, perhaps mirrored, with its own colours, noise and compression."""
    whole = original.read()
    full = np.array(whole.shape[1::-1])
    extent = full * np.minimum(rng.uniform(0.55, 1.05) * rng.uniform(0.85, 1.15, 2), 1)
    corner = (full - extent) * rng.random(2)
    size = np.round(extent * min(1, rng.uniform(*_LONG_SIDES) / extent.max())).astype(int).tolist()
    box, direction = (*corner, *np.minimum(corner + extent, full)), rng.choice([-1, 1])

    def framed(pixels: np.ndarray, resampling: Image.Resampling) -> np.ndarray:
        return np.ascontiguousarray(
            np.asarray(Image.fromarray(pixels).resize(size, resampling, box))[:, ::direction]
        )

    photo = _recoloured(framed(whole, Image.Resampling.LANCZOS), rng)
    if rng.random() < 0.5:
        photo = Degradation("noise", rng.uniform(0.5, 3.5))(photo)
    if rng.random() < 0.4:
        photo = Degradation("jpeg", int(rng.integers(65, 98)))(photo)
    masks = (
        framed(outline.mask(*whole.shape[:2]), Image.Resampling.NEAREST) > 0 for outline in original.outlines
    )
    return Shot(photo, [mask for mask in masks if _OBJECT_SHARES[0] <= mask.mean() <= _OBJECT_SHARES[1]])


def _recoloured(photo: Photo, rng: np.random.Generator) -> Photo:
    gains = rng.uniform(0.85, 1.1) * rng.uniform(0.94, 1.06, (3, 1))
    curves = 255 * (gains * np.linspace(0, 1, 256) ** rng.uniform(0.8, 1.25)).clip(0, 1)
    return np.array(Image.fromarray(photo).point(curves.round().astype(int).ravel().tolist()))
