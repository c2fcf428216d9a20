"""The wild set: photos, their objects and real generative edits, in folders by split and by source."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from forgery_core.images import find_images, mask_key, read_image
from forgery_data import degradations
from forgery_data.catalog import Catalog, Entry
from forgery_data.readers.download import Download, index, pair
from forgery_data.source import SPLITS, Mask, Remarks, Sample, Split
from forgery_data.spec import DataSpec

DOWNLOAD = Download(
    title="The wild set",
    obtain="the sources in docs/data.md, or use photos and edits of your own,",
    layout=(
        "wild/photos/{train,validation,test}/SOURCE/*",
        "wild/edits/{train,validation,test}/SOURCE/{images,masks,originals}/*",
    ),
    folder_name="wild$",
    landmarks=("photos/train",),
)
PROTOCOLS = {"default": "The wild set's edits that have masks and its held-out photos, split by its folders."}

_BRANDED, _LEVELLED_SIDE, _BAR, _LEVELLED_QUALITY = "magicbrush", 448, 16 / 1024, 90


class _Levelled(Catalog):
    def identity(self, digests: Mapping[Path, str]) -> object:
        return [super().identity(digests), _LEVELLED_SIDE, _LEVELLED_QUALITY]

    def _check(self, entry: Entry) -> Sample:
        sample = super()._check(entry)
        if source_of(entry.name) != _BRANDED:
            return sample
        encoded, mask = levelled(read_image(entry.image, upright=False), sample.mask)
        return dataclasses.replace(sample, encoded_image=encoded, mask=mask)


def levelled(photo: degradations.Photo, mask: Mask | None) -> tuple[bytes, Mask | None]:
    """One of MagicBrush's edits or originals, cut, shrunk and saved so that they differ only by the edit.

    As published, only the edits are enlarged, are PNGs, and have a colour bar in their lowest rows.
    """
    rows, size = round(len(photo) * (1 - _BAR)), (_LEVELLED_SIDE, round(_LEVELLED_SIDE * (1 - _BAR)))
    shrunk = Image.fromarray(photo[:rows]).resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    if mask is not None:
        mask = np.asarray(Image.fromarray(mask[:rows]).resize(size, Image.Resampling.NEAREST))
    return degradations.encode(np.asarray(shrunk), "JPEG", quality=_LEVELLED_QUALITY), mask


def root(manual_dir: Path) -> Path:
    if not (folders := DOWNLOAD.folders(manual_dir)):
        raise DOWNLOAD.missing(manual_dir)
    return folders[0]


def photos(manual_dir: Path, split: Split) -> dict[str, Path]:
    """The unedited ones, by a name that starts with their source."""
    return _by_name(root(manual_dir) / "photos" / split)


def source_of(name: str) -> str:
    return name.partition("/")[0]


def removes(name: str) -> bool:
    return "removal" in source_of(name)


def read(spec: DataSpec, manual_dir: Path) -> Catalog:
    """Training photos are left to the generator."""
    entries, remarks = [], Remarks()
    for split in SPLITS:
        unedited = {} if split == "train" else photos(manual_dir, split)
        entries += [Entry(name, path, None, name, split) for name, path in unedited.items()]
        for masks in sorted(root(manual_dir).glob(f"edits/{split}/*/masks")):
            source = masks.parent.name
            edits, drawn, originals = (
                index(_by_name(masks.with_name(part)).values(), mask_key, remarks.orphans)
                for part in ("images", "masks", "originals")
            )
            kind = "removal" if removes(source) else "generated"
            for key, (edit, mask) in pair(edits, drawn, remarks.orphans).items():
                entries.append(Entry(f"{source}/{edit.name}", edit, mask, f"{source}/{key}", split, kind))
            for key, photo in originals.items():
                entries.append(
                    Entry(f"{source}/originals/{photo.name}", photo, None, f"{source}/{key}", split)
                )
    return _Levelled(entries, remarks)


def _by_name(folder: Path) -> dict[str, Path]:
    found = find_images(folder) if folder.is_dir() else []
    return {path.relative_to(folder).as_posix(): path for path in found}
