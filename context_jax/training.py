"""Runs a scorer's lessons on the shared loop."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from context_jax import networks, plots, trials
from context_jax.cl_cnn import training as cl_cnn
from context_jax.lessons import Lesson
from context_jax.set_model import training as set_model
from context_jax.training_data import TrainingData
from forgery_core import cluster, configs, storage, weights
from forgery_core.errors import UserError
from forgery_core.runner import Options
from forgery_core.training import console, loop, workdir
from forgery_core.training.optimizer import OptimizerSettings, make_optimizer
from forgery_core.training.plan import TrainSettings
from forgery_core.training.record import run_record
from forgery_core.training.task import Task
from forgery_data.layouts.prepared import LayoutSet

_FEWEST_FOR_THRESHOLDS = 200
_LESSONS = {networks.CL_CNN: cl_cnn.lessons, networks.SET_MODEL: set_model.lessons}
# These have no part in training. Files may move, since the fingerprint covers their contents.
_CHANGEABLE = ("data", "verdict", "detector", "detect", "resizing")


def train(
    config: ConfigDict, options: Options, dataset: LayoutSet, start: weights.Weights | None
) -> int | None:
    """Returns None when every lesson is complete, or else the exit code of a run that stopped early."""
    data = TrainingData.split(dataset)
    description = networks.describe(config.scorer, config.model, data.categories, data.table)
    if start and list(map(tuple, start.description["categories"])) != description["categories"]:
        raise UserError(
            f"The weights are for other categories than {dataset.name}'s. Train without --weights."
        )
    description["trained_on"] = [*(start.description["trained_on"] if start else []), dataset.identity]
    changeable = [key for key in configs.flatten(config) if key.partition(".")[0] in _CHANGEABLE]

    def draw_table(folder: workdir.Workdir) -> None:
        plot = plots.cooccurrence(data.table, list(data.categories.values()))
        storage.write_whole(folder.pictures / "cooccurrence.png", plot)

    lessons = _LESSONS[config.scorer](config, data)
    record = run_record(config, dataset.fingerprint, start, changeable)
    # A later stage builds on the end of an earlier one, whose length therefore cannot change on resuming.
    earlier = {"first_stage_steps": [lesson.config.train.max_steps for lesson in lessons[:-1]]}
    if (held_out := len(trials.with_context(data.validation))) < _FEWEST_FOR_THRESHOLDS:
        console.warn(
            f"The thresholds rest on {held_out} held-out layouts, so their false-alarm rate is rough."
        )
    with workdir.claim(
        options.workdir, dataclasses.replace(record, facts={**record.facts, **earlier})
    ) as whole:
        cluster.on_lead(lambda: draw_table(whole))
        for lesson in lessons:
            folder = whole.part(lesson.folder) if lesson.folder else whole
            task = _task(lesson, description, start)
            settings = configs.build(TrainSettings, lesson.config.train)
            if (exit_code := loop.train(task, settings, folder, profile=options.profile)) is not None:
                return exit_code
            start = cluster.on_lead(functools.partial(weights.load, folder.best_weights))
    return None


def _task(lesson: Lesson, description: dict[str, Any], start: weights.Weights | None) -> Task:
    def initial_tensors() -> Mapping[str, Any]:
        if start:
            return start.tensors
        return weights.tensors_of(networks.new_network(description, lesson.config.train.seed))

    return Task(
        template=networks.abstract_network(description),
        initial_tensors=initial_tensors,
        examples=lesson.examples,  # type: ignore[arg-type]
        prepare=lesson.prepare,
        loss=lesson.loss,
        optimizer=functools.partial(
            make_optimizer, configs.build(OptimizerSettings, lesson.config.optimizer)
        ),
        validate=lambda model: cluster.on_lead(lambda: lesson.validate(model)),
        description=description,
        vectorised=True,
    )
