"""Trains, evaluates and runs MSED, or audits a dataset.

python -m msed_jax.main --config=configs/coverage.py[:small|:smoke] [--config.KEY=VALUE] [--mode=MODE]
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from forgery_core import configs
from forgery_core.commands.driver import Driver, Recipe, Stage
from forgery_core.commands.outcome import Outcome
from forgery_core.commands.results import Report
from forgery_core.commands.runner import Options
from forgery_core.errors import UserError
from forgery_core.framing import Framing
from forgery_core.prediction import predict_files
from forgery_core.runtime import cluster, console
from forgery_core.training import workdir
from forgery_core.training.plan import TrainSettings
from forgery_core.training.task import Task
from forgery_core.weights import Weights
from forgery_data import audit as auditing
from forgery_data.fingerprints import same_everywhere
from forgery_data.locations import prepared_root
from forgery_data.prepared import PreparedDataset, load
from forgery_data.spec import DataSpec, SampleSpec
from msed_jax import localizer, recipes
from msed_jax.encoders.frozen.cache import FeatureCache
from msed_jax.encoders.noise import require_whole_patches
from msed_jax.localizer import MSEDLocalizer
from msed_jax.mixture import Mixture
from msed_jax.model import Architecture
from msed_jax.report import report_on
from msed_jax.settling import settle
from msed_jax.task import make_task

_LOCATIONS = ("images", "masks", "benco", "imd2020", "authentic", "photos", "outlines")
# The splits that are trained on, by the one that chooses the best weights.
_TRAINING_SPLITS = {"validation": ("train",), "test": ("train", "validation")}


class MSEDDriver(Driver[PreparedDataset, MSEDLocalizer]):
    package, output_form, predicts_with = "msed_jax", "FOLDER", ("framing",)
    # Files may move, since the fingerprint covers their contents.
    changeable = ("backbone_file", "shipped", "samples.validated", *(f"data.{name}" for name in _LOCATIONS))

    def shipped(self) -> str | None:
        name = self.config.get("shipped")
        if name and name not in localizer.SHIPPED:
            raise UserError(f"The shipped models are {', '.join(localizer.SHIPPED)}, not {name!r}.")
        return name or None

    def read_weights(self, source: str | Path) -> Weights:
        return localizer.read_weights(source)

    def adopt(self, stored: Weights) -> Weights:
        architecture = dataclasses.asdict(localizer.read_description(stored.description)[0])
        self.inherit("model", architecture, fixed=architecture)
        return stored

    def load(self, stored: Weights) -> MSEDLocalizer:
        self.inherit("framing", stored.description["framing"])
        framing, file = configs.build(Framing, self.config.framing), self.config.get("backbone_file")
        return localizer.localizer_of(stored, framing, backbone_file=file, compute=self.compute)

    def identify(self, stored: Weights) -> str:
        return super().identify(stored) + localizer.calibration_mark(stored)

    def recipe(self, start: Weights | None) -> Recipe[PreparedDataset]:
        config = self.config
        if config.select_on not in _TRAINING_SPLITS:
            raise UserError(f"select_on is one of {list(_TRAINING_SPLITS)}, not {config.select_on!r}.")
        settle(self, start)
        dataset = self._open(needed=("train", config.select_on))
        architecture = configs.build(Architecture, config.model)
        backbone = localizer.open_backbone(architecture, config.get("backbone_file"), start)
        mixture = self._mixture(dataset) if architecture.rank else None
        added = [] if mixture else self._generated()
        used = mixture.identities if mixture else [data.identity for data in (*added, dataset)]
        earlier = start.description.get("trained_on", []) if start else []
        provenance = {"trained_on": [*earlier, *used], "selected_on": config.select_on}
        fingerprints = [identity["fingerprint"] for identity in used]
        if backbone:
            provenance["backbone"] = backbone.identity
            fingerprints.append(backbone.identity["digest"])
        splits, views = _TRAINING_SPLITS[config.select_on], config.get("views", recipes.VIEWS)
        training = dataset.split(*splits, authentic=config.train_on_authentic)
        validation = dataset.split(config.select_on, authentic=False)
        task_on = functools.partial(make_task, config, start=start, provenance=provenance, backbone=backbone)

        def on_fresh_samples(_: Weights | None) -> Task:
            assert mixture
            size = config.get("samples", {}).get("size") or config.framing.size
            stream = mixture.stream(splits, authentic=config.train_on_authentic, views=views, size=size)
            return task_on(stream, mixture.sources(config.select_on))

        def on_cached_features(_: Weights | None) -> Task:
            assert backbone
            cache = FeatureCache(prepared_root(self.options.data_dir), backbone, config.framing.size)
            console.say(f"The backbone's features are kept in {cache.folder}.")
            held_out, cached = cache.fill(validation, 1), cache.fill(training, views)
            for generated in added:
                cached += cache.fill(generated.split("train"), 1)
            return task_on(cached, held_out)

        # Made now where that is quick, so that a wrong setting leaves no workdir behind.
        task = None if backbone else task_on(training, validation)
        later = on_fresh_samples if mixture else on_cached_features
        stage = Stage(lambda _: task or later(_), configs.build(TrainSettings, config.train))
        return Recipe([stage], "+".join(fingerprints), dataset if dataset.split("test") else None)

    def test_data(self) -> PreparedDataset:
        return self._open(needed=("test",))

    def score(self, stored: Weights, model: MSEDLocalizer, data: PreparedDataset) -> Report:
        return report_on(stored, model, data)

    def prediction_job(self, inputs: Sequence[Path], output: Path) -> Callable[..., Outcome]:
        return functools.partial(predict_files, inputs=inputs, output=output)

    def audit(self) -> None:
        cluster.require_one_process("audit")
        spec, options = configs.build(DataSpec, self.config.data), self.options
        with workdir.visit(options.workdir) as folder:
            text = auditing.audit(
                spec, manual_dir=options.manual_dir, data_dir=options.data_dir, output=folder.root
            )
        print(text.removesuffix(str(folder.root)) + folder.location)

    def _mixture(self, dataset: PreparedDataset) -> Mixture:
        samples, options = configs.build(SampleSpec, self.config.get("samples", {})), self.options
        require_whole_patches("samples.size", samples.size or self.config.framing.size)
        generated = self.config.get("generated", 0)
        return Mixture(dataset, samples, generated, manual_dir=options.manual_dir, data_dir=options.data_dir)

    def _generated(self) -> list[PreparedDataset]:
        """The forgeries that are generated beside the dataset, if the config asks for any."""
        data, count = self.config.data, self.config.get("generated")
        return (
            [self._load(DataSpec("generated", photos=data.photos, outlines=data.outlines, count=count))]
            if count
            else []
        )

    def _open(self, needed: tuple[str, ...]) -> PreparedDataset:
        dataset = self._load(configs.build(DataSpec, self.config.data))
        for split in needed:
            if not dataset.split(split, authentic=False):
                notes = " ".join(dataset.notes)
                raise UserError(
                    f"The {split} split has no forgeries. {notes} --mode=audit shows what was found."
                )
        console.say("\n".join(dataset.notes))
        return dataset

    def _load(self, spec: DataSpec) -> PreparedDataset:
        return same_everywhere(
            lambda: load(spec, manual_dir=self.options.manual_dir, data_dir=self.options.data_dir)
        )


def train(
    config: str | ConfigDict,
    workdir: str | Path,
    settings: Mapping[str, Any] | None = None,
    *,
    weights: str | Path | None = None,
    manual_dir: str | None = None,
    data_dir: str | None = None,
) -> int | None:
    """Does what the command does, from Python. Returns None when training is complete.

    Args:
        config: As for `--config`, or a config itself.
        settings: What `--config.KEY=VALUE` flags would say, by dotted key.
    """
    config = configs.load(config) if isinstance(config, str) else config.copy_and_resolve_references()
    config.update_from_flattened_dict(dict(settings or {}))
    options = Options(
        str(workdir), manual_dir, data_dir, str(weights) if weights else None, overrides=settings or {}
    )
    return MSEDDriver(config, options).train()


if __name__ == "__main__":
    MSEDDriver.main("audit")
