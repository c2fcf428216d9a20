"""Which COCO-format files to use. Light enough for a config to import."""

import dataclasses

from forgery_core.errors import UserError, require_at_least

_FRAMES = ("auto", "stored", "displayed")


@dataclasses.dataclass(frozen=True)
class CocoSpec:
    """The `data` part of a detector's config. `docs/detection.md` explains each setting."""

    train_json: str = "coco/annotations/instances_train2017.json"
    train_images: str = "coco/train2017"
    test_json: str = "coco/annotations/instances_val2017.json"
    test_images: str = "coco/val2017"
    boxes_drawn: str = "auto"
    overfit: int = 0

    def __post_init__(self) -> None:
        require_at_least("data.overfit", self.overfit, 0)
        if self.boxes_drawn not in _FRAMES:
            raise UserError(f"data.boxes_drawn is one of {list(_FRAMES)}, not {self.boxes_drawn!r}.")
