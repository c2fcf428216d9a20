"""The scene scorer as a task: photos are surveyed once, and validation fits the fusion on pastes."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import nnx
from ml_collections import ConfigDict

from context_jax import networks
from context_jax.pastes import FOREIGN, KINDS, MISPLACED, RESIZED
from context_jax.photo_trial import SAME_OBJECT, SAVED, Trial
from context_jax.scene.fusion import Fusion
from context_jax.scene.judge import abstract_model, architecture_of, evidence_by, photo_score
from context_jax.scene.learning import Objects, discriminant, loss, with_alternatives
from context_jax.scene.model import LAYOUT, Evidence, SceneModel, principal_components
from context_jax.scene.survey import Survey, Surveyor
from context_jax.scoring import Calibration
from context_jax.trials import FALSE_ALARMS
from forgery_core import configs, weights
from forgery_core.errors import UserError
from forgery_core.runtime import cluster, console, storage
from forgery_core.runtime.console import Item
from forgery_core.training.optimizer import OptimizerSettings, make_optimizer
from forgery_core.training.task import Task, Validation
from forgery_data.coco.instances import COCO_CATEGORIES, GROUNDED
from forgery_data.degradations import Photo
from forgery_data.generated.originals import Original
from forgery_data.layouts.boxes import iou
from forgery_data.layouts.edits import Edit

_EDITS = {FOREIGN: Edit.FOREIGN, MISPLACED: Edit.MOVED, RESIZED: Edit.RESCALED}
_EVERY_NTH_TOKEN = 13


class SurveyCache:
    """Files are named after their photo's pixels, so runs share them and an interrupted pass resumes."""

    def __init__(self, folder: Path, surveyor: Surveyor) -> None:
        self.folder, self._surveyor = folder, surveyor

    def fill(
        self, photos: Sequence[Item], read: Callable[[Item], Photo], title: str, *, crops: bool
    ) -> list[Survey]:
        def survey(item: Item) -> Survey:
            if not (file := self.file_of(photo := read(item), crops=crops)).exists():
                fields = Survey(*map(np.ascontiguousarray, self._surveyor(photo, crops=crops)))
                storage.write_whole(file, safetensors.numpy.save(fields._asdict()))
            try:
                return Survey(**safetensors.numpy.load_file(file))
            except safetensors.SafetensorError as error:
                raise UserError(f"{file} is damaged. Delete it and run again.") from error

        return console.thread_map(survey, photos, self._surveyor.detector.predictor.callers, title)

    def file_of(self, photo: Photo, *, crops: bool) -> Path:
        digest = hashlib.sha256(photo.tobytes() + repr((photo.shape, crops)).encode())
        return self.folder / f"{digest.hexdigest()[:24]}.safetensors"


@dataclasses.dataclass(frozen=True)
class HeldOut:
    """Surveys of the validation trial's pastes, and of untouched photos that have an object to judge."""

    trial: Trial
    pastes: Sequence[Survey]
    untouched: Sequence[Survey]

    @classmethod
    def of(cls, trial: Trial, untouched: Sequence[Original], cache: SurveyCache) -> "HeldOut":
        pastes = cache.fill(trial.pastes, lambda paste: SAVED(paste.photo()), "Pastes", crops=True)
        plain = cache.fill(untouched, lambda each: SAVED(each.read()), "Untouched photos", crops=True)
        return cls(trial, pastes, [each for each in plain if len(each.alone)])

    def validate(self, model: SceneModel) -> Validation:
        """The best weights name the most pastes. The rest of their photos only repeats the hosts."""
        examine = evidence_by(model)
        pastes, untouched = ([examine(each) for each in part] for part in (self.pastes, self.untouched))
        on_paste = [
            iou(survey.boxes[: len(survey.alone)], paste.box) >= SAME_OBJECT
            for survey, paste in zip(self.pastes, self.trial.pastes, strict=True)
        ]
        kinds = np.array([paste.kind for paste in self.trial.pastes])
        regions = [
            Evidence(*(field[own] for field in each)) for each, own in zip(pastes, on_paste, strict=True)
        ] + untouched
        edits = [_EDITS.get(kind, Edit.NONE) for kind in kinds] + [Edit.NONE] * len(untouched)
        fusion = Fusion.fit(
            Evidence(*map(np.concatenate, zip(*regions, strict=True))),
            np.repeat(edits, [len(each.boxes) for each in regions]),
        )
        scores = np.array([photo_score(fusion.log_odds(each)) for each in untouched])
        calibration = Calibration.fit(scores, np.ones(len(scores)))

        def is_named(evidence: Evidence, own: np.ndarray) -> bool:
            odds = fusion.log_odds(evidence)
            is_first = own.any() and own[np.logaddexp.reduce(odds, axis=1).argmax()]
            return bool(is_first and photo_score(odds) > calibration.for_any_count(FALSE_ALARMS))

        named = np.array(list(map(is_named, pastes, on_paste)))
        metrics = {f"named_{kind}": float(named[kinds == kind].mean()) for kind in KINDS if kind in kinds}
        fitted = {"fusion": fusion._asdict(), "calibration": dataclasses.asdict(calibration)}
        return Validation(float(named[np.isin(kinds, list(_EDITS))].mean()), metrics, fitted=fitted)


def make_task(
    config: ConfigDict,
    description: dict[str, Any],
    surveys: Sequence[Survey],
    held_out: HeldOut,
    layout: weights.Weights,
    start: weights.Weights | None,
) -> Task:
    """`layout` holds the set model, and `start` a scene scorer to go on from."""
    surveys = [survey for survey in surveys if len(survey.alone)]
    if not surveys or not held_out.untouched:
        raise UserError("The detector finds no objects in the training photos, or in the validation photos.")
    architecture = architecture_of(description)
    if start:
        tensors = start.tensors
    else:
        flat = (survey.tokens.reshape(-1, architecture.token_width) for survey in surveys)
        sample = np.concatenate(
            [tokens[n % _EVERY_NTH_TOKEN :: _EVERY_NTH_TOKEN] for n, tokens in enumerate(flat)]
        )
        centre, basis = principal_components(sample.astype(np.float32), architecture.components)
        names = [name for _, name in description["categories"]]
        standing = [COCO_CATEGORIES[number] for number in GROUNDED]
        fresh = SceneModel(architecture, len(names), rngs=nnx.Rngs(config.train.seed))
        tensors = weights.tensors_of(fresh) | {
            LAYOUT + name: tensor for name, tensor in layout.tensors.items()
        }
        tensors |= {"centre": centre, "basis": basis, "grounded": np.isin(names, standing)}
    cells = np.stack([(survey.tokens - tensors["centre"]) @ tensors["basis"] for survey in surveys])
    if not (objects := Objects.of(surveys, cells)):
        raise UserError("The detector is sure of no object in the training photos.")
    tensors = tensors | discriminant(objects, networks.table_of(description))
    return Task(
        template=abstract_model(description),
        initial_tensors=lambda: tensors,
        examples=objects,  # type: ignore[arg-type]
        prepare=with_alternatives,
        loss=loss,
        optimizer=functools.partial(make_optimizer, configs.build(OptimizerSettings, config.optimizer)),
        validate=lambda model: cluster.on_lead(lambda: held_out.validate(model)),
        description=description,
        frozen=(LAYOUT,),
        vectorised=True,
    )
