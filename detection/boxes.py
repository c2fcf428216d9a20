"""Operations on boxes, which are (left, top, right, bottom) in pixels along their last axis."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float, Real

Boxes = Float[Array, "*batch 4"]

# A box grows at most from 16 to 1000 pixels, which keeps the exponential finite.
_MOST_LOG_GROWTH = math.log(1000 / 16)


def sides(boxes: Boxes) -> Float[Array, "*batch 2"]:
    """Widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Boxes) -> Float[Array, " *batch"]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(first: Float[Array, "*batch n 4"], second: Float[Array, "*batch m 4"]) -> Float[Array, "*batch n m"]:
    """Each pair's intersection over its union. It is 0 for two empty boxes."""
    a, b = first[..., :, None, :], second[..., None, :, :]
    width, height = (
        jnp.maximum(jnp.minimum(a[..., far], b[..., far]) - jnp.maximum(a[..., near], b[..., near]), 0)
        for near, far in ((0, 2), (1, 3))
    )
    shared = width * height
    return shared / jnp.maximum(area(a) + area(b) - shared, jnp.finfo(jnp.float32).tiny)


def clip(boxes: Boxes, size: Real[Array, " 2"]) -> Boxes:
    """Cuts boxes to an image whose `size` is (height, width)."""
    return jnp.clip(boxes, 0, jnp.tile(size[::-1], 2))


def from_centres(centres: Float[Array, "*batch 2"], lengths: Float[Array, "*batch 2"]) -> Boxes:
    return jnp.concatenate([centres - lengths / 2, centres + lengths / 2], axis=-1)


def encode(boxes: Boxes, references: Boxes) -> Float[Array, "*batch 4"]:
    """Each centre's shift in units of its reference's sides, then the logarithms of the sides' ratios."""
    shift = (_centres(boxes) - _centres(references)) / sides(references)
    return jnp.concatenate([shift, jnp.log(sides(boxes) / sides(references))], axis=-1)


def decode(deltas: Float[Array, "*batch 4"], references: Boxes) -> Boxes:
    """The reverse of `encode`."""
    growth = jnp.exp(jnp.minimum(deltas[..., 2:], _MOST_LOG_GROWTH))
    return from_centres(
        _centres(references) + deltas[..., :2] * sides(references), growth * sides(references)
    )


def _centres(boxes: Boxes) -> Float[Array, "*batch 2"]:
    return boxes[..., :2] + sides(boxes) / 2
