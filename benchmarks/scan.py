"""Times the scan beside the first release's, in turns, and prints rows of JSON."""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import skimage.data
from PIL import Image

from forgery_scan.cues import USUAL

RELEASE = "16852e2"

_ROOT = Path(__file__).parents[1]
_RELEASES_CUES, _RELEASES_HEAD = "localizer,copy_move,ela,noi1,cfa1", "msed_jax/shipped/research.safetensors"
_SMALL, _LARGE = (1152, 864), (4032, 3024)
_CASES = ("copy_move", "scan_1_megapixel", "scan_12_megapixels", "scan_start")

Measured = dict[str, Any]


@dataclasses.dataclass
class _Side:
    """A source tree, and a process that keeps its models loaded."""

    run: Callable[..., subprocess.Popen]
    worker: subprocess.Popen
    log: IO[str]
    scratch: Path
    flags: tuple[str, ...] = ()

    def copy_move(self, photos: list[Path]) -> Measured:
        return self._ask("copy_move", *photos)

    def scan(self, photos: list[Path]) -> Measured:
        return self._ask("scan", *self._arguments(photos))

    def start(self, photos: list[Path]) -> Measured:
        start, before = time.perf_counter(), os.times()
        if self.run(
            [sys.executable, "-Pm", "forgery_scan.main", *self._arguments(photos)], stdout=self.log
        ).wait():
            self._fail()
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        return {"seconds": time.perf_counter() - start, "cpu_seconds": cpu}

    def _arguments(self, photos: list[Path]) -> list[str]:
        return [*map(str, photos), f"--out={tempfile.mkdtemp(dir=self.scratch)}", *self.flags]

    def _ask(self, *request: str | Path) -> Measured:
        assert self.worker.stdout
        print(json.dumps(list(map(str, request))), file=self.worker.stdin, flush=True)
        if not (answer := self.worker.stdout.readline()):
            self._fail()
        return json.loads(answer)

    def _fail(self) -> None:
        sys.exit(f"A scan failed:\n{Path(self.log.name).read_text()[-3000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=_CASES)
    parser.add_argument("--small", nargs="+", type=Path, help="your own photos of about 1 megapixel")
    parser.add_argument("--large", nargs="+", type=Path, help="your own photos of about 12 megapixels")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        small = arguments.small or [_write_photo(scratch, _SMALL, seed) for seed in range(4)]
        large = arguments.large or [_write_photo(scratch, _LARGE, seed) for seed in range(2)]
        release, rounds, rows = _release(scratch), arguments.rounds, []
        ours, peer = (stack.enter_context(_side(tree, scratch)) for tree in (_ROOT, release))
        cases = {
            "scan_1_megapixel": (_Side.scan, small, rounds),
            "scan_12_megapixels": (_Side.scan, large, max(rounds - 1, 1)),
            "scan_start": (_Side.start, small[:1], rounds),
        }
        # First with one network on both sides, the release's localizer. Then each side as it comes.
        same = (
            (f"--localizer={release / _RELEASES_HEAD}", f"--cues={','.join(USUAL)}"),
            (f"--cues={_RELEASES_CUES}",),
        )
        for suffix, flags, own in (
            ("", same, {"copy_move": (_Side.copy_move, small, rounds)}),
            ("_default", ((), ()), {}),
        ):
            ours.flags, peer.flags = flags
            # These also compile, or fill the cache of compiled programs.
            versions = {"ours": ours.scan(small[:1])["versions"], RELEASE: peer.scan(small[:1])["versions"]}
            for name, (measure, photos, turns) in (own | cases).items():
                if name not in arguments.cases:
                    continue
                measured = [(measure(ours, photos), measure(peer, photos)) for _ in range(turns)]
                rows.append(_row(name + suffix, measured, len(photos)) | {"versions": versions})
    print(json.dumps(rows))


def _row(case: str, turns: list[tuple[Measured, Measured]], photos: int) -> dict[str, Any]:
    """Medians, for one photo. A peak is that of the process so far."""
    row: dict[str, Any] = {"case": case, "peer": RELEASE}
    for side, measured in zip(("ours", "peer"), zip(*turns, strict=True), strict=True):
        for key, name in (("seconds", "s"), ("cpu_seconds", "cpu_s")):
            row[f"{side}_{name}"] = statistics.median(each[key] for each in measured) / photos
        row[f"{side}_peak_bytes"] = measured[-1].get("peak_bytes")
    return row | {"speedup": row["peer_s"] / row["ours_s"]}


def _release(scratch: Path) -> Path:
    (tree := scratch / RELEASE).mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=_ROOT, stdout=subprocess.PIPE, check=False)
    if archive.returncode:
        sys.exit(f"The scan is timed beside commit {RELEASE}, so it needs a clone with the whole history.")
    subprocess.run(["tar", "-xC", tree], input=archive.stdout, check=True)
    return tree


@contextlib.contextmanager
def _side(tree: Path, scratch: Path) -> Iterator[_Side]:
    """Each side's first run caches its bytecode, as an installation would."""
    environment = os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.NamedTemporaryFile("w", dir=scratch) as log:
        run = functools.partial(subprocess.Popen, env=environment, stderr=log, text=True)
        script = Path(__file__).with_name("scan_worker.py")
        with run([sys.executable, "-P", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
            yield _Side(run, worker, log, scratch)


def _write_photo(folder: Path, size: tuple[int, int], seed: int) -> Path:
    """Four photos with a sensor's noise, since one that was enlarged would have too few keypoints.

    Their seams wave, or it would be scanned as a collage of four.
    """
    rng, (width, height) = np.random.default_rng(seed), size
    parts = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.rocket(), skimage.data.chelsea()]
    a, b, c, d = (cv2.resize(parts[n], (600, 450)) for n in rng.permutation(4))
    x, y = np.meshgrid(np.linspace(20, 1180, width, dtype="f"), np.linspace(20, 880, height, dtype="f"))
    joined = np.vstack([np.hstack([a, b]), np.hstack([c, d])])
    photo = cv2.remap(joined, x + 18 * np.sin(y / 70), y + 18 * np.sin(x / 70), cv2.INTER_CUBIC)
    noisy = photo + 2 * rng.standard_normal((height, width, 1), np.float32)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(
        path := folder / f"{width}_{seed}.jpg", quality=92
    )
    return path


if __name__ == "__main__":
    main()
