"""The training loop."""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from forgery_core import weights
from forgery_core.errors import UserError
from forgery_core.layers.cpu.pages import on_huge_pages
from forgery_core.runtime import cluster, console
from forgery_core.training import sharding
from forgery_core.training.batches import device_batches
from forgery_core.training.plan import TrainSettings, global_batch, make_plan, warn_if_long
from forgery_core.training.step import TrainState, abstract_state, is_finite, make_step, new_state
from forgery_core.training.task import Batch, Metrics, Task, Validation
from forgery_core.training.tracker import Row
from forgery_core.training.workdir import RunRecord, Workdir, claim
from forgery_core.training.writer import RunWriter

# An accelerator runs ahead of Python for this many steps. Then signals and losses are looked at.
_STEPS_IN_FLIGHT = 10
_PROFILED_STEPS = 3


def train(
    task: Task, settings: TrainSettings, workdir: Workdir | str | Path, *, profile: bool = False
) -> int | None:
    """Trains to the end of the plan, from the workdir's newest checkpoint if it has one.

    A plain path is claimed here, for a run that is known by its settings, description and size.

    Returns:
        None if training is complete, or else the exit code of a run that saved and stopped early.
    """
    if not isinstance(workdir, Workdir):
        facts = {
            "global_batch": global_batch(settings, jax.device_count()),
            "examples": len(task.examples),
            "description": task.description,
        }
        with claim(workdir, RunRecord({"train": dataclasses.asdict(settings)}, facts)) as claimed:
            return train(task, settings, claimed, profile=profile)
    run = _Run(task, settings, workdir)
    with run.writer:
        return run.advance(profile)


