"""Folders that the release wrote are carried on with, not refused or made again."""

import contextlib
import hashlib
import importlib.metadata
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from forgery_core.prediction import predict_files
from forgery_scan.cues import CUES
from tests import commands
from tests.released import cases
from tests.released.cases import STORED


def restore(folder, *names):
    for name in names:
        shutil.copytree(STORED / name, folder / name)


def stamps(folder):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*.*")}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def rewrite(files, old, new):
    for file in files:
        file.write_text(file.read_text().replace(old, new))


def path_hash(photo):
    """Reports and listings know a photo by this, so the stored ones must be told where it now lies."""
    return hashlib.sha256(bytes(photo.resolve())).hexdigest()


def test_a_half_finished_workdir_resumes_to_the_same_losses_and_scores(tmp_path):
    restore(tmp_path, "workdir")
    cases.backbone_in(tmp_path)
    workdir = tmp_path / "workdir"
    earlier = commands.rows(workdir)
    commands.run(*cases.HEAD_RUN, cwd=tmp_path)
    # Their timings would differ if the steps had been taken again.
    assert commands.rows(workdir)[:3] == earlier
    # The release itself gives one of two results, depending on the processor.
    losses, both = commands.losses(workdir), map(Path.read_text, STORED.glob("workdir*.json"))
    released = min(map(json.loads, both), key=lambda run: np.abs(np.subtract(run["losses"], losses)).max())
    np.testing.assert_allclose(losses, released["losses"], rtol=1e-3)
    scores = commands.results(workdir)["test"]
    for name in ("images", "f1", "auc", "auc_pooled", "f1_all_forged"):
        assert scores[name] == pytest.approx(released["test"][name], abs=2e-3), name


def test_a_prepared_set_is_reused(tmp_path):
    restore(tmp_path, "raw", "prepared")
    before = stamps(tmp_path / "prepared/forgery")
    assert cases.contents(cases.own_dataset(tmp_path)) == json.loads((STORED / "prepared.json").read_text())
    assert stamps(tmp_path / "prepared/forgery") == before


def test_a_report_resumes_and_a_copy_of_its_photo_gets_the_same_result(tmp_path):
    restore(tmp_path, "photos", "report")
    report, key = tmp_path / "report", path_hash(tmp_path / "photos/a.jpg")[:20]
    (stored,), (line,) = (report / "files").iterdir(), lines(report / "results.jsonl")
    folder = stored.rename(stored.with_name(key))
    records = [report / "results.jsonl", folder / "result.json"]
    rewrite(records, stored.name, key)
    # Another version scans again, by design.
    rewrite(
        records, *map(json.dumps, [line["models"]["forgery-jax"], importlib.metadata.version("forgery-jax")])
    )
    rewrite(records, '"copy_move": "1"', json.dumps({"copy_move": CUES["copy_move"].version})[1:-1])
    # The record and the page gain what the file declares.
    before = {path: stamp for path, stamp in stamps(folder).items() if str(path).endswith((".png", ".jpg"))}

    shutil.copy(tmp_path / "photos/a.jpg", tmp_path / "photos/b.jpg")
    commands.run(*cases.SCAN, f"--fusion={STORED}/fusion.json", cwd=tmp_path)
    kept, new = lines(report / "results.jsonl")
    assert before and stamps(folder).items() >= before.items() and kept["provenance"] == new["provenance"]
    assert kept["score"] == line["score"] and kept["map"] == f"files/{key}/map.png"
    assert f"files/{key}/page.html" in (report / "index.html").read_text()
    assert (new["path"], new["verdict"]) == ("photos/b.jpg", line["verdict"])
    # The release raised a cue's score of 0 to 0.002 before it weighed it.
    assert new["score"] == pytest.approx(line["score"], abs=5e-4)
    for name, cue in line["cues"].items():
        assert new["cues"][name]["score"] == pytest.approx(cue["score"], abs=1e-4), name


def test_a_prediction_listing_is_added_to_and_its_photos_are_recognised(tmp_path):
    restore(tmp_path, "photos", "predictions")
    output, listing = tmp_path / "predictions", tmp_path / "predictions/predictions.jsonl"
    rewrite([listing], lines(listing)[0]["origin"], path_hash(tmp_path / "photos/a.jpg")[:16])
    (released,) = lines(listing)
    shutil.copy(tmp_path / "photos/a.jpg", tmp_path / "b.jpg")

    with contextlib.chdir(tmp_path):
        predict_files(cases.brightness, [Path("b.jpg")], output)
        kept, new = sorted(lines(listing), key=lambda line: line["map"])
        assert kept.items() >= released.items()
        assert (new["score"], new["predicted_share"]) == (released["score"], released["predicted_share"])
        for picture in ("map", "mask"):
            np.testing.assert_array_equal(*(Image.open(output / line[picture]) for line in (kept, new)))

        predict_files(cases.brightness, [Path("photos")], output)
        assert sorted(line["map"] for line in lines(listing)) == ["maps/a.png", "maps/b.png"]
