"""What all four commands promise about folders, with stand-ins for their networks."""

import functools
import json
import os
import shutil
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from context_jax import prediction as context
from detection import prediction as detection
from detection.detections import Detections
from forgery_core import images
from forgery_core.commands import jobs
from forgery_core.localization import Localized
from forgery_core.prediction import predict_files
from forgery_core.runtime import storage
from forgery_core.runtime.predictor import Compute
from forgery_scan import Scanner
from forgery_scan.collection.job import scan_files
from forgery_scan.collection.output import OutputFolder
from forgery_scan.cues import CUES, Evidence


class Command:
    """Its network scores a photo by its mean. `results` has that, from 0 to 255, by file name and page."""

    def __init__(self, name):
        self.name, self.calls, self.hook = name, 0, lambda pixels: None
        self.predictor, self.names = types.SimpleNamespace(callers=2), {}

    def score(self, pixels):
        self.calls += 1
        self.hook(pixels)
        return float(pixels.mean() / 255)

    def plane(self, pixels):
        return np.full(pixels.shape[:2], self.score(pixels), np.float32)

    def detect(self, pixels):
        return Detections(
            np.float32([[0, 0, 4, 4]]), np.float32([self.score(pixels)]), np.ones(1, int), np.ones(1, bool)
        )

    def __call__(self, *inputs, output="out", workers=0):
        inputs, self.output = [Path(given) for given in inputs or ["in"]], Path(output)
        settings = {"model": "stand-in", "workers": workers}
        if self.name == "maps":
            localizer = functools.partial(self.plane)
            localizer.callers = self.predictor.callers
            localizer.examine = lambda pixels: Localized(self.plane(pixels), 0)
            return predict_files(localizer, inputs, self.output, **settings)
        if self.name == "boxes":
            job = detection.PredictionJob(inputs, self.output / "found.json", self.output)
            return job.run(self, **settings)
        if self.name == "context":

            def judge(pixels):
                return {"score": self.score(pixels)}

            judge.detector = self
            job = context.PredictionJob(inputs, self.output / "found.jsonl")
            return job.run(self, lambda: judge, **settings)
        cue = CUES["ela"].using(lambda pixels: Evidence(plane := self.plane(pixels), float(plane[0, 0])), "1")
        return scan_files(Scanner({"ela": cue}, None), inputs, OutputFolder(self.output), workers=workers)[0]

    def lines(self):
        name = {"maps": "predictions.jsonl", "boxes": "found.json", "context": "found.jsonl"}
        text = (self.output / name.get(self.name, "results.jsonl")).read_text()
        return json.loads(text) if self.name == "boxes" else [json.loads(one) for one in text.splitlines()]

    def results(self):
        return sorted(
            (
                Path(line.get("path") or line["file_name"]).name,
                line.get("page_number", 1),
                round(255 * line["score"]),
            )
            for line in self.lines()
            if "error" not in line
        )


