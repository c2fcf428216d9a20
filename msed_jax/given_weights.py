"""The weights that a command means, and how its flags combine with what they say about themselves."""

import dataclasses

from ml_collections import ConfigDict

from forgery_core import cluster, configs, weights
from forgery_core.compute import Compute
from forgery_core.runner import Options
from msed_jax.localizer import AnyLocalizer, localizer_of, read_description, shipped_weights


def open_weights(config: ConfigDict, options: Options, *, may_be_shipped: bool = False) -> weights.Weights:
    """`--weights`, or else the workdir's, or else the config's shipped head. Sets the config's network."""
    shipped = config.get("shipped") if may_be_shipped else None
    stored = cluster.on_lead(
        lambda: options.read_weights(
            lambda location: weights.load(weights.locate(location)),
            (lambda: shipped_weights(shipped)) if shipped else None,
        )
    )
    options.adopt(config.model, dataclasses.asdict(read_description(stored.description)[0]))
    return stored


def make_localizer(stored: weights.Weights, config: ConfigDict, options: Options) -> AnyLocalizer:
    """Frames photos as the weights were trained to, unless a `--config.framing` flag says otherwise."""
    asked = {name: config.framing[name] for name in config.framing if f"framing.{name}" in options.overrides}
    framing = dataclasses.replace(read_description(stored.description)[1], **asked)
    method = configs.build(Compute, config.compute).convolution
    return localizer_of(stored, framing, backbone_file=config.get("backbone_file"), method=method)
