"""The context of a photo: its detected objects, judged."""

from typing import Any, Protocol

import numpy as np
from jaxtyping import UInt8

from context_jax.judge import Judge
from detection.detections import coco_results
from detection.detector import Detector
from forgery_core.errors import UserError
from forgery_data.coco.instances import Annotation, ImageEntry


class JudgesPhotos(Protocol):
    detector: Detector

    def __call__(self, photo: UInt8[np.ndarray, "height width 3"]) -> dict[str, Any]: ...


class PhotoJudge:
    """A detector and a scorer of layouts. Their categories are paired by name."""

    def __init__(self, detector: Detector, judge: Judge) -> None:
        self.detector, self.judge = detector, judge
        # A checkpoint from elsewhere does not name its classes.
        self._categories = detector.names or judge.categories
        if len(judge.classes_of(self._categories)) < 2:
            raise UserError(
                "The detector does not find two of the scorer's categories. Name one trained on them "
                "with --config.detector=WORKDIR."
            )

    def __call__(
        self, photo: UInt8[np.ndarray, "height width 3"], image_id: int = 1, file_name: str = ""
    ) -> dict[str, Any]:
        """A line of `docs/context.md`'s output."""
        found = coco_results(self.detector.detect(photo))
        boxes = [
            Annotation(tuple(entry["bbox"]), entry["category_id"], area=0, crowd=False) for entry in found
        ]
        (line,) = self.judge(
            [ImageEntry(image_id, file_name, photo.shape[0], photo.shape[1], boxes)], self._categories
        )
        for entry, detected in zip(line["objects"], found, strict=True):
            entry["confidence"] = detected["score"]
        return line
