"""Trains, evaluates and runs a context scorer.

python -m context_jax.main --config=configs/{cl_cnn,context,scene}.py [--config.KEY=VALUE] [--mode=MODE]
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from context_jax import benchmark as benchmarking
from context_jax import networks, report, trials
from context_jax.cl_cnn import training as cl_cnn
from context_jax.driver import DETECTION, ScorerDriver
from context_jax.judge import Judge, load_judge, read_weights
from context_jax.photos import JudgesPhotos, PhotoJudge
from context_jax.prediction import PredictionJob
from context_jax.report import in_classes_of, report_on
from context_jax.scene.driver import SceneDriver
from context_jax.scene.judge import load_scene_judge
from context_jax.set_model import training as set_model
from context_jax.training import TrainingData
from detection import loading
from detection.detections import Selection
from detection.detector import Detector
from detection.resizing import Resizing
from forgery_core import configs, weights
from forgery_core.commands import results
from forgery_core.commands.driver import Driver, Recipe, within
from forgery_core.commands.outcome import Outcome
from forgery_core.errors import UserError
from forgery_core.runtime import cluster, console, storage
from forgery_core.weights import Weights
from forgery_data.layouts.prepared import LayoutSet

_FEWEST_FOR_THRESHOLDS = 200
_STAGES = {networks.CL_CNN: cl_cnn.stages, networks.SET_MODEL: set_model.stages}


class ContextDriver(ScorerDriver[LayoutSet, Judge]):
    """The scorers of layouts."""

    # These have no part in training. Files may move, since the fingerprint covers their contents.
    changeable = ("data", "scene", "backbone_file", *ScorerDriver.predicts_with)

    @classmethod
    def for_config(cls, config: ConfigDict) -> type[Driver[Any, Any]]:
        return SceneDriver if config.scorer == networks.SCENE else cls

    def adopt(self, stored: Weights) -> Weights:
        """The shipped scene scorer has its own set model and detector, so it must not replace the user's."""
        asked = self.options.overrides
        if self.config.get("scene") == networks.SCENE and "scene" not in asked:
            is_shipped = stored.digest() == read_weights(networks.SET_MODEL).digest()
            if (
                not is_shipped
                or self.config.detector != loading.DETR
                or any(within(key, DETECTION) for key in asked)
            ):
                self.config.scene = ""
        return super().adopt(stored)

    def load(self, stored: Weights) -> Judge:
        return Judge(stored, self.verdict)

    def photo_judge(self, stored: Weights) -> JudgesPhotos:
        return PhotoJudge(self._open_detector(), self.load(stored))

    def recipe(self, start: Weights | None) -> Recipe[LayoutSet]:
        test = self.test_data() if self.config.data.test_json else None
        dataset = self.layouts("train")
        if test:
            try:
                in_classes_of(test, dataset.categories)
            except UserError as error:
                raise UserError(f"{error} To train with no test, pass --config.data.test_json=") from error
        data = TrainingData.split(self.config, dataset, start)
        if (held_out := len(trials.with_context(data.validation))) < _FEWEST_FOR_THRESHOLDS:
            console.warn(
                f"The thresholds rest on {held_out} held-out layouts, so their false-alarm rate is rough."
            )
        stages = _STAGES[self.config.scorer](self.config, data)
        # A later stage builds on the end of an earlier one, whose length therefore cannot change on resuming.
        facts = {"first_stage_steps": [stage.settings.max_steps for stage in stages[:-1]]}
        pictures = {"cooccurrence.png": report.cooccurrence(data.table, list(data.categories.values()))}
        return Recipe(stages, dataset.fingerprint, test, facts, pictures)

    def test_data(self) -> LayoutSet:
        return self.layouts("test")

    def score(self, stored: Weights, model: Judge, data: LayoutSet) -> results.Report:
        return report_on(stored, model, data, as_trained=not self.options.overrides)

    def prediction_job(self, inputs: Sequence[Path], output: Path) -> Callable[..., Outcome]:
        job = PredictionJob(inputs, output)
        return lambda judge, **how: job.run(judge, functools.partial(self._best_for_photos, judge), **how)

    def identify(self, stored: Weights) -> str:
        """A detector of the user's may be trained further under one name, and has a size of its own."""
        parts = [super().identify(stored)]
        if scene := self.config.get("scene"):
            parts.append(read_weights(scene, (networks.SCENE,)).digest())
        if (detector := self.config.detector) not in loading.PUBLISHED:
            parts.append(storage.sha256(weights.locate(detector))[:16])
            parts += sorted(key for key in self.options.overrides if key.startswith("resizing."))
        return " ".join(parts)

    def benchmark(self) -> None:
        cluster.require_one_process("benchmark")
        stored = self.open_weights(self.chosen_source(results_go_to_workdir=True))
        given = Judge(stored)
        shipped = {name: load_judge(name) for name in networks.NETWORKS if name != self.config.scorer}
        judges = {self.config.scorer: given} | {
            name: judge for name, judge in shipped.items() if judge.categories == given.categories
        }
        dataset = self.test_data()
        table = benchmarking.run(judges, in_classes_of(dataset, given.categories))
        settings = {"weights": stored.digest(), "dataset": dataset.identity}
        results.publish_study(
            self.options.workdir, "benchmark", settings, {"test": table}, benchmarking.as_markdown(table)
        )

    def _best_for_photos(self, judge: Judge) -> JudgesPhotos:
        if not (scene := self.config.get("scene")):
            return PhotoJudge(self._open_detector(), judge)
        files = {"backbone_file": self.config.backbone_file}
        files["detector_file"] = self.options.overrides.get("detector")
        return load_scene_judge(scene, self.verdict, **files, compute=self.compute)

    def _open_detector(self) -> Detector:
        """Resizes photos as the detector was trained to, but for what a `--config.resizing` flag says."""
        stored = loading.read_weights(self.config.detector)
        self.inherit("resizing", stored.description.get("resizing", {}))
        resizing = configs.build(Resizing, self.config.resizing)
        return loading.make_detector(
            stored, resizing, configs.build(Selection, self.config.detect), self.compute
        )


if __name__ == "__main__":
    ContextDriver.main("benchmark", "paste")
