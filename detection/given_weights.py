"""The weights that a command means, and how its flags combine with what they say about themselves."""

import dataclasses

from ml_collections import ConfigDict

from detection import loading
from detection.detections import Selection
from detection.detector import Detector
from detection.faster_rcnn.model import Architecture
from detection.resizing import Resizing
from forgery_core import cluster, configs, weights
from forgery_core.compute import Compute
from forgery_core.errors import UserError
from forgery_core.runner import Options

# The tensors are the same whatever these are.
_FREE_SETTINGS = ("proposals", "norm_epsilon", "smallest_anchor")


def to_start_from(config: ConfigDict, options: Options) -> weights.Weights | None:
    if options.weights:
        return _adopt(cluster.on_lead(lambda: loading.read_weights(options.weights or "")), config, options)
    return _adopt(cluster.on_lead(lambda: _published(config)), config, options) if config.from_coco else None


def to_run(config: ConfigDict, options: Options, *, may_be_published: bool) -> weights.Weights:
    """`--weights`, or else the workdir's, or else the published ones."""
    has_published = may_be_published and _published_name(config) is not None
    published = (lambda: _published(config)) if has_published else None
    return _adopt(
        cluster.on_lead(lambda: options.read_weights(loading.read_weights, published)), config, options
    )


def configured_detector(stored: weights.Weights, config: ConfigDict, options: Options) -> Detector:
    """Resizes photos as the weights were trained to, unless a `--config.resizing` flag says otherwise."""
    trained_for = stored.description.get("resizing", config.resizing)
    sides = {
        name: value if f"resizing.{name}" in options.overrides else trained_for[name]
        for name, value in config.resizing.items()
    }
    selection, compute = configs.build(Selection, config.detect), configs.build(Compute, config.compute)
    return loading.make_detector(stored, Resizing(**sides), selection, method=compute.convolution)


def _published_name(config: ConfigDict) -> str | None:
    if config.detector == loading.DETR:
        return loading.DETR
    default = dataclasses.asdict(Architecture(config.model.version))
    if any(config.model[name] != value for name, value in default.items() if name not in _FREE_SETTINGS):
        return None
    return loading.FASTER_RCNN + ("_v2" if config.model.version == 2 else "")


def _published(config: ConfigDict) -> weights.Weights:
    if (name := _published_name(config)) is None:
        raise UserError("The published weights are of the full-size network. Use the config with no variant.")
    return loading.published_weights(name)


def _adopt(stored: weights.Weights, config: ConfigDict, options: Options) -> weights.Weights:
    """Sets the config's network to that of the weights."""
    model, architecture = stored.description["model"], dict(stored.description["architecture"])
    if model != config.detector:
        raise UserError(f"These are weights of {model}. Use --config=configs/{model}.py.")
    options.adopt(config.model, architecture, _FREE_SETTINGS)
    architecture |= config.model.to_dict()
    return weights.Weights(stored.tensors, stored.description | {"architecture": architecture})
