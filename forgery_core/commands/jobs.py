"""One run over files and folders of photos, for every command. It streams, resumes and runs in parallel."""

import abc
import collections
import concurrent.futures
import contextlib
import dataclasses
import errno
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import ClassVar, Protocol

from tqdm import tqdm

from forgery_core import images
from forgery_core.commands.outcome import Outcome
from forgery_core.commands.resuming import EarlierFiles, Key, Line, Locator, fate_of
from forgery_core.commands.search import Entry, Search, unreadable
from forgery_core.errors import UserError, explain, require_at_least
from forgery_core.images import levels
from forgery_core.runtime import storage
from forgery_core.runtime.resources import MemoryBudget, available_cpus, available_memory

_USABLE_MEMORY = 0.8
_DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


class Store(Protocol):
    """A line for each page of each file. Several threads use it at once."""

    root: Path

    def lines(self) -> Iterator[Line]: ...

    def read(self, key: Key) -> Line | None: ...

    def write(self, line: Line, replaced: Line | None) -> None:
        """`replaced` goes, with whatever pictures only it had, once `line` is stored."""

    def remove(self, line: Line) -> None: ...


class RefusedError(UserError):
    """A file that this run will not take, although nothing is wrong with it."""


@dataclasses.dataclass(frozen=True)
class Page:
    """`index` counts from 0, and `described` is what the page's line says about its file."""

    entry: Entry
    header: images.Header
    index: int
    described: Line

    def line(self, photo: images.Photo, result: Line) -> Line:
        frames = {"frame": 1, "frames": photo.frames} if photo.frames > 1 else {}
        return {"path": self.described["path"], **result, **self.described, **frames}


