"""A model on each of this process's devices, for threads that take turns at them."""

import queue
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx


class Replicas:
    def __init__(self, model: nnx.Module) -> None:
        self._structure, state = nnx.split(model)
        self._idle: queue.SimpleQueue[nnx.State] = queue.SimpleQueue()
        for device in jax.local_devices():
            self._idle.put(jax.device_put(state, device))

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function(structure, state, *arguments)` on an idle device, and returns NumPy arrays."""
        state = self._idle.get()
        try:
            return jax.device_get(function(self._structure, state, *arguments))
        finally:
            self._idle.put(state)
