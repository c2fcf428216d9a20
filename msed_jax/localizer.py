"""MSED's weights files, and the localizers that they make."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from forgery_core import configs, weights
from forgery_core.backbones import dinov2
from forgery_core.errors import UserError
from forgery_core.framing import Framing
from forgery_core.runtime.predictor import Compute
from forgery_data import fingerprints
from msed_jax.calibration import Calibration
from msed_jax.encoders import encoder_named
from msed_jax.encoders.adapted import BACKBONE
from msed_jax.encoders.frozen import FrozenEncoder
from msed_jax.encoders.frozen.features import Backbone
from msed_jax.inference import MSEDLocalizer
from msed_jax.model import Architecture, abstract_model, current_name

SHIPPED = ("research", "commercial")

_MODEL = "msed"


def load_localizer(
    path: str | Path = "research", *, backbone_file: str | Path | None = None, compute: Compute | None = None
) -> MSEDLocalizer:
    """Opens a shipped model, a weights file or a workdir's best weights, with the framing that they carry.

    Args:
        path: The strings "research" and "commercial" name the shipped models.
        backbone_file: DINOv2's `model.safetensors`, for a machine that does not reach the hub.
    """
    return localizer_of(read_weights(path), backbone_file=backbone_file, compute=compute)


def read_weights(source: str | Path) -> weights.Weights:
    """As they are stored, so that their digest is the same in every release."""
    folder = Path(__file__).parent / "shipped"
    shipped = {name: functools.partial(folder.joinpath, f"{name}.safetensors") for name in SHIPPED}
    stored = weights.load(weights.find(source, shipped))
    if (model := stored.description.get("model")) != _MODEL:
        raise UserError(f"These are not MSED's weights, but those of {model!r}.")
    return stored


def calibration_mark(stored: weights.Weights) -> str:
    """What to append to the tensors' digest, which a new calibration leaves as it is.

    It is empty for weights from before calibrations had a `bar`, whose results therefore stay valid.
    """
    fields = dataclasses.astuple(Calibration.of(stored.description))
    return f", calibration {fingerprints.of_json(fields)[:8]}" if "bar" in stored.description else ""


def localizer_of(
    stored: weights.Weights,
    framing: Framing | None = None,
    *,
    backbone_file: str | Path | None = None,
    compute: Compute | None = None,
) -> MSEDLocalizer:
    architecture, trained_for = read_description(stored.description)
    backbone = open_backbone(architecture, backbone_file, stored, compute)
    tensors = current_tensors(stored) | published_tensors(architecture, backbone)
    return MSEDLocalizer(
        weights.filled(abstract_model(architecture), tensors),
        framing or trained_for,
        backbone=None if architecture.rank else backbone,
        calibration=Calibration.of(stored.description),
        compute=compute,
    )


def published_tensors(architecture: Architecture, backbone: Backbone | None) -> dict[str, Any]:
    """What an adapted encoder takes from DINOv2's own file."""
    tensors = weights.tensors_of(backbone.model) if backbone and architecture.rank else {}
    return {BACKBONE + name: tensor for name, tensor in tensors.items()}


def open_backbone(
    architecture: Architecture,
    file: str | Path | None,
    stored: weights.Weights | None,
    compute: Compute | None = None,
) -> Backbone | None:
    """The encoder's DINOv2, if it has one, checked against any weights that were trained on it."""
    if encoder_named(architecture.backbone) is not FrozenEncoder:
        return None
    backbone = Backbone(file, architecture.backbone, compute)
    if stored:
        backbone.require(stored.description["backbone"])
    return backbone


def current_tensors(stored: weights.Weights) -> dict[str, np.ndarray]:
    return {current_name(name): tensor for name, tensor in stored.tensors.items()}


def describe(architecture: Architecture, framing: Framing) -> dict[str, Any]:
    """What a weights file must say for `load_localizer` to open it. A DINOv2 adds its `backbone`."""
    unsaid = ["backbone_shape", *([] if architecture.rank else ["rank"])]
    fields = configs.section(architecture, without=unsaid).to_dict()
    return {"model": _MODEL, "architecture": fields, "framing": dataclasses.asdict(framing)}


def read_description(description: Mapping[str, Any]) -> tuple[Architecture, Framing]:
    sides = {name: value for name, value in description.get("backbone", {}).items() if name != "digest"}
    shape = {"backbone_shape": dinov2.Architecture(**sides) if sides else None}
    architecture = configs.build(Architecture, description["architecture"] | shape)
    return architecture, configs.build(Framing, description["framing"])
