"""Our side of a detector's benchmark: `Detector` itself, from a decoded photo to its detections."""

from typing import Any

import jax

from benchmarks.worker import Case
from detection.loading import load_detector


class Subject:
    def __init__(self, case: Case, side: str) -> None:
        jax.config.update("jax_enable_compilation_cache", False)
        self._detector, self._photo = load_detector(case.weights or case.model), case.photo()

    def call(self) -> None:
        self._found = self._detector.detect(self._photo)

    def wait(self) -> None:
        """A detector returns NumPy arrays, so it has finished."""

    def device_peak(self) -> int:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]

    def facts(self) -> dict[str, Any]:
        return {"version": jax.__version__, "detections": int(self._found.valid.sum())}
