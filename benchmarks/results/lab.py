"""The datasets and cues that every study shares. What a cue finds in a photo is kept on disk."""

import argparse
import dataclasses
import functools
import hashlib
import pickle
from collections.abc import Sequence
from pathlib import Path

import cv2
import imagecodecs
import numpy as np

from forgery_core.localization import Example
from forgery_core.runtime import compilation_cache, storage
from forgery_data import fingerprints, prepared
from forgery_data.locations import manual_root
from forgery_data.spec import DataSpec
from forgery_scan.calibrate.measuring import Measurements
from forgery_scan.cues import CONTEXT, CUES, LOCALIZER, Cue, open_cues
from forgery_scan.cues.evidence import Evidence, Find, Finding, Pixels
from forgery_scan.fusion import Fusion, path_beside
from forgery_scan.scanner import Scanner

DOCS = Path(__file__).parents[2] / "docs"

_LONGEST_KEPT = 1200


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--manual_dir", help="the raw downloads (default: $FORGERY_MANUAL_DIR)")
    flags.add_argument("--runs", type=Path, default=Path("runs"), help="where runs and findings are kept")
    return flags


class Lab:
    def __init__(self, manual_dir: str | None, runs: Path) -> None:
        compilation_cache.enable()
        self.manual_dir, self.raw, self.runs = manual_dir, manual_root(manual_dir), runs
        self._dataset, self.cue = (
            functools.cache(self._open_dataset),
            functools.cache(self._open_cue),
        )

    def split(self, name: str, split: str, protocol: str = "default") -> list[Example]:
        return list(self._dataset(name, protocol).split(split))

    def scanner(self, head: str) -> Scanner:
        """The default scan."""
        fusion = Fusion.read(path_beside(head))
        return Scanner(self.cues(fusion.useful(), head), fusion)

    def measurements(self, head: str) -> Measurements:
        return Measurements(
            self.cues([name for name in CUES if name != CONTEXT], head), self.runs / "measurements"
        )

    def cues(self, names: Sequence[str], head: str) -> dict[str, Cue]:
        return {name: self.cue(head if name == LOCALIZER else name) for name in names}

    def _open_dataset(self, name: str, protocol: str) -> prepared.PreparedDataset:
        spec = DataSpec(name, protocol)
        return prepared.load(spec, manual_dir=self.manual_dir, data_dir=None)

    def _open_cue(self, name: str) -> Cue:
        """A cue, or a shipped head's name."""
        row = name if name in CUES else LOCALIZER
        cue = open_cues([row], name)[row]
        if cue.frame == "file" or not cue.find:
            return cue
        folder = self.runs / "evidence" / f"{name}-{fingerprints.of_json(cue.version)}"
        return cue.using(functools.partial(_remembered, cue.find, folder), cue.version)


def _remembered(find: Find, folder: Path, pixels: Pixels) -> Finding:
    """A map larger than those of the datasets with masks is kept shrunk."""
    digest = hashlib.sha256(np.ascontiguousarray(pixels).data)
    path = folder / f"{digest.hexdigest()[:24]}-{len(pixels)}"
    if not path.exists():
        found, scale = find(pixels), _LONGEST_KEPT / max(pixels.shape)
        if isinstance(found, Evidence) and scale < 1:
            found = dataclasses.replace(found, map=cv2.resize(found.map, None, fx=scale, fy=scale))
        storage.write_whole(path, bytes(imagecodecs.zstd_encode(pickle.dumps(found), level=1)))
    found = pickle.loads(imagecodecs.zstd_decode(path.read_bytes()))
    if isinstance(found, Evidence):
        return dataclasses.replace(found, map=cv2.resize(found.map, pixels.shape[1::-1]))
    return found
