"""Scans files into an output folder, and joins such folders."""

import dataclasses
import datetime
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from forgery_core.commands.jobs import FolderJob, Page, RefusedError
from forgery_core.commands.outcome import Outcome, counted
from forgery_core.commands.resuming import Key, Line
from forgery_core.commands.search import Entry, Search
from forgery_core.errors import UserError
from forgery_data import splits
from forgery_scan import fusion
from forgery_scan.collection.case import check_case_path, write_case
from forgery_scan.collection.comparing import Comparer, Original, forget_departed
from forgery_scan.collection.output import OutputFolder
from forgery_scan.photo import Photo
from forgery_scan.provenance import reading
from forgery_scan.report import pictures
from forgery_scan.report.findings import findings_of
from forgery_scan.report.index import Index
from forgery_scan.scanner import Scanner

MOST_MEGAPIXELS = 120

_SECONDS_BETWEEN_INDEXES, _MOST_TIME_INDEXING = 30, 0.02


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

    def takes(self, entry: Entry) -> bool:
        """By the name alone, so that workers agree even while the collection grows."""
        return int(splits.draw("shard", str(entry.name)) * self.count) == self.index


def scan_files(
    scanner: Scanner,
    inputs: Search | Sequence[Path],
    output: OutputFolder,
    megapixels: float = MOST_MEGAPIXELS,
    *,
    shard: Shard = Shard(),
    workers: int = 0,
    prune: bool = False,
    original: Path | None = None,
    compare_versions: bool = False,
    case: Path | None = None,
) -> tuple[Outcome, Index]:
    """Skips a file whose contents, cues and models are those of its record.

    Args:
        original: A file to compare each of these photos with.
        compare_versions: Whether to compare those that are versions of one photo with each other.
        case: Where to write a case file of these photos alone.

    Returns:
        What became of the files given, and the index, which also has earlier runs' and other shards' files.
    """
    search = inputs if isinstance(inputs, Search) else Search(inputs, output.exclude)
    suspected = Original.read(original, megapixels) if original else None
    if case:
        check_case_path(case)
    damaged = output.start()
    job, summary = _ScanJob(search, output, scanner, megapixels, shard), "The last scan did not finish."

    def still_left_out(line: Line) -> bool:
        path = job.locator.locate(line["path"], line["origin"], line["place"])
        return not prune if path is None else shard.count > 1 and os.path.lexists(path)

    try:
        outcome = job.run(workers=workers, prune=prune, takes=shard.takes)
        output.update_omissions(outcome.omissions, still_left_out)
        if suspected or compare_versions:
            comparer = Comparer(output, job.met())
            if suspected:
                comparer.with_original(suspected)
            else:
                comparer.among(output.rebuild("Versions are being compared, or that was stopped.").groups)
            errors = (*outcome.errors, *comparer.errors)
            outcome = dataclasses.replace(outcome, errors=errors).noting(comparer.summary(), *comparer.errors)
        if outcome.older:
            outcome = outcome.noting("Whoever gets the report sees those too; --prune removes them.")
        if damaged:
            outcome = outcome.noting(f"Dropped {counted(damaged, 'damaged record')}.")
        summary = "" if shard.count > 1 else f"The last scan: {outcome.summary()}"
    finally:
        index = output.rebuild(summary)
    if forget_departed(output, index.rows):
        index = output.rebuild(summary)
    if case:
        folders = {
            output.folder_of(line).relative_to(output.root).as_posix()
            for line in map(output.read, job.met())
            if line
        }
        write_case(case, output, index.only(folders, outcome.omissions))
    return outcome, index


def merge(others: Sequence[Path], output: OutputFolder) -> tuple[int, Index]:
    """Returns how many results were too damaged to take, and the index."""
    damaged = output.start()
    try:
        damaged += sum(map(output.absorb, others))
    finally:
        index = output.rebuild()
    return damaged, index


class _ScanJob(FolderJob):
    verb, bytes_per_photo, bytes_per_pixel = "Scanned", 400_000_000, 100
    error_fields: ClassVar[Line] = {
        "verdict": fusion.ERROR,
        "score": None,
        "map": None,
        "cues": {},
        "provenance": {"declares": None},
    }

    def __init__(
        self, search: Search, output: OutputFolder, scanner: Scanner, megapixels: float, shard: Shard
    ) -> None:
        super().__init__(search, output)
        self._output, self._scanner, self._megapixels = output, scanner, megapixels
        self._shard, self._paths, self._due = shard, dict[str, Path](), 0.0
        self.fewest_workers = scanner.callers
        self.progressed()

    def describe(self, entry: Entry) -> Line:
        described = super().describe(entry)
        if self._shard.takes(entry):
            self._paths[described["origin"]] = entry.path
        return described

    def met(self) -> dict[Key, Path]:
        """The file of each line that this run was given."""
        return {key: self._paths[key[0]] for key in self._output.keys() if key[0] in self._paths}  # noqa: SIM118

    def progressed(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self._output.rebuild("A scan is under way, or was stopped.")
            self._due = start + max(
                _SECONDS_BETWEEN_INDEXES, (time.monotonic() - start) / _MOST_TIME_INDEXING
            )

    def confirm(self, page: Page, earlier: Line) -> Line | None:
        if _models(earlier["models"]) != _models(self._scanner.versions) or not self._output.is_whole(
            earlier
        ):
            return None
        if "place" in earlier and reading.is_current(earlier.get("provenance"), self._scanner.trust_list):
            return earlier
        photo = self._read(page)
        earlier = earlier | {"provenance": self._provenance(page, photo)}
        if "place" in earlier:
            return earlier
        # The first release decoded some files to other pixels, which its preview gives away.
        return page.line(photo, earlier) if pictures.shows(self._output.folder_of(earlier), photo) else None

    def process(self, page: Page, earlier: Line | None) -> None:
        result = self._scanner(photo := self._read(page))
        thresholds, regions = self._scanner.thresholds, findings_of(result)
        line = {
            "verdict": result.verdict,
            "calibrated": result.calibrated,
            "score": result.score,
            "kind": result.kind,
            "basis": result.basis and dataclasses.asdict(result.basis),
            "panels": result.panels,
            "regions": regions,
            "cues": result.cues,
            "width": result.map.shape[1],
            "height": result.map.shape[0],
            "metadata": photo.metadata,
            "provenance": self._provenance(page, photo),
            "thresholds": thresholds and dataclasses.asdict(thresholds),
            "models": self._scanner.versions,
            "scanned_on": datetime.datetime.now(datetime.UTC).date().isoformat(),
        }
        self._output.write(page.line(photo, line), earlier, pictures.of_result(photo, result, regions))

    def _provenance(self, page: Page, photo: Photo) -> Line:
        return reading.as_json(reading.gather(page.entry.path, photo.file_metadata, self._scanner.trust_list))

    def _read(self, page: Page) -> Photo:
        if page.header.height * page.header.width > 1e6 * self._megapixels:
            raise RefusedError(
                f"{page.entry.path} is over the limit on megapixels. --max-megapixels raises it."
            )
        return Photo.of(page.entry.path, page.index)


def _models(versions: Mapping[str, str]) -> dict[str, str]:
    """Cues and fusions have versions of their own, so an upgrade alone changes no result."""
    return {name: version for name, version in versions.items() if name != "forgery-jax"}
