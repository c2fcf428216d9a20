"""Finding which uncompressed photos were made from the same one, when their names do not say."""

import collections
import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from forgery_core.images import ImageError, read_image

_GRID = 16
_TILES_IN_COMMON = 8


def group_by_shared_pixels(photos: Mapping[str, Path]) -> dict[str, str]:
    """Maps each name to the first name among the photos with which it has an identical area in place."""
    owners = collections.defaultdict(list)
    for name in sorted(photos):
        for tile in _tile_digests(photos[name]):
            owners[tile].append(name)
    in_common = collections.Counter(
        couple for names in owners.values() for couple in itertools.combinations(names, 2)
    )
    groups = {name: {name} for name in photos}
    for (first, second), tiles in in_common.items():
        if tiles >= _TILES_IN_COMMON:
            merged = groups[first] | groups[second]
            groups.update(dict.fromkeys(merged, merged))
    return {name: min(group) for name, group in groups.items()}


def _tile_digests(photo: Path) -> list[tuple[int, int, bytes]]:
    try:
        pixels = read_image(photo, upright=False)
    except ImageError:
        return []  # The file is excluded, by name, when it is checked.
    return [
        (row, column, hashlib.sha256(tile.tobytes()).digest())
        for row, band in enumerate(np.array_split(pixels, _GRID))
        for column, tile in enumerate(np.array_split(band, _GRID, axis=1))
        if (tile[1:] != tile[:-1]).any()  # Unrelated photos share their burnt-out areas.
    ]
