"""From logits to probabilities, and how that is fitted."""

import dataclasses

import numpy as np
import pytest
from scipy.special import expit

from forgery_core.images import levels
from forgery_core.weights import Weights
from msed_jax import localizer, validation
from msed_jax.calibration import Calibration, Look

EARLIER = {"offset": 1.5, "image_slope": 0.5, "image_bias": 0.25, "gate": 4.0}


def photo(source, forged, image_logit, peak, drawn=0):
    marked = (peak > validation._THRESHOLDS).astype(float)
    look = Look(image_logit, peak, peak, drawn)
    return validation.Measured(source, forged, look, forged * marked, 0.1 * marked)


def test_it_quietens_unedited_photos_and_weighs_sources_alike():
    photos = [photo("many", True, 6, 3)] * 30 + [photo("few", True, 6, -7.5)] * 3
    calibration, scores = validation.calibrate(photos + [photo("clean", False, 2, 4)] * 9)
    assert calibration.log_odds(2) < 0 < calibration.log_odds(6) and calibration.gate > 0
    assert scores == {"f1": 0.5, "false_alarm_rate": 0, "f1_many": 1, "f1_few": 0, "image_auc": 1}


@pytest.mark.parametrize(("edited", "unedited", "counts"), [(4, 0, True), (0, 4, False)])
def test_drawn_cells_count_only_where_they_tell_the_classes_apart(edited, unedited, counts):
    photos = [photo("fill", True, 0, 2, edited), photo("clean", False, 0.5 if counts else -1, 2, unedited)]
    calibration, scores = validation.calibrate(photos * 9)
    assert bool(calibration.drawn_weight) == counts and (scores["f1"], scores["false_alarm_rate"]) == (1, 0)


def test_without_unedited_photos_nothing_is_gated():
    calibration, scores = validation.calibrate([photo("own", True, -5, -1)] * 3)
    assert not calibration.gate and scores == {"f1": 1}


@pytest.mark.parametrize(("image_logit", "shift"), [(3, 1.5), (-0.5, 1.5), (-8.5, -14.5)])
def test_an_earlier_calibration_shifts_the_map_as_it_did(image_logit, shift):
    calibration, look = Calibration.of(EARLIER), Look(image_logit, peak=4, top=5, drawn=3)
    assert (calibration.image_logit(look), calibration.shift(look)) == (image_logit, shift)


@pytest.mark.parametrize("top", [-4, 0, 6])
def test_a_gated_map_marks_nothing_and_still_ranks_its_pixels(top):
    shipped = Calibration.of(localizer.read_weights("research").description)
    logits = np.linspace(top - 6, top, 20).reshape(1, -1)
    found = expit(logits + shipped.shift(Look.at(logits, None, 0)._replace(image=-4)))
    assert found.max() < 0.5 and (np.diff(levels.quantize(found).astype(int)) > 0).all()


def test_results_are_marked_by_a_new_calibration_but_not_by_an_earlier_one():
    later = [dataclasses.asdict(Calibration(bar=bar)) for bar in (0, 1)]
    marks = [localizer.calibration_mark(Weights({}, description)) for description in (EARLIER, *later)]
    assert marks[0] == "" and len(set(marks)) == 3
