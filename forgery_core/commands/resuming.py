"""Which earlier result belongs to which file, even after the photos or the output have moved.

A line knows its file by two hashes, so that an output that is shared does not show where the photos lie:
`origin` is of the absolute path, and `place` of the path from the output. The first release wrote no `place`.
"""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from forgery_core.commands.search import real_path

Line = dict[str, Any]
Key = tuple[str, int]

_MOST_TWINS = 32  # Of many files with the same contents, how many are checked for having moved.


def key_of(line: Line) -> Key:
    return line["origin"], line.get("page_number", 1)


def origin_of(path: Path) -> str:
    return short_hash(bytes(real_path(path)))


def short_hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


class Locator:
    """Describes files for an output at `root`, and finds again those that lay in the searched `folders`."""

    def __init__(self, root: Path, folders: Iterable[Path]) -> None:
        self._root, self._folders = os.path.realpath(root), list(folders)
        near = (Path(os.path.realpath(path)) for path in (Path(), root, *self._folders[:1]))
        self._likely_directories = dict.fromkeys(one for path in near for one in (path, *path.parents))
        self._by_name = collections.defaultdict(list)
        for folder in self._folders:
            for name in {folder.name, Path(os.path.realpath(folder)).name}:
                self._by_name[name].append(folder)

    def describe(self, path: Path) -> Line:
        real = real_path(path)
        place = short_hash(os.fsencode(os.path.relpath(real, self._root)))
        return {"path": str(path), "origin": short_hash(bytes(real)), "place": place}

    def is_still_there(self, path: str, origin: str) -> bool | None:
        """None if the directory that `path` was given from cannot be guessed."""
        if Path(path).is_absolute():
            return os.path.lexists(path)
        guesses = (directory / path for directory in self._likely_directories)
        return next((os.path.lexists(guess) for guess in guesses if origin_of(guess) == origin), None)

    def locate(self, path: str, origin: str, place: str | None) -> Path | None:
        """Where in the searched folders a line's file is or was, from whatever directory it was given."""
        recorded = Path(path)
        guesses = [] if recorded.is_absolute() else [folder / recorded for folder in self._folders]
        for depth, name in enumerate(recorded.parts, 1):
            guesses += [folder.joinpath(*recorded.parts[depth:]) for folder in self._by_name.get(name, ())]
        for guess in guesses:
            if any(
                guess.is_relative_to(top) and ".." not in guess.parts[len(top.parts) :]
                for top in self._folders
            ):
                found = self.describe(guess)
                if found["origin"] == origin or found["place"] == place:
                    return guess
        return None


@dataclasses.dataclass(slots=True)
class EarlierFile:
    """As little as tells a file that has lines."""

    path: str
    origin: str
    place: str | None
    sha256: str | None
    has_result: bool = False
    pages: tuple[int, ...] = ()

    def keys(self) -> list[Key]:
        return [(self.origin, page) for page in self.pages]


class EarlierFiles:
    """Hands each file of earlier runs to at most one of this run's. Iterating gives those that are left."""

    def __init__(self, lines: Iterable[Line], locator: Locator) -> None:
        self._locator, self._lock = locator, threading.Lock()
        self._by_origin: dict[str, EarlierFile] = {}
        for line in lines:
            origin, page = key_of(line)
            file = EarlierFile(line["path"], origin, line.get("place"), line.get("sha256"))
            file = self._by_origin.setdefault(origin, file)
            file.pages += (page,)
            file.has_result |= "error" not in line
        self._by_place = {file.place: file for file in self if file.place}
        self._by_path = {file.path: file for file in self if not file.place or not file.has_result}
        self._by_contents = collections.defaultdict(list)
        for file in self:
            # An error need not have read its file, and is known by name.
            self._by_contents[file.sha256 if file.has_result else Path(file.path).name].append(file)

    def __iter__(self) -> Iterator[EarlierFile]:
        return iter(self._by_origin.values())

    def claim(self, described: Line) -> EarlierFile | None:
        """`described` is from `Locator.describe`, with a `sha256` if the file could be read."""
        with self._lock:
            for file in self._matches(described):
                if self._by_origin.pop(file.origin, None):
                    return file
        return None

    def _matches(self, described: Line) -> Iterator[EarlierFile]:
        """The surest come first."""
        sha256 = described.get("sha256")
        if file := self._by_origin.get(described["origin"]):
            yield file
        file = self._by_place.get(described["place"])
        if file and (
            sha256 in (None, file.sha256) or not self._locator.is_still_there(file.path, file.origin)
        ):
            yield file
        file = self._by_path.get(described["path"])
        if file and (not file.has_result or (sha256 and file.sha256 == sha256)):
            yield file
        for contents in filter(None, (sha256, Path(described["path"]).name)):
            twins = (file for file in self._by_contents.get(contents, ()) if file.origin in self._by_origin)
            for file in itertools.islice(twins, _MOST_TWINS):
                there = self._locator.is_still_there(file.path, file.origin)
                if there is None and not file.place:  # Its name is then all that there is to go by.
                    there = os.path.lexists(file.path) or Path(file.path).name != Path(described["path"]).name
                if there is False:
                    yield file


def fate_of(path: Path) -> str:
    """Of the result of a file that was not met in a folder that was searched."""
    with contextlib.suppress(OSError):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.lstat(path)
            return "older"
        # A disk that is not mounted leaves an empty folder.
        with os.scandir(next(filter(os.path.isdir, path.parents))) as listing:
            return "removed" if any(not entry.name.startswith(".") for entry in listing) else "stranded"
    return "older"
