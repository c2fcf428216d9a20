"""Layouts ready for training and evaluation."""

import dataclasses
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool

from forgery_core.errors import UserError
from forgery_data import fingerprints, store
from forgery_data.layouts.arrays import Layouts
from forgery_data.layouts.builder import SPLIT, CocoLayouts
from forgery_data.layouts.spec import LayoutSpec
from forgery_data.locations import locate, manual_root

_OBTAIN = (
    " For COCO itself, get the 2014 annotations from https://cocodataset.org/#download, unpack them into a"
    " folder named coco, and pass the folder above it as --manual_dir. To train with no test set, pass"
    " --config.data.test_json= with nothing after it."
)


@dataclasses.dataclass(frozen=True)
class LayoutSet:
    """The images of one file that have an object. Class n is the nth of `categories`."""

    name: str
    fingerprint: str
    categories: dict[int, str] = dataclasses.field(repr=False)
    notes: list[str]
    layouts: Layouts = dataclasses.field(repr=False)
    held_out: Bool[np.ndarray, " layouts"] = dataclasses.field(repr=False)

    @property
    def identity(self) -> dict[str, Any]:
        """How results and weights name this dataset."""
        return {"name": self.name, "fingerprint": self.fingerprint, "layouts": len(self.layouts)}


def load(
    spec: LayoutSpec, part: Literal["train", "test"], *, manual_dir: str | None, data_dir: str | None
) -> LayoutSet:
    setting = f"{part}_json"
    if not getattr(spec, setting):
        raise UserError(f"Name a COCO instances file with --config.data.{setting}.")
    path = locate(setting, getattr(spec, setting), manual_root(manual_dir, data_dir), _OBTAIN)
    fingerprint = fingerprints.of_json(fingerprints.of_file(path))
    builder = store.prepare(CocoLayouts, path, fingerprint, data_dir)
    blocks = list(builder.as_data_source(SPLIT))
    counts, held_out, classes, boxes = (
        np.concatenate([block[key] for block in blocks]) for key in ("counts", "held_out", "classes", "boxes")
    )
    layouts = Layouts(counts.astype(int), classes.astype(int), boxes, np.zeros(len(classes), int))
    metadata = builder.info.metadata
    return LayoutSet(
        path.stem, fingerprint, dict(metadata["categories"]), metadata["notes"], layouts, held_out
    )
