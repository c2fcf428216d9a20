"""The weights in the wheel, on real layouts that they have not seen."""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

import context_jax
from context_jax import benchmark, trials
from context_jax.cl_cnn.training import accuracies
from context_jax.judge import Verdict, load_judge
from context_jax.report import false_alarms
from forgery_data.coco.instances import COCO_CATEGORIES, Annotation, ImageEntry
from forgery_data.layouts.arrays import from_images

OFFICE = {74: (430, 330, 50, 35), 76: (170, 320, 230, 70), 72: (160, 60, 260, 210)}
ZEBRA = {24: (420, 90, 190, 170)}


def entry(boxes, width=640, height=480):
    return ImageEntry(
        1, "a.jpg", height, width, [Annotation(tuple(box), kind, 0, False) for kind, box in boxes]
    )


@pytest.fixture(scope="module")
def judges():
    return {name: load_judge(name) for name in ("context", "cl_cnn")}


@pytest.fixture(scope="module")
def layouts(judges):
    rows = json.loads(Path(__file__).with_name("coco_layouts.json").read_text())["images"]
    images = [entry([(kind, box) for kind, *box in boxes], width, height) for _, width, height, boxes in rows]
    return from_images(images, judges["context"].classes_of(COCO_CATEGORIES))


def test_the_default_scorer_reaches_its_figures(judges, layouts):
    """Each bound is the published figure less two standard errors of this sample."""
    trial = trials.make_trials(layouts, 80, ["inserted"])["inserted"]
    scores = trials.measure(judges["context"].score(trial), trial)
    assert scores["names_object"] > 0.9 and scores["auc"] > 0.945 and scores["found"] > 0.74
    assert (
        scores["auc"]
        > trials.measure(benchmark.cooccurrence(judges["context"].table, trial), trial)["auc"] + 0.04
    )
    assert 0.03 < false_alarms(judges["context"], layouts)["all"] < 0.07


def test_cl_cnn_reaches_its_figures(judges, layouts):
    judge = judges["cl_cnn"]
    scores = accuracies(judge.network, layouts, judge.table)
    assert scores["location_accuracy"] > 0.78 and scores["combination_accuracy"] > 0.9
    assert 0.03 < false_alarms(judge, layouts)["all"] < 0.07


def test_the_benchmark_ranks_the_rules_as_the_docs_say(judges, layouts):
    table = benchmark.run(judges, layouts[:150])
    named = {scorer: row["inserted"]["names_object"] for scorer, row in table.items()}
    assert named["CL-CNN as printed"] < 0.2 < named["CL-CNN, corrected"] < named["set model"]
    assert "| set model | 0." in benchmark.as_markdown(table)


def test_a_zebra_in_an_office_is_named_with_a_reason(judges):
    office, odd = judges["context"]([entry(OFFICE.items()), entry((OFFICE | ZEBRA).items())], COCO_CATEGORIES)
    assert not office["flagged"] and office["score"] < 0.5 < odd["score"]
    assert odd["suspects"] == [3] and odd["reason"].startswith("zebra is rarely seen with ")
    assert all(name in odd["reason"] for name in ("keyboard", "mouse", "tv"))


def test_the_printed_verdict_and_top_n():
    judge = load_judge("cl_cnn", Verdict(top_n=2, rule="printed", printed_threshold=0.999999))
    (line,) = judge([entry((OFFICE | ZEBRA).items())], COCO_CATEGORIES)
    ranked = np.argsort([-box["abnormality"] for box in line["objects"]])
    assert line["flagged"] and line["suspects"] == ranked[:2].tolist()


@pytest.mark.parametrize("name", ["context", "cl_cnn"])
def test_too_few_objects_are_not_judged_and_a_hundred_are(judges, name):
    crowd = [(1 + number % 3, (6 * number, 200, 30, 60)) for number in range(100)]
    *few, many = judges[name](
        [entry([]), entry(ZEBRA.items()), entry(crowd[::3]), entry(crowd)], COCO_CATEGORIES
    )
    for line in few:
        assert (line["judged"], line["flagged"], line["score"]) == (False, False, 0) and "too few" in line[
            "reason"
        ]
    assert many["judged"] and all(0 < box["abnormality"] < 1 for box in many["objects"])


def test_the_weights_are_small():
    sizes = [
        path.stat().st_size for path in Path(context_jax.__file__).with_name("shipped").glob("*.safetensors")
    ]
    assert len(sizes) == 3 and max(sizes) < 5e6


@pytest.mark.hub
def test_the_scene_scorer_finds_a_motorcycle_in_the_sky():
    judge, launch = context_jax.load_scene_judge(), skimage.data.rocket()
    assert judge(skimage.data.coffee())["judged"] and not judge(skimage.data.coffee())["flagged"]
    forged = launch.copy()
    forged[10:130, 90:270] = Image.fromarray(skimage.data.stereo_motorcycle()[0][60:470, 90:700]).resize(
        (180, 120)
    )
    line = judge(forged)
    assert not judge(launch)["flagged"] and line["reason"].startswith("motorcycle is rarely seen")
    assert line["objects"][line["suspects"][0]]["bbox"] == pytest.approx([90, 10, 180, 120], abs=25)
