"""Our side of a benchmark: the training loop's own step, and the localizer's own network call."""

import time
from typing import Any

import jax
import numpy as np
from flax import nnx

from benchmarks.worker import Case
from forgery_core import configs, weights
from forgery_core.layers.cpu.pages import on_huge_pages
from forgery_core.runtime import predictor
from forgery_core.training import sharding, step
from forgery_core.training.plan import Plan, matrix_product_rate
from forgery_data.generated.stream import Stream
from msed_jax.details import Truth
from msed_jax.encoders.frozen.features import Backbone
from msed_jax.encoders.noise import view_of
from msed_jax.inference import findings
from msed_jax.task import make_task


class Subject:
    def __init__(self, case: Case, side: str) -> None:
        jax.config.update("jax_enable_compilation_cache", False)
        self._case, self._compiled, batch = case, None, case.inputs()
        config = configs.load(f"configs/{'coverage' if case.model == 'msed' else 'localizer'}.py")
        config.compute.dtype, self._compute = case.precision, predictor.Compute(case.precision)
        if case.model == "msed":
            task = make_task(config, (), ())
        else:
            task = make_task(config, Stream([], 1, case.size), {}, backbone=Backbone())
            views = [view_of(image, case.size) for image in batch["image"]]
            batch["image"] = jax.tree.map(lambda *rows: np.stack(rows), *views)
            batch["truth"] = Truth(
                *[batch["mask"]] * 2, np.zeros(case.batch, np.int32), np.ones(case.batch, bool)
            )
        if case.train:
            mesh = sharding.make_mesh(1, jax.devices()[:1])
            optimizer = task.optimizer(Plan(case.batch, 1000, 1000, warmup_steps=0, rate_scale=1))
            state = step.initial_state(task, optimizer, task.initial_tensors())
            self._state = jax.device_put(state, sharding.replicated(mesh))
            self._input = jax.device_put(
                jax.tree.map(lambda x: x[None], batch), sharding.batch_sharding(mesh)
            )
            self._lower = step.make_step(task, optimizer, mesh, seed=0).lower
        else:
            model = weights.filled(task.template, task.initial_tensors())
            model.encoder.finish()
            structure, self._state = nnx.split(model)
            self._input = jax.device_put(batch["image"])
            self._lower = lambda *arguments: predictor.run.lower(findings, structure, (None,), *arguments)

    def call(self) -> None:
        if self._compiled is None:
            start = time.perf_counter()
            exact = self._case.precision == "float32"
            with self._compute.layers(), jax.default_matmul_precision("highest" if exact else None):
                lowered = self._lower(self._state, self._input)
            self._compiled = lowered.compile()
            self._run = on_huge_pages(self._compiled) if self._case.train else self._compiled
            self._compile_seconds = time.perf_counter() - start
            self._operations = (lowered.cost_analysis() or self._compiled.cost_analysis())["flops"]
        self._result = self._run(self._state, self._input)
        if self._case.train:
            self._state = self._result[0]

    def wait(self) -> None:
        jax.block_until_ready(self._result)

    def device_peak(self) -> int:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]

    def facts(self) -> dict[str, Any]:
        return {
            "version": jax.__version__,
            "device": jax.devices()[0].device_kind,
            "compile_s": self._compile_seconds,
            "operations": self._operations,
            "matrix_rate": matrix_product_rate(),
        }
