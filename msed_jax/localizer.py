"""MSED as a function from a photo to its probability map."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Float32, UInt8

from forgery_core import configs, weights
from forgery_core.errors import UserError
from forgery_core.framing import Framing, localize
from forgery_core.replicas import Replicas
from msed_jax.model import MSED, Architecture

_MODEL = "msed"


class MSEDLocalizer:
    """A `Localizer`. Threads that call it at once share this process's devices, a window on each."""

    def __init__(self, model: MSED, framing: Framing) -> None:
        self.framing = framing
        self._replicas = Replicas(model)

    def __call__(self, image: UInt8[np.ndarray, "height width 3"], /) -> Float32[np.ndarray, "height width"]:
        return localize(image, self.framing, self._network)

    def _network(
        self, window: UInt8[np.ndarray, "size size 3"], valid: Bool[np.ndarray, "size size"]
    ) -> Float32[np.ndarray, "size size"]:
        return self._replicas.run(window_probabilities, window)


@jax.jit(static_argnums=0)
def window_probabilities(
    structure: nnx.GraphDef[MSED], state: nnx.State, window: UInt8[Array, "size size 3"]
) -> Float[Array, "size size"]:
    # An accelerator's default precision would give other maps than a CPU does.
    with jax.default_matmul_precision("highest"):
        return jax.nn.sigmoid(nnx.merge(structure, state)(window[None]).final[0])


def load_localizer(path: str | Path) -> MSEDLocalizer:
    """Opens a weights file, or a workdir's best weights, with the framing that they were trained for."""
    stored = weights.load(weights.locate(path))
    architecture, framing = read_description(stored.description)
    return MSEDLocalizer(weights.filled(abstract_model(architecture), stored.tensors), framing)


def abstract_model(architecture: Architecture, **options: Any) -> MSED:
    """The structure alone, to be filled with weights. `options` are `MSED`'s."""
    return nnx.eval_shape(lambda: MSED(architecture, **options, rngs=nnx.Rngs(0)))


def describe(architecture: Architecture, framing: Framing) -> dict[str, Any]:
    """What a weights file must say for `load_localizer` to open it."""
    return {
        "model": _MODEL,
        "architecture": dataclasses.asdict(architecture),
        "framing": dataclasses.asdict(framing),
    }


def read_description(description: dict[str, Any]) -> tuple[Architecture, Framing]:
    if description.get("model") != _MODEL:
        raise UserError(f"These are not MSED's weights, but those of {description.get('model')!r}.")
    return configs.build(Architecture, description["architecture"]), configs.build(
        Framing, description["framing"]
    )
