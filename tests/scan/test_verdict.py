"""One photo's verdict."""

import dataclasses
import functools
import io
import itertools
import json

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit

import forgery_scan
from forgery_core import weights
from forgery_core.errors import UserError
from forgery_core.weights.downloads import HubFile
from forgery_data.degradations import Degradation
from forgery_scan import fusion, models
from forgery_scan.cues import CUES, Evidence, NotApplicable
from forgery_scan.photo import Photo
from forgery_scan.report import pictures
from tests import commands
from tests.scan import stand_ins
from tests.scan.pictures import PASTED, REGION, copied, f1, mask_of, spliced, texture
from tests.scan.signing import listening

CLASSIC = ("copy_move", "ela", "noi1", "cfa1")


@functools.cache
def shipped(head):
    return fusion.Fusion.read(fusion.path_beside(head))


def saved(pixels, file_format, **settings):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, file_format, **settings)
    return encoded.getvalue()


def test_a_file_of_several_pages_gets_the_result_of_its_most_suspect_one():
    burnt = CUES["ela"].using(
        lambda pixels: Evidence(np.float32(pixels[..., 0] / 255), pixels.max() / 255), "1"
    )
    first, *others = (np.full((40, 40, 3), level, np.uint8) for level in (51, 204, 102))
    file = saved(first, "TIFF", save_all=True, append_images=list(map(Image.fromarray, others)))
    result = forgery_scan.Scanner({"ela": burnt}, None)(file)
    assert (result.page_number, result.score) == (2, 0.8)


def test_the_verdict_follows_the_evidence():
    quiet, marked = stand_ins.scanner()(texture()), stand_ins.scanner([(REGION, 1 - 1e-7)])(texture())
    assert (quiet.verdict, quiet.kind, marked.verdict) == ("no_evidence", None, "manipulated")
    assert (marked.basis.rule, marked.basis.cues, quiet.basis.cues) == ("score", ("localizer",), ())
    assert (
        marked.basis.as_high / marked.basis.unedited < 0.05 < 0.5 < quiet.basis.as_high / quiet.basis.unedited
    )
    assert f1(marked.map, mask_of(REGION)) > 0.95 and marked.kind != "copy-move"
    assert (
        quiet.cues["context"]["status"] == "not applicable" and "too few" in quiet.cues["context"]["reason"]
    )


@pytest.mark.parametrize(("target", "source"), [(PASTED, REGION), (REGION, PASTED)])
def test_the_localizer_tells_a_copys_target_from_its_source(target, source):
    result = stand_ins.scanner([(source, 0.8), (target, 0.9999)])(copied())
    assert (result.verdict, result.kind) == ("manipulated", "copy-move")
    assert f1(result.map, mask_of(target)) > 0.85
    x, y = np.vstack(result.cues["copy_move"]["copies"][0]["target"]).mean(0).astype(int)
    assert mask_of(target)[y, x]


@pytest.mark.parametrize("kind", ["copy-move", "generated"])
def test_no_splice_is_named_where_the_localizer_sees_another_kind(kind):
    scanner, photo = stand_ins.scanner([(REGION, 1 - 1e-7)]), Photo(texture())
    findings = dict((usual := scanner(photo)).findings)
    findings["localizer"] = dataclasses.replace(findings["localizer"], kind=kind)
    assert (usual.kind, scanner.weigh(photo, findings).kind) == ("splice", None)


def test_an_exact_clone_is_manipulated_however_quiet_the_localizer_is():
    result = stand_ins.scanner()(copied())
    assert (result.verdict, result.kind, result.basis.cues) == ("manipulated", "copy-move", ("copy_move",))
    assert f1(result.map, mask_of(REGION, PASTED)) > 0.6


@pytest.mark.parametrize(
    ("kind", "logit", "twins", "verdict"),
    [
        ("copy-move", 1, 0.6, "no_evidence"),
        ("copy-move", 1, 0.9, "inconclusive"),
        ("copy-move", 1, 0, "inconclusive"),
        ("splice", 1, 0.6, "inconclusive"),
        ("copy-move", 6, 0.6, "manipulated"),
    ],
)
def test_look_alikes_explain_only_a_weak_suspicion_of_a_copy(kind, logit, twins, verdict):
    scanner, photo = stand_ins.scanner(), Photo(texture())
    findings = dict(scanner(photo).findings)
    findings["localizer"] = dataclasses.replace(findings["localizer"], logit=logit, kind=kind)
    findings["copy_move"] = dataclasses.replace(findings["copy_move"], score=twins)
    assert scanner.weigh(photo, findings).verdict == verdict


