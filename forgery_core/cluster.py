"""The processes of one run: how they meet, and how they exchange Python values.

Every process must make the same calls in the same order. With one process they cost nothing.
"""

import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from forgery_core.errors import UserError, explain

T = TypeVar("T")

_HEARTBEAT_SECONDS = 30
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class SharedError(UserError):
    """One that every process raises at the same point, so that they can end together."""


def join(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Connects to the other processes, if there are any. Must come before any other use of JAX."""
    if coordinator is None and (num_processes or 1) > 1:
        raise UserError("--num_processes needs --coordinator=HOST:PORT, the address of process 0.")
    if coordinator is None and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) == 1:
        return
    # That service would swallow SIGTERM outside the training loop, which has its own handler.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator in (None, "auto"):
        try:
            jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        except ValueError as error:
            raise UserError(
                f"No cluster was detected ({error}) Pass --coordinator=HOST:PORT, --num_processes and "
                "--process_id."
            ) from error
        return
    host, _, port = str(coordinator).rpartition(":")
    if not host or not port.isdigit():
        raise UserError(f"--coordinator is HOST:PORT or 'auto', not {coordinator!r}.")
    if num_processes is None or process_id is None or not 0 <= process_id < num_processes:
        raise UserError("--coordinator=HOST:PORT needs --num_processes=N and --process_id from 0 to N-1.")
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        # By default the coordinator listens on every interface.
        coordinator_bind_address=coordinator if host in _LOOPBACK else None,
    )


def connect() -> None:
    """Opens the connections now. They time out if one process is late for the first exchange."""
    on_each(lambda: None)
    on_lead(lambda: None)


def is_lead() -> bool:
    """Whether this is the one process that reads and writes the workdir."""
    return jax.process_index() == 0


def require_one_process(mode: str) -> None:
    if jax.process_count() > 1:
        raise UserError(f"--mode={mode} runs in one process. Start it without a cluster.")


def on_lead(work: Callable[[], T]) -> T:
    """Runs `work` on the lead alone. Every process gets its result, or raises its `UserError`."""
    if jax.process_count() == 1:
        return work()
    words = _encode(_attempt(work) if is_lead() else None)
    length = multihost_utils.broadcast_one_to_all(np.int32(len(words)))
    words = multihost_utils.broadcast_one_to_all(words if is_lead() else np.zeros(length, np.uint32))
    return _unwrap(words)


def on_each(work: Callable[[], T]) -> list[T]:
    """Runs `work` on every process. Each gets all results in process order, or the first `UserError`."""
    if jax.process_count() == 1:
        return [work()]
    words = _encode(_attempt(work))
    length = multihost_utils.process_allgather(np.int32(len(words))).max()
    gathered = multihost_utils.process_allgather(np.pad(words, (0, length - len(words))))
    return [_unwrap(row) for row in gathered]


def _attempt(work: Callable[[], T]) -> T | UserError:
    try:
        return work()
    except (UserError, OSError) as error:
        return SharedError(explain(error))


def _encode(value: Any) -> np.ndarray:
    data = pickle.dumps(value)
    # Each new length compiles a program, so lengths keep only their three leading bits.
    unit = 4 << max(0, len(data).bit_length() - 5)
    return np.frombuffer(data.ljust(-(-len(data) // unit) * unit, b"\0"), np.uint32)


def _unwrap(words: np.ndarray) -> Any:
    value = pickle.loads(words.tobytes())
    if isinstance(value, UserError):
        raise value
    return value
