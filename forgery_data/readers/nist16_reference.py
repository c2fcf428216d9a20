"""NIST16's reference table, which alone says which mask belongs to which photo."""

import csv
import dataclasses
import itertools
from pathlib import Path

from forgery_core.errors import UserError

_REQUIRED = ("ProbeFileName", "ProbeMaskFileName", "IsTarget", "BaseFileName")
_KINDS = {
    "IsManipulationTypeRemoval": "removal",
    "IsManipulationTypeSplice": "splice",
    "IsManipulationTypeCopyClone": "copy-move",
}
_CONTROL = "CorrespondingControlFileName"
_SPELLINGS = {name.lower(): name for name in (*_REQUIRED, *_KINDS, _CONTROL)}
_SEPARATORS = "|,;\t"  # NIST's, then those that spreadsheets save.
_WAY_OUT = "Restore the file from NIST's archive."


@dataclasses.dataclass(frozen=True)
class Probe:
    """One row. Paths are relative to the dataset's folder."""

    photo: str
    is_target: bool
    mask: str
    base: str
    control: str  # An unedited shot of the same scene, if there is one.
    kind: str


def read_probes(table: Path) -> list[Probe]:
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines()
        header_line, separator = _find_header(table, lines)
        header, *rows = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True)
    except (OSError, UnicodeError, csv.Error) as error:
        raise UserError(f"{table} cannot be read as a UTF-8 table: {error}. {_WAY_OUT}") from error
    probes: dict[str, Probe] = {}
    for number, cells in enumerate(rows, start=header_line + 2):
        row = {_column(name): cell.strip() for name, cell in zip(header, cells, strict=False)}
        if any(row.values()):
            probe = _probe(row, f"{table}, line {number}")
            if probes.setdefault(probe.photo, probe) != probe:
                raise UserError(
                    f"{table}, line {number}: {probe.photo} is listed twice, differently. {_WAY_OUT}"
                )
    return list(probes.values())


def _find_header(table: Path, lines: list[str]) -> tuple[int, str]:
    for (number, line), separator in itertools.product(enumerate(lines), _SEPARATORS):
        if set(map(_column, line.split(separator))).issuperset(_REQUIRED):
            return number, separator
    raise UserError(f"{table} has no header with the columns {', '.join(_REQUIRED)}. {_WAY_OUT}")


def _column(written: str) -> str:
    """NIST's spelling of a column that is used here, or else nothing."""
    return _SPELLINGS.get(written.strip('" ').lower(), "")


def _probe(row: dict[str, str], place: str) -> Probe:
    target = row.get("IsTarget", "")
    if target.upper() not in ("Y", "N"):
        raise UserError(f"{place}: IsTarget is {target!r}, not Y or N. {_WAY_OUT}")
    is_target = target.upper() == "Y"
    for column in _REQUIRED if is_target else ("ProbeFileName",):
        if not row.get(column):
            raise UserError(f"{place}: {column} is empty. {_WAY_OUT}")
    return Probe(
        photo=row["ProbeFileName"],
        is_target=is_target,
        mask=row.get("ProbeMaskFileName", ""),
        base=row.get("BaseFileName", ""),
        control=row.get(_CONTROL, ""),
        kind=next((kind for column, kind in _KINDS.items() if row.get(column, "").upper() == "Y"), "forged"),
    )
