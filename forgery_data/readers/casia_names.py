"""What CASIA's file names say. Copies spell them differently, so only the parts that never vary count."""

import dataclasses
import re
from pathlib import PurePath

_FORGERY = re.compile(
    r"(?P<prefix>sp|tp)_[a-z]_[a-z]{3}_(?P<shape>[a-z])(?:_[a-z])?"
    r"_(?P<category>[a-z]{3})(?P<number>\d+)_[a-z]{3}\d+[_.](?P<serial>\d+)(?P<mask>_gt\d?)?",
    re.IGNORECASE,
)
_AUTHENTIC = re.compile(r"au_(?P<category>[a-z]{3})_(?P<number>\d{4,5})", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class CasiaName:
    version: int
    role: str  # "forgery", "mask" or "authentic".
    key: str  # The same for a forgery and its mask, in original and corrected names.
    host: str  # The same in both versions. Reliable in masks' names, which are the corrected ones.


def parse(path: PurePath) -> CasiaName | None:
    if match := _AUTHENTIC.fullmatch(path.stem):
        return CasiaName(1 if len(match["number"]) == 4 else 2, "authentic", _host(match), _host(match))
    if match := _FORGERY.fullmatch(path.stem):
        version = 1 if match["prefix"].lower() == "sp" else 2
        # Version 1's texture forgeries count from 1 again for each of three shapes.
        shape = match["shape"].upper()
        series = shape if version == 1 and match["category"].lower() == "txt" and shape != "A" else ""
        return CasiaName(
            version, "mask" if match["mask"] else "forgery", series + match["serial"], _host(match)
        )
    return None


def _host(match: re.Match[str]) -> str:
    return f"{match['category'].lower()}{int(match['number']):05d}"