@pytest.fixture(params=["maps", "boxes", "context", "scan"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(request.param)


def grey(level, side=16):
    return Image.new("RGB", (side, side), (level,) * 3)


def put(path, level=100, side=16):
    (path := Path(os.fsdecode(path))).parent.mkdir(parents=True, exist_ok=True)
    grey(level, side).save(path, "PNG")
    return path


def counts(outcome):
    return outcome.done, outcome.unchanged, outcome.failed, outcome.left_out


def refuse(monkeypatch, module, function, name):
    """Permissions do not bind root, who runs the tests in containers."""
    original = getattr(module, function)

    def refusing(path):
        if not isinstance(path, int) and Path(path).name == name:
            raise PermissionError(13, "Permission denied", str(path))
        return original(path)

    monkeypatch.setattr(module, function, refusing)


def test_every_entry_of_an_odd_tree_is_accounted_for(run, monkeypatch):
    photos = [
        "download",
        "a.jpg_large",
        "n" * 251 + ".png",
        "new\nline.png",
        "/".join(["d" * 200] * 4) + "/x.png",
    ]
    for name in (
        *photos,
        "@eaDir/a/thumb.jpg",
        "#recycle/b.jpg",
        "$RECYCLE.BIN/c.jpg",
        ".d.jpg",
        "shut/e.jpg",
    ):
        put(f"in/{name}")
    Path("in/invoice.pdf").write_bytes(b"%PDF-1.4")
    os.mkfifo("in/pipe.jpg")
    for name, target in {"again": ".", "loop": "loop", "gone.jpg": "nowhere"}.items():
        Path("in", name).symlink_to(target)
    refuse(monkeypatch, os, "scandir", "shut")

    outcome = run()
    assert counts(outcome) == (5, 0, 3, 7) and outcome.exit_code == 1
    assert [name for name, *_ in run.results()] == sorted(Path(name).name for name in photos)
    assert sorted(message.split()[0] for message in outcome.errors) == ["in/gone.jpg", "in/loop", "in/shut"]
    listed = next(run.output.glob("*left_out*")).read_text().splitlines()
    left_out = {"@eaDir", "#recycle", "$RECYCLE.BIN", ".d.jpg", "invoice.pdf", "pipe.jpg", "again"}
    assert {Path(json.loads(text)["path"]).name for text in listed} == left_out
    assert counts(run()) == (0, 5, 3, 7) and run.calls == 5


def test_overlapping_inputs_and_an_output_among_them_count_once(run):
    photo = put("in/trip/a.png")
    assert counts(run("in", "in/trip", photo, output="in/out")) == (1, 0, 0, 0)
    assert counts(run("in", "in/trip", photo, output="in/out")) == (0, 1, 0, 0)


@pytest.mark.parametrize("trouble", ["file", "folder", "contents", "device"])
def test_a_result_outlives_trouble_with_its_photo(run, monkeypatch, trouble):
    photo = put("in/trip/a.png", 10)
    put("in/b.png", 20)
    run()
    before, pictures = run.results(), {path: path.read_bytes() for path in run.output.rglob("*.[pj][np]g")}
    with monkeypatch.context() as patch:
        if trouble == "file":
            refuse(patch, storage, "sha256", "a.png")
        elif trouble == "folder":
            refuse(patch, os, "scandir", "trip")
        elif trouble == "contents":
            photo.write_bytes(photo.read_bytes()[:40])
        else:
            put(photo, 99)
            patch.setattr(run, "hook", lambda pixels: 1 / 0)
        outcome = run()
    assert counts(outcome) == (0, 1, 1, 0) and run.results() == before
    assert all(path.read_bytes() == contents for path, contents in pictures.items())
    assert outcome.kept == sum("kept" in line for line in run.lines()) == (trouble != "folder")

    put(photo, 10)
    assert counts(run()) == (0, 2, 0, 0)
    assert [line.keys() & {"kept", "error"} for line in run.lines()] == [set(), set()]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("absolute", [False, True])
def test_photos_that_move_with_their_output_are_not_done_again(run, tmp_path, move, absolute):
    for name, level in {"a": 1, "twin": 1, "deleted": 2}.items():
        put(f"here/in/{name}.png", level)
    base = tmp_path if absolute else Path()
    run(base / "here/in", output="here/out")
    move("here", "there")
    Path("there/in/deleted.png").unlink()
    outcome = run(base / "there/in", output="there/out")
    assert counts(outcome) == (0, 2, 0, 0) and (outcome.removed, outcome.older, run.calls) == (1, 0, 3)
    assert run.results() == [("a.png", 1, 1), ("twin.png", 1, 1)]


def test_each_page_has_a_result_and_an_animation_names_its_frame(run):
    Path("in").mkdir()
    grey(10).save("in/a.tif", save_all=True, append_images=[grey(20), grey(30)])
    grey(40).save("in/b.gif", save_all=True, append_images=[grey(50)])
    assert counts(run()) == (2, 0, 0, 0)
    assert run.results() == [("a.tif", 1, 10), ("a.tif", 2, 20), ("a.tif", 3, 30), ("b.gif", 1, 40)]
    assert [(line["frame"], line["frames"]) for line in run.lines() if "frame" in line] == [(1, 2)]
    assert len({line.get("map") or line["image_id"] for line in run.lines()}) == 4
    grey(60).save("in/a.tif")
    assert counts(run()) == (1, 1, 0, 0) and run.results() == [("a.tif", 1, 60), ("b.gif", 1, 40)]


def test_erased_pixels_are_neither_judged_nor_shown(run):
    Path("in").mkdir()
    Image.new("RGBA", (64, 64), (0, 0, 0, 0)).save("in/a.png")
    run()
    assert run.results() == [("a.png", 1, 255)]
    for path in filter(lambda path: path.name != "ela.jpg", run.output.rglob("*.jpg")):
        assert np.median(np.asarray(Image.open(path))[..., 0]) > 200


def test_work_starts_before_later_files_are_opened_and_an_interruption_resumes(run, monkeypatch):
    for level in range(6):
        put(f"in/{level}", level)
    opened, read_header = [], images.read_header
    monkeypatch.setattr(images, "read_header", lambda path: opened.append(path) or read_header(path))

    def interrupt(pixels):
        if pixels.max() == 2:
            raise KeyboardInterrupt

    run.hook = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(workers=1)
    run.hook = lambda pixels: None
    assert len(opened) == 3 and counts(run()) == (4, 2, 0, 0)


def test_photos_run_together_as_memory_allows_and_the_largest_alone_at_the_end(run, monkeypatch):
    put("in/0.png", side=32)
    for level in range(1, 7):
        put(f"in/{level}.png", level)
    monkeypatch.setattr(jobs, "available_memory", lambda: 3.5 * 16 * 16 / 0.8)
    for job in jobs.FolderJob.__subclasses__():
        monkeypatch.setattr(job, "bytes_per_photo", 0)
        monkeypatch.setattr(job, "bytes_per_pixel", 1)
    barrier, flying, seen = threading.Barrier(3, timeout=20), [], []

    def meet(pixels):
        flying.append(None)
        seen.append((len(pixels), len(flying)))
        if len(pixels) == 16:
            barrier.wait()
        flying.pop()

    run.hook = meet
    assert counts(run(workers=5)) == (7, 0, 0, 0)
    assert max(count for _, count in seen) == 3 and seen[-1] == (32, 1)


@pytest.mark.parametrize("run", ["maps", "boxes", "context"], indirect=True)
def test_enough_photos_are_in_flight_to_fill_a_batch_on_few_cores(run, monkeypatch):
    monkeypatch.setattr(jobs, "available_cpus", lambda: 1)
    monkeypatch.setattr(jobs, "available_memory", lambda: 2**40)
    for number in range(4):
        put(f"in/{number}.png")
    barrier = threading.Barrier(4, timeout=20)
    run.predictor.callers, run.hook = 4, lambda pixels: barrier.wait()
    assert counts(run()) == (4, 0, 0, 0)


def test_a_scan_has_enough_photos_in_flight_to_fill_its_networks_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "available_cpus", lambda: 1)
    monkeypatch.setattr(jobs, "available_memory", lambda: 2**40)
    monkeypatch.setattr(Compute, "batch_size", lambda self: 2)
    for number in range(4):
        put(tmp_path / f"in/{number}.png")
    barrier = threading.Barrier(4, timeout=20)

    def find(pixels):
        barrier.wait()
        return Evidence(np.zeros(pixels.shape[:2], np.float32), 0.0)

    scanner = Scanner({"localizer": CUES["localizer"].using(find, "1")}, None)
    assert counts(scan_files(scanner, [tmp_path / "in"], OutputFolder(tmp_path / "out"))[0]) == (4, 0, 0, 0)


@pytest.mark.parametrize("seed", range(2))
def test_any_history_of_a_folder_ends_in_its_present_results(run, seed):
    rng, present = np.random.default_rng(seed), {"anchor.png": 0}
    put("in/anchor.png", 0)
    for _ in range(5):
        for _ in range(4):
            name, other = (f"{number}.png" for number in rng.choice(5, 2, replace=False))
            if name not in present or rng.random() < 0.3:
                present[name] = int(rng.integers(3))
                put(f"in/{name}", present[name])
            elif rng.random() < 0.5:
                present[other] = present.pop(name)
                Path("in", name).replace(Path("in", other))
            else:
                del present[name]
                Path("in", name).unlink()
        outcome = run()
        assert (outcome.done + outcome.unchanged, outcome.older) == (len(present), 0)
        assert run.results() == sorted((name, 1, level) for name, level in present.items())
        assert all((run.output / line["map"]).exists() for line in run.lines() if "map" in line)
        assert len(list(run.output.rglob("*.png"))) in (0, 2 * len(present))


def test_a_file_that_is_cut_short_keeps_its_later_pages_results(run):
    Path("in").mkdir()
    pages = np.uint8([np.asarray(grey(level)) for level in (10, 20, 30, 40)])
    tifffile.imwrite(path := Path("in/a.tif"), pages, photometric="rgb", compression="zlib")
    run()
    before = run.results()
    with tifffile.TiffFile(path) as file:
        second = file.pages[1].offset
    os.truncate(path, second)
    assert counts(run()) == (0, 0, 1, 0) and run.results() == before


@pytest.mark.parametrize("run", ["maps", "scan"], indirect=True)
def test_results_outlive_a_disk_that_is_not_mounted(run):
    put("in/a.png", 10)
    put("in/disk/trip/b.png", 20)
    run()
    shutil.move("in/disk/trip", "away")
    assert "mount the disk" in run().summary() and len(run.results()) == 2
    Path("in/disk").rmdir()
    assert run().removed == 1 and len(run.results()) == 1


def test_photos_that_moved_are_known_from_another_directory(run, monkeypatch):
    put("in/a.png")
    run()
    Path("archive").mkdir()
    shutil.move("in", "archive/2026")
    monkeypatch.chdir("archive")
    assert counts(run("2026", output="../out")) == (0, 1, 0, 0) and len(run.results()) == 1


@pytest.mark.parametrize("run", ["maps", "boxes"], indirect=True)
@pytest.mark.parametrize("damage", [None, {"map": 3}, {"page_number": "1"}, {"place": []}])
def test_a_damaged_journal_costs_only_its_damaged_lines(run, damage):
    put("in/a.png", 10)
    put("in/b.png", 20)
    run()
    journal = run.output / ("predictions.jsonl" if run.name == "maps" else "found.json.journal")
    first, second = journal.read_text().splitlines()
    journal.write_text(f"{json.dumps(json.loads(first) | damage)}\n{second}\n" if damage else "\0" * 999)
    assert run().done == (1 if damage else 2) and run.results() == [("a.png", 1, 10), ("b.png", 1, 20)]
