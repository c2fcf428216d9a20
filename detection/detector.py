"""The one interface of all detectors."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Array, Float, UInt8

from detection.detections import Detections, Selection
from detection.detr.model import DETR
from detection.faster_rcnn.model import FasterRCNN
from detection.resizing import Resizing, on_canvas
from forgery_core.errors import UserError
from forgery_core.layers.functional import Extents
from forgery_core.runtime.predictor import Compute, Predictor

Network = FasterRCNN | DETR


class NotFiniteError(UserError):
    """The network gave NaN or infinity."""


class Detector:
    """Photos in, padded detections out, in each photo's own pixels.

    A photo's result does not depend on the others. Any number of threads may call it at once.

    Attributes:
        category_ids: The id of each of the network's classes.
        names: Category names by id.
    """

    def __init__(
        self,
        network: Network,
        category_ids: Sequence[int],
        names: Mapping[int, str],
        resizing: Resizing,
        selection: Selection,
        compute: Compute | None = None,
    ) -> None:
        self.category_ids, self.names = np.array(category_ids, np.int32), dict(names)
        self.resizing, self.selection = resizing, selection
        self._resize, self.predictor = network.resize, Predictor(network, _detect, selection, compute=compute)

    def __call__(self, photos: Sequence[UInt8[np.ndarray, "height width 3"]]) -> Detections:
        """The photos may differ in size. Those of one shape go through the network together."""
        shape = len(photos), self.selection.limit
        found = Detections(
            np.zeros((*shape, 4), np.float32),
            *(np.zeros(shape, kind) for kind in (np.float32, np.int32, bool)),
        )
        for index, (size, raw) in enumerate(self.predictor.map(map(self._inputs, photos))):
            for field, values in zip(found, self._in_pixels_of(photos[index], size[0], raw), strict=True):
                field[index] = values
        return found

    def detect(self, photo: UInt8[np.ndarray, "height width 3"]) -> Detections:
        """One photo's detections, without the first axis."""
        return Detections(*(field[0] for field in self([photo])))

    def at(self, resizing: Resizing) -> "Detector":
        """The same network, in the same memory, for photos at another size."""
        other = copy.copy(self)
        other.resizing = resizing
        return other

    def _inputs(self, photo: UInt8[np.ndarray, "height width 3"]) -> tuple[np.ndarray, np.ndarray]:
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
            raise ValueError(
                f"A photo is uint8 of shape (height, width, 3), not {photo.dtype} {photo.shape}."
            )
        resized = self._resize(photo, self.resizing)
        size = np.array(resized.shape[:2], np.int32)
        return on_canvas(resized, self.resizing.canvas(*size))[None], size[None]

    def _in_pixels_of(self, photo: np.ndarray, size: np.ndarray, raw: Detections) -> Detections:
        boxes, scores, classes, valid = (field[0] for field in raw)
        if np.isnan(scores).any():
            raise NotFiniteError("The detector's outputs are not finite, so its weights are unusable.")
        corner = np.tile(np.array(photo.shape[1::-1], np.float32), 2)
        boxes = np.minimum(boxes * (corner / np.tile(size[::-1], 2).astype(np.float32)), corner)
        return Detections(boxes * valid[:, None], scores * valid, self.category_ids[classes] * valid, valid)


def _detect(
    network: Network, inputs: tuple[Float[Array, "n h w 3"], Extents], selection: Selection
) -> tuple[Extents, Detections]:
    return inputs[1], network.detect(*inputs, selection)
