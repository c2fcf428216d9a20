"""Training, evaluation and prediction, once. A package declares what is particular to its models."""

import abc
import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NoReturn, TypeVar

import jax
from ml_collections import ConfigDict

from forgery_core import configs, weights
from forgery_core.commands import results, runner
from forgery_core.commands.outcome import Outcome
from forgery_core.commands.runner import Options
from forgery_core.errors import UserError
from forgery_core.runtime import cluster, console, remote, storage
from forgery_core.runtime.predictor import Compute
from forgery_core.training import loop, workdir
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_core.training.task import Task
from forgery_core.weights import Weights

Data = TypeVar("Data")
Model = TypeVar("Model")


@dataclasses.dataclass(frozen=True)
class Stage:
    """One run of the loop.

    Attributes:
        task: From the weights to start with, which after the first stage are the best of the one before.
            It is called once the workdir is held, and may take long.
        folder: Where an earlier stage's files go within the workdir.
    """

    task: Callable[[Weights | None], Task]
    settings: TrainSettings
    folder: str = ""


@dataclasses.dataclass(frozen=True)
class Recipe(Generic[Data]):
    """What a config trains.

    Attributes:
        fingerprint: Of all the data that the stages read.
        test: What the best weights are scored on at the end, if anything.
        facts: What else must be the same when the run resumes.
        pictures: PNG files for the workdir, by name.
    """

    stages: Sequence[Stage]
    fingerprint: str
    test: Data | None
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pictures: Mapping[str, bytes] = dataclasses.field(default_factory=dict)


