"""Which files of layouts to use. Light enough for a config to import."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class LayoutSpec:
    """The `data` part of a context scorer's config: two COCO instances files. No photos are needed."""

    train_json: str = "coco/annotations/instances_train2014.json"
    test_json: str = "coco/annotations/instances_val2014.json"
