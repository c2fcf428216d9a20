"""COCO's box scores, by pycocotools."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

Entry = dict[str, Any]

# In the order of `COCOeval.stats`.
_NAMES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


def average_precision(
    truth: Sequence[Sequence[Entry]], found: Sequence[Sequence[Entry]], categories: Mapping[int, str]
) -> dict[str, float | None]:
    """Takes each photo's annotations and results, in COCO's form. A score with no true box is None."""
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress.
        evaluation = COCOeval(_index(truth, categories), _index(found, categories), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {
        name: None if value < 0 else float(value)
        for name, value in zip(_NAMES, evaluation.stats, strict=True)
    }


def _index(photos: Sequence[Sequence[Entry]], categories: Mapping[int, str]) -> COCO:
    """Numbers everything from 1, because pycocotools takes a match with the annotation 0 for none."""
    placed = [(image_id, entry) for image_id, entries in enumerate(photos, 1) for entry in entries]
    index = COCO()
    index.dataset = {
        "images": [{"id": image_id} for image_id in range(1, len(photos) + 1)],
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
        "annotations": [
            {
                "area": entry["bbox"][2] * entry["bbox"][3],
                "iscrowd": 0,
                **entry,
                "id": number,
                "image_id": image_id,
            }
            for number, (image_id, entry) in enumerate(placed, 1)
        ],
    }
    index.createIndex()
    return index
