"""All that the scene scorer is told about a photo. None of it is trained, so it can be computed once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float16, Float32, UInt8
from PIL import Image

from context_jax.networks import classes_of
from detection.detections import Detections
from detection.detector import Detector
from detection.resizing import Resizing
from forgery_core.backbones import dinov2_weights
from forgery_core.backbones.dinov2 import PATCH, DINOv2
from forgery_core.runtime.predictor import Compute, Predictor
from forgery_data.layouts.boxes import area, iou

VERSION = 1
"""Raise it when the same photo and networks would give another survey."""
GRID, MOST_EXAMINED = 14, 6

_MOST_CROPPED, _CROP_SIDE, _CROP_FILL, _CROP_MARGIN = 3, 224, 0.8, 0.03
_SAME_REGION, _SAME_IN_CROP, _LEAST_CONFIDENCE, _MOST_REGIONS = 0.6, 0.5, 0.1, 30
SMALLEST_EXAMINED, _LARGEST_CROPPED = 0.008, 0.5  # Of the photo's area.
_BEYOND_DOUBT, _GREY = 0.9, (124, 116, 104)


class Survey(NamedTuple):
    """The regions that are examined come first."""

    boxes: Float32[np.ndarray, "regions 4"]
    """Left, top, right and bottom, as shares of the photo."""
    chances: Float32[np.ndarray, "regions classes"]
    """By the detector, of each class. Their sum is its confidence that the region is an object."""
    alone: Float32[np.ndarray, "examined classes"]
    """The same on a crop, where one was made. In a living room a detector calls a bear a dog."""
    tokens: Float16[np.ndarray, "grid grid width"]
    """DINOv2's. None outside an examined box depends on what is in that box."""


