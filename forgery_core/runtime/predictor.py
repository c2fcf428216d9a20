"""Runs any network for inference: in fixed batches, on all of this process's devices, without blocking."""

import collections
import contextlib
import dataclasses
import itertools
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from forgery_core.errors import UserError, require_at_least
from forgery_core.layers import cpu

_WORKAROUNDS = {"auto": None, "matmul": True, "xla": False}
_CHOICES = {
    "dtype": ("auto", "float32", "bfloat16"),
    "convolution": tuple(_WORKAROUNDS),
    "precision": ("float32", "bfloat16"),
}
_ACCELERATOR_BATCH = 8


@dataclasses.dataclass(frozen=True)
class Compute:
    """The `compute` part of a config. None of it changes which weights a network has.

    Attributes:
        dtype: Of activations and products in training. "auto" is "float32" on a CPU and "bfloat16" elsewhere.
            On a CPU, "bfloat16" rounds only what is multiplied. Weights and statistics are always float32.
        convolution: "matmul" is the CPU's fast layers, and "xla" is stock JAX. "auto" takes the first on a
            CPU and the second elsewhere.
        remat: Computes the backbone's blocks again for the gradients, to save memory.
        precision: As `dtype`, for validation and prediction. "float32" gives the same results on any
            hardware, to rounding, and "bfloat16" gives that up.
        batch: How many inputs are predicted at once. 0 is 1 on a CPU, which gains nothing from more, and 8
            elsewhere.
    """

    dtype: str = "auto"
    convolution: str = "auto"
    remat: bool = False
    precision: str = "float32"
    batch: int = 0

    def __post_init__(self) -> None:
        require_at_least("compute.batch", self.batch, 0)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UserError(f"compute.{name} is one of {list(choices)}, not {getattr(self, name)!r}.")

    def for_training(self) -> dict[str, Any]:
        """A network's keyword arguments."""
        return {"dtype": self.activations(self._trained_in()), "remat": self.remat}

    def activations(self, dtype: str) -> str:
        with cpu.workarounds(_WORKAROUNDS[self.convolution]):
            return "float32" if cpu.active() else dtype

    @contextlib.contextmanager
    def layers(self, dtype: str = "") -> Iterator[None]:
        """Within this, layers are traced as `convolution` says, with products in `dtype` or training's."""
        with (
            cpu.workarounds(_WORKAROUNDS[self.convolution]),
            cpu.bfloat16_products((dtype or self._trained_in()) == "bfloat16"),
        ):
            yield

    def batch_size(self) -> int:
        return self.batch or (1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH)

    def capacity(self) -> int:
        """How many inputs it takes to keep a `Predictor`'s devices busy."""
        return self.batch_size() * len(_turns())

    def callers(self) -> int:
        """How many threads with an input each that takes: half prepare theirs while the others' run."""
        return 2 * self.capacity()

    def _trained_in(self) -> str:
        automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        return automatic if self.dtype == "auto" else self.dtype


class _Request(NamedTuple):
    inputs: Any
    result: Future[Any]


class Predictor:
    """Calls `forward(model, inputs, *settings)`. Any number of threads may use it at once.

    Inputs and results are pytrees of arrays with a leading batch axis. Inputs of one shape that wait
    together are joined along it, and padded to one size, so each shape is compiled once and no result
    depends on its neighbours. The model's arrays are used where they lie, so a training run's are not copied.
    """

    def __init__(
        self,
        model: nnx.Module,
        forward: Callable[..., Any],
        *settings: Hashable,
        compute: Compute | None = None,
    ) -> None:
        self._compute = compute = compute or Compute()
        self._batch, self.capacity, self.callers = compute.batch_size(), compute.capacity(), compute.callers()
        model = nnx.clone(model)
        model.set_attributes(
            dtype=compute.activations(compute.precision), remat=False, raise_if_not_found=False
        )
        structure, state = nnx.split(model)
        self._program = forward, structure, settings
        placed = {device: jax.device_put(state, device) for device in jax.local_devices()}
        replicas = [placed[device] for device in _turns()]
        self._idle: queue.SimpleQueue[nnx.State] = queue.SimpleQueue()
        for replica in replicas:
            self._idle.put(replica)
        self._waiting: dict[Hashable, collections.deque[_Request]] = collections.defaultdict(
            collections.deque
        )
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(len(replicas), "predictor")

    def __call__(self, inputs: Any) -> Any:
        return self.submit([inputs])[0].result()

    def submit(self, many: Sequence[Any]) -> list[Future[Any]]:
        """Returns at once. Each future gives NumPy arrays."""
        requests = [_Request(inputs, Future()) for inputs in many]
        shapes = [tuple((leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(inputs)) for inputs in many]
        with self._lock:
            for shape, request in zip(shapes, requests, strict=True):
                self._waiting[shape].append(request)
        for shape in shapes:
            self._pool.submit(self._serve, shape)
        return [request.result for request in requests]

    def map(self, many: Iterable[Any]) -> Iterator[Any]:
        """The results in order. It reads only far enough ahead to keep the devices busy."""
        remaining, flying = iter(many), collections.deque[Future[Any]]()
        while True:
            if len(flying) <= self.capacity:
                flying += self.submit(list(itertools.islice(remaining, self.capacity)))
            if not flying:
                return
            yield flying.popleft().result()

    def _serve(self, shape: Hashable) -> None:
        with self._lock:
            waiting = self._waiting[shape]
            requests = [waiting.popleft() for _ in range(min(self._batch, len(waiting)))]
        if not requests:  # They went with an earlier batch.
            return
        state = self._idle.get()
        try:
            parts = [request.inputs for request in requests]
            parts += parts[:1] * (self._batch - len(parts))
            batch = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
            precision = "highest" if self._compute.precision == "float32" else "bfloat16"
            with self._compute.layers(self._compute.precision), jax.default_matmul_precision(precision):
                results = jax.device_get(run(*self._program, state, batch))
            for place, request in enumerate(requests):
                request.result.set_result(_part(results, place, self._batch))
        except BaseException as error:  # Otherwise the callers would wait for ever.
            for request in requests:
                if not request.result.done():
                    request.result.set_exception(error)
        finally:
            self._idle.put(state)


@jax.jit(static_argnums=(0, 1, 2))
def run(
    forward: Callable[..., Any], structure: nnx.GraphDef, settings: tuple, state: nnx.State, inputs: Any
) -> Any:
    """One function for all predictors, so that a new one on the same network compiles nothing."""
    return forward(nnx.merge(structure, state), inputs, *settings)


def _turns() -> list[Any]:
    """A device for each batch in flight. On an accelerator, one is copied while another runs."""
    return jax.local_devices() * (1 if jax.default_backend() == "cpu" else 2)


def _part(results: Any, place: int, parts: int) -> Any:
    return jax.tree.map(lambda rows: np.split(rows, parts)[place], results)
