"""Which files a worker scans."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from forgery_core.errors import UserError
from forgery_core.photo_search import find_photos
from forgery_data import splits
from forgery_scan.collection.output import is_report_picture


@dataclasses.dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Workers may count from 0 or from 1: `n/n` is `0/n`."""
        match = re.fullmatch(r"(\d{1,9})/([1-9]\d{0,8})", text)
        if not match or int(match[1]) > int(match[2]):
            raise UserError(f"--shard is i/n, with i from 0 to n-1 or from 1 to n, not {text!r}.")
        return cls(int(match[1]) % int(match[2]), int(match[2]))


def select(inputs: Sequence[Path], output: Path, shard: Shard) -> list[Path]:
    """A file's shard follows from its name alone, so workers agree even while the collection grows."""
    out = output.resolve()
    lies_inside = any(given.resolve() in out.parents for given in inputs)

    def is_output(path: Path) -> bool:
        resolved = path.resolve()
        return is_report_picture(resolved) or (lies_inside and resolved.is_relative_to(out))

    photos = find_photos(inputs, is_output)
    return [
        path
        for path, name in photos.items()
        if int(splits.draw("shard", str(name)) * shard.count) == shard.index
    ]
