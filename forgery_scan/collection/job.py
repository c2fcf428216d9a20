"""Scans files into an output folder, a few at a time."""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from forgery_core import images, storage
from forgery_core.errors import explain
from forgery_scan import fusion
from forgery_scan.collection.output import Line, OutputFolder
from forgery_scan.photo import Photo
from forgery_scan.report import pages, pictures
from forgery_scan.scanner import Scanner

MOST_MEGAPIXELS = 120

# One decodes, runs the classic cues and draws while another is at the networks.
_WORKERS = min(max(os.cpu_count() or 1, 2), 8)
# Memory follows the pixels in flight, so a large photo is scanned alone.
_PIXELS_IN_FLIGHT = 20_000_000
_SECONDS_BETWEEN_INDEXES, _MOST_TIME_INDEXING = 30, 0.02


@dataclasses.dataclass
class Outcome:
    scanned: int = 0
    unchanged: int = 0
    failed: int = 0
    rows: list[Line] = dataclasses.field(default_factory=list)
    """The index's, which also has earlier runs' and other shards' files."""


def scan_files(
    scanner: Scanner, photos: Sequence[Path], output: OutputFolder, megapixels: float = MOST_MEGAPIXELS
) -> Outcome:
    """Skips a file whose contents, cues and models are those of its record."""
    outcome, pending = Outcome(), []
    output.start()
    for path in tqdm(photos, "Looking for earlier results", leave=False, disable=None):
        if _is_done(path, scanner, output):
            outcome.unchanged += 1
        else:
            pending.append(path)
    due = _rebuild(output)
    interval = 0.2 if sys.stderr.isatty() else 30
    try:
        with contextlib.closing(_lines(scanner, pending, output, 1e6 * megapixels)) as lines:  # type: ignore[type-var]
            for line in tqdm(
                lines, "Scanning", len(pending), unit="photo", smoothing=0.05, mininterval=interval
            ):
                if line["verdict"] == fusion.ERROR:
                    outcome.failed += 1
                    tqdm.write(f"Not scanned: {line['error']}", file=sys.stderr)
                else:
                    outcome.scanned += 1
                if time.monotonic() > due:
                    due = _rebuild(output)
    finally:
        outcome.rows = output.rebuild()
    return outcome


def _rebuild(output: OutputFolder) -> float:
    """Returns when it is next due."""
    start = time.monotonic()
    output.rebuild()
    return start + max(_SECONDS_BETWEEN_INDEXES, (time.monotonic() - start) / _MOST_TIME_INDEXING)


def _is_done(path: Path, scanner: Scanner, output: OutputFolder) -> bool:
    line = output.recorded(output.folder_of(path))
    if not line or line["verdict"] == fusion.ERROR or line["models"] != scanner.versions:
        return False
    try:
        whole = all((output.root / line[key]).exists() for key in ("map", "page"))
        return whole and line["sha256"] == _sha256(path)
    except OSError:
        return False


def _lines(
    scanner: Scanner, photos: Sequence[Path], output: OutputFolder, most_pixels: float
) -> Iterator[Line]:
    """In the order in which they finish."""
    sizes = {path: _pixels_of(path) for path in photos}
    flying: dict[concurrent.futures.Future[Line], int] = {}
    with concurrent.futures.ThreadPoolExecutor(_WORKERS) as pool:
        # If the system kills a scan for its memory, it has by then done all the smaller photos.
        for path in sorted(photos, key=lambda path: max(sizes[path], _PIXELS_IN_FLIGHT)):
            while len(flying) == _WORKERS or (
                flying and sum(flying.values()) + sizes[path] > _PIXELS_IN_FLIGHT
            ):
                finished = next(concurrent.futures.as_completed(flying))
                del flying[finished]
                yield finished.result()
            flying[pool.submit(_scan_file, scanner, path, output, sizes[path] > most_pixels)] = sizes[path]
        yield from (finished.result() for finished in concurrent.futures.as_completed(flying))


def _pixels_of(path: Path) -> int:
    try:
        height, width = images.stored_size(path)
    except images.ImageError:
        return 0
    return height * width


def _scan_file(scanner: Scanner, path: Path, output: OutputFolder, too_large: bool) -> Line:
    folder = output.folder_of(path)
    output.clear(folder)
    try:
        if too_large:
            raise images.ImageError(f"{path} is over the limit on megapixels. --max-megapixels raises it.")
        # Before decoding, so that a file that changes meanwhile is scanned again next time.
        sha256, photo = _sha256(path), Photo.of(path)
        result = scanner(photo)
    except Exception as error:  # Whatever is wrong with one file must not hold up the others on every run.
        line: Line = {"path": str(path), "verdict": fusion.ERROR, "score": None, "map": None, "cues": {}}
        return output.record(folder, line | {"error": _explain(error, path)})
    relative = folder.relative_to(output.root).as_posix()
    line = {
        "path": str(path),
        "verdict": result.verdict,
        "score": result.score,
        "kind": result.kind,
        "map": f"{relative}/{pictures.MAP}",
        "page": f"{relative}/page.html",
        "cues": result.cues,
        "sha256": sha256,
        "width": result.map.shape[1],
        "height": result.map.shape[0],
        "metadata": photo.metadata,
        "thresholds": dataclasses.asdict(scanner.thresholds),
        "models": scanner.versions,
    }
    pictures.write_pictures(folder, photo, result)
    storage.write_whole(folder / "page.html", pages.photo_page(line))
    return output.record(folder, line)


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, MemoryError):
        return f"{path} is too large for the free memory. Crop it or scale it down."
    if isinstance(error, images.ImageError) or (isinstance(error, OSError) and error.filename):
        return explain(error)
    return f"{path} could not be analysed ({type(error).__name__}: {error})."


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
