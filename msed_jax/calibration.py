"""From the network's logits to a photo's log odds and its map's probabilities."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from forgery_core.images.levels import ALARM_SHARE
from msed_jax.details import Details

# The logit of `Details.drawn` that this share of a view's cells reach is under this in most unedited photos.
_DRAWN_SHARE, _USUAL_DRAWN = 0.02, -5.0


class Look(NamedTuple):
    """The logits that sum up one view of a photo. With arrays in its fields, it stands for many.

    Attributes:
        image: The image head's, or without one the `peak`.
        peak: What the most suspect 0.5% of the pixels reach.
        top: The highest pixel's.
        drawn: How far the cells that look most generated exceed the usual, or 0.
    """

    image: Any
    peak: Any
    top: Any
    drawn: Any = 0.0

    @classmethod
    def at(cls, logits: Float[np.ndarray, "rows columns"], details: Details | None, handicap: float) -> Self:
        peak, top = float(np.quantile(logits[::2, ::2], 1 - ALARM_SHARE)), float(logits.max())
        if details is None:
            return cls(peak - handicap, peak, top)
        drawn = float(np.quantile(details.drawn, 1 - _DRAWN_SHARE)) - _USUAL_DRAWN
        return cls(float(details.image[0]) - handicap, peak, top, max(drawn, 0))


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What is fitted on validation data, and stored with the best weights. The defaults change nothing.

    Attributes:
        offset: Added to the map's logits.
        image_slope: With `image_bias`, turns the image logit into log odds. 0 if that was not fitted.
        gate: The map's logits also fall by this much for each unit of those log odds below `bar`.
        drawn_weight: That of `Look.drawn` in the image logit. The image head makes too little of it.
        tilt: The map's logits also fall by this share of their peak, so that a faint edit is marked as
            widely as a plain one.
        lowest_top: The gate takes the highest pixel's logit no lower, so that 16 bits still rank the rest.
    """

    offset: float = 0.0
    image_slope: float = 0.0
    image_bias: float = 0.0
    gate: float = 0.0
    bar: float = 0.0
    drawn_weight: float = 0.0
    tilt: float = 0.0
    lowest_top: float | None = None

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "Calibration":
        return cls(*(description.get(field.name, field.default) for field in dataclasses.fields(cls)))

    def image_logit(self, look: Look) -> Any:
        return look.image + self.drawn_weight * look.drawn

    def log_odds(self, image_logit: Any) -> Any:
        return self.image_slope * image_logit + self.image_bias

    def shift(self, look: Look) -> Any:
        """What is added to the view's logits."""
        free = self.offset - self.tilt * look.peak
        gated = free + self.gate * np.minimum(self.log_odds(self.image_logit(look)) - self.bar, 0)
        return gated if self.lowest_top is None else np.clip(self.lowest_top - look.top, gated, free)
