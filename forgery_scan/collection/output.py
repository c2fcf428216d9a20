"""The output folder. Each file's own record is the truth, and the listing and the index follow from those.

So any number of workers can share the folder, and a kill loses only what had no record yet.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from forgery_core import storage
from forgery_core.errors import UserError
from forgery_scan.report import pages

FORMAT_VERSION = 1
LISTING, INDEX = "results.jsonl", "index.html"

Line = dict[str, Any]

_MARKER, _FILES, _RECORD = ".forgery-scan.json", "files", "result.json"
_KEY = re.compile("[0-9a-f]{20}")
_IN_INDEX = ("path", "verdict", "score", "kind", "error")


class OutputFolder:
    """Raises a `UserError` if `root` has files of these names that are not a scan's."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if root.exists() and not root.is_dir():
            raise UserError(f"{root} is a file. --out must be a folder.")
        in_the_way = [name for name in (LISTING, INDEX, _FILES) if (root / name).exists()]
        if (root / _MARKER).exists():
            storage.read_json(root / _MARKER, FORMAT_VERSION)
        elif in_the_way:
            raise UserError(
                f"{root / in_the_way[0]} is not from a scan, and would be overwritten. Choose another --out."
            )
        self._lock = filelock.FileLock(root / ".lock")

    def start(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        with self._lock:
            if not (self.root / _MARKER).exists():
                storage.write_json(self.root / _MARKER, {"format_version": FORMAT_VERSION})

    def folder_of(self, photo: Path) -> Path:
        """Named after the photo's whole path, so that files of one name do not collide."""
        return (
            self.root / _FILES / hashlib.sha256(bytes(photo.parent.resolve() / photo.name)).hexdigest()[:20]
        )

    def recorded(self, folder: Path) -> Line | None:
        try:
            line = json.loads((folder / _RECORD).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        storage.check_version(folder / _RECORD, line["version"], FORMAT_VERSION)
        return line

    def clear(self, folder: Path) -> None:
        """The record goes first, so that a kill cannot leave one without its pictures."""
        (folder / _RECORD).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)

    def record(self, folder: Path, line: Line) -> Line:
        text = (json.dumps({"version": FORMAT_VERSION, **line}) + "\n").encode()
        with self._lock:
            storage.write_whole(folder / _RECORD, text)
            with (self.root / LISTING).open("ab") as listing:
                listing.write(text)
        return line

    def absorb(self, other: Path) -> None:
        """Copies in another scan's results, which replace ours of the same file unless they are errors."""
        if not (other / _MARKER).exists():
            raise UserError(
                f"{other} is not the output of a scan. --merge takes folders that were given as --out."
            )
        if other.resolve() != self.root.resolve():
            for folder, line in OutputFolder(other)._records():
                if self.recorded(target := self.root / _FILES / folder.name) and "error" in line:
                    continue
                self.clear(target)
                shutil.copytree(folder, target, ignore=shutil.ignore_patterns(_RECORD), dirs_exist_ok=True)
                self.record(target, line)

    def rebuild(self) -> list[Line]:
        """Rewrites the listing, with a line for each file, and the index. Returns the index's rows."""
        rows = []
        with self._lock:
            draft = self.root / f".{LISTING}.partial"
            with draft.open("w", encoding="utf-8") as listing:
                order = sorted((line["path"], folder) for folder, line in self._records())
                for _, folder in order:
                    if line := self.recorded(folder):
                        listing.write(json.dumps(line) + "\n")
                        rows.append(
                            {key: line.get(key) for key in _IN_INDEX} | {"folder": f"{_FILES}/{folder.name}"}
                        )
            draft.replace(self.root / LISTING)
            storage.write_whole(self.root / INDEX, pages.index_page(rows))
        return rows

    def _records(self) -> Iterator[tuple[Path, Line]]:
        for folder in self.root.glob(f"{_FILES}/*"):
            if _KEY.fullmatch(folder.name) and (line := self.recorded(folder)):
                yield folder, line


def is_report_picture(path: Path) -> bool:
    """Of this scan or of any other."""
    return len(path.parts) > 2 and path.parts[-3] == _FILES and (path.parents[2] / _MARKER).exists()
