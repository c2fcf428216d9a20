"""Matrix products in the forms that XLA runs fastest on a CPU."""

import jax
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers.fusion import unfused


def over_rows(
    x: Float[Array, "*batch rows in"], dy: Float[Array, "*batch rows out"]
) -> Float[Array, "*batch in out"]:
    """`x.T @ dy`, a kernel's gradient. XLA takes almost twice as long if it transposes the wider one."""
    if x.shape[-1] > dy.shape[-1]:
        return lax.optimization_barrier(dy.mT @ x).mT
    return x.mT @ dy


@jax.custom_vjp
def dense(x: Float[Array, "rows in"], kernel: Float[Array, "in out"]) -> Float[Array, "rows out"]:
    return x @ kernel


def _dense_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return x @ kernel, (x, kernel)


@unfused()
def _dense_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return dy @ kernel.T, over_rows(x, dy)


dense.defvjp(_dense_forward, _dense_backward)
