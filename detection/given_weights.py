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
from forgery_core.training import console

# The tensors are the same whatever these are.
_FREE_SETTINGS = ("proposals", "norm_epsilon", "smallest_anchor")


def to_start_from(config: ConfigDict, options: Options) -> weights.Weights | None:
    if options.weights:
        return _adopt(cluster.on_lead(lambda: loading.read_weights(options.weights or "")), config, options)
    return _adopt(_published(config), config, options) if config.from_coco else None


def to_run(config: ConfigDict, options: Options, *, may_be_published: bool) -> weights.Weights:
    """`--weights`, or else the workdir's, or else the published ones."""

    def read() -> weights.Weights | None:
        location = options.weights or options.workdir
        try:
            stored = loading.read_weights(location)
        except weights.NoWeightsError:
            if options.weights or not may_be_published or _published_name(config) is None:
                raise
            return None
        console.say(f"Using the weights in {location}.")
        return stored

    return _adopt(cluster.on_lead(read) or _published(config), config, options)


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
    console.say(f"Using the published COCO weights of {name}.")
    return cluster.on_lead(lambda: loading.published_weights(name))


def _adopt(stored: weights.Weights, config: ConfigDict, options: Options) -> weights.Weights:
    """Sets the config's network to that of the weights."""
    model, architecture = stored.description["model"], dict(stored.description["architecture"])
    if model != config.detector:
        raise UserError(f"These are weights of {model}. Use --config=configs/{model}.py.")
    for name in config.model:
        if f"model.{name}" not in options.overrides:
            config.model[name] = architecture[name]
        elif name in _FREE_SETTINGS:
            architecture[name] = config.model[name]
        elif config.model[name] != architecture[name]:
            raise UserError(
                f"The weights are of a network with {name} {architecture[name]}. Drop --config.model.{name}."
            )
    return weights.Weights(stored.tensors, stored.description | {"architecture": architecture})
