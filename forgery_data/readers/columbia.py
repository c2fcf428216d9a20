"""Columbia's uncompressed splices (Hsu and Chang, ICME 2006)."""

import re
from collections.abc import Callable
from pathlib import Path

from forgery_core.images import find_images
from forgery_data.catalog import Catalog, Entry
from forgery_data.mask_rules import GreenIsForged
from forgery_data.readers.download import Download, partial_notes
from forgery_data.readers.pairing import index, pair
from forgery_data.readers.shared_pixels import group_by_shared_pixels
from forgery_data.source import Remarks, Split
from forgery_data.splits import side_by_chance, sides_by_count

DOWNLOAD = Download(
    title="Columbia",
    obtain="https://www.ee.columbia.edu/ln/dvmm/downloads/authsplcuncmp/",
    layout=(
        "Columbia/4cam_splc/*.tif",
        "Columbia/4cam_splc/edgemask/*_edgemask.jpg",
        "Columbia/4cam_auth/*.tif",
    ),
    folder_name="columbia|4cam_",
    landmarks=(),
)
PROTOCOLS = {
    "default": "Columbia, split by host photo: 25% test, and 15% of the hosts for validation.",
    "paper": "Columbia, 135/45 by image as in the MSED paper, with 20 of the 135 for validation. "
    "The 45 are a seeded draw, not the authors' own, and hosts are shared between splits.",
}

_CAMERA_PAIRS = (
    "canong3_canonxt",
    "canong3_kodakdcs330",
    "canong3_nikond70",
    "canonxt_kodakdcs330",
    "nikond70_canonxt",
    "nikond70_kodakdcs330",
)
SPLICE_NAMES = [f"{cameras}_sub_{number:02d}" for cameras in _CAMERA_PAIRS for number in range(1, 31)]

_SPLICE = r"([a-z]\w+_[a-z]\w+_sub_\d+)"
_AUTHENTIC = r"([a-z]\w+_\d+_sub_\d+)"


def read(manual_dir: Path, protocol: str) -> Catalog:
    files = [path for folder in DOWNLOAD.folders(manual_dir) for path in find_images(folder)]
    remarks = Remarks()
    photos = index(files, _named(_SPLICE), remarks.orphans)
    splices = pair(photos, index(files, _named(f"{_SPLICE}_edgemask"), remarks.orphans), remarks.orphans)
    if not splices:
        raise DOWNLOAD.missing(manual_dir)
    # Authentic photos have red and green masks too, which mark an object and not an edit.
    authentic = index(files, _named(_AUTHENTIC), remarks.orphans)
    remarks.notes += partial_notes(
        "Columbia", forgeries=(len(splices), 180), authentic_photos=(len(authentic), 183)
    )

    pairs: dict[str, tuple[Path, Path | None]] = {name: (photo, None) for name, photo in authentic.items()}
    pairs |= splices
    hosts = group_by_shared_pixels({name: photo for name, (photo, _) in pairs.items()})
    by_image = paper_sides() if protocol == "paper" else {}
    entries = []
    for name, (photo, mask) in pairs.items():
        side = by_image.get(name) or host_side(hosts[name])
        entries.append(Entry(photo.name, photo, mask, hosts[name], side, "splice", GreenIsForged()))
    return Catalog(entries, remarks)


def host_side(host: str) -> Split:
    return side_by_chance("columbia", host, validation=0.15, test=0.25)


def paper_sides() -> dict[str, Split]:
    return sides_by_count("columbia-paper", SPLICE_NAMES, validation=20, test=45)


def _named(pattern: str) -> Callable[[Path], str | None]:
    def key(path: Path) -> str | None:
        match = re.fullmatch(pattern, path.stem.lower())
        return match[1] if match else None

    return key
