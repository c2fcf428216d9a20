"""MSED as a function from a photo to its probability map."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Float32, UInt8
from scipy.special import expit

from forgery_core.framing import Framing, Window, localize_streamed, resized
from forgery_core.images.levels import ALARM_SHARE
from forgery_core.localization import KINDS, Localized
from forgery_core.runtime.predictor import Compute, Predictor
from msed_jax.details import Details
from msed_jax.encoders.adapted import AdaptedEncoder
from msed_jax.encoders.frozen.features import Backbone
from msed_jax.encoders.noise import view_of
from msed_jax.model import MSED


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What is fitted on validation data, and stored with the best weights.

    Attributes:
        offset: Added to the map's logits.
        image_slope: With `image_bias`, turns the image logit into log odds. 0 if that was not fitted.
        gate: The map's logits also fall by this much for each unit of those log odds below 0.
    """

    offset: float = 0.0
    image_slope: float = 0.0
    image_bias: float = 0.0
    gate: float = 0.0

    @classmethod
    def of(cls, description: Mapping[str, Any]) -> "Calibration":
        return cls(*(description.get(field.name, 0.0) for field in dataclasses.fields(cls)))

    def log_odds(self, image_logit: Any) -> Any:
        return self.image_slope * image_logit + self.image_bias

    def shift(self, image_logit: Any) -> Any:
        return self.offset + self.gate * np.minimum(self.log_odds(image_logit), 0)


class MSEDLocalizer:
    """A `Localizer` and an `Examiner`. Any number of threads may call it at once.

    Args:
        backbone: Makes the inputs of a frozen encoder.
    """

    def __init__(
        self,
        model: MSED,
        framing: Framing,
        *,
        backbone: Backbone | None = None,
        calibration: Calibration | None = None,
        compute: Compute | None = None,
    ) -> None:
        self.framing, self.calibration, self._backbone = framing, calibration or Calibration(), backbone
        self._is_adapted, model = isinstance(model.encoder, AdaptedEncoder), nnx.clone(model)
        model.encoder.finish()
        self.predictor = Predictor(model, findings, (framing.size,) * 2, compute=compute)
        self.callers = self.predictor.callers

    def __call__(self, image: UInt8[np.ndarray, "height width 3"], /) -> Float32[np.ndarray, "height width"]:
        return self.examine(image).map

    def examine(self, image: UInt8[np.ndarray, "height width 3"], /) -> Localized:
        """Without an image head, the logit is that which the most suspect 0.5% of a window's pixels reach."""
        seen: list[tuple[float, Details | None]] = []
        found = self._stretched(image, seen) if self.framing.stretches else self._tiled(image, seen)
        logit, details = max(seen, key=lambda pair: pair[0])
        if details is None:
            return Localized(found, logit + self.calibration.offset)
        kind = KINDS[int(details.kind.argmax())] if found.max() >= 0.5 else None
        whole = (seen[0][1] if self.framing.stretches else None) or details
        has_source = kind == "copy-move" and self.framing.stretches
        source = resized(expit(whole.source[0]), *found.shape) if has_source else None
        probability = float(expit(self.calibration.log_odds(logit))) if self.calibration.image_slope else None
        return Localized(found, logit, probability, kind, source, float(np.median(whole.drawn)))

    def _stretched(self, image: np.ndarray, seen: list[Any]) -> Float32[np.ndarray, "height width"]:
        """The whole view, raised where a closer tile sees more."""
        tiles, shape = self.framing.closer_tiles(*image.shape[:2]), image.shape[:2]
        # Each further look is another chance of a false alarm.
        handicaps = [0.0] + [math.log(len(tiles) or 1)] * len(tiles)
        views = [image, *(np.ascontiguousarray(image[tile]) for tile in tiles)]
        if not self._backbone and not self._is_adapted:  # Those measure the noise before they shrink a view.
            views = [resized(view, self.framing.size, self.framing.size) for view in views]
        maps = [
            self._probabilities(logits, details, handicap, seen)
            for (logits, details), handicap in zip(self._findings(views), handicaps, strict=True)
        ]
        found = resized(maps[0], *shape)
        for tile, closer in zip(tiles, maps[1:], strict=True):
            np.maximum(found[tile], resized(closer, *found[tile].shape), out=found[tile])
        return found

    def _tiled(self, image: np.ndarray, seen: list[Any]) -> Float32[np.ndarray, "height width"]:
        def network(windows: Iterable[Window]) -> Iterator[Float32[np.ndarray, "size size"]]:
            pixels, masks = itertools.tee(windows)
            for (logits, details), (_, valid) in zip(
                self._findings(w for w, _ in pixels), masks, strict=True
            ):
                yield self._probabilities(logits[:, : valid[:, 0].sum(), : valid[0].sum()], details, 0, seen)

        return localize_streamed(image, self.framing, network)

    def _probabilities(
        self, logits: np.ndarray, details: Details | None, handicap: float, seen: list[Any]
    ) -> Float32[np.ndarray, "rows columns"]:
        """Also notes the window's image logit and details in `seen`."""
        own = details.image[0] if details else np.quantile(logits[0, ::2, ::2], 1 - ALARM_SHARE)
        seen.append((float(own) - handicap, details))
        return expit(logits[0] + np.float32(self.calibration.shift(own - handicap) - handicap))

    def _findings(self, views: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, Details | None]]:
        inputs: Iterable[Any] = views
        if self._backbone:
            inputs = self._backbone.map(views, self.framing.size)
        elif self._is_adapted:
            inputs = (view_of(view, self.framing.size) for view in views)
        return self.predictor.map(map(as_batch, inputs))


def findings(
    model: MSED, inputs: Any, size: tuple[int, int] | None
) -> tuple[Float[Array, "n height width"], Details | None]:
    logits, details = model.with_details(inputs, size)
    return logits.final, details


def as_batch(inputs: Any) -> Any:
    return jax.tree.map(lambda field: field[None], inputs)
