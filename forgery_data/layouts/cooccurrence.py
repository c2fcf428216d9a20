"""Which classes are seen together."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from forgery_data.layouts.arrays import Layouts


@dataclasses.dataclass(frozen=True)
class Cooccurrence:
    together: Int[np.ndarray, "classes classes"]
    """How many images show both classes. The diagonal counts those that show each."""
    images: int

    @classmethod
    def count(cls, layouts: Layouts, classes: int) -> "Cooccurrence":
        present = sparse.csr_array(layouts.presence(classes)).astype(int)
        return cls((present.T @ present).toarray(), len(layouts))

    @functools.cached_property
    def shares(self) -> Float[np.ndarray, " classes"]:
        """The share of images that show each class, never 0."""
        return (self.together.diagonal() + 1) / (self.images + 1)

    @functools.cached_property
    def lift(self) -> Float[np.ndarray, "classes classes"]:
        """How many times more often two classes meet than by chance. Its logarithm is their PMI."""
        return (self.together + 0.5) / (self.images * np.outer(self.shares, self.shares) + 0.5)

    @functools.cached_property
    def seldom_together(self) -> Bool[np.ndarray, "classes classes"]:
        """For each row's class, the quarter of the classes that it shares the fewest images with."""
        occurs = self.together.diagonal() > 0
        return occurs & (self.together <= np.quantile(self.together[:, occurs], 0.25, axis=1, keepdims=True))
