"""Estimates a run's length before its first step, from its arithmetic and this hardware's speed."""

import time

import jax
import jax.numpy as jnp

from forgery_core.training import console

_LONG_HOURS = 1.0
# Real steps reach about this share of the rate of one large matrix product.
_EFFICIENCY = 0.4


def warn_if_long(step: jax.stages.Lowered, passes: int) -> None:
    """`passes` counts accumulated passes, since XLA counts a loop's body once."""
    if not (cost := step.cost_analysis()):  # Only a CPU's program is analysed before it is compiled.
        return
    operations = passes * cost.get("flops", 0)
    hours = operations / (_EFFICIENCY * matrix_product_rate() * jax.device_count()) / 3600
    if hours > _LONG_HOURS:
        console.warn(
            f"On this hardware the run will take roughly {hours:.0f} hour(s), or more. The config's :small "
            "variant (--config=configs/NAME.py:small) is made for a laptop."
        )


def matrix_product_rate() -> float:
    """Floating-point operations per second on one device."""
    side, dtype = (2048, jnp.float32) if jax.default_backend() == "cpu" else (8192, jnp.bfloat16)
    matrix = jnp.ones((side, side), dtype)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
