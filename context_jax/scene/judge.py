"""From a photo to a verdict on its objects, with the scene in view."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from scipy.special import expit

from context_jax import judge as judging
from context_jax import networks, scoring
from context_jax.scene.fusion import Fusion
from context_jax.scene.model import SLOTS, Architecture, Evidence, SceneModel
from context_jax.scene.survey import MOST_EXAMINED, Survey, Surveyor
from context_jax.set_model import model as set_model
from detection import loading
from detection.detections import Selection
from detection.resizing import Resizing
from forgery_core import configs, weights
from forgery_core.errors import UserError
from forgery_core.runtime.predictor import Compute
from forgery_data.layouts.edits import Edit

NO_OBJECTS = "too few objects to judge: none is large enough"

_LISTED = 0.5  # The confidence that an object needs to be listed, unless it is a suspect.
_ALOFT = 0.45  # Of the photo's height. A box that ends above it is high.


def load_scene_judge(
    source: str | Path = networks.SCENE,
    verdict: judging.Verdict | None = None,
    *,
    detector_file: str | Path | None = None,
    backbone_file: str | Path | None = None,
    compute: Compute | None = None,
) -> "SceneJudge":
    """Opens the shipped "scene", or a weights file or workdir, with the detector that it was fitted to.

    Args:
        detector_file: That detector's weights, for a machine that does not reach the hub.
        backbone_file: Likewise DINOv2-S's `model.safetensors`.
    """
    stored = judging.read_weights(source, (networks.SCENE,))
    return judge_of(
        stored, verdict, detector_file=detector_file, backbone_file=backbone_file, compute=compute
    )


def judge_of(
    stored: weights.Weights,
    verdict: judging.Verdict | None = None,
    *,
    detector_file: str | Path | None = None,
    backbone_file: str | Path | None = None,
    compute: Compute | None = None,
) -> "SceneJudge":
    fitted_to = stored.description["survey"]
    surveyor, given = open_surveyor(
        fitted_to | {"detector": detector_file or fitted_to["detector"]},
        dict(stored.description["categories"]),
        backbone_file,
        compute,
    )
    for name, digest in given.items():
        if fitted_to["digests"][name] != digest:
            raise UserError(
                f"The scene scorer was fitted to the {name} {fitted_to['digests'][name]}, but this is "
                f"{digest}. Name the right one, or train configs/scene.py with yours."
            )
    return SceneJudge(stored, surveyor, verdict)


def open_surveyor(
    settings: Mapping[str, Any],
    categories: Mapping[int, str],
    backbone_file: str | Path | None,
    compute: Compute | None,
) -> tuple[Surveyor, dict[str, str]]:
    """With the digests of its two networks. `settings` are a config's `detector`, `resizing` and `detect`."""
    stored = loading.read_weights(settings["detector"])
    resizing, selection = (
        configs.build(Resizing, settings["resizing"]),
        configs.build(Selection, settings["detect"]),
    )
    detector = loading.make_detector(stored, resizing, selection, compute)
    surveyor = Surveyor(detector, categories, backbone_file, compute)
    return surveyor, {"detector": stored.digest(), "backbone": surveyor.backbone_digest}


def architecture_of(description: Mapping[str, Any]) -> Architecture:
    fields = description["architecture"]
    return configs.build(Architecture, fields | {"layout": set_model.Architecture(**fields["layout"])})


def abstract_model(description: Mapping[str, Any]) -> SceneModel:
    """The structure alone, to be filled with weights."""
    architecture, classes = architecture_of(description), len(description["categories"])
    return weights.abstract(lambda rngs: SceneModel(architecture, classes, rngs=rngs))


def evidence_by(model: SceneModel) -> Callable[[Survey], Evidence]:
    """The model as a function of any survey. The result has a row for each examined region."""
    predictor = scoring.predictor(model, _evidence)

    def padded(rows: np.ndarray, count: int) -> np.ndarray:
        return np.pad(rows[:count], [(0, max(count - len(rows), 0)), (0, 0)])

    def evidence(survey: Survey) -> Evidence:
        boxes, chances = padded(survey.boxes, SLOTS), padded(survey.chances, SLOTS)
        fields = predictor((boxes, chances, padded(survey.alone, MOST_EXAMINED), survey.tokens))
        return Evidence(*(field[: len(survey.alone)] for field in fields))

    return evidence


