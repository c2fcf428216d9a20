"""A guess that one part of a photo repeats another."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# Closer repeats are a texture or an edge, and not a copy.
SHORTEST_SHIFT = 16


class Proposal(NamedTuple):
    affine: Float[np.ndarray, "2 3"]
    points: Float[np.ndarray, "n 2"]
    """The x and y of places that look like those that `affine` takes them to."""


def moved(points: Float[np.ndarray, "n 2"], affine: Float[np.ndarray, "2 3"]) -> Float[np.ndarray, "n 2"]:
    return points @ affine[:, :2].T + affine[:, 2]
