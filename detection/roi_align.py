"""RoIAlign (He et al., 2017): a fixed grid of features from inside each box.

As in torchvision's detectors, a cell's centre lies at its whole coordinates (`aligned=False`), and a box is
at least one cell wide and high.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from detection import boxes as box_ops

# A box of this side belongs to the level with this stride (Lin et al., 2017, equation 1).
_CANONICAL_SIDE, _CANONICAL_STRIDE = 224, 16


def roi_align(
    features: Float[Array, "h w c"], boxes: Float[Array, "n 4"], *, stride: int, size: int, samples: int = 2
) -> Float[Array, "n size size c"]:
    """Each output is the mean of `samples` by `samples` bilinear readings. Boxes are in image pixels."""
    return pyramid_roi_align([features], boxes, stride=stride, size=size, samples=samples)


def pyramid_roi_align(
    levels: Sequence[Float[Array, "_ _ c"]],
    boxes: Float[Array, "n 4"],
    *,
    stride: int,
    size: int,
    samples: int = 2,
    extents: Int[Array, "levels 2"] | None = None,
) -> Float[Array, "n size size c"]:
    """`roi_align` on the level that suits each box's area.

    Args:
        levels: The first has `stride`, and each other twice the stride of the one before.
        extents: The height and width of each level's content, if it does not fill its array.
    """
    shapes = np.array([level.shape[:2] for level in levels], np.int32)
    starts = np.cumsum([0, *shapes.prod(1)[:-1]], dtype=np.int32)
    table = jnp.concatenate([level.reshape(-1, level.shape[-1]) for level in levels])

    octaves = jnp.log2(jnp.sqrt(box_ops.area(boxes)) / _CANONICAL_SIDE) + np.log2(_CANONICAL_STRIDE / stride)
    level = jnp.clip(jnp.floor(octaves + 1e-6), 0, len(levels) - 1).astype(jnp.int32)
    cells = boxes / (stride << level)[:, None]
    height, width = jnp.asarray(shapes if extents is None else extents)[level].T
    start, row_length = (jnp.asarray(values)[level, None, None] for values in (starts, shapes[:, 1]))

    terms = []
    for (row, row_weight), (column, column_weight) in itertools.product(
        _taps(cells[:, 1], cells[:, 3], height, size, samples),
        _taps(cells[:, 0], cells[:, 2], width, size, samples),
    ):
        read = table.at[start + row[:, :, None] * row_length + column[:, None, :]].get(mode="clip")
        terms.append(read * (row_weight[:, :, None] * column_weight[:, None, :])[..., None])
    return functools.reduce(operator.add, terms).astype(table.dtype)


def _taps(
    near: Float[Array, " n"], far: Float[Array, " n"], length: Int[Array, " n"], size: int, samples: int
) -> list[tuple[Int[Array, "n size"], Float[Array, "n size"]]]:
    """Along one axis: the cells that each output reads, and their weights."""
    step, last = jnp.maximum(far - near, 1)[:, None] / size, length[:, None] - 1
    taps = []
    for sample in range(samples):
        position = near[:, None] + step * (jnp.arange(size) + (sample + 0.5) / samples)
        weight = ((position >= -1) & (position <= last + 1)) / samples  # Further out, a reading is 0.
        position = jnp.clip(position, 0, last)
        cell = position.astype(jnp.int32)
        fraction = position - cell
        taps += [(cell, weight * (1 - fraction)), (jnp.minimum(cell + 1, last), weight * fraction)]
    return taps
