"""A small COCO-format dataset of coloured rectangles."""

import json

import numpy as np
from PIL import Image

CATEGORIES = {0: "red", 5: "green", 17: "blue"}


def write(root, part, count):
    """Returns the JSON's path. Photo 0 has no objects, and photo 1 a crowd too."""
    rng, images, annotations = np.random.default_rng(count), [], []
    (root / f"coco/{part}").mkdir(parents=True)
    for index in range(count):
        height, width = rng.integers(48, 90, 2).tolist()
        pixels = np.full((height, width, 3), 60, np.uint8)
        for channel in rng.permutation(3)[: min(index, 2)].tolist():
            left, top, across, down = *rng.integers(0, 24, 2).tolist(), *rng.integers(12, 24, 2).tolist()
            pixels[top : top + down, left : left + across, channel] = 255
            box = {"category_id": list(CATEGORIES)[channel], "bbox": [left, top, across, down]}
            annotations.append({"id": len(annotations), "image_id": 100 + index, "iscrowd": 0, **box})
        name = f"{100 + index:012}.png"
        Image.fromarray(pixels).save(root / f"coco/{part}" / name)
        images.append({"id": 100 + index, "file_name": name, "height": height, "width": width})
    crowd = {"bbox": [30, 30, 15, 15], "iscrowd": 1, "segmentation": {"counts": [3, 4], "size": [9, 9]}}
    annotations.append({"id": len(annotations), "image_id": 101, "category_id": 5, **crowd})
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    path = root / f"coco/annotations/instances_{part}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
