"""Seeded splits. Changing anything here moves photos between training and test."""

import hashlib
import importlib.resources
from collections.abc import Iterable

from forgery_data.source import Split


def draw(seed: str, group: str) -> float:
    """A number in [0, 1) that is the same on every machine and with every library version."""
    digest = hashlib.sha256(f"{seed}/{group}".encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def side_by_chance(seed: str, group: str, *, validation: float, test: float) -> Split:
    """Places a group by its name alone, so that a partial download agrees with a full one."""
    position = draw(seed, group)
    if position < test:
        return "test"
    return "validation" if position < test + validation else "train"


def sides_by_count(seed: str, groups: Iterable[str], *, validation: int, test: int) -> dict[str, Split]:
    """Gives validation and test exactly so many groups, for when all groups are known."""
    sides: dict[str, Split] = {}
    for rank, group in enumerate(sorted(set(groups), key=lambda group: draw(seed, group))):
        sides[group] = "test" if rank < test else "validation" if rank < test + validation else "train"
    return sides


def published_test_names(file_name: str) -> frozenset[str]:
    """The names in one of the lists in `published/`."""
    listing = importlib.resources.files("forgery_data") / "published" / file_name
    return frozenset(listing.read_text(encoding="utf-8").split())
