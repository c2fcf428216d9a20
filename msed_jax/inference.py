"""MSED as a function from a photo to its probability map."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Float32, UInt8
from scipy.special import expit

from forgery_core.framing import Framing, Window, localize_streamed, resized
from forgery_core.localization import KINDS, Localized
from forgery_core.runtime.predictor import Compute, Predictor
from msed_jax.calibration import Calibration, Look
from msed_jax.details import Details
from msed_jax.encoders.adapted import AdaptedEncoder
from msed_jax.encoders.frozen.features import Backbone
from msed_jax.encoders.noise import view_of
from msed_jax.model import MSED


class Seen(NamedTuple):
    """What the network found in a photo. There is a look, and perhaps details, for each view."""

    map: Float32[np.ndarray, "height width"]
    looks: Sequence[Look]
    details: Sequence[Details | None]


class MSEDLocalizer:
    """A `DetailedLocalizer`. Any number of threads may call it at once.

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
        found, looks, details = self.see(image)
        logits = [float(self.calibration.image_logit(look)) for look in looks]
        deciding = details[logits.index(logit := max(logits))]
        if deciding is None:
            return Localized(found, logit + self.calibration.offset)
        suspected = KINDS[int(deciding.kind.argmax())]
        kind = suspected if found.max() >= 0.5 else None
        whole = (details[0] if self.framing.stretches else None) or deciding
        has_source = kind == "copy-move" and self.framing.stretches
        source = resized(expit(whole.source[0]), *found.shape) if has_source else None
        probability = float(expit(self.calibration.log_odds(logit))) if self.calibration.image_slope else None
        return Localized(found, logit, probability, kind, source, float(np.median(whole.drawn)), suspected)

    def see(self, image: UInt8[np.ndarray, "height width 3"]) -> Seen:
        return self._stretched(image) if self.framing.stretches else self._tiled(image)

    def _stretched(self, image: np.ndarray) -> Seen:
        """The whole view, raised where a closer tile sees more."""
        tiles, shape = self.framing.closer_tiles(*image.shape[:2]), image.shape[:2]
        # Each further look is another chance of a false alarm.
        handicaps = [0.0] + [math.log(len(tiles) or 1)] * len(tiles)
        views = [image, *(np.ascontiguousarray(image[tile]) for tile in tiles)]
        if not self._backbone and not self._is_adapted:  # Those measure the noise before they shrink a view.
            views = [resized(view, self.framing.size, self.framing.size) for view in views]
        logits, details = zip(*self._findings(views), strict=True)
        maps, looks = zip(*map(self._calibrated, logits, details, handicaps), strict=True)
        found = resized(maps[0], *shape)
        for tile, closer in zip(tiles, maps[1:], strict=True):
            np.maximum(found[tile], resized(closer, *found[tile].shape), out=found[tile])
        return Seen(found, looks, details)

    def _tiled(self, image: np.ndarray) -> Seen:
        looks, details = [], []

        def network(windows: Iterable[Window]) -> Iterator[Float32[np.ndarray, "size size"]]:
            pixels, masks = itertools.tee(windows)
            for (logits, own), (_, valid) in zip(self._findings(w for w, _ in pixels), masks, strict=True):
                found, look = self._calibrated(logits[:, : valid[:, 0].sum(), : valid[0].sum()], own, 0)
                looks.append(look)
                details.append(own)
                yield found

        return Seen(localize_streamed(image, self.framing, network), looks, details)

    def _calibrated(
        self, logits: Float32[np.ndarray, "1 rows columns"], details: Details | None, handicap: float
    ) -> tuple[Float32[np.ndarray, "rows columns"], Look]:
        look = Look.at(logits[0], details, handicap)
        return expit(logits[0] + np.float32(self.calibration.shift(look) - handicap)), look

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
