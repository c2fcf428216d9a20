"""What went into a dataset, what was repaired or left out, and what leaks between its splits."""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Callable

from forgery_data.source import Finding, Sample, Split

_NAMED_IN_A_NOTE = 3


@dataclasses.dataclass(frozen=True)
class Row:
    """A sample without its pixels."""

    name: str
    split: Split
    host: str
    kind: str
    forged_fraction: float
    digest: str

    @property
    def forged(self) -> bool:
        return self.forged_fraction > 0


@dataclasses.dataclass
class Inventory:
    rows: list[Row] = dataclasses.field(default_factory=list)
    repairs: list[Finding] = dataclasses.field(default_factory=list)
    exclusions: list[Finding] = dataclasses.field(default_factory=list)

    def add(self, split: Split, item: Sample | Finding) -> None:
        if isinstance(item, Finding):
            self.exclusions.append(item)
            return
        fraction = 0.0 if item.mask is None else float(item.mask.mean())
        digest = hashlib.sha256(item.encoded_image).hexdigest()
        self.rows.append(Row(item.name, split, item.host, item.kind, fraction, digest))
        if item.repair:
            self.repairs.append(Finding(item.name, item.repair))

    def shared_hosts(self) -> dict[str, list[Row]]:
        return self._across_splits(lambda row: row.host)

    def identical_files(self) -> dict[str, list[Row]]:
        return self._across_splits(lambda row: row.digest)

    def notes(self) -> list[str]:
        """What a result on this dataset must disclose."""
        notes = findings_notes("Left out as unusable", self.exclusions)
        if self.repairs:
            notes.append(f"Repaired masks: {len(self.repairs)}, which the audit lists.")
        seen = {row.host for row in self.rows if row.split != "test"}
        tested = [row for row in self.rows if row.split == "test" and row.forged]
        if leaked := sum(row.host in seen for row in tested):
            notes.append(
                f"{leaked} of {len(tested)} test forgeries share a host photo with training or validation."
            )
        if identical := self.identical_files():
            notes.append(f"Files that occur, byte for byte, in more than one split: {len(identical)}.")
        return notes

    def _across_splits(self, key: Callable[[Row], str]) -> dict[str, list[Row]]:
        groups = defaultdict(list)
        for row in self.rows:
            groups[key(row)].append(row)
        return {name: rows for name, rows in sorted(groups.items()) if len({row.split for row in rows}) > 1}


def findings_notes(heading: str, findings: list[Finding], rest: str = ", which the audit lists") -> list[str]:
    """A note that names the first few findings, or no note if there are none."""
    if not findings:
        return []
    named = "; ".join(f"{finding.file} ({finding.reason})" for finding in findings[:_NAMED_IN_A_NOTE])
    unnamed = len(findings) - _NAMED_IN_A_NOTE
    return [f"{heading}: {named}" + (f"; and {unnamed} more{rest}." if unnamed > 0 else ".")]
