"""What the modes of all three scorers share."""

import abc
import functools
from pathlib import Path
from typing import Literal

from ml_collections import ConfigDict

from context_jax import networks, photo_trial
from context_jax.judge import Verdict, read_weights
from context_jax.photo_trial import Trial
from context_jax.photos import JudgesPhotos
from forgery_core import configs
from forgery_core.commands import results
from forgery_core.commands.driver import Data, Driver, Model
from forgery_core.commands.runner import Options
from forgery_core.errors import UserError
from forgery_core.runtime import cluster, console
from forgery_core.weights import Weights
from forgery_data.fingerprints import same_everywhere
from forgery_data.layouts import prepared
from forgery_data.layouts.prepared import LayoutSet
from forgery_data.locations import manual_root
from forgery_data.spec import LayoutSpec

DETECTION = ("detector", "detect", "resizing")
"""The settings that say how a photo's objects are found."""


class ScorerDriver(Driver[Data, Model]):
    package, output_form = "context_jax", "FILE.jsonl"
    predicts_with = (*DETECTION, "verdict")

    def __init__(self, config: ConfigDict, options: Options) -> None:
        super().__init__(config, options)
        self.verdict = configs.build(Verdict, config.verdict)
        self.layouts = functools.cache(self._load_layouts)

    @functools.cached_property
    def manual_dir(self) -> Path:
        return manual_root(self.options.manual_dir, self.options.data_dir)

    @abc.abstractmethod
    def photo_judge(self, stored: Weights) -> JudgesPhotos:
        """These weights and no others, with a detector."""

    def shipped(self) -> str:
        return self.config.scorer

    def read_weights(self, source: str | Path) -> Weights:
        return read_weights(source, networks.SCORERS)

    def adopt(self, stored: Weights) -> Weights:
        if (model := stored.description["model"]) != self.config.scorer:
            raise UserError(f"These are weights of {model}. Use --config=configs/{model}.py.")
        self.inherit("model", stored.description["architecture"], fixed=stored.description["architecture"])
        return stored

    def paste(self) -> None:
        cluster.require_one_process("paste")
        trial, stored = self.trial("test"), self.open_weights(self.chosen_source(results_go_to_workdir=True))
        table = photo_trial.rates(photo_trial.run(self.photo_judge(stored), trial))
        settings = {key: self.config.to_dict()[key] for key in self.predicts_with}
        settings |= {"weights": stored.digest(), "dataset": trial.identity}
        results.publish_study(
            self.options.workdir, "paste", settings, {"test": table}, photo_trial.as_markdown(table)
        )

    def trial(self, split: Literal["validation", "test"]) -> Trial:
        return Trial.open(split, self.layouts("train"), self.manual_dir)

    def _load_layouts(self, part: Literal["train", "test"]) -> LayoutSet:
        spec, options = configs.build(LayoutSpec, self.config.data), self.options
        dataset = same_everywhere(
            lambda: prepared.load(spec, part, manual_dir=options.manual_dir, data_dir=options.data_dir)
        )
        for note in dataset.notes:
            console.say(note)
        return dataset
