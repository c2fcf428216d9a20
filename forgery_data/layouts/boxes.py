"""Areas of boxes, in NumPy, where JAX would compile anew for each number of them."""

import numpy as np
from jaxtyping import Float


def area(boxes: Float[np.ndarray, "*batch 4"]) -> Float[np.ndarray, " *batch"]:
    return np.prod((boxes[..., 2:] - boxes[..., :2]).clip(0), axis=-1)


def shared_area(
    first: Float[np.ndarray, "*batch 4"], second: Float[np.ndarray, "*batch 4"]
) -> Float[np.ndarray, " *batch"]:
    """The two are broadcast together."""
    start, end = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return area(np.concatenate([start, end], axis=-1))


def iou(
    first: Float[np.ndarray, "*batch 4"], second: Float[np.ndarray, "*batch 4"]
) -> Float[np.ndarray, " *batch"]:
    shared = shared_area(first, second)
    return shared / np.maximum(area(first) + area(second) - shared, 1e-12)
