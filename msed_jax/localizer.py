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
from msed_jax.frozen.features import Backbone
from msed_jax.frozen.localizer import FrozenLocalizer
from msed_jax.model import DINOV2, MSED, Architecture

SHIPPED = ("research", "commercial")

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


AnyLocalizer = MSEDLocalizer | FrozenLocalizer


@jax.jit(static_argnums=0)
def window_probabilities(
    structure: nnx.GraphDef[MSED], state: nnx.State, window: UInt8[Array, "size size 3"]
) -> Float[Array, "size size"]:
    # An accelerator's default precision would give other maps than a CPU does.
    with jax.default_matmul_precision("highest"):
        return jax.nn.sigmoid(nnx.merge(structure, state)(window[None]).final[0])


def load_localizer(path: str | Path = "research", *, backbone_file: str | Path | None = None) -> AnyLocalizer:
    """Opens a shipped head, a weights file or a workdir's best weights, with the framing that they carry.

    Args:
        path: "research" and "commercial" name the shipped heads.
        backbone_file: DINOv2's `model.safetensors`, for a machine that does not reach the hub.
    """
    is_shipped = isinstance(path, str) and path in SHIPPED and not Path(path).exists()
    stored = shipped_weights(str(path)) if is_shipped else weights.load(weights.locate(path))
    return localizer_of(stored, read_description(stored.description)[1], backbone_file=backbone_file)


def shipped_weights(name: str) -> weights.Weights:
    if name not in SHIPPED:
        raise UserError(f"The shipped heads are {' and '.join(SHIPPED)}, not {name!r}.")
    return weights.load(Path(__file__).parent / "shipped" / f"{name}.safetensors")


def localizer_of(
    stored: weights.Weights, framing: Framing, *, backbone_file: str | Path | None = None, **options: Any
) -> AnyLocalizer:
    """`options` are the network's."""
    architecture, _ = read_description(stored.description)
    if architecture.backbone == DINOV2:
        return FrozenLocalizer(stored, Backbone(backbone_file), framing, **options)
    return MSEDLocalizer(weights.filled(abstract_model(architecture, **options), stored.tensors), framing)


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
