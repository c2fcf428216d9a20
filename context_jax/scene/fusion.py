"""From a region's evidence to its log odds of each edit, by a few weights that are fitted on real pastes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize
from scipy.special import log_softmax

from context_jax.scene.model import Evidence
from forgery_data.layouts.boxes import area
from forgery_data.layouts.edits import Edit

_UNSEEN = 0.02  # Added to each chance, so that one look can overrule the other.
_SHRINKAGE = 1.0
_SMALL, _LARGE = 0.03, 0.15  # Of the photo's area.
_AT_THE_FRAME = 0.01  # Of its side.


class Fusion(NamedTuple):
    """The defaults are the fit's prior. Each three are for foreign, moved and rescaled."""

    looks: Sequence[float] = (1.0, 0.5)
    """The powers of a class's chances on the crop and in the scene."""
    layout: Sequence[float] = (0.5, 0.5, 0.5)
    scene: Sequence[float] = (0.5, 0.5, 0.5)
    bias: Sequence[float] = (0.0, 0.0, 0.0)
    certainty: Sequence[float] = (1.0, 0.5, 0.5)
    """Of the logarithms of a region's confidence in the scene and on its crop, and of its area if small."""
    altitude: Sequence[float] = (0.0,)
    """Of how far above the photo's middle something ends that needs a floor."""
    company: Sequence[float] = (0.0,)
    """Of the logarithm of how many of its kind the photo has. One of a herd is seldom a stranger."""
    framing: Sequence[float] = (0.0, 0.0)
    """Of being cut by the frame, which hides what a thing is, and of being so large that it is the scene."""

    def log_odds(self, evidence: Evidence) -> Float[np.ndarray, "regions 3"]:
        """A region is no odder than its most innocent reading, and is discounted if it is doubtful."""
        odd = evidence.by_layout * self.layout + evidence.by_scene * self.scene + self.bias
        height = (2 - 4 * evidence.boxes[:, 3:]).clip(0, 1)
        odd[..., Edit.MOVED - 1] += self.altitude * height * evidence.grounded
        odd += self.company * np.log1p(evidence.kin)[..., None]
        odds = -np.logaddexp.reduce(self.readings(evidence)[..., None] - odd, axis=1)
        size, is_cut = area(evidence.boxes), (np.abs(evidence.boxes - 0.5) > 0.5 - _AT_THE_FRAME).any(1)
        doubts = evidence.confidence, evidence.alone.max(1) + _UNSEEN, size / _SMALL
        framed = np.array([is_cut, np.log(size / _LARGE).clip(0)])
        return odds + (self.certainty @ np.log(np.minimum(doubts, 1)) + self.framing @ framed)[:, None]

    def readings(self, evidence: Evidence) -> Float[np.ndarray, "regions readings"]:
        """Log probabilities."""
        chances = np.stack([evidence.alone, evidence.in_scene], axis=-1)
        return log_softmax(np.log(chances + _UNSEEN) @ self.looks, axis=1)

    @classmethod
    def fit(cls, evidence: Evidence, edits: Int[np.ndarray, " regions"]) -> "Fusion":
        """`edits` holds each region's `Edit`."""
        prior, cuts = np.concatenate(cls()), np.cumsum([len(each) for each in cls()])[:-1]

        def of(flat: np.ndarray) -> "Fusion":
            return cls(*(part.tolist() for part in np.split(flat, cuts)))

        def loss(flat: np.ndarray) -> float:
            logits = np.pad(of(flat).log_odds(evidence), [(0, 0), (1, 0)])
            surprise = -log_softmax(logits, axis=1)[np.arange(len(edits)), edits].sum()
            return surprise + _SHRINKAGE * ((flat - prior) ** 2).sum()

        return of(optimize.minimize(loss, prior, method="L-BFGS-B").x.round(4))
