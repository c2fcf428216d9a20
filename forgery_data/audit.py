"""What a dataset really holds: counts, orphans, repairs, exclusions and leaks."""

import collections
import dataclasses
import json
from pathlib import Path
from typing import Any

import tqdm
from PIL import Image

from forgery_core.errors import UserError
from forgery_data import contact_sheet
from forgery_data.audit_text import render
from forgery_data.inventory import Inventory, Row
from forgery_data.locations import manual_root
from forgery_data.registry import open_source
from forgery_data.source import SPLITS, Sample, Source
from forgery_data.spec import DataSpec
from forgery_data.splits import draw

_REPAIRS_SHOWN = 2 * contact_sheet.COLUMNS


def audit(spec: DataSpec, *, manual_dir: str | None, output: Path, data_dir: str | None = None) -> str:
    """Checks every file as preparation would, and returns the report to print.

    Writes `audit.json` and `contact_sheet.png` in `output`. Nothing is prepared: `data_dir` only tells
    where TFDS's manual folder is.
    """
    source = open_source(spec, manual_root(manual_dir, data_dir))
    try:
        output.mkdir(parents=True, exist_ok=True)
        inventory, sheet = _inspect(source)
        report = _report(spec, source, inventory)
        (output / "audit.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        sheet.save(output / "contact_sheet.png")
    except OSError as error:
        raise UserError(
            f"The audit cannot be written to {output}: {error}. Choose a writable folder."
        ) from error
    return f"{render(report)}\n\nWrote audit.json and contact_sheet.png in {output}"


def _inspect(source: Source) -> tuple[Inventory, Image.Image]:
    inventory = Inventory()
    sections: dict[str, list[Image.Image]] = {}
    repaired: list[Image.Image] = []
    with tqdm.tqdm(desc="Auditing", total=len(source), leave=False, disable=None) as progress:
        for split in SPLITS:
            # A seeded draw, since the first names of a dataset tend to be alike.
            shown: list[Sample] = []
            for item in source.samples(split):
                inventory.add(split, item)
                progress.update()
                if isinstance(item, Sample) and item.mask is not None:
                    shown = sorted([*shown, item], key=lambda sample: draw("sheet", sample.name))
                    del shown[contact_sheet.COLUMNS :]
                    if item.repair and len(repaired) < _REPAIRS_SHOWN:
                        repaired.append(contact_sheet.tile(item))
            sections[split] = [contact_sheet.tile(sample) for sample in shown]
    return inventory, contact_sheet.draw_sheet(sections | {"repaired masks": repaired})


def _report(spec: DataSpec, source: Source, inventory: Inventory) -> dict[str, Any]:
    counts = {split: _counts([row for row in inventory.rows if row.split == split]) for split in SPLITS}
    return {
        "dataset": spec.name,
        "protocol": spec.protocol,
        "notes": source.remarks.notes + inventory.notes(),
        "facts": source.remarks.facts,
        "counts": counts | {"all": _counts(inventory.rows)},
        "orphans": [dataclasses.asdict(finding) for finding in source.remarks.orphans],
        "repairs": [dataclasses.asdict(finding) for finding in inventory.repairs],
        "exclusions": [dataclasses.asdict(finding) for finding in inventory.exclusions],
        "leaks": {
            "shared_hosts": {host: _names_by_split(rows) for host, rows in inventory.shared_hosts().items()},
            "identical_files": [_names_by_split(rows) for rows in inventory.identical_files().values()],
        },
        "photos": [dataclasses.asdict(row) for row in inventory.rows],
    }


def _counts(rows: list[Row]) -> dict[str, Any]:
    forged = [row for row in rows if row.forged]
    return {
        "forged": len(forged),
        "authentic": len(rows) - len(forged),
        "hosts": len({row.host for row in forged}),
        "mean_forged_area": sum(row.forged_fraction for row in forged) / len(forged) if forged else None,
        "kinds": dict(sorted(collections.Counter(row.kind for row in forged).items())),
    }


def _names_by_split(rows: list[Row]) -> dict[str, list[str]]:
    return {split: names for split in SPLITS if (names := [row.name for row in rows if row.split == split])}
