"""Matching photos to masks by a key in their names. Sorted order is wrong for every known dataset."""

from collections.abc import Callable, Iterable
from pathlib import Path

from forgery_data.source import Finding


def index(
    files: Iterable[Path], key: Callable[[Path], str | None], orphans: list[Finding]
) -> dict[str, Path]:
    """Files by key. One with no key is passed over; a second with the same key is added to `orphans`."""
    by_key: dict[str, Path] = {}
    for path in files:
        if (name := key(path)) is None:
            continue
        if name in by_key:
            orphans.append(Finding(_short(path), f"a second copy of {_short(by_key[name])}"))
        else:
            by_key[name] = path
    return by_key


def pair(
    photos: dict[str, Path], masks: dict[str, Path], orphans: list[Finding]
) -> dict[str, tuple[Path, Path]]:
    """Photo and mask by key. Files without a partner are added to `orphans`."""
    orphans += [
        Finding(_short(path), "a photo with no mask") for key, path in photos.items() if key not in masks
    ]
    orphans += [
        Finding(_short(path), "a mask with no photo") for key, path in masks.items() if key not in photos
    ]
    return {key: (photo, masks[key]) for key, photo in photos.items() if key in masks}


def _short(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
