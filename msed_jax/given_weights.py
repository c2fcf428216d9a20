"""The weights that a command names, and how its flags combine with what they say about themselves."""

import dataclasses

from ml_collections import ConfigDict

from forgery_core import cluster, configs, weights
from forgery_core.compute import Compute
from forgery_core.errors import UserError
from forgery_core.runner import Options
from msed_jax.localizer import MSEDLocalizer, abstract_model, read_description


def open_weights(config: ConfigDict, options: Options) -> weights.Weights:
    """`--weights`, or else the workdir's. Also sets the config's network to theirs."""
    stored = cluster.on_lead(lambda: weights.load(weights.locate(options.weights or options.workdir)))
    architecture, _ = read_description(stored.description)
    for name, value in dataclasses.asdict(architecture).items():
        if options.overrides.get(f"model.{name}", value) != value:
            raise UserError(f"The weights are of a network with {name} {value}. Drop --config.model.{name}.")
        config.model[name] = value
    return stored


def make_localizer(stored: weights.Weights, config: ConfigDict, options: Options) -> MSEDLocalizer:
    """Frames photos as the weights were trained to, unless a `--config.framing` flag says otherwise."""
    architecture, framing = read_description(stored.description)
    asked = {name: config.framing[name] for name in config.framing if f"framing.{name}" in options.overrides}
    template = abstract_model(architecture, method=configs.build(Compute, config.compute).convolution)
    return MSEDLocalizer(weights.filled(template, stored.tensors), dataclasses.replace(framing, **asked))
