"""The input pipeline. A batch depends only on the seed and the step, so any run can resume any other."""

import functools
import os

import grain
import jax
import numpy as np

from forgery_core.training.plan import Plan, TrainSettings
from forgery_core.training.task import Batch, Task

_MOST_THREADS = 16
_BATCHES_AHEAD = 2


def local_batches(
    task: Task, settings: TrainSettings, plan: Plan, *, first_step: int, process: int, processes: int
) -> grain.DatasetIterator[Batch]:
    """One process's rows of each batch, with axes [accumulated pass, row, ...]. Close it after use."""
    places = np.arange(plan.batch_size).reshape(settings.accumulate, processes, -1)[:, process].ravel()

    def in_passes(batch: Batch) -> Batch:
        return jax.tree.map(lambda rows: rows.reshape(settings.accumulate, -1, *rows.shape[1:]), batch)

    make = _batch_by_batch if task.vectorised else _row_by_row
    return iter(make(task, settings, plan, first_step, places).map(in_passes))


def _row_by_row(
    task: Task, settings: TrainSettings, plan: Plan, first_step: int, places: np.ndarray
) -> grain.IterDataset[Batch]:
    stream = (
        grain.MapDataset.source(task.examples).seed(settings.seed).shuffle().repeat().random_map(task.prepare)
    )

    def row(index: int) -> Batch | None:
        step, place = divmod(index, len(places))
        return stream[step * plan.batch_size + int(places[place])]

    threads = settings.input_threads or min(os.cpu_count() or 1, _MOST_THREADS)
    reading = grain.ReadOptions(threads, prefetch_buffer_size=max(_BATCHES_AHEAD * len(places), threads))
    rows = grain.MapDataset.range(first_step * len(places), plan.steps * len(places)).map(row)
    return rows.to_iter_dataset(reading).batch(len(places))


def _batch_by_batch(
    task: Task, settings: TrainSettings, plan: Plan, first_step: int, places: np.ndarray
) -> grain.IterDataset[Batch]:
    """Every process makes the whole batch and keeps its rows, since each draw depends on the others."""

    @functools.lru_cache(2)
    def order(epoch: int) -> np.ndarray:
        shuffled = np.random.default_rng([settings.seed, 0, epoch]).permutation(len(task.examples))
        return np.resize(shuffled, (plan.steps_per_epoch, plan.batch_size))

    def batch(step: int) -> Batch:
        epoch, position = divmod(step, plan.steps_per_epoch)
        examples = task.examples[order(epoch)[position]]
        whole = task.prepare(examples, np.random.default_rng([settings.seed, 1, step]))
        return jax.tree.map(lambda rows: rows[places], whole)

    reading = grain.ReadOptions(settings.input_threads or 1, prefetch_buffer_size=_BATCHES_AHEAD)
    return grain.MapDataset.range(first_step, plan.steps).map(batch).to_iter_dataset(reading)
