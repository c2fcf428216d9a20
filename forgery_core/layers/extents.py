"""Images that fill only the top left of their array.

Blanking the rest before each window operation gives exactly the results of an array of the image's own
size, so one compiled program serves many sizes.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Extents = Int[Array, "n 2"]
"""Each image's height and width, in the cells of the map that it goes with."""


def inside(shape: tuple[int, ...], extents: Extents) -> Bool[Array, "n h w"]:
    """For an array whose shape starts with (n, h, w)."""
    rows, columns = (jnp.arange(shape[1 + axis]) < extents[:, axis, None] for axis in (0, 1))
    return rows[:, :, None] & columns[:, None, :]


def blank_outside(x: Float[Array, "n h w c"], extents: Extents | None) -> Float[Array, "n h w c"]:
    return x if extents is None else jnp.where(inside(x.shape, extents)[..., None], x, 0)


def strided(extents: Extents, stride: int) -> Extents:
    return -(-extents // stride)
