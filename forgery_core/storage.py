"""Writing files so that an interruption leaves the old contents or the new, never a part."""

import json
from typing import Any

from etils import epath


def write_whole(path: epath.PathLike, contents: bytes) -> None:
    path = epath.Path(path)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.PathLike, value: Any) -> None:
    write_whole(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())