@pytest.mark.parametrize(("score", "verdict"), [(0.7, "no_evidence"), (0.85, "inconclusive")])
def test_only_a_convincing_copy_keeps_a_photo_from_being_set_aside(score, verdict):
    scanner, photo = stand_ins.scanner(), Photo(copied())
    findings = dict(scanner(photo).findings)
    weaker = dataclasses.replace(findings["copy_move"].copies[0], score=score)
    findings["copy_move"] = dataclasses.replace(findings["copy_move"], score=score, copies=(weaker,))
    assert scanner.weigh(photo, findings).verdict == verdict


def test_an_edit_that_only_the_files_history_shows_scores_high_and_is_marked():
    photo = Degradation("jpeg", 75)(texture())
    photo[REGION] = texture(1)[REGION]
    for contents, cue in ((saved(photo, "PNG"), "zero"), (saved(photo, "JPEG", quality=90), "double_jpeg")):
        result = stand_ins.scanner()(contents)
        # The fitted weights leave either cue alone close to the threshold, on one side or the other.
        assert result.verdict != "no_evidence" and result.basis.cues == (cue,)
        assert result.basis.as_high < 0.03 * result.basis.unedited
        assert f1(result.map, mask_of(REGION)) > 0.7


@pytest.mark.parametrize("head", fusion.HEADS)
def test_each_shipped_fusion_calls_an_exact_clone_alone(head):
    model = shipped(head)
    assert expit(model.photo({"copy_move": 5.0})) > model.thresholds(model.useful()).manipulated


def test_no_cues_map_takes_the_name_of_another_picture_of_the_report():
    assert not {f"{name}.jpg" for name in CUES} & {"photo.jpg", "full.jpg", pictures.THUMBNAIL}


def test_a_missing_localizer_clears_nothing():
    scanner, photo = stand_ins.scanner(), Photo(texture())
    findings = dict(scanner(photo).findings)
    declined = scanner.weigh(photo, findings | {"localizer": NotApplicable("none")})
    switched_off = scanner.weigh(photo, {name: findings[name] for name in findings if name != "localizer"})
    assert declined.score == switched_off.score < scanner.thresholds.manipulated
    assert (declined.verdict, declined.basis.rule) == ("inconclusive", "blindness")


@given(st.sampled_from(fusion.HEADS), st.dictionaries(st.sampled_from(list(CUES)), st.floats(0, 30)))
def test_no_cue_takes_from_what_the_others_found(head, numbers):
    assert min(shipped(head).photo.terms(numbers).values(), default=0) >= 0


@pytest.mark.parametrize("head", fusion.HEADS)
def test_any_choice_of_cues_keeps_the_false_alarms_of_the_calibration_photos(head):
    model = shipped(head)
    for count in (1, 2, len(model.useful())):
        for cues in itertools.combinations(model.useful(), count):
            thresholds = model.thresholds(cues)
            assert thresholds.no_evidence < thresholds.manipulated
            assert np.mean(expit(model.unedited_odds(cues)) > thresholds.manipulated + 1e-9) <= 0.02


def test_the_files_format_and_metadata_do_not_move_the_score(tmp_path):
    pixels, exif = Degradation("jpeg", 85)(copied()), Image.Exif()
    exif[0x0131] = "Adobe Photoshop"
    (tmp_path / "a.TIF").write_bytes(saved(pixels, "TIFF"))
    forms = [
        saved(copied(), "JPEG", quality=85, exif=exif),
        saved(pixels, "PNG"),
        tmp_path / "a.TIF",
        str(tmp_path / "a.TIF"),
        Image.fromarray(pixels).convert("RGBA"),
    ]
    expected = forgery_scan.scan(pixels, cues=CLASSIC)
    assert expected.verdict == "manipulated"
    assert [forgery_scan.scan(form, cues=CLASSIC).score for form in forms] == [expected.score] * len(forms)