class FolderJob(abc.ABC):
    """A command says how a page gets its result, and whether an earlier one still holds.

    Each file ends as done, unchanged, failed or left out. A result is replaced only by a whole new one, and
    is removed only if its file was deleted from a folder that is searched, or on request.
    """

    verb: ClassVar[str]
    """As in "Scanned"."""
    bytes_per_photo: ClassVar[int]
    bytes_per_pixel: ClassVar[int]
    error_fields: ClassVar[Line] = {}
    fewest_workers = 2
    """By default. Even on one core, a second thread reads and writes while the first computes."""

    def __init__(self, search: Search, store: Store) -> None:
        self.search, self.store = search, store
        self.locator = Locator(store.root, search.folders)

    @abc.abstractmethod
    def process(self, page: Page, earlier: Line | None) -> None:
        """Stores the page's line in place of `earlier`. If it raises, it has changed nothing."""

    @abc.abstractmethod
    def confirm(self, page: Page, earlier: Line) -> Line | None:
        """The result of the same contents, if its models are this run's and its pictures are whole."""

    def describe(self, entry: Entry) -> Line:
        return self.locator.describe(entry.path)

    def progressed(self) -> None:  # noqa: B027
        """Called in the main thread after each file."""

    def run(
        self, *, workers: int = 0, prune: bool = False, takes: Callable[[Entry], bool] = lambda _: True
    ) -> Outcome:
        """Goes through the files.

        Args:
            workers: The most photos in flight, as far as memory allows. 0 fills the cores and the batches.
            prune: Whether to remove the results of all files that were not given.
            takes: Which entries are this shard's.
        """
        require_at_least("--workers", workers, 0)
        workers = workers or max(self.fewest_workers, available_cpus())
        self._earlier, self._stopping = EarlierFiles(self.store.lines(), self.locator), threading.Event()
        self._memory = MemoryBudget(int(_USABLE_MEMORY * available_memory()))
        self._unsearched: set[Path] = set()
        counts, errors, left_out = collections.Counter[str](), [], []
        interval = 0.2 if sys.stderr.isatty() else 30
        with (
            tqdm(unit="file", smoothing=0.05, mininterval=interval, leave=False) as bar,
            concurrent.futures.ThreadPoolExecutor(workers + 1) as pool,
        ):
            try:
                pool.submit(self._count, takes, bar)
                for entry, state in self._states(pool, workers, self._entries(takes)):
                    counts[state] += 1
                    if entry.error:
                        errors.append(entry.error)
                        kept = " Its earlier result is kept." if state == "kept" else ""
                        tqdm.write(f"Failed: {entry.error}{kept}", file=sys.stderr)
                    elif entry.left_out:
                        left_out.append(self.locator.describe(entry.path) | {"reason": entry.left_out})
                    bar.update()
                    self.progressed()
            finally:
                self._stopping.set()
        fates = self._tidy(prune)
        outcome = Outcome(
            self.verb,
            done=counts["done"],
            unchanged=counts["unchanged"],
            kept=counts["kept"],
            errors=tuple(errors),
            omissions=tuple(sorted(left_out, key=lambda line: line["path"])),
            older=fates["older"] + fates["stranded"],
            removed=fates["removed"],
        )
        why = f"{fates['stranded']} lay in folders that are now empty: mount the disk, or delete the folders."
        return outcome.noting(why) if fates["stranded"] else outcome

    def _count(self, takes: Callable[[Entry], bool], bar: tqdm) -> None:
        """Beside the work, since listing a large tree can take minutes."""
        bar.total = sum(map(takes, itertools.takewhile(lambda _: not self._stopping.is_set(), self.search)))

    def _entries(self, takes: Callable[[Entry], bool]) -> Iterator[Entry]:
        for entry in self.search:
            if entry.error:
                self._unsearched.add(entry.path)
            if takes(entry):
                yield entry
            else:
                self._earlier.claim(self.describe(entry))

    def _states(
        self, pool: concurrent.futures.Executor, workers: int, entries: Iterable[Entry]
    ) -> Iterator[tuple[Entry, str]]:
        """In the order in which they finish."""
        flying, postponed = set[concurrent.futures.Future[tuple[Entry, str]]](), []
        entries = iter(entries)
        while True:
            for entry in itertools.islice(entries, workers - len(flying)):
                flying.add(pool.submit(self._visit, entry, may_postpone=True))
            if not flying:
                break
            finished, flying = concurrent.futures.wait(flying, return_when=concurrent.futures.FIRST_COMPLETED)
            for entry, state in (future.result() for future in finished):
                if state == "postponed":
                    postponed.append(entry)
                else:
                    yield entry, state
        # If the system kills the job for its memory, it has by then done all the photos that fit.
        for entry in postponed:
            yield self._visit(entry, may_postpone=False)

    def _visit(self, entry: Entry, *, may_postpone: bool) -> tuple[Entry, str]:
        if (entry := entry.recognized()).left_out:
            return entry, "left out"
        described, header = self.describe(entry), None
        trouble: Exception = RefusedError(entry.error)
        if not entry.error:
            try:
                # Before decoding, so that a file that changes meanwhile is done again next time.
                described["sha256"] = storage.sha256(entry.path)
                header = images.read_header(entry.path)
            except OSError as error:
                trouble = RefusedError(unreadable(entry.path, error))
            except Exception as error:
                trouble = error
        need = self.bytes_per_photo + self.bytes_per_pixel * (header.height * header.width if header else 0)
        if header and may_postpone and need > self._memory.total:
            return entry, "postponed"

        file = self._earlier.claim(described)
        earlier = {key[1]: line for key in (file.keys() if file else ()) if (line := self.store.read(key))}
        if header is None:
            steps = [self._fail(described, trouble, list(earlier.values()))]
        else:
            with self._memory.reserved(need):
                steps = [
                    self._do(page, earlier.pop(page.index + 1, None))
                    for page in self._pages(entry, header, described)
                ]
            # A file that was cut short seems to have fewer pages.
            if not self._stopping.is_set() and not any(error for _, error in steps):
                for surplus in earlier.values():
                    self.store.remove(surplus)
        states = {state for state, _ in steps}
        entry = dataclasses.replace(entry, error=next((error for _, error in steps if error), None))
        return entry, next((state for state in ("kept", "failed", "done") if state in states), "unchanged")

    def _pages(self, entry: Entry, header: images.Header, described: Line) -> Iterator[Page]:
        for index in range(header.pages):
            if not self._stopping.is_set():
                which = {"page_number": index + 1, "pages": header.pages} if header.pages > 1 else {}
                yield Page(entry, header, index, described | which)

    def _do(self, page: Page, earlier: Line | None) -> tuple[str, str | None]:
        try:
            same = earlier and "error" not in earlier and earlier.get("sha256") == page.described["sha256"]
            if earlier and same and (line := self.confirm(page, earlier)):
                line = {key: value for key, value in line.items() if key != "kept"} | page.described
                if line != {"place": line["place"]} | earlier:
                    self.store.write(line, earlier)
                return "unchanged", None
            self.process(page, earlier)
        except Exception as error:  # One file must not hold up the others on every run.
            return self._fail(page.described, error, [earlier] if earlier else [])
        return "done", None

    def _fail(self, described: Line, error: Exception, earlier: list[Line]) -> tuple[str, str | None]:
        message = _explain(error, described)
        if "page_number" in described:
            message = f"Page {described['page_number']}: {message}"
        kept = [
            line for line in earlier if "error" not in line and not self._is_disproved(line, described, error)
        ]
        for line in kept:
            self.store.write(line | {"kept": message}, line)
        if kept:
            return "kept", message
        for line in earlier:
            self.store.remove(line)
        self.store.write(
            {"path": described["path"], **self.error_fields, "error": message, **described}, None
        )
        return "failed", message

    def _is_disproved(self, line: Line, described: Line, error: Exception) -> bool:
        """The first release gave results for some files that cannot be decoded, such as half a JPEG."""
        if (
            "place" in line
            or not isinstance(error, images.ImageError)
            or getattr(error.__cause__, "errno", None)
        ):
            return False
        if "sha256" in line:
            return line["sha256"] == described.get("sha256")
        with contextlib.suppress(OSError):  # Its predictions have no hash, so the dates must tell.
            return Path(described["path"]).stat().st_mtime < (self.store.root / line["map"]).stat().st_mtime
        return False

    def _tidy(self, prune: bool) -> collections.Counter[str]:
        """Deals with the earlier files that this run did not meet, and counts their fates."""
        fates = collections.Counter[str]()
        for file in self._earlier:
            path = self.locator.locate(file.path, file.origin, file.place)
            if path is None:
                fate = "removed" if prune else "older"
            elif not self._unsearched.isdisjoint(path.parents):
                fate = "older"
            else:
                fate = "removed" if prune or not file.has_result else fate_of(path)
            lines = [line for key in file.keys() if (line := self.store.read(key))]  # noqa: SIM118
            for line in lines if fate == "removed" else ():
                self.store.remove(line)
            fates[fate] += bool(lines) and (file.has_result or fate != "removed")
        return fates


def _explain(error: Exception, described: Line) -> str:
    """Raises the error again if no other file would fare better."""
    path = described["path"]
    if isinstance(error, images.ImageError | RefusedError):
        return str(error)
    if isinstance(error, levels.InvalidMapError):
        return f"{path}: {error}"
    if isinstance(error, UserError) or getattr(error, "errno", None) in _DISK_TROUBLE:
        raise error
    if isinstance(error, MemoryError):
        return f"{path} is too large for the free memory. Crop it or scale it down."
    if isinstance(error, OSError) and error.filename:
        return f"{path} got no result. {explain(error)}"
    return f"{path} could not be analysed ({type(error).__name__}: {error})."
