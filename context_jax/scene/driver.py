"""The modes of `configs/scene.py`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from context_jax import networks, photo_trial, report
from context_jax.driver import DETECTION, ScorerDriver
from context_jax.judge import load_judge, read_weights
from context_jax.photo_trial import Trial
from context_jax.photos import JudgesPhotos
from context_jax.prediction import PredictionJob
from context_jax.scene import survey
from context_jax.scene.judge import SceneJudge, judge_of, open_surveyor
from context_jax.scene.training import HeldOut, SurveyCache, make_task
from forgery_core import configs
from forgery_core.commands.driver import Recipe, Stage
from forgery_core.commands.outcome import Outcome
from forgery_core.commands.results import Report
from forgery_core.errors import UserError
from forgery_core.runtime import console
from forgery_core.training.plan import TrainSettings
from forgery_core.training.task import Task
from forgery_core.weights import Weights
from forgery_data import fingerprints
from forgery_data.generated.originals import Original, coco_originals, wild_originals
from forgery_data.locations import prepared_root
from forgery_data.source import Split


class SceneDriver(ScorerDriver[Trial, SceneJudge]):
    changeable = ("data", "verdict", "backbone_file")

    def adopt(self, stored: Weights) -> Weights:
        surveyed = super().adopt(stored).description["survey"]
        for section in ("resizing", "detect"):
            self.inherit(section, surveyed[section], fixed=surveyed[section])
        if "detector" not in self.options.overrides:
            self.config.detector = surveyed["detector"]
        return stored

    def load(self, stored: Weights) -> SceneJudge:
        files = {"detector_file": self.config.detector, "backbone_file": self.config.backbone_file}
        return judge_of(stored, self.verdict, **files, compute=self.compute)

    def photo_judge(self, stored: Weights) -> JudgesPhotos:
        return self.load(stored)

    def recipe(self, start: Weights | None) -> Recipe[Trial]:
        config, layout = self.config, start or read_weights(self.config.layout, (networks.SET_MODEL,))
        settings = {key: config.to_dict()[key] for key in DETECTION}
        categories = dict(layout.description["categories"])
        training, untouched, trial = (
            self._photos("train"),
            self._photos("validation"),
            self.trial("validation"),
        )
        surveyor, digests = open_surveyor(settings, categories, config.backbone_file, self.compute)
        files = fingerprints.of_files([each.path for each in (*training, *untouched)], self.options.data_dir)
        photos = {"name": "photos", "fingerprint": fingerprints.of_json(sorted(files.values()))}
        parts = {"token_width": surveyor.width, "layout": layout.description["architecture"]}
        description = {key: layout.description[key] for key in ("categories", "cooccurrence")} | {
            "model": networks.SCENE,
            "architecture": start.description["architecture"] if start else config.model.to_dict() | parts,
            "survey": settings | {"digests": digests},
            "trained_on": [*layout.description["trained_on"], photos, trial.identity],
        }
        how = fingerprints.of_json(
            [digests, settings["resizing"], settings["detect"], categories, survey.VERSION]
        )

        def task(_: Weights | None) -> Task:
            cache = SurveyCache(prepared_root(self.options.data_dir) / "surveys" / how, surveyor)
            console.say(f"The photos' detections and features are kept in {cache.folder}.")
            surveys = cache.fill(training, Original.read, "Training photos", crops=False)
            return make_task(config, description, surveys, HeldOut.of(trial, untouched, cache), layout, start)

        fingerprint = "+".join([photos["fingerprint"], trial.identity["fingerprint"], how, layout.digest()])
        return Recipe(
            [Stage(task, configs.build(TrainSettings, config.train))], fingerprint, self.test_data()
        )

    def test_data(self) -> Trial:
        return self.trial("test")

    def score(self, stored: Weights, model: SceneJudge, data: Trial) -> Report:
        table = photo_trial.rates(photo_trial.run(model, data))
        shares = {
            kind: {name: row[name]["hits"] / row[name]["photos"] for name in ("detected", "flagged", "named")}
            for kind, row in table.items()
            if kind != photo_trial.UNTOUCHED
        }
        return Report(
            table,
            data.identity,
            {"verdict": dataclasses.asdict(self.verdict)},
            [],
            photo_trial.as_markdown(table),
            picture=lambda: report.trial_scores(shares),
            as_trained=not self.options.overrides,
        )

    def prediction_job(self, inputs: Sequence[Path], output: Path) -> Callable[..., Outcome]:
        job = PredictionJob(inputs, output)
        return lambda judge, **how: job.run(load_judge(verdict=self.verdict), lambda: judge, **how)

    def benchmark(self) -> None:
        raise UserError("The scene scorer needs photos. Use --mode=paste, or --config=configs/context.py.")

    def _photos(self, split: Split) -> list[Original]:
        prefixes = tuple(f"wild/{source}/" for source in self.config.sources.split(","))
        wild = wild_originals(self.manual_dir, split=split)
        chosen = [each for each in wild if split != "train" or each.name.startswith(prefixes)]
        return [each for each in coco_originals(self.manual_dir) if each.split == split] + chosen
