"""Weight files: safetensors whose header says what network they fill and how to feed it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import nnx

from forgery_core.errors import UserError
from forgery_core.storage import write_whole

FORMAT_VERSION = 1
_HEADER_KEY = "forgery_jax"


@dataclasses.dataclass(frozen=True)
class Weights:
    """Tensors by dotted path, and a JSON description that the task defines."""

    tensors: dict[str, np.ndarray]
    description: dict[str, Any]


def tensors_of(model: nnx.Module) -> dict[str, np.ndarray]:
    """A model's parameters and statistics, by dotted path."""
    return {name: np.asarray(variable[...]) for name, variable in _variables(model).items()}


def assign(model: nnx.Module, tensors: Mapping[str, np.ndarray]) -> None:
    """Fills a model, which may be abstract. Missing, surplus and misshapen tensors are errors."""
    variables = _variables(model)
    shared = variables.keys() & tensors.keys()
    problems = {
        "missing": variables.keys() - shared,
        "surplus": tensors.keys() - shared,
        "of another shape": {name for name in shared if tensors[name].shape != variables[name].shape},
    }
    if found := [f"{len(names)} {kind}, such as {min(names)}" for kind, names in problems.items() if names]:
        raise UserError(f"The weights do not fit the network. Tensors: {'; '.join(found)}.")
    for name, variable in variables.items():
        variable.set_value(jnp.asarray(tensors[name], variable.dtype))


def save(path: epath.PathLike, weights: Weights) -> None:
    # safetensors scrambles arrays that are not contiguous.
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in weights.tensors.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, "description": weights.description})
    write_whole(path, safetensors.numpy.save(tensors, {_HEADER_KEY: header}))


def load(path: epath.PathLike) -> Weights:
    contents = epath.Path(path).read_bytes()
    try:
        tensors = safetensors.numpy.load(contents)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is not a whole .safetensors file ({error}).") from error
    # safetensors reads metadata only from local paths. The file starts with its JSON header's length.
    metadata = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")]).get("__metadata__") or {}
    if _HEADER_KEY not in metadata:
        raise UserError(f"{path} was not written by forgery-jax. Give a workdir or the weights file in it.")
    header = json.loads(metadata[_HEADER_KEY])
    if header["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer forgery-jax. Upgrade to read it.")
    return Weights(tensors, header["description"])


def _variables(model: nnx.Module) -> dict[str, nnx.Variable]:
    return {
        ".".join(map(str, path)): node
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Variable)
    }
