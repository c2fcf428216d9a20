"""Stored files: written so that an interruption leaves the old contents or the new, and versioned."""

import json
import os
from pathlib import Path
from typing import Any

from forgery_core.errors import UserError


def write_whole(path: Path, contents: bytes) -> None:
    path = Path(path)
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: Path, value: Any) -> None:
    write_whole(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path, newest_version: int) -> dict[str, Any]:
    """Reads a file of ours that has a `format_version`."""
    try:
        value = json.loads(path.read_bytes())
        check_version(path, value["format_version"], newest_version)
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged or is not forgery-jax's. Choose another --workdir.") from error
    return value


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(f"{path} was written by a newer forgery-jax. Upgrade to read it.")
