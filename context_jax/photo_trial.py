"""The whole chain on photos: paste an object, save the photo, detect and judge."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from context_jax.pastes import KINDS, PLAUSIBLE, Paste, Paster
from context_jax.photos import JudgesPhotos
from forgery_core.runtime import console
from forgery_core.scores import statistics, tables
from forgery_data import fingerprints, splits
from forgery_data.degradations import Degradation, Photo
from forgery_data.generated.originals import Original, coco_originals, wild_originals
from forgery_data.layouts.boxes import iou
from forgery_data.layouts.prepared import LayoutSet

SAVED = Degradation("jpeg", 90)
"""Every photo of the trial goes through this, with a paste or without."""
DEGRADATIONS = {"JPEG 30": Degradation("jpeg", 30), "halved": Degradation("resize", 0.5)}
UNTOUCHED, SAME_OBJECT = "untouched", 0.5

_COUNTS = {"validation": (120, 80, 60, 60), "test": (120, 100, 80, 100)}
_MOST_DONORS = 500

Outcome = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trial:
    hosts: Sequence[Original]
    pastes: Sequence[Paste]

    @classmethod
    def open(cls, split: Literal["validation", "test"], usual: LayoutSet, manual_dir: Path) -> "Trial":
        """The hosts are val2017's, which no detector has seen. The two splits share no host and no donor."""
        unseen = coco_originals(manual_dir, ["val2017"])
        is_test = split == "test"
        donors = [each for each in unseen if (each.split != "validation") == is_test] + [
            each
            for each in (*coco_originals(manual_dir, ["train2017"]), *wild_originals(manual_dir))
            if each.outlines and (splits.draw("donors", each.name) >= 0.5) == is_test
        ]
        hosts = [each for each in unseen if each.split == split]
        paster = Paster(usual.layouts[~usual.held_out], usual.categories, donors[:_MOST_DONORS])
        return cls(hosts, paster.pastes(hosts, dict(zip(KINDS, _COUNTS[split], strict=True))))

    @property
    def identity(self) -> dict[str, Any]:
        made = [[each.host.name, each.cut_out.donor.name, each.box.round(4).tolist()] for each in self.pastes]
        return {"name": "pastes", "fingerprint": fingerprints.of_json(made), "pastes": len(made)}


def run(judge: JudgesPhotos, trial: Trial) -> list[Outcome]:
    """A row for each photo. The hits and the untouched photos are judged again after each degradation."""

    def untouched(host: Original) -> Outcome:
        photo = SAVED(host.read())
        again = {name: judge(degrade(photo))["flagged"] for name, degrade in DEGRADATIONS.items()}
        return {"kind": UNTOUCHED, "host": host.name, "flagged": judge(photo)["flagged"], **again}

    def pasted(paste: Paste) -> Outcome:
        first = outcome(judge, photo := SAVED(paste.photo()), paste)
        is_hit = first["named"] and paste.kind != PLAUSIBLE
        again = {
            name: outcome(judge, degrade(photo), paste)["named"]
            for name, degrade in DEGRADATIONS.items()
            if is_hit
        }
        return {"kind": paste.kind, "host": paste.host.name, **first, **again}

    threads = judge.detector.predictor.callers
    rows = console.thread_map(pasted, trial.pastes, threads, "Pastes")
    return rows + console.thread_map(untouched, trial.hosts, threads, "Hosts")


def outcome(judge: JudgesPhotos, photo: Photo, paste: Paste) -> dict[str, bool]:
    line = judge(photo)
    corner, extent = np.hsplit(np.reshape([entry["bbox"] for entry in line["objects"]], (-1, 4)), 2)
    boxes = np.hstack([corner, corner + extent]) / np.tile(photo.shape[1::-1], 2)
    on_paste = iou(boxes, paste.box) >= SAME_OBJECT
    named = line["flagged"] and bool(on_paste[line["suspects"][0]])
    return {"detected": bool(on_paste.any()), "flagged": line["flagged"], "named": named}


def rates(outcomes: Iterable[Outcome]) -> dict[str, dict[str, dict[str, Any]]]:
    """By kind and column. Pastes into one host are not independent, so the interval resamples hosts."""
    by_host: dict[tuple[str, str], dict[str, list[bool]]] = {}
    for row in outcomes:
        for column in [name for name in row if name not in ("kind", "host")]:
            by_host.setdefault((row["kind"], column), collections.defaultdict(list))[row["host"]].append(
                row[column]
            )
    table: dict[str, dict[str, dict[str, Any]]] = collections.defaultdict(dict)
    for (kind, column), hosts in by_host.items():
        hits, counts = [sum(each) for each in hosts.values()], [len(each) for each in hosts.values()]
        # A bootstrap would claim certainty where all agree.
        is_plain = max(counts) == 1 or sum(hits) in (0, sum(counts))
        everything = [hit for each in hosts.values() for hit in each]
        interval = statistics.binomial(everything) if is_plain else statistics.bootstrap_ratio(hits, counts)
        table[kind][column] = {"hits": sum(hits), "photos": sum(counts), "interval": interval}
    return dict(table)


def as_markdown(table: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> str:
    def cell(rate: Mapping[str, Any] | None) -> str:
        return tables.count(rate["hits"], rate["photos"], rate["interval"]) if rate else ""

    columns = ("detected", "flagged", "named", *DEGRADATIONS)
    rows = [(kind, *(cell(row.get(column)) for column in columns)) for kind, row in table.items()]
    return tables.markdown(("photos", *columns), rows)
