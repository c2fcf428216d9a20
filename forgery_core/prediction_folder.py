"""The folder that predictions go to: what is in it, how it is named, and what may be replaced."""

import collections
import hashlib
import itertools
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from forgery_core.errors import UserError

FORMAT_VERSION = 1
LISTING = "predictions.jsonl"

# For each picture of a photo: its key in the listing, then its subfolder and suffix.
_PICTURES = {"map": ("maps", ".png"), "mask": ("masks", ".png"), "overlay": ("overlays", ".jpg")}

Line = dict[str, Any]


def picture_paths(name: str) -> dict[str, str]:
    """Where the pictures of the photo called `name` go, relative to the folder."""
    return {key: f"{subfolder}/{name}{suffix}" for key, (subfolder, suffix) in _PICTURES.items()}


class PredictionFolder:
    """A listing and three subfolders of pictures. Nothing else in the folder is ever touched.

    Raises:
        UserError: If the listing or the subfolders hold files that are not earlier predictions.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listing = root / LISTING
        self._subfolders = [(root / subfolder).resolve() for subfolder, _ in _PICTURES.values()]
        if root.exists() and not root.is_dir():
            raise UserError(f"{root} is a file. The output must be a folder.")
        if self._listing.exists():
            self._earlier = self._read_listing()
            return
        self._earlier = []
        for subfolder in self._subfolders:
            if subfolder.exists() and any(subfolder.iterdir()):
                raise UserError(f"{subfolder} holds files that could be overwritten. Choose another output.")

    def owns(self, path: Path) -> bool:
        """Whether `path` lies where pictures are written."""
        resolved = path.resolve()
        return any(resolved.is_relative_to(subfolder) for subfolder in self._subfolders)

    def start(self, photos: Mapping[Path, PurePosixPath]) -> dict[Path, str]:
        """Drops any earlier results of these photos, and gives each photo a name that no other has.

        Args:
            photos: For each photo, the relative path that its name is made from.
        """
        redone = set(map(_origin, photos))
        kept = []
        for line in self._earlier:
            if line["origin"] in redone:
                self.remove_pictures(line)
            else:
                kept.append(line)
        self.root.mkdir(parents=True, exist_ok=True)
        draft = self._listing.with_name(f".{LISTING}.draft")
        draft.write_text("".join(json.dumps(line) + "\n" for line in kept), encoding="utf-8")
        draft.replace(self._listing)
        taken = [PurePosixPath(*PurePosixPath(line["map"]).parts[1:]) for line in kept if "map" in line]
        return dict(zip(photos, _distinct_names(photos.values(), taken), strict=True))

    def append(self, photo: Path, line: Line) -> None:
        line = {"version": FORMAT_VERSION, "path": str(photo), **line, "origin": _origin(photo)}
        with self._listing.open("a", encoding="utf-8") as listing:
            listing.write(json.dumps(line) + "\n")

    def remove_pictures(self, line: Line) -> None:
        for key in _PICTURES.keys() & line.keys():
            if self.owns(picture := self.root / line[key]):
                picture.unlink(missing_ok=True)

    def _read_listing(self) -> list[Line]:
        try:
            lines = [json.loads(text) for text in self._listing.read_text(encoding="utf-8").splitlines()]
            if all(line["version"] == FORMAT_VERSION and line["origin"] for line in lines):
                return lines
        except (ValueError, KeyError, TypeError):
            pass
        raise UserError(
            f"{self._listing} is damaged or was written by another program. Choose another output."
        )


def _origin(photo: Path) -> str:
    """Tells photos apart whose relative paths are the same, without showing where they lie."""
    return hashlib.sha256(bytes(photo.resolve())).hexdigest()[:16]


def _distinct_names(paths: Collection[PurePosixPath], taken_maps: Iterable[PurePosixPath]) -> list[str]:
    """Drops each path's suffix, unless that tells two apart, and numbers whatever still collides."""
    # Compared without case, as macOS and Windows compare file names.
    taken = {str(path.with_suffix("")).casefold() for path in taken_maps}
    suffixes = collections.defaultdict(set)
    for path in paths:
        suffixes[str(path.with_suffix("")).casefold()].add(path.suffix.casefold())
    repeats: dict[str, itertools.count[int]] = collections.defaultdict(lambda: itertools.count(2))
    names = []
    for path in paths:
        bare = str(path.with_suffix(""))
        name = wanted = bare if len(suffixes[bare.casefold()]) == 1 else str(path)
        while name.casefold() in taken:
            name = f"{wanted}~{next(repeats[wanted.casefold()])}"
        taken.add(name.casefold())
        names.append(name)
    return names