class Surveyor:
    """Any number of threads may call it at once.

    Args:
        categories: The scorer's. Class n is the nth.
        backbone_file: DINOv2-S's `model.safetensors`, or None for the hub's.
    """

    def __init__(
        self,
        detector: Detector,
        categories: Mapping[int, str],
        backbone_file: str | Path | None = None,
        compute: Compute | None = None,
    ) -> None:
        path = Path(backbone_file).expanduser() if backbone_file else dinov2_weights.fetch_published()
        backbone, self.backbone_digest = dinov2_weights.read_checkpoint(path)
        self.detector, self.width = detector, backbone.architecture.width
        self._close_up = detector.at(Resizing(_CROP_SIDE, _CROP_SIDE))
        self._predictor = Predictor(backbone, _patch_tokens, compute=compute)
        # A checkpoint from elsewhere does not name its classes.
        self._classes = classes_of(detector.names or categories, categories)
        self._is_person = np.array([name == "person" for name in categories.values()])

    def __call__(self, photo: UInt8[np.ndarray, "height width 3"], *, crops: bool = True) -> Survey:
        boxes, chances, examined = regions(*self._known(self.detector.detect(photo), photo))
        own, alone = boxes[:examined], chances[:examined].copy()
        if not examined:
            return Survey(boxes, chances, alone, np.zeros((GRID, GRID, self.width), np.float16))
        view = Image.fromarray(photo).resize((GRID * PATCH,) * 2, Image.Resampling.BICUBIC, reducing_gap=3)
        (tokens,) = self._predictor.submit([(np.asarray(view)[None], visible(own)[None])])
        # People are seldom mistaken, and nor is what fills the frame, which has no scene to sway it.
        doubtful = (alone @ self._is_person < _BEYOND_DOUBT) & (area(own) < _LARGEST_CROPPED)
        if len(cropped := np.flatnonzero(doubtful)[: _MOST_CROPPED * crops]):
            alone[cropped] = self.by_crops(photo, own[cropped])
        return Survey(boxes, chances, alone, tokens.result()[0])

    def by_crops(
        self, photo: UInt8[np.ndarray, "height width 3"], boxes: Float[np.ndarray, "n 4"]
    ) -> Float32[np.ndarray, "n classes"]:
        picture = Image.fromarray(photo)
        crops, places = zip(*(_crop(picture, box) for box in boxes), strict=True)
        rows = []
        for crop, place, *fields in zip(crops, places, *self._close_up(crops), strict=True):
            found, chances = self._known(Detections(*fields), crop)
            rows.append(chances[iou(found, place) > _SAME_IN_CROP].sum(0))
        return _at_most_certain(np.array(rows))

    def _known(self, found: Detections, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes in shares of the photo, and a row of chances for each."""
        known = found.valid & np.isin(found.category_ids, list(self._classes))
        classes = [self._classes[number] for number in found.category_ids[known].tolist()]
        chances = np.eye(len(self._is_person), dtype=np.float32)[classes] * found.scores[known, None]
        return found.boxes[known] / np.tile(photo.shape[1::-1], 2).astype(np.float32), chances


def regions(
    boxes: Float32[np.ndarray, "detections 4"], chances: Float32[np.ndarray, "detections classes"]
) -> tuple[Float32[np.ndarray, "regions 4"], Float32[np.ndarray, "regions classes"], int]:
    """Merges each thing's detections into the best, and says how many regions are worth examining."""
    merged, is_same = np.zeros_like(chances), iou(boxes[:, None], boxes) > _SAME_REGION
    heads: list[int] = []
    for index, row in enumerate(chances):
        head = next((head for head in heads if is_same[head, index]), index)
        heads += [index] * (head == index)
        merged[head] += row
    kept = np.flatnonzero(merged.sum(1) > _LEAST_CONFIDENCE)[:_MOST_REGIONS]
    boxes, chances = boxes[kept], _at_most_certain(merged[kept])

    # The only one of its kind goes before the members of a crowd.
    confidence, names = chances.sum(1), chances.argmax(1)
    kin = np.maximum((names[:, None] == names) @ confidence, 1)
    interest = np.where(area(boxes) >= SMALLEST_EXAMINED, confidence * area(boxes) ** 0.25 / kin**0.5, 0)
    order = np.argsort(-interest, kind="stable")
    return boxes[order], chances[order], min(int(np.count_nonzero(interest)), MOST_EXAMINED)


def touched(boxes: Float[Any, "*batch 4"]) -> Bool[Any, "*batch grid grid"]:
    """The cells that each box reaches into. It takes JAX's arrays too."""
    start, end, cells = GRID * boxes[..., :2, None], GRID * boxes[..., 2:, None], np.arange(GRID)
    along = (start < cells + 1) & (end > cells)
    return along[..., 1, :, None] & along[..., 0, None, :]


def visible(boxes: Float[np.ndarray, "regions 4"]) -> Bool[np.ndarray, "tokens tokens"]:
    """A token attends only to those that lie in no box but its own ones. The class token is in none.

    Otherwise attention would spread a cow over the whole scene, which would then suit a cow. The relation is
    transitive, so one pass serves every box.
    """
    inside = np.pad(touched(boxes).reshape(-1, GRID**2), [(0, 0), (1, 0)]).astype(np.float32)
    return (1 - inside).T @ inside == 0


def _at_most_certain(chances: np.ndarray) -> np.ndarray:
    return chances / np.maximum(chances.sum(1, keepdims=True), 1)


def _crop(picture: Image.Image, box: np.ndarray) -> tuple[UInt8[np.ndarray, "side side 3"], np.ndarray]:
    """The region on plain grey, and its box there."""
    margin, size = _CROP_MARGIN * (box[2:] - box[:2]), np.tile(picture.size, 2)
    corners = (box + np.concatenate([-margin, margin])).clip(0, 1) * size
    extent = corners[2:] - corners[:2]
    sides = np.ceil(extent * _CROP_FILL * _CROP_SIDE / extent.max()).astype(int)
    part = picture.resize(sides.tolist(), Image.Resampling.BICUBIC, corners.tolist(), reducing_gap=3)
    crop, start = Image.new("RGB", (_CROP_SIDE,) * 2, _GREY), (_CROP_SIDE - sides) // 2
    crop.paste(part, start.tolist())
    return np.asarray(crop), np.concatenate([start, start + sides]) / _CROP_SIDE


def _patch_tokens(model: DINOv2, inputs: tuple[Array, Array]) -> Float16[Array, "n grid grid width"]:
    return model(*inputs)[-1].astype(jnp.float16)
