"""Where arrays live. A batch is split over all devices, and the state over the `fsdp` axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

# Smaller tensors cost more to gather than to keep everywhere.
_SMALLEST_SHARDED = 2**14


def make_mesh(fsdp: int, devices: Sequence[jax.Device] | None = None) -> Mesh:
    # In process order, so that a process's rows of a batch are contiguous and `fsdp` stays within a host.
    ordered = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.reshape(np.array(ordered), (-1, fsdp)), ("data", "fsdp"), axis_types=(AxisType.Auto,) * 2)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh) -> NamedSharding:
    """For arrays whose axes start with [accumulated pass, row]."""
    return NamedSharding(mesh, PartitionSpec(None, ("data", "fsdp")))


def state_shardings(state: Any, mesh: Mesh) -> Any:
    """Splits each large tensor along its longest axis that `fsdp` divides."""

    def sharding(tensor: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [axis for axis, length in enumerate(tensor.shape) if length % mesh.shape["fsdp"] == 0]
        if mesh.shape["fsdp"] == 1 or tensor.size < _SMALLEST_SHARDED or not axes:
            return replicated(mesh)
        longest = max(axes, key=lambda axis: tensor.shape[axis])
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, "fsdp"))

    return jax.tree.map(sharding, state)


def to_devices(tree: Any, shardings: Any) -> Any:
    """Places arrays that every process holds whole."""
    return jax.tree.map(
        lambda array, sharding: jax.make_array_from_callback(
            array.shape, sharding, np.asarray(array).__getitem__
        ),
        tree,
        shardings,
    )


def to_host(tree: Any, mesh: Mesh) -> Any:
    """Gives every process a whole copy. All must call it."""
    if mesh.shape["fsdp"] > 1:
        tree = jax.jit(_unchanged, out_shardings=replicated(mesh))(tree)
    # On a CPU, NumPy would otherwise share memory that the next step overwrites.
    return jax.tree.map(np.array, jax.device_get(tree))


def _unchanged(tree: Any) -> Any:
    return tree
