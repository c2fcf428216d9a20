"""A run's folder: what lies where, and the guards against mixing two runs in it."""

import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from forgery_core import cluster, configs, storage, weights
from forgery_core.errors import UserError

FORMAT_VERSION = 1

# Settings of the loop that may differ when a run resumes.
_CHANGEABLE = {
    f"config.train.{name}"
    for name in (
        "epochs",
        "max_steps",
        "per_device_batch",
        "fsdp",
        "validate_every",
        "checkpoint_minutes",
        "stop_after",
        "input_threads",
    )
}


class Workdir:
    def __init__(self, location: str | Path) -> None:
        self.root = Path(location).expanduser()
        self.record = self.root / "config.json"
        self.metrics = self.root / "metrics.jsonl"
        self.tensorboard = self.root / "tensorboard"
        self.checkpoints = self.root / "checkpoints"
        self.pictures = self.root / "pictures"
        self.best_weights = self.root / weights.BEST_NAME
        self.last_weights = self.root / weights.LAST_NAME

    def has_progress(self) -> bool:
        return self.best_weights.exists() or any(self.checkpoints.glob("[0-9]*"))


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What makes two commands the same run.

    Attributes:
        config: The whole config, as plain values.
        facts: What else the weights depend on, such as the dataset's fingerprint.
        changeable: The config's dotted keys, besides the loop's own, that may differ on resuming.
    """

    config: Mapping[str, Any]
    facts: Mapping[str, Any]
    changeable: Collection[str] = ()


@contextlib.contextmanager
def claim(location: str | Path, record: RunRecord) -> Iterator[Workdir]:
    """Holds a workdir for one run, after checking that what it has so far is that run's."""
    workdir = Workdir(location)
    with contextlib.ExitStack() as held:

        def take() -> None:
            held.enter_context(_locked(workdir.root))
            _check_and_store(workdir, record)

        cluster.on_lead(take)
        yield workdir


@contextlib.contextmanager
def _locked(root: Path) -> Iterator[None]:
    if root.exists() and not root.is_dir():
        raise UserError(f"The workdir {root} is a file. Name a folder.")
    root.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(root / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is using {root}. Wait for it, or choose another --workdir.") from None
    with lock:
        yield


def _check_and_store(workdir: Workdir, record: RunRecord) -> None:
    current = json.loads(
        json.dumps({"format_version": FORMAT_VERSION, "config": record.config, **record.facts})
    )
    if workdir.record.exists():
        stored = configs.flatten(storage.read_json(workdir.record, FORMAT_VERSION))
        free = {"format_version", *_CHANGEABLE, *(f"config.{key}" for key in record.changeable)}
        differences = [
            f"{key} is {value!r} but was {stored[key]!r}"
            for key, value in configs.flatten(current).items()
            # A setting that the stored record lacks came with a later release.
            if key not in free and stored.get(key, value) != value
        ]
        if differences and workdir.has_progress():
            raise UserError(
                f"{workdir.root} holds another run: {'; '.join(differences)}. Resume it with its own settings "
                f"and data, or choose a new --workdir. To start from its weights, add --weights={workdir.root}."
            )
    elif workdir.has_progress() or workdir.metrics.exists():
        raise UserError(f"{workdir.root} has a run's files but not its config.json. Choose a new --workdir.")
    storage.write_json(workdir.record, current)
