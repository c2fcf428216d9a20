"""What identifies a task's run, so that a workdir is resumed only by the run that it holds."""

import dataclasses
from collections.abc import Collection

import jax
from ml_collections import ConfigDict

from forgery_core import configs
from forgery_core.compute import Compute
from forgery_core.training.plan import TrainSettings, global_batch
from forgery_core.training.workdir import RunRecord
from forgery_core.weights import Weights


def run_record(
    config: ConfigDict, dataset_fingerprint: str, start: Weights | None, changeable: Collection[str]
) -> RunRecord:
    """`changeable` has the task's settings that may differ on resuming, such as the paths of its data."""
    facts = {
        "global_batch": global_batch(configs.build(TrainSettings, config.train), jax.device_count()),
        "dataset_fingerprint": dataset_fingerprint,
        "initial_weights": start.digest() if start else None,
    }
    computing = (f"compute.{field.name}" for field in dataclasses.fields(Compute))
    return RunRecord(config.to_dict(), facts, (*changeable, *computing))
