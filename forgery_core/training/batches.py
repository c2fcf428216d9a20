"""The input pipeline. A batch depends only on the seed and the step, so any run can resume any other."""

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
    stream = (
        grain.MapDataset.source(task.examples).seed(settings.seed).shuffle().repeat().random_map(task.prepare)
    )
    places = np.arange(plan.batch_size).reshape(settings.accumulate, processes, -1)[:, process].ravel()

    def row(index: int) -> Batch | None:
        step, place = divmod(index, len(places))
        return stream[step * plan.batch_size + int(places[place])]

    def in_passes(batch: Batch) -> Batch:
        return jax.tree.map(lambda rows: rows.reshape(settings.accumulate, -1, *rows.shape[1:]), batch)

    threads = settings.input_threads or min(os.cpu_count() or 1, _MOST_THREADS)
    reading = grain.ReadOptions(threads, prefetch_buffer_size=max(_BATCHES_AHEAD * len(places), threads))
    rows = grain.MapDataset.range(first_step * len(places), plan.steps * len(places)).map(row)
    return iter(rows.to_iter_dataset(reading).batch(len(places)).map(in_passes))
