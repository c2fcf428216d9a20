"""What the set model is told about each box and each pair of boxes. All values are near unit size."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from forgery_data.layouts.arrays import Padded

PER_OBJECT, PER_PAIR = 26, 8

_THINNEST = 0.003


def kin(layouts: Padded) -> Float[Array, "n slots"]:
    """How many of the layout's objects have each object's class."""
    return jnp.maximum((_same_class(layouts) & layouts.valid[:, None]).sum(-1, dtype=jnp.float32), 1)


def of_objects(layouts: Padded) -> Float[Array, "n slots per_object"]:
    centre, extent = _centres_and_extents(layouts)
    place_and_size = jnp.concatenate([4 * centre - 2, jnp.log(extent) / 1.2 + 1.5], axis=-1)
    margins = jnp.concatenate([layouts.boxes[..., :2], 1 - layouts.boxes[..., 2:]], axis=-1)
    own = kin(layouts)
    objects = jnp.broadcast_to(layouts.valid.sum(-1, keepdims=True), own.shape)
    categories = jnp.broadcast_to((layouts.valid / own).sum(-1, keepdims=True), own.shape)
    counts = jnp.stack(
        [2.0 * (own == 1) - 1, jnp.log(own), jnp.log1p(objects) - 2, jnp.log1p(categories) - 1], -1
    )
    aspect = jnp.log(extent[..., :1] / extent[..., 1:])
    waves = [wave(2 * place_and_size) for wave in (jnp.sin, jnp.cos)]
    at_border = 2 * jnp.exp(-30 * margins)
    return jnp.concatenate(
        [place_and_size, *waves, 4 * margins - 1.5, at_border, aspect, jnp.abs(aspect), counts], axis=-1
    )


def of_pairs(layouts: Padded) -> Float[Array, "n slots slots per_pair"]:
    """How the second slot's object stands to the first's."""
    centre, extent = _centres_and_extents(layouts)
    first, second = layouts.boxes[:, :, None], layouts.boxes[:, None]
    overlap = jnp.minimum(first[..., 2:], second[..., 2:]) - jnp.maximum(first[..., :2], second[..., :2])
    shared, area = jnp.maximum(overlap, 0).prod(-1), extent.prod(-1)
    offset = (centre[:, None] - centre[:, :, None]) / (extent[:, None] + extent[:, :, None])
    squeezed = jnp.sign(offset) * jnp.log1p(2 * jnp.abs(offset))
    return jnp.stack(
        [
            2.0 * _same_class(layouts),
            2.0 * jnp.broadcast_to(jnp.eye(area.shape[1]), shared.shape),
            2 * shared / area[:, :, None],
            2 * shared / area[:, None],
            jnp.abs(squeezed).max(-1),
            squeezed[..., 1],
            (jnp.log(area)[:, None] - jnp.log(area)[:, :, None]) / 2,
            3 * (second[..., 3] - first[..., 3]),
        ],
        axis=-1,
    )


def _same_class(layouts: Padded) -> Array:
    return layouts.classes[:, :, None] == layouts.classes[:, None]


def _centres_and_extents(layouts: Padded) -> tuple[Array, Array]:
    start, end = jnp.split(jnp.asarray(layouts.boxes), 2, -1)
    return (start + end) / 2, jnp.maximum(end - start, _THINNEST)
