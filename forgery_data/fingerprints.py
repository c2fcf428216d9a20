"""What identifies a dataset: its contents, since sizes and dates miss some edits and change with a copy."""

import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from forgery_core import cluster
from forgery_core.errors import UserError


class Fingerprinted(Protocol):
    @property
    def fingerprint(self) -> str: ...


Dataset = TypeVar("Dataset", bound=Fingerprinted)


def of_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"  # The file is excluded, by name, when it is checked.


def of_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def same_everywhere(load: Callable[[], Dataset]) -> Dataset:
    """Loads on every process of a run. The lead goes first, so that a shared folder is prepared once."""
    dataset = functools.cache(load)
    cluster.on_lead(lambda: dataset().fingerprint)
    if len(set(cluster.on_each(lambda: dataset().fingerprint))) > 1:
        raise UserError("The hosts have different copies of the dataset. Give them all the same files.")
    return dataset()
