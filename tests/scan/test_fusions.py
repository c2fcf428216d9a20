"""Which fusion may judge which weights, and what weights without one give."""

import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import forgery_scan
from context_jax.judge import read_weights as shipped_scorer
from context_jax.networks import SCENE
from forgery_core import weights
from forgery_core.errors import UserError
from forgery_core.framing import Framing
from forgery_scan import Scanner
from forgery_scan.cues import CLASSIC, CUES, Cue, Evidence
from forgery_scan.fusion import HEADS, Fusion, path_beside
from forgery_scan.scanner import versions_of
from msed_jax import localizer
from msed_jax.model import Architecture, abstract_model
from tests.released.cases import STORED
from tests.scan import stand_ins
from tests.scan.pictures import PASTED, REGION, copied, texture

PHOTO = texture(shape=(48, 64))
RELEASED = STORED / "fusion.json"


def shipped(head="research"):
    return Fusion.read(path_beside(head))


def fitted_to(workdir):
    """The shipped numbers, as if they had been fitted to the workdir's weights."""
    return dataclasses.replace(shipped(), versions=versions_of(Scanner.open("localizer", workdir).cues))


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    return stand_ins.workdir(tmp_path / "run", monkeypatch)


def test_a_scan_with_classic_cues_loads_no_jax():
    program = (
        "import sys, numpy, forgery_scan; from forgery_scan.cues import CLASSIC;"
        "print(*forgery_scan.scan(numpy.ones((40, 40, 3), 'u1'), cues=CLASSIC).cues, 'jax' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [*CLASSIC, "False"]


@pytest.mark.parametrize("head", HEADS)
def test_a_shipped_fusion_fits_what_is_shipped(head):
    fusion = shipped(head)
    assert HEADS == localizer.SHIPPED and fusion.versions.keys() == CUES.keys()
    assert all(fusion.versions[name] == cue.version for name, cue in CUES.items() if cue.find)
    assert fusion.versions["localizer"].startswith(f"{head} head {localizer.read_weights(head).digest()[:8]}")
    assert fusion.versions["context"].startswith(f"scorer {shipped_scorer(SCENE, [SCENE]).digest()[:8]}")


def test_a_new_row_is_shown_and_has_no_say_until_it_is_fitted(monkeypatch):
    before = Scanner.open("noi1")(PHOTO)
    bright = Cue("bright", lambda pixels: Evidence(np.ones(pixels.shape[:2], np.float32), 0.9), "1")
    monkeypatch.setitem(CUES, "bright", bright)
    after = Scanner.open("noi1,bright")(PHOTO)
    assert after.calibrated and after.cues["bright"] == {"status": "ok", "score": 0.9, "log_odds": 0}
    assert after.score == before.score and np.array_equal(after.map, before.map)
    assert not Scanner.open("bright")(PHOTO).calibrated


def test_a_changed_cue_is_not_judged_by_the_old_fusion(monkeypatch):
    monkeypatch.setitem(CUES, "ela", dataclasses.replace(CUES["ela"], version="2"))
    assert Scanner.open("ela,noi1").thresholds is None and Scanner.open("noi1").thresholds
    with pytest.raises(UserError, match="fitted to ela '1', and this is '2'"):
        Scanner.open("ela", fusion=path_beside("research"))


def test_weights_without_a_fusion_give_their_own_map_and_score_and_no_verdict():
    scanner = stand_ins.scanner([(PASTED, 0.99999), (REGION, 0.3)], calibrated=False)
    result = scanner(copied())
    assert (result.verdict, result.calibrated, result.kind) == ("inconclusive", False, None)
    assert scanner.thresholds is None and result.score == result.cues["localizer"]["score"] > 0.999
    assert np.unique(result.map).tolist() == pytest.approx([0.02, 0.3, 0.99999])
    assert len(result.cues["copy_move"]["copies"]) == 1 and result.cues["copy_move"]["log_odds"] is None
    assert scanner(PHOTO[:8]).map.shape == (8, 64)


def test_a_workdirs_own_fusion_is_found_until_its_weights_change(workdir, monkeypatch, caplog):
    def calibrated(source):
        return forgery_scan.scan(PHOTO, cues="localizer", localizer=source).calibrated

    assert not calibrated(workdir) and not caplog.text
    fitted_to(workdir).write(path_beside(workdir))
    assert calibrated(workdir) and calibrated(str(workdir / "weights.safetensors"))
    moved = workdir.rename(workdir.with_name("moved"))
    assert calibrated(moved)
    stand_ins.workdir(moved, monkeypatch, gain=2)
    os.utime(moved / "weights.safetensors", (0, 0))
    assert not calibrated(moved) and "is not used, since it was fitted to localizer" in caplog.text


def test_the_same_tensors_in_another_framing_are_other_weights(workdir, monkeypatch):
    fitted_to(workdir).write(path_beside(workdir))
    stand_ins.workdir(workdir, monkeypatch, size=96)
    assert Scanner.open("localizer", workdir).thresholds is None


def test_a_named_fusion_must_be_the_weights_own(workdir, tmp_path):
    with pytest.raises(UserError, match="fitted to localizer 'research head"):
        Scanner.open("localizer", workdir, fusion=path_beside("research"))
    dataclasses.replace(shipped(), versions={"ela": "1"}).write(tmp_path / "classic.json")
    with pytest.raises(UserError, match="without a localizer"):
        Scanner.open("localizer,ela", workdir, fusion=tmp_path / "classic.json")
    fitted_to(workdir).write(tmp_path / "own.json")
    assert Scanner.open("localizer", workdir, fusion=tmp_path / "own.json")(PHOTO).calibrated


def test_a_fusion_outlives_a_first_new_calibration_of_its_network_but_not_other_tensors():
    version = "research head bf79272a on facebook/dinov2-small f1e54e2c"
    own = dataclasses.replace(shipped(), versions={"localizer": version})
    assert own.mismatch({"localizer": f"{version}, calibration 01234567"}) is None
    assert own.mismatch({"localizer": f"{version.replace('bf7', '000')}, calibration 01234567"})


def test_a_file_of_format_1_opens_for_the_heads_that_it_can_have_been_fitted_to(workdir, tmp_path):
    stored, path = json.loads(RELEASED.read_text()), tmp_path / "old.json"
    heads = [
        {"localizer": f"{head} on facebook/dinov2-small f1e54e2c"}
        for head in ("research head 64d8605b", "commercial head cc5a532c")
    ]
    assert [Fusion.read(RELEASED).mismatch(head) is None for head in heads] == [True, False]
    path.write_text(json.dumps(stored | {"authentic": stored["authentic"][:50]}))
    assert Fusion.read(path).mismatch(heads[1]) is None
    with pytest.raises(UserError, match="cannot be used"):
        Scanner.open("localizer", workdir, fusion=path)


@pytest.mark.parametrize("versions", [{}, {"copy_move": "1", "noi1": "1"}], ids=["format 1", "format 2"])
def test_an_earlier_fusion_keeps_its_digest_its_threshold_and_its_scores(versions, tmp_path):
    stored = json.loads(RELEASED.read_text()) | {"format_version": 2 if versions else 1, "versions": versions}
    (path := tmp_path / "old.json").write_text(json.dumps(stored))
    Fusion.read(path).write(path)
    scanner = Scanner.open("copy_move,noi1", fusion=path)
    # As 0.2.0 gave them.
    assert scanner.versions["fusion"] == "f1b7df02"
    assert scanner.thresholds.manipulated == pytest.approx(0.62246, abs=1e-4)
    assert scanner(PHOTO).score == pytest.approx(0.47922, abs=1e-3)
    assert scanner.fusion.photo({"localizer": 30}) == pytest.approx(0.397 * (11.513 - 7.361), abs=1e-3)


def test_the_default_scan_runs_the_cues_that_have_a_say(tmp_path):
    fusion = shipped()
    weights = dict.fromkeys(fusion.photo.weights, 0) | {"noi1": 1}
    photo, versions = dataclasses.replace(fusion.photo, weights=weights), {"noi1": "1", "ela": "1"}
    dataclasses.replace(fusion, photo=photo, versions=versions).write(tmp_path / "f.json")
    assert list(forgery_scan.scan(PHOTO, fusion=tmp_path / "f.json").cues) == ["noi1"]
    assert "context" not in fusion.useful() and "context" in Fusion.read(RELEASED).useful()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "newer"),
        ({"authentic": []}, "damaged"),
        ({"photo": {"bias": "high", "weights": {}}}, "damaged"),
        ({"pixel": None}, "damaged"),
    ],
)
def test_a_fusion_that_cannot_be_read_is_an_error(tmp_path, change, message):
    (path := tmp_path / "f.json").write_text(
        json.dumps(json.loads(path_beside("research").read_text()) | change)
    )
    with pytest.raises(UserError, match=message):
        Scanner.open("ela", fusion=path)


def test_missing_weights_or_a_missing_fusion_are_errors(tmp_path):
    with pytest.raises(UserError, match="no fusion file"):
        Scanner.open("ela", fusion=tmp_path / "absent.json")
    with pytest.raises(UserError, match="no weights"):
        Scanner.open("ela", tmp_path)


@pytest.mark.slow
def test_a_resnets_weights_scan_without_any_other_model(tmp_path):
    architecture, rng = Architecture(depth=18, output_stride=16, width=8), np.random.default_rng(0)
    shapes = weights.tensors_of(abstract_model(architecture))
    tensors = {
        name: rng.random(each.shape, np.float32) / np.prod(each.shape[:-1] or 2) ** 0.9
        for name, each in shapes.items()
    }
    path = tmp_path / "resnet.safetensors"
    weights.save(path, weights.Weights(tensors, localizer.describe(architecture, Framing("resize", 32))))
    result = forgery_scan.scan(PHOTO, cues="localizer,noi1", localizer=path, models=tmp_path)
    assert (result.verdict, result.calibrated) == ("inconclusive", False)
    np.testing.assert_array_equal(result.map, localizer.load_localizer(path)(PHOTO))