class Driver(abc.ABC, Generic[Data, Model]):
    """A command's modes are its methods. Each returns an exit code, or None for success."""

    package: ClassVar[str]
    output_form: ClassVar[str]
    """What `--output` names."""
    changeable: ClassVar[tuple[str, ...]] = ()
    """Settings, or whole sections, that may differ when a run resumes."""
    predicts_with: ClassVar[tuple[str, ...]] = ()
    """The sections that predictions depend on, besides the weights."""

    def __init__(self, config: ConfigDict, options: Options) -> None:
        self.config, self.options = config, options
        self.compute = configs.build(Compute, config.get("compute", {}))

    @classmethod
    def main(cls, *more_modes: str) -> NoReturn:
        def mode(name: str) -> runner.Mode:
            return lambda config, options: getattr(cls.for_config(config)(config, options), name)()

        runner.run({name: mode(name) for name in ("train", "eval", "predict", *more_modes)}, cls.package)

    @classmethod
    def for_config(cls, config: ConfigDict) -> type["Driver[Any, Any]"]:
        """A command may serve several kinds of model."""
        return cls

    @abc.abstractmethod
    def shipped(self) -> str | None:
        """The name of the weights that this config has without training, if any."""

    @abc.abstractmethod
    def read_weights(self, source: str | Path) -> Weights:
        """From a name, a file or a workdir."""

    @abc.abstractmethod
    def adopt(self, stored: Weights) -> Weights:
        """Sets the config to what the weights say about themselves, and refuses what contradicts them."""

    @abc.abstractmethod
    def load(self, stored: Weights) -> Model:
        """The model, run as it was trained to be unless flags say otherwise. The config then says how."""

    @abc.abstractmethod
    def recipe(self, start: Weights | None) -> Recipe[Data]: ...

    @abc.abstractmethod
    def test_data(self) -> Data: ...

    @abc.abstractmethod
    def score(self, stored: Weights, model: Model, data: Data) -> results.Report:
        """Every process calls it."""

    @abc.abstractmethod
    def prediction_job(self, inputs: Sequence[Path], output: Path) -> Callable[..., Outcome]:
        """Checks the paths. The result takes a model, and `model` and `workers` as keywords."""

    def starting_weights(self) -> Weights | None:
        return self.open_weights(self.options.weights) if self.options.weights else None

    def train(self) -> int | None:
        # Refuses a batch that does not fit before the data is read.
        batch = global_batch(configs.build(TrainSettings, self.config.train), jax.device_count())
        start = self.starting_weights()
        recipe = self.recipe(start)
        facts = {"global_batch": batch, "dataset_fingerprint": recipe.fingerprint, **recipe.facts}
        facts["initial_weights"] = start.digest() if start else None
        free = [key for key in configs.flatten(self.config) if within(key, ("compute", *self.changeable))]
        # A shipped name may have come to mean better weights since a run began from it.
        replaced = {"initial_weights": start.description.get("replaces", ()) if start else ()}
        record = workdir.RunRecord(self.config.to_dict(), facts, free, replaced)
        with workdir.claim(self.options.workdir, record) as whole:
            for name, picture in recipe.pictures.items():
                cluster.on_lead(functools.partial(storage.write_whole, whole.pictures / name, picture))
            for stage in recipe.stages:
                folder = whole.part(stage.folder) if stage.folder else whole
                with self.compute.layers():
                    code = loop.train(stage.task(start), stage.settings, folder, profile=self.options.profile)
                if code is not None:
                    return code
                start = cluster.on_lead(functools.partial(weights.load, folder.best_weights))
            if start and recipe.test is not None:
                self._report(start, recipe.test, own=lambda report: True)
        return None

    def eval(self) -> None:
        source = self.chosen_source(results_go_to_workdir=True)
        stored = self.open_weights(source)
        root = Path(self.options.workdir).expanduser().resolve()
        is_runs = Path(source).expanduser().resolve() in (root, root / weights.BEST_NAME)
        self._report(stored, self.test_data(), own=lambda report: is_runs and report.as_trained)

    def predict(self) -> int:
        cluster.require_one_process("predict")
        inputs, output = self.options.inputs, self.options.output
        if not inputs or not output:
            raise UserError(f"--mode=predict needs --input=PHOTO_OR_FOLDER and --output={self.output_form}.")
        if any(map(remote.is_remote, (*inputs, output))):
            raise UserError("--input and --output must be on a disk. Copy the photos, or mount the bucket.")
        run = self.prediction_job([Path(path).expanduser() for path in inputs], Path(output).expanduser())
        stored = self.open_weights(self.chosen_source(results_go_to_workdir=False))
        model = self.load(stored)
        outcome = run(model, model=self.identify(stored), workers=self.options.workers)
        console.say(outcome.summary())
        return outcome.exit_code

    def chosen_source(self, *, results_go_to_workdir: bool) -> str:
        """The one rule: the weights that the user names, else the shipped ones, else the default run's."""
        options, shipped = self.options, self.shipped()
        run = f"{options.workdir.rstrip('/')}/"  # Never a shipped name.
        if options.weights or shipped is None:
            return options.weights or run
        holds_run = cluster.on_lead(lambda: workdir.recorded_config(options.workdir)) is not None
        # A named workdir with no run in it may be meant only as the place for results.
        if not options.workdir_is_default and (holds_run or not results_go_to_workdir):
            return run
        advice = f" For your run's, add --weights={options.workdir}." if holds_run else ""
        console.say(f"Using the published weights ({shipped}), since no others were named.{advice}")
        return shipped

    def open_weights(self, source: str | Path) -> Weights:
        return self.adopt(cluster.on_lead(lambda: self.read_weights(source)))

    def inherit(self, section: str, values: Mapping[str, Any], *, fixed: Collection[str] = ()) -> None:
        """Sets a section of the config to the weights' `values`. Flags may change what is not `fixed`."""
        settings = self.config[section]
        for name in filter(values.__contains__, settings):
            value = tuple(stored) if isinstance(stored := values[name], list) else stored
            if f"{section}.{name}" not in self.options.overrides:
                settings[name] = value
            elif name in fixed and settings[name] != value:
                raise UserError(
                    f"The weights are of a network with {name} {value}. Drop --config.{section}.{name}."
                )

    def identify(self, stored: Weights) -> str:
        """Changes whenever predictions would."""
        plain = self.config.to_dict()
        settings = {key: plain[key] for key in self.predicts_with} | {"precision": self.compute.precision}
        return f"{stored.digest()} {json.dumps(settings, sort_keys=True)}"

    def _report(self, stored: Weights, data: Data, own: Callable[[results.Report], bool]) -> None:
        report = self.score(stored, self.load(stored), data)
        cluster.on_lead(lambda: results.publish(self.options.workdir, stored, report, own=own(report)))


def within(key: str, sections: Collection[str]) -> bool:
    """Whether a dotted key is one of these, or lies in one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)