def _evidence(model: SceneModel, inputs: Any) -> Evidence:
    return model(*inputs)


def photo_score(odds: Float[np.ndarray, "regions 3"]) -> float:
    return float(np.logaddexp.reduce(odds, axis=None))


class SceneJudge:
    """As a `PhotoJudge`, but one object is enough. Any number of threads may call it at once."""

    def __init__(
        self, stored: weights.Weights, surveyor: Surveyor, verdict: judging.Verdict | None = None
    ) -> None:
        description, self.verdict = stored.description, verdict or judging.Verdict()
        self._threshold = judging.calibration_of(description).for_any_count(self.verdict.false_alarms)
        self.surveyor, self.detector = surveyor, surveyor.detector
        self.categories, self._table = dict(description["categories"]), networks.table_of(description)
        self._fusion = Fusion(**description["fusion"])
        self._evidence = evidence_by(weights.filled(abstract_model(description), stored.tensors))

    def __call__(
        self, photo: UInt8[np.ndarray, "height width 3"], image_id: int = 1, file_name: str = ""
    ) -> dict[str, Any]:
        """A line of `docs/context.md`'s output."""
        survey, verdict = self.surveyor(photo), judging.unjudged(NO_OBJECTS)
        classes, abnormality, suspects = survey.chances.argmax(1), np.zeros(0), []
        if examined := len(survey.alone):
            evidence = self._evidence(survey)
            odds, readings = (
                self._fusion.log_odds(evidence) - self._threshold,
                self._fusion.readings(evidence),
            )
            classes[:examined] = evidence.classes[np.arange(examined), readings.argmax(1)]
            abnormality, margin = expit(np.logaddexp.reduce(odds, axis=1)), photo_score(odds)
            if margin > 0:
                suspects = np.argsort(-abnormality, kind="stable")[: self.verdict.top_n].tolist()
            reasons = (
                self._reason(index, Edit(odds[index].argmax() + 1), survey, classes)
                for index in suspects
                if index == suspects[0] or abnormality[index] > 0.5
            )
            verdict |= {"score": float(expit(margin)), "flagged": margin > 0, "judged": True}
            verdict["reason"] = "; ".join(reasons) or None
        objects = self._objects(survey, classes, abnormality, np.tile(photo.shape[1::-1], 2), suspects)
        verdict["suspects"] = [list(objects).index(index) for index in suspects]
        return {"image_id": image_id, "file_name": file_name, **verdict, "objects": list(objects.values())}

    def _objects(
        self,
        survey: Survey,
        classes: np.ndarray,
        abnormality: np.ndarray,
        size: np.ndarray,
        suspects: list[int],
    ) -> dict[int, dict[str, Any]]:
        """By region, the surest first."""
        confidence, examined = survey.chances.sum(1), len(survey.alone)
        confidence[:examined] = np.maximum(confidence[:examined], survey.alone.sum(1))
        objects, categories = {}, list(self.categories.items())
        for index in np.argsort(-confidence, kind="stable").tolist():
            if confidence[index] > _LISTED or index in suspects:
                (number, name), (start, end) = (
                    categories[classes[index]],
                    np.split(survey.boxes[index] * size, 2),
                )
                objects[index] = {
                    "category_id": number,
                    "name": name,
                    "bbox": np.concatenate([start, end - start]).round(3).tolist(),
                    "abnormality": float(abnormality[index]) if index < examined else 0.0,
                    "confidence": round(min(float(confidence[index]), 1.0), 6),
                } | ({} if index < examined else {"ignored": "small, or one of many"})
        return objects

    def _reason(self, index: int, edit: Edit, survey: Survey, classes: np.ndarray) -> str:
        names = list(self.categories.values())
        if edit == Edit.MOVED and survey.boxes[index, 3] < _ALOFT:
            return f"{names[classes[index]]} is rarely seen this high above the ground"
        company = classes[survey.chances.sum(1) > _LISTED]
        if edit == Edit.FOREIGN and not judging.strangers(classes[index], company, self._table):
            return f"{names[classes[index]]} is rarely seen in a scene like this"
        return judging.explain(classes[index], company, edit, self._table, names)
