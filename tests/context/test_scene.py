"""The scene scorer and the trial of pastes, in a painted world with a detector of colours."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from context_jax import pastes, photo_trial
from context_jax.judge import Verdict, read_weights
from context_jax.main import ContextDriver
from context_jax.scene import survey
from context_jax.scene.driver import SceneDriver
from context_jax.scene.fusion import Fusion
from context_jax.scene.judge import load_scene_judge
from context_jax.scene.model import Evidence
from detection import loading
from forgery_core import weights
from forgery_core.commands.runner import Options
from forgery_core.errors import UserError
from forgery_data.coco.instances import COCO_CATEGORIES
from forgery_data.layouts.boxes import shared_area
from tests.context import painted
from tests.context.painted import GIRAFFE, TV, ZEBRA, paint
from tests.context.test_main import load_config, predict
from tests.localizer import tiny_backbone

GRAZING = GIRAFFE, (30, 200, 70, 70)


@pytest.fixture(scope="module")
def backbone_file(tmp_path_factory):
    return str(tiny_backbone.write(tmp_path_factory.mktemp("backbone") / "model.safetensors"))


@pytest.fixture(scope="module", autouse=True)
def stand_ins():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loading, "read_weights", lambda source: weights.Weights({"of": np.array(len(source))}, {})
        )
        patch.setattr(loading, "make_detector", lambda *_: painted.ColourDetector())
        patch.setattr(photo_trial, "_COUNTS", {"validation": (12, 12, 4, 8), "test": (6, 6, 2, 6)})
        yield


@pytest.fixture(scope="module")
def driver(backbone_file, tmp_path_factory):
    settings = {"backbone_file": backbone_file, "model.components": 8, "model.hidden": 16}
    settings |= {"train.batch_size": 16, "train.epochs": 25, "train.validate_every": 25}
    settings |= {"optimizer.learning_rate": 0.02}
    raw = painted.download(tmp_path_factory.mktemp("raw"))
    return SceneDriver(load_config("scene", settings), Options(str(tmp_path_factory.mktemp("run")), str(raw)))


@pytest.fixture(scope="module")
def trained(driver):
    assert driver.train() is None
    return driver.options.workdir


@pytest.fixture(scope="module")
def judge(trained, backbone_file):
    return load_scene_judge(trained, Verdict(false_alarms=0.005), backbone_file=backbone_file)


def test_the_trial_is_seeded_and_each_kind_is_what_it_says(driver):
    trial, other = driver.trial("test"), driver.trial("validation")
    assert trial.identity == driver.trial("test").identity != other.identity
    for part in (lambda paste: paste.host.name, lambda paste: paste.cut_out.donor.name):
        assert not set(map(part, trial.pastes)) & set(map(part, other.pastes))
    assert {paste.kind for paste in other.pastes} == set(pastes.KINDS)
    for paste in other.pastes:
        category, height = paste.cut_out.outline.category_id, paste.box[3] - paste.box[1]
        assert ((category < TV) != (min(paste.host.category_ids) < TV)) == (paste.kind == pastes.FOREIGN)
        assert (paste.box[3] < 0.4) == (paste.kind == pastes.MISPLACED)
        assert paste.kind not in (pastes.RESIZED, pastes.PLAUSIBLE) or (0.14 < height < 0.32) == (
            paste.kind == pastes.PLAUSIBLE
        )
        rows, columns = np.nonzero((paste.photo() != paste.host.read()).any(-1))
        changed = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        np.testing.assert_allclose(changed, paste.box * np.tile((painted.WIDTH, painted.HEIGHT), 2), atol=4)


def test_training_finds_the_test_pastes_and_leaves_the_set_model_as_it_is(trained):
    table = json.loads(weights.locate(trained).with_name("results.json").read_text())["test"]
    assert table["foreign"]["named"]["hits"] >= 5 and table["misplaced"]["named"]["hits"] >= 5
    assert table["plausible"]["named"]["hits"] <= 2 and table["untouched"]["flagged"]["hits"] <= 3
    assert table["foreign"]["halved"]["photos"] == table["foreign"]["named"]["hits"]
    tensors = read_weights(trained, ("scene",)).tensors
    assert all(
        (tensors[f"layout.{name}"] == tensor).all()
        for name, tensor in read_weights("context").tensors.items()
    )


def test_one_object_is_judged_by_its_background(judge):
    zebra = ZEBRA, (250, 200, 70, 70)
    outdoors, indoors = judge(paint("field", [zebra])), judge(paint("room", [zebra]))
    assert outdoors["judged"] and not outdoors["flagged"] and outdoors["score"] < indoors["score"]
    nothing = judge(paint("field", []))
    assert (nothing["judged"], nothing["score"], nothing["objects"]) == (False, 0, [])


def test_a_zebra_in_the_sky_is_named_with_a_reason(judge):
    line = judge(paint("field", [GRAZING, (ZEBRA, (250, 20, 70, 70))]))
    assert line["flagged"] and line["reason"] == "zebra is rarely seen this high above the ground"
    assert line["objects"][line["suspects"][0]]["bbox"] == pytest.approx([250, 20, 70, 70], abs=0.01)
    assert (
        judge(paint("field", [GRAZING, (TV, (250, 200, 70, 70))]))["reason"]
        == "tv is rarely seen with giraffe"
    )


def test_the_default_config_sends_photos_to_the_scene_scorer(trained, judge, backbone_file, tmp_path):
    Image.fromarray(photo := paint("field", [GRAZING])).save(tmp_path / "a.png")
    settings = {"scene": trained, "backbone_file": backbone_file, "verdict.false_alarms": 0.005}
    assert predict(tmp_path, tmp_path / "a.png", "context", settings)[1][0]["score"] == judge(photo)["score"]
    assert not predict(tmp_path, tmp_path / "a.png", "context", {"scene": ""})[1][0]["judged"]


@pytest.mark.parametrize(
    ("flags", "scene"),
    [
        ({}, "scene"),
        ({"detect.min_score": 0.5}, ""),
        ({"detector": "mine"}, ""),
        ({"detector": "mine", "scene": "scene"}, "scene"),
    ],
)
def test_the_shipped_scene_scorer_does_not_replace_what_the_user_names(flags, scene):
    driver = ContextDriver(load_config("context", flags), Options("none", overrides=flags))
    driver.open_weights("context")
    assert driver.config.scene == scene


def test_another_detector_is_refused(trained, backbone_file):
    with pytest.raises(UserError, match="fitted to the detector"):
        load_scene_judge(trained, detector_file="another", backbone_file=backbone_file)


def test_nothing_outside_a_box_depends_on_what_is_in_it(backbone_file):
    surveyor = survey.Surveyor(painted.ColourDetector(), COCO_CATEGORIES, backbone_file)
    first, second = (surveyor(paint("field", [GRAZING, (kind, (240, 190, 65, 75))])) for kind in (ZEBRA, TV))
    inside = survey.touched(np.array([0.6, 0.59, 0.77, 0.83]))
    differs = (first.tokens != second.tokens).any(-1)
    assert differs[inside].any() and not differs[~inside].any()


@given(st.integers(0, 2**32))
def test_no_chain_of_attention_leaves_a_box(seed):
    corners = np.sort(np.random.default_rng(seed).random((4, 2, 2)), axis=1).reshape(4, 4)
    sees = survey.visible(corners).astype(np.float32)
    assert sees.diagonal().all() and ((sees @ sees > 0) == sees).all()
    for inside in survey.touched(corners).reshape(4, -1):
        assert not sees[1:, 1:][~inside][:, inside].any()


def test_detections_of_one_thing_merge_and_a_stranger_goes_before_a_crowd():
    boxes = np.float32([[n / 10, 0.5, n / 10 + 0.09, 0.9] for n in (*range(9), 8)])
    chances = np.float32([[0.99, 0, 0]] * 8 + [[0, 0.4, 0], [0, 0, 0.2]])
    merged, classes, examined = survey.regions(boxes, chances)
    assert (len(merged), examined) == (9, survey.MOST_EXAMINED) and shared_area(merged[0], boxes[-1]) > 0
    np.testing.assert_allclose(classes[0], [0, 0.4, 0.2])


def evidence(chances=(1, 0), box=(0.3, 0.5, 0.6, 0.9), kin=0):
    """Of one region, whose first reading is foreign and whose second is innocent."""
    by_layout, chances = np.array([[[9.0, -9, -9], [-9, -9, -9]]]), np.array([chances])
    none = 0 * chances
    return Evidence(
        None, chances, chances, by_layout, 0 * by_layout, none, none + kin, np.ones(1), np.array([box])
    )


def test_an_innocent_reading_clears_a_region():
    assert Fusion().log_odds(evidence((0.5, 0.5)))[0, 0] < -3 < Fusion().log_odds(evidence())[0, 0] - 2


@pytest.mark.parametrize(
    "excuse",
    [{"box": (0.7, 0.5, 1, 0.9)}, {"box": (0.1, 0.1, 0.9, 0.9)}, {"kin": 3}],
    ids=["cut", "large", "herd"],
)
def test_the_shipped_fusion_excuses_what_earlier_ones_did_not(excuse):
    fitted = read_weights("scene", ("scene",)).description["fusion"]
    earlier = {name: value for name, value in fitted.items() if name not in ("company", "framing")}

    def fall(fusion):
        return (fusion.log_odds(evidence()) - fusion.log_odds(evidence(**excuse)))[0, 0]

    assert fall(Fusion(**fitted)) > 0.5 and fall(Fusion(**earlier)) == 0
