"""A run's folder: what lies where, and the guards against mixing two runs in it."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from forgery_core import configs, weights
from forgery_core.errors import UserError
from forgery_core.runtime import cluster, remote, storage
from forgery_core.training import locks

FORMAT_VERSION = 1

_STAGES, _RECORD = "stages", "config.json"
_TRAINING_ONLY = (_STAGES, "checkpoints", "tensorboard", weights.BEST_NAME, weights.LAST_NAME)
# Settings of the loop that may differ when a run resumes.
_CHANGEABLE = {
    f"config.train.{name}"
    for name in (
        "epochs",
        "max_steps",
        "per_device_batch",
        "fsdp",
        "validate_every",
        "log_every",
        "checkpoint_minutes",
        "stop_after",
        "input_threads",
        "input_processes",
    )
}


class Workdir:
    """`root` is on a disk. For a `gs://` location it is a copy, which `publish` uploads."""

    def __init__(self, location: str, root: Path, publish: Callable[[], None] = lambda: None) -> None:
        self.location, self.root, self.publish = location, root, publish
        self.record = root / _RECORD
        self.metrics = root / "metrics.jsonl"
        self.tensorboard = root / "tensorboard"
        self.checkpoints = root / "checkpoints"
        self.pictures = root / "pictures"
        self.best_weights = root / weights.BEST_NAME
        self.last_weights = root / weights.LAST_NAME

    def part(self, name: str) -> "Workdir":
        """The folder of an earlier stage of the same run."""
        root = self.root / _STAGES / name
        return Workdir(self.shown(root), root, self.publish)

    def has_progress(self) -> bool:
        stages = any(self.root.glob(f"{_STAGES}/*/checkpoints/[0-9]*"))
        return stages or self.best_weights.exists() or any(self.checkpoints.glob("[0-9]*"))

    def shown(self, path: Path) -> str:
        """Where the user finds a file."""
        return f"{self.location.rstrip('/')}/{path.relative_to(self.root)}"


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What makes two commands the same run.

    Attributes:
        config: The whole config, as plain values.
        facts: What else the weights depend on, such as the dataset's fingerprint.
        changeable: The config's dotted keys, besides the loop's own, that may differ on resuming.
        superseded: Earlier values of facts that no longer matter to a run once it has a checkpoint.
    """

    config: Mapping[str, Any]
    facts: Mapping[str, Any]
    changeable: Collection[str] = ()
    superseded: Mapping[str, Collection[Any]] = dataclasses.field(default_factory=dict)


@contextlib.contextmanager
def claim(location: str | Path, record: RunRecord) -> Iterator[Workdir]:
    """Holds a workdir for one run, after checking that what it has so far is that run's.

    Every process must call this. Only the lead's `Workdir` may be read or written.
    """
    workdir = Workdir(str(location), Path(location))
    with contextlib.ExitStack() as held:

        def take() -> None:
            nonlocal workdir
            held.enter_context(locks.exclusive(str(location)))
            workdir = held.enter_context(visit(location, skipped=()))
            _check_and_store(workdir, record)
            workdir.publish()

        cluster.on_lead(take)
        yield workdir


@contextlib.contextmanager
def visit(location: str | Path, skipped: tuple[str, ...] = _TRAINING_ONLY) -> Iterator[Workdir]:
    """Opens a workdir to add results to it, which may happen while it trains."""
    if not remote.is_remote(location):
        yield Workdir(str(location), Path(location).expanduser())
        return
    with tempfile.TemporaryDirectory(prefix="forgery-jax-") as copy:
        mirror = remote.Mirror(str(location), Path(copy), skipped=skipped)
        yield Workdir(str(location), Path(copy), mirror.publish)
        mirror.publish()


def recorded_config(location: str | Path) -> dict[str, Any] | None:
    """The settings, by dotted key, of the run that a workdir holds, if it holds one."""
    record = remote.cached(f"{location}/{_RECORD}") if remote.is_remote(location) else Path(location, _RECORD)
    if not record.expanduser().is_file():
        return None
    return configs.flatten(storage.read_json(record.expanduser(), FORMAT_VERSION)["config"])


def _check_and_store(workdir: Workdir, record: RunRecord) -> None:
    current = json.loads(
        json.dumps({"format_version": FORMAT_VERSION, "config": record.config, **record.facts})
    )
    if workdir.record.exists():
        stored = configs.flatten(storage.read_json(workdir.record, FORMAT_VERSION))
        if any(workdir.checkpoints.glob("[0-9]*")):
            current |= {key: stored[key] for key, old in record.superseded.items() if stored.get(key) in old}
        free = {"format_version", *_CHANGEABLE, *(f"config.{key}" for key in record.changeable)}
        differences = [
            f"{key} is {value!r} but was {stored[key]!r}"
            for key, value in configs.flatten(current).items()
            # A setting that the stored record lacks came with a later release.
            if key not in free and stored.get(key, value) != value
        ]
        if differences and workdir.has_progress():
            raise UserError(
                f"{workdir.location} holds another run: {'; '.join(differences)}. Resume it with its own "
                "settings and data, or choose a new --workdir. To start from its weights, add "
                f"--weights={workdir.location}."
            )
    elif workdir.has_progress() or workdir.metrics.exists():
        raise UserError(f"{workdir.location} has a run's files but no config.json. Choose a new --workdir.")
    storage.write_json(workdir.record, current)
