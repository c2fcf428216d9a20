"""Small COCO-format files of two kinds of scene that share no category."""

import json

import numpy as np

CATEGORIES = {3: "valve", 5: "pipe", 8: "gauge", 20: "goat", 21: "fence", 22: "trough"}
SCENES = ((3, 5, 8), (20, 21, 22))


def document(images, categories=CATEGORIES):
    """`images` has, for each image, its (category id, bbox) pairs."""
    boxes = [(number, *box) for number, image in enumerate(images, 1) for box in image]
    return {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(1, len(images) + 1)
        ],
        "annotations": [
            {"id": 100 + n, "image_id": image, "category_id": category, "bbox": list(bbox)}
            for n, (image, category, bbox) in enumerate(boxes)
        ],
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
    }


def random_images(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        [
            (category, (int(rng.integers(500)), 40 + 140 * row + int(rng.integers(20)), 90, 80))
            for row, category in enumerate(SCENES[number % 2])
            if row < 2 or rng.random() < 0.6
        ]
        for number in range(count)
    ]


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(contents))
    return path