class _Run:
    state: TrainState

    def __init__(self, task: Task, settings: TrainSettings, workdir: Workdir) -> None:
        self.task, self.settings, self.workdir = task, settings, workdir
        self.plan = make_plan(settings, len(task.examples), jax.device_count())
        self.mesh = sharding.make_mesh(settings.fsdp)
        self.optimizer = task.optimizer(self.plan)
        self.writer = RunWriter(workdir, task, self.mesh, settings.log_every)
        self.step = 0
        self.in_flight: list[tuple[Metrics, float]] = []
        self.checked_at = self.saved_at = time.monotonic()

    def advance(self, profile: bool) -> int | None:
        self._resume()
        plan, first = self.plan, self.step
        if first >= plan.steps:
            console.say(f"{self.workdir.location} has been trained for {first} steps already.")
            return None
        steps = range(first, min(plan.steps, first + (self.settings.stop_after or plan.steps)))
        console.say(
            f"{f'Resuming after step {first} of' if first else 'Training for'} {plan.steps} steps of "
            f"{plan.batch_size} examples, on {jax.device_count()} {jax.default_backend().upper()} device(s) "
            f"in {jax.process_count()} process(es). Files go to {self.workdir.location}."
        )
        with contextlib.closing(device_batches(self.task, self.settings, plan, self.mesh, steps)) as batches:
            received = self._take(steps, _timed(batches), profile and cluster.is_lead())
        if self.step == plan.steps and not received:
            return None
        console.say(f"Saved and stopped after step {self.step}. Run the same command to resume.")
        return 128 + received if received else 0

    def _resume(self) -> None:
        like = abstract_state(self.task, self.optimizer, self.mesh)
        if restored := self.writer.resume(like):
            self.step = int(restored.step)
            self.state = sharding.to_devices(restored, jax.tree.map(lambda leaf: leaf.sharding, like))
        else:
            self.state = new_state(self.task, self.optimizer, like)

    def _take(self, steps: range, batches: Iterator[tuple[Batch, float]], profile: bool) -> int:
        """Ends with a checkpoint. Returns the signal that cut the steps short, or 0."""
        checks_every = 1 if jax.default_backend() == "cpu" else _STEPS_IN_FLIGHT
        # Not the very first step if there are more, since that one warms up.
        profiled = steps[1:][:_PROFILED_STEPS] if len(steps) > _PROFILED_STEPS else steps
        batch, waited = next(batches)
        take_step = on_huge_pages(self._compile(batch))
        with (
            _signals_noted() as signalled,
            console.progress_bar(self.step, self.plan.steps) as bar,
            contextlib.ExitStack() as tracing,
        ):
            self.checked_at = time.monotonic()
            while True:
                if profile and self.step == profiled.start:
                    tracing.enter_context(
                        jax.profiler.trace(self.workdir.tensorboard, create_perfetto_trace=True)
                    )
                self.state, metrics = take_step(self.state, batch)
                self.step += 1
                self.in_flight.append((metrics, waited))
                if profile and self.step == profiled.stop:
                    jax.block_until_ready(self.state)
                    tracing.close()
                is_last = self.step == steps.stop
                if is_last or self._validation_is_due() or self.step % checks_every == 0:
                    rows = self._finished_rows()
                    bar.set_postfix(loss=f"{rows[-1]['loss']:.4f}", refresh=False)
                    bar.update(len(rows))
                    if (received := self._record(rows, signalled, is_last)) or is_last:
                        return received
                batch, waited = next(batches)

    def _compile(self, batch: Batch) -> jax.stages.Compiled:
        start = time.monotonic()
        lowered = make_step(self.task, self.optimizer, self.mesh, self.settings.seed).lower(self.state, batch)
        if self.step == 0:
            warn_if_long(lowered, self.plan.steps * self.settings.accumulate)
        console.say("Compiling the training step...")
        compiled = lowered.compile()
        console.say(f"Compiled in {time.monotonic() - start:.0f} s.")
        return compiled

    def _validation_is_due(self) -> bool:
        interval = self.plan.steps_per_epoch * self.settings.validate_every
        return self.step % interval == 0 or self.step == self.plan.steps

    def _finished_rows(self) -> list[Row]:
        """Waits for the steps in flight."""
        finished, self.in_flight = jax.device_get(self.in_flight), []
        seconds = (time.monotonic() - self.checked_at) / len(finished)
        rows: list[Row] = []
        for step, (metrics, waited) in enumerate(finished, self.step - len(finished) + 1):
            values = {name: float(value) for name, value in metrics.items()}
            if bad := [name for name in ("loss", *values) if not math.isfinite(values[name])]:
                self.writer.log(rows)
                raise self._diverged(f"At step {step} the {bad[0].replace('_', ' ')} is not finite")
            epoch = step / self.plan.steps_per_epoch
            rows.append({"step": step, "epoch": epoch, **values, "seconds": seconds, "input_seconds": waited})
        return rows

    def _record(self, rows: list[Row], signalled: Callable[[], int], is_last: bool) -> int:
        """Logs, validates and saves as is due. Returns the signal that any process has had, or 0."""
        validation = self._validate(rows[-1]["epoch"]) if self._validation_is_due() else None
        self.writer.log(rows, validation)

        def news() -> tuple[int, bool]:
            self.writer.check()
            return signalled(), time.monotonic() - self.saved_at >= 60 * self.settings.checkpoint_minutes

        received, overdue = np.max(cluster.on_each(news), axis=0).tolist()
        final = is_last or bool(received)
        # An early checkpoint shows that saving works, and tells a killed run from one that lost its own.
        if final or overdue or (validation and not self.writer.saved_step):
            self._require_finite_state()
            self.writer.save(self.state, step=self.step, final=final)
            self.saved_at = time.monotonic()
        self.checked_at = time.monotonic()
        return received

    def _validate(self, epoch: float) -> Validation:
        self._require_finite_state()
        live = sharding.on_local_device(self.state.tensors(), self.mesh)
        validation = self.task.validate(weights.filled(self.task.template, live))
        self.writer.validated(self.state, validation, step=self.step, epoch=epoch)
        return validation

    def _require_finite_state(self) -> None:
        if not is_finite(self.state):
            raise self._diverged(f"After step {self.step} the weights are not finite")

    def _diverged(self, what: str) -> UserError:
        self.writer.wait()
        step = self.writer.saved_step
        kept = (
            f"The last good checkpoint, of step {step}, is kept." if step else "No checkpoint was saved yet."
        )
        restart = f", in a new --workdir with --weights={self.workdir.location}" if step else ""
        return UserError(f"{what}, so training stopped. {kept} Lower the learning rate{restart}.")


def _timed(batches: Iterator[Batch]) -> Iterator[tuple[Batch, float]]:
    """Adds the seconds spent waiting for each."""
    while True:
        start = time.monotonic()
        yield next(batches), time.monotonic() - start


@contextlib.contextmanager
def _signals_noted() -> Iterator[Callable[[], int]]:
    """Gives a way to ask for the latest SIGTERM or Ctrl-C, or 0. A second Ctrl-C interrupts."""
    received = 0

    def note(number: int, frame: object) -> None:
        nonlocal received
        if received == number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    # Only the main thread may handle signals.
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
