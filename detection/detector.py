"""The one interface of all detectors."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from detection.detections import Detections, Selection
from detection.detr.model import DETR
from detection.faster_rcnn.model import FasterRCNN
from detection.resizing import Resizing, on_canvas
from forgery_core.errors import UserError
from forgery_core.layers.extents import Extents
from forgery_core.replicas import Replicas

Network = FasterRCNN | DETR


class NotFiniteError(UserError):
    """The network gave NaN or infinity."""


class Detector:
    """Photos in, padded detections out, in each photo's own pixels.

    A photo's result does not depend on the others. Threads that call at once share this process's devices.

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
    ) -> None:
        self.category_ids, self.names = np.array(category_ids, np.int32), dict(names)
        self.resizing, self.selection = resizing, selection
        self._resize, self._replicas = network.resize, Replicas(network)

    def __call__(self, photos: Sequence[UInt8[np.ndarray, "height width 3"]]) -> Detections:
        """The photos may differ in size."""
        shape = len(photos), self.selection.limit
        found = Detections(
            np.zeros((*shape, 4), np.float32),
            *(np.zeros(shape, kind) for kind in (np.float32, np.int32, bool)),
        )
        for index, photo in enumerate(photos):
            for field, values in zip(found, self.detect(photo), strict=True):
                field[index] = values
        return found

    def detect(self, photo: UInt8[np.ndarray, "height width 3"]) -> Detections:
        """One photo's detections, without the first axis."""
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
            raise ValueError(
                f"A photo is uint8 of shape (height, width, 3), not {photo.dtype} {photo.shape}."
            )
        resized = self._resize(photo, self.resizing)
        size = np.array(resized.shape[:2], np.int32)
        canvas = on_canvas(resized, self.resizing.canvas(*size))
        found = self._replicas.run(detect_batch, canvas[None], size[None], self.selection)
        boxes, scores, classes, valid = (field[0] for field in found)
        if np.isnan(scores).any():
            raise NotFiniteError("The detector's outputs are not finite, so its weights are unusable.")
        corner = np.tile(np.array(photo.shape[1::-1], np.float32), 2)
        boxes = np.minimum(boxes * (corner / np.tile(size[::-1], 2).astype(np.float32)), corner)
        return Detections(boxes * valid[:, None], scores * valid, self.category_ids[classes] * valid, valid)


@jax.jit(static_argnums=(0, 4))
def detect_batch(
    structure: nnx.GraphDef[Network],
    state: nnx.State,
    images: Float[Array, "n h w 3"],
    sizes: Extents,
    selection: Selection,
) -> Detections:
    # An accelerator's default precision would move boxes by pixels.
    with jax.default_matmul_precision("highest"):
        return nnx.merge(structure, state).detect(images, sizes, selection)
