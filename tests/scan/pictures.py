"""Photos that are built to have a trace, or not to."""

import cv2
import numpy as np
import skimage.data

REGION = np.s_[64:160, 48:160]
PASTED = np.s_[150:246, 220:332]


def texture(seed=0, shape=(288, 384)):
    """Clouds at several scales, with grain. No part repeats another."""
    rng = np.random.default_rng(seed)
    clouds = sum(side * cv2.GaussianBlur(rng.normal(size=shape), (0, 0), side) for side in (1.5, 3, 8))
    grey = 128 + 60 * clouds + rng.normal(0, 2, shape)
    return (grey[..., None] + rng.normal(0, 1, (*shape, 3))).clip(0, 255).astype(np.uint8)


def copied(seed=0):
    photo = texture(seed)
    photo[PASTED] = photo[REGION]
    return photo


def mask_of(*regions, shape=(288, 384)):
    mask = np.zeros(shape, bool)
    for region in regions:
        mask[region] = True
    return mask


def f1(probabilities, mask):
    marked = probabilities >= 0.5
    return 2 * (marked & mask).sum() / (marked.sum() + mask.sum())


def spliced():
    """A cat in front of a rocket, and its mask."""
    photo, region = skimage.data.rocket().copy(), np.s_[60:200, 60:220]
    photo[region] = skimage.data.chelsea()[70:210, 130:290]
    return photo, mask_of(region, shape=photo.shape[:2])
