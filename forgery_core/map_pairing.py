"""Pairs a folder of maps with a folder of masks, by name."""

import collections
from collections.abc import Sequence
from pathlib import Path

from forgery_core.errors import UserError
from forgery_core.mask_names import mask_key

_NAMED_AT_MOST = 5


def pair_maps(
    maps: Sequence[Path], masks: Sequence[Path], map_root: Path, mask_root: Path
) -> dict[Path, Path]:
    """Gives each map its mask. Where a stem occurs twice, the subfolder decides.

    Raises:
        UserError: Unless every map has exactly one mask and every mask exactly one map.
    """
    by_stem, by_key = _Index(), _Index()
    for path in maps:
        by_stem.add(path.stem, path.parent.relative_to(map_root), path)
        by_key.add(mask_key(path), path.parent.relative_to(map_root), path)

    pairs: dict[Path, Path] = {}
    lone_masks = []
    for mask in masks:
        subfolder = mask.parent.relative_to(mask_root)
        # The first rule settles most names. The others serve maps that themselves end in _gt or _mask.
        matches = (
            by_stem.find(mask_key(mask), subfolder)
            or by_stem.find(mask.stem, subfolder)
            or by_key.find(mask_key(mask), subfolder)
        )
        if not matches:
            lone_masks.append(mask)
        elif len(matches) > 1:
            raise UserError(f"The mask {mask} fits several maps: {_some(matches)}. Keep one, or rename them.")
        elif (rival := pairs.setdefault(matches[0], mask)) != mask:
            raise UserError(f"The map {matches[0]} fits both {rival} and {mask}. Keep one, or rename them.")

    problems = []
    if lone_masks:
        problems.append(f"No map in {map_root} for {_some(lone_masks)}.")
    if lone_maps := [path for path in maps if path not in pairs]:
        problems.append(f"No mask in {mask_root} for {_some(lone_maps)}.")
    if problems:
        raise UserError(
            f"{' '.join(problems)} The map NAME.png pairs with the mask NAME, NAME_gt or NAME_mask. "
            "Maps of authentic photos need an all-black mask, or a folder given as --authentic."
        )
    return pairs


class _Index:
    """Finds the files of one name, preferring those in a given subfolder."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, Path | None], list[Path]] = collections.defaultdict(list)

    def add(self, name: str, subfolder: Path, path: Path) -> None:
        self._files[name, subfolder].append(path)
        self._files[name, None].append(path)

    def find(self, name: str, subfolder: Path) -> list[Path]:
        return self._files[name, subfolder] or self._files[name, None]


def _some(paths: Sequence[Path]) -> str:
    named = ", ".join(str(path) for path in paths[:_NAMED_AT_MOST])
    return named if len(paths) <= _NAMED_AT_MOST else f"{named} and {len(paths) - _NAMED_AT_MOST} more"