def test_a_photo_that_exif_turns_is_reported_as_it_is_displayed():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = saved(np.rot90(copied()).copy(), "PNG", exif=exif)
    expected = forgery_scan.scan(copied(), cues=CLASSIC)
    for form in (turned, Image.open(io.BytesIO(turned))):
        result = forgery_scan.scan(form, cues=CLASSIC)
        assert result.cues["copy_move"] == expected.cues["copy_move"]
        assert result.score == pytest.approx(expected.score, abs=0.02)
        np.testing.assert_allclose(result.map, expected.map, atol=0.15)


def test_a_missing_model_or_an_unknown_cue_is_an_error(tmp_path):
    for cue, model in (("localizer", "dinov2-small"), ("context", "detr-resnet-50")):
        with pytest.raises(UserError, match=f"{model} is missing.*--fetch-models"):
            forgery_scan.scan(texture(), cues=[cue], models=tmp_path)
    with pytest.raises(UserError, match="not prnu"):
        forgery_scan.scan(texture(), cues=["prnu"])


def test_the_named_localizers_backbone_is_fetched_too(tmp_path, monkeypatch):
    (published := tmp_path / "published").touch()
    monkeypatch.setattr(HubFile, "fetch", lambda *_: published)
    description = {"model": "msed", "architecture": {"backbone": "dinov2-base"}, "backbone": {"digest": "0"}}
    weights.save(own := tmp_path / "own.safetensors", weights.Weights({"a": np.ones(1)}, description))
    models.fetch(tmp_path / "models", own)
    assert {path.stem for path in tmp_path.glob("models/*")} == {
        "dinov2-small",
        "detr-resnet-50",
        "dinov2-base",
    }


def test_a_cue_is_scored_on_a_dataset_as_it_is_and_degraded(tmp_path):
    flags = "--config=configs/demo.py:smoke", "--method=noi1", "--degrade=blur:2", f"--workdir={tmp_path}"
    assert "| blur:2 |" in commands.run("forgery_scan.evaluate", *flags, "--config.data.size=128")
    (path,) = tmp_path.glob("evaluations/noi1-*.json")
    report = json.loads(path.read_text())
    assert (
        report["test"]["auc"] > max(0.7, report["degraded"]["blur:2"]["auc"])
        and path.with_suffix(".png").exists()
    )


@pytest.mark.hub
def test_fetched_models_scan_offline(tmp_path):
    (tmp_path / "in").mkdir()
    photo, mask = spliced()
    for name, pixels in {"edited": photo, "plain": skimage.data.chelsea()}.items():
        Image.fromarray(pixels).save(tmp_path / f"in/{name}.jpg", quality=85)
    with listening() as (url, _):  # Which has no trust list. That must not cost the models.
        mirror = {"FORGERY_TRUST_LIST_URL": url}
        said = commands.run("forgery_scan.main", "--fetch-models=models", cwd=tmp_path, env=mirror)
    assert "Could not fetch the C2PA trust list" in said
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "empty"),
        "HF_HUB_CACHE": str(tmp_path / "empty"),
    }
    assert "--fetch-models" in commands.run(
        "forgery_scan.main", "in", "--out=out", cwd=tmp_path, env=offline, code=1
    )
    commands.run("forgery_scan.main", "in", "--out=out", "--models=models", cwd=tmp_path, env=offline)
    edited, plain = map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines())
    assert (
        edited["verdict"] == "manipulated" != plain["verdict"]
        and list(edited["cues"]) == shipped("research").useful()
    )
    assert f1(np.array(Image.open(tmp_path / "out" / edited["map"])) / 65535, mask) > 0.8


@pytest.mark.parametrize(
    ("named", "kind"), [("splice", "splice"), ("removal", "removal"), ("generated", None)]
)
def test_the_localizer_names_the_kind_that_a_fusion_was_not_fitted_to_tell(named, kind):
    unfitted = dataclasses.replace(shipped("research"), removal_or_splice=fusion.Linear(0, {}))
    marked = np.float32(mask_of(REGION))
    found = {"localizer": Evidence(marked, 1.0, kind=named), "copy_move": Evidence(0 * marked, 0.0)}
    assert unfitted.kind(found, texture(), marked) == kind
