"""A painted world: animals on grass and screens in rooms, each class in its own colour."""

import json
import types

import numpy as np
from PIL import Image
from scipy import ndimage

from detection.detections import Detections
from forgery_data.coco.instances import COCO_CATEGORIES

ZEBRA, GIRAFFE, TV, LAPTOP = 24, 25, 72, 73
COLOURS = {ZEBRA: (250, 0, 0), GIRAFFE: (250, 250, 0), TV: (250, 0, 250), LAPTOP: (0, 250, 250)}
WIDTH, HEIGHT = 400, 320
_SETTINGS = {"field": ((120, 150, 230), (60, 140, 60)), "room": ((190, 180, 160), (110, 70, 40))}


def paint(setting, boxes):
    """`boxes` are pairs of a category id and left, top, width and height."""
    photo = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    photo[: HEIGHT // 2], photo[HEIGHT // 2 :] = _SETTINGS[setting]
    for category, (left, top, width, height) in boxes:
        photo[top : top + height, left : left + width] = COLOURS[category]
    return photo


def usual(number):
    rng, setting = np.random.default_rng(number), list(_SETTINGS)[number % 2]
    pair = rng.permutation((ZEBRA, GIRAFFE) if setting == "field" else (TV, LAPTOP)).tolist()
    corners = (rng.integers((10, 180), (100, 230)), rng.integers((220, 180), (300, 230)))
    boxes = [
        (kind, [*corner.tolist(), *rng.integers(62, 76, 2).tolist()])
        for kind, corner in zip(pair, corners, strict=True)
    ]
    return setting, boxes[: 1 + (number % 3 > 0)]


class ColourDetector:
    names, predictor = COCO_CATEGORIES, types.SimpleNamespace(callers=2)

    def at(self, resizing):
        return lambda photos: Detections(*zip(*map(self.detect, photos), strict=True))

    def detect(self, photo):
        found = [
            (category, [columns.start, rows.start, columns.stop, rows.stop])
            for category, colour in COLOURS.items()
            for rows, columns in ndimage.find_objects(
                ndimage.label((np.abs(photo - np.int16(colour)) < 50).all(-1))[0]
            )
            if min(rows.stop - rows.start, columns.stop - columns.start) > 8
        ]
        boxes, ids = (
            np.reshape([box for _, box in found], (-1, 4)),
            np.array([kind for kind, _ in found], int),
        )
        return Detections(boxes.astype(np.float32), np.full(len(ids), 0.95, np.float32), ids, ids > 0)


def download(root):
    """COCO's photos and boxes, and a wild set."""
    (root / "coco/annotations").mkdir(parents=True)
    for part, numbers in {
        "train2017": range(40),
        "val2017": range(40, 68),
        "train2014": range(100, 400),
    }.items():
        images, annotations = [], []
        for number in numbers:
            setting, boxes = usual(number)
            images.append(
                {"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT, "license": 4}
            )
            for category, (x, y, w, h) in boxes:
                outline = {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]], "area": w * h}
                annotations.append(
                    {
                        "id": len(annotations),
                        "image_id": number,
                        "category_id": category,
                        "bbox": [x, y, w, h],
                    }
                    | outline
                )
            if part != "train2014":
                _save(root / f"coco/{part}/{number}.png", paint(setting, boxes))
        categories = [{"id": number, "name": name} for number, name in COCO_CATEGORIES.items()]
        listing = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"coco/annotations/instances_{part}.json").write_text(json.dumps(listing))
    for number in range(400, 420):
        _save(
            root / f"wild/photos/{'train' if number < 404 else 'validation'}/osie/{number}.png",
            paint(*usual(number)),
        )
    return root


def _save(path, photo):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo).save(path, compress_level=1)
