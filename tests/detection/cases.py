"""Seeded weights and generated images, for which `pytorch_reference.npz` holds PyTorch's outputs.

`python -m tests.detection.pytorch_side` writes that file again.
"""

import re
import zlib
from pathlib import Path

import numpy as np

from detection.resizing import Resizing

REFERENCE = Path(__file__).with_name("pytorch_reference.npz")
RESIZING = Resizing(96, 160)
CLASSES, PROPOSALS = 7, 60
DETR_SIZES = {"width": 32, "hidden": 48, "layers": 2, "queries": 12}
# The last is enlarged, and fills only 64 x 160 of its canvas.
PHOTO_SIZES = [(150, 241), (45, 120)]
TRUE_BOXES = [[[10, 8, 70, 60], [80, 30, 140, 90], [30, 66, 44, 90]], [[20, 5, 90, 50]]]
TRUE_CLASSES = [[1, 4, 6], [2]]


def photo(height, width):
    rng = np.random.default_rng(height)
    pixels = rng.integers(90, 160, (height, width, 3), dtype=np.uint8)
    for _ in range(12):
        top, left = rng.integers((height, width))
        pixels[top : top + height // 3, left : left + width // 4] = rng.integers(256, size=3)
    return pixels


def seeded_state(shapes):
    """By PyTorch name. The scales keep every layer's output near 1, and the scores well apart."""
    return {name: np.float32(_seeded(name, shape)) for name, shape in shapes.items()}


def _seeded(name, shape):
    noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) * 2 - 1
    if name.startswith("backbone.body.bn1.") and name.endswith(("weight", "var")):
        return (1e-2 if name.endswith("weight") else 1e-4) * (1 + 0.3 * noise)  # So that epsilon matters.
    if name.endswith("running_var") or (len(shape) == 1 and name.endswith("weight")):
        return (0.25 if re.search(r"bn3\.weight", name) else 1) * (1 + 0.3 * noise)
    if len(shape) == 1:
        return 0.1 * noise
    gains = {
        "cls_score|labels_classifier": 6,
        "rpn.head.bbox": 0.3,
        "fpn": 0.6,
        "fc7": 0.2,
        "query_pos": 8,
        "[qk]_proj": 1.5,
    }
    gain = next((gain for part, gain in gains.items() if re.search(part, name)), 1)
    return gain * noise * np.sqrt(5 / np.prod(shape[1:]))


def stored(prefix):
    with np.load(REFERENCE) as file:
        return {name.removeprefix(prefix): file[name] for name in file if name.startswith(prefix)}


def stored_state(model):
    """Seeded tensors with the names and shapes that PyTorch's own `model` has."""
    shapes = (line.split() for line in stored(f"{model}/")["shapes"].item().decode().splitlines())
    return seeded_state({name: tuple(map(int, shape)) for name, *shape in shapes})


def with_old_names(state):
    def old(name):
        return re.sub(r"(_blocks\.\d)\.0\.", r"\1.", name).replace("head.conv.0.0.", "head.conv.")

    return {old(name): tensor for name, tensor in state.items()}


def assert_same_detections(ours, boxes, scores, labels):
    """Within 0.1 px and 1e-3, in any order, since scores closer than that may swap."""
    assert ours.valid.sum() == len(boxes)
    if not len(boxes):
        return
    distances = np.abs(ours.boxes[ours.valid][None] - boxes[:, None]).max(-1)
    distances[labels[:, None] != ours.category_ids[ours.valid]] = np.inf
    nearest = distances.argmin(1)
    assert len(set(nearest)) == len(boxes)
    assert distances.min(1).max() < 0.1
    np.testing.assert_allclose(ours.scores[nearest], scores, atol=1e-3)
