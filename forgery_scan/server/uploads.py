"""Uploaded photos wait on disk, and one thread scans them as the command would, a few at a time.

Only their results are kept, since the photos' own metadata does not belong in a folder that gets shared.
"""

import concurrent.futures
import dataclasses
import itertools
import json
import logging
import re
import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from forgery_core.commands.resuming import Line, origin_of, short_hash
from forgery_core.errors import UserError
from forgery_core.runtime import storage
from forgery_core.runtime.resources import available_cpus
from forgery_scan.collection.job import MOST_MEGAPIXELS, scan_files
from forgery_scan.collection.output import LISTING, OutputFolder
from forgery_scan.fusion import suspect_first
from forgery_scan.report.index import Index
from forgery_scan.scanner import Scanner

_INCOMING, _LOCK = ".incoming", ".serving"
_LONGEST_NAME = 200


class StoppedError(UserError):
    """The server is shutting down."""


@dataclasses.dataclass(frozen=True)
class Upload:
    name: str
    """As the browser gave it. It is only ever shown, and never names a file."""
    stream: IO[bytes]


@dataclasses.dataclass(frozen=True)
class _Ticket:
    photo: Path
    original: Path | None
    line: concurrent.futures.Future[Line] = dataclasses.field(default_factory=concurrent.futures.Future)


class UploadQueue:
    """Scans within a `with` block. Raises a `UserError` if another has the same folder.

    Attributes:
        index: The report's, as of the last scan.
    """

    def __init__(
        self, scanner: Scanner, root: Path, megapixels: float = MOST_MEGAPIXELS, workers: int = 0
    ) -> None:
        self.output, self._incoming = _Output(root), root.absolute() / _INCOMING
        self._scanner, self._megapixels = scanner, megapixels
        self._workers = workers or max(scanner.callers, available_cpus())
        self._tickets: dict[Path, _Ticket] = {}
        self._changed, self._is_stopping = threading.Condition(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._lock = filelock.FileLock(root / _LOCK, blocking=False)

    def __enter__(self) -> "UploadQueue":
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise UserError(f"{self.output.root} is already being served. Choose another --out.") from None
        self.output.start()
        self.index = self.output.rebuild()
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(0o700)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        try:
            self._thread.join()
        finally:
            shutil.rmtree(self._incoming, ignore_errors=True)
            self._lock.release()

    def stop(self) -> None:
        """Lets the photos that have been begun finish, and turns away the rest."""
        with self._changed:
            self._is_stopping = True
            self._changed.notify()

    def scan(self, photo: Upload, original: Upload | None = None) -> Line:
        """Waits its turn. Of a file with several pages, it gives the line of the most suspicious."""
        uploads = [photo, original] if original else [photo]
        names = [_shown(upload.name) for upload in uploads]
        with tempfile.TemporaryDirectory(dir=self._incoming) as folder:
            drafts = [Path(folder, str(number)) for number in range(len(uploads))]
            for upload, draft in zip(uploads, drafts, strict=True):
                with draft.open("wb") as file:
                    shutil.copyfileobj(upload.stream, file)
            # A result belongs to its file's path. So the same upload finds its result again, and another
            # photo of the same name does not replace it.
            key = short_hash(json.dumps([names, *map(storage.sha256, drafts)]).encode())
            paths = [self._incoming / f"{key}-{draft.name}" for draft in drafts]
            with self._changed:
                if self._is_stopping:
                    raise StoppedError("The server is stopping.")
                if not (ticket := self._tickets.get(paths[0])):
                    for draft, path, name in zip(drafts, paths, names, strict=True):
                        draft.rename(path)
                        self.output.names[path] = name
                    ticket = self._tickets[paths[0]] = _Ticket(paths[0], paths[1] if original else None)
                    self._changed.notify()
        return ticket.line.result()

    def _work(self) -> None:
        try:  # Compiles the networks while the user looks for a photo.
            self._scanner(np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8))
        except Exception:  # The first upload will get the same error, and show it.
            logging.getLogger(__name__).debug("Could not warm up", exc_info=True)
        while batch := self._next_batch():
            try:
                outcomes: list[Line | Exception] = [*self._scan(batch)]
            except Exception as error:  # Such as a full disk. Later uploads may fare better.
                is_worded = isinstance(error, UserError)
                outcomes = [UserError(self.output.renamed(str(error))) if is_worded else error] * len(batch)
            for ticket, outcome in zip(batch, outcomes, strict=True):
                self._finish(ticket, outcome)
        for ticket in list(self._tickets.values()):
            self._finish(ticket, StoppedError("The server stopped before it came to this photo."))

    def _next_batch(self) -> list[_Ticket]:
        with self._changed:
            self._changed.wait_for(lambda: self._tickets or self._is_stopping)
            waiting = [] if self._is_stopping else list(self._tickets.values())[: self._workers]
            return list(itertools.takewhile(lambda ticket: ticket.original == waiting[0].original, waiting))

    def _scan(self, batch: list[_Ticket]) -> list[Line]:
        photos = [ticket.photo for ticket in batch]
        outcome, self.index = scan_files(
            self._scanner,
            photos,
            self.output,
            self._megapixels,
            workers=self._workers,
            original=batch[0].original,
        )
        lines = [self.output.line_of(photo) for photo in photos]
        if batch[0].original and not all("error" in line or "comparison" in line for line in lines):
            raise UserError(" ".join(outcome.errors))
        return lines

    def _finish(self, ticket: _Ticket, outcome: Line | Exception) -> None:
        with self._changed:
            del self._tickets[ticket.photo]
            for path in filter(None, (ticket.photo, ticket.original)):
                path.unlink(missing_ok=True)
                del self.output.names[path]
        if isinstance(outcome, Exception):
            ticket.line.set_exception(outcome)
        else:
            ticket.line.set_result(outcome)


class _Output(OutputFolder):
    """Its lines call each upload by its own `names`, not by where it waited."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.names: dict[Path, str] = {}

    def renamed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.renamed(each) for key, each in value.items()}
        if isinstance(value, str) and _INCOMING in value:
            for path, name in self.names.copy().items():
                value = value.replace(str(path), name)
        return value

    def line_of(self, photo: Path) -> Line:
        """From the listing, which also names the photo's other versions."""
        origin = f'"origin": "{origin_of(photo)}"'.encode()
        with (self.root / LISTING).open("rb") as listing:
            lines = [json.loads(text) for text in listing if origin in text]
        judged = [line for line in lines if "error" not in line]
        return min(judged, key=lambda line: suspect_first(line["verdict"], line["score"]), default=lines[0])

    def write(self, line: Line, replaced: Line | None, files: Mapping[str, bytes] | None = None) -> None:
        super().write(self.renamed(line), replaced, files)

    def rebuild(self, summary: str = "") -> Index:
        """Without the summary, which would speak of the last few uploads as if they were the collection."""
        return super().rebuild()


def _shown(name: str) -> str:
    last = re.split(r"[\\/]", name)[-1]
    return "".join(filter(str.isprintable, " ".join(last.split())))[-_LONGEST_NAME:].strip(". ") or "photo"
