"""A config: the localizer's recipe in a few minutes of one core. Each variant takes a part of it away.

The two that blind the network patch it in this process, so their weights are of no use elsewhere.
"""

from unittest import mock

import jax.numpy as jnp
from ml_collections import ConfigDict

from forgery_core import configs
from msed_jax.encoders import similarity
from msed_jax.encoders.adapted import AdaptedEncoder

_SHORT = {
    "views": 1,
    "generated": 1100,
    "framing.mode": "resize",
    "framing.size": 224,
    "samples.redrawn_by_sd": 0,
    "samples.redrawn_by_flux": 200,
    "train.batch_size": 8,
    "train.max_steps": 250,
    "train.warmup_epochs": 0.1,
    "train.validate_every": 9,
    "compute.dtype": "bfloat16",
    "compute.precision": "bfloat16",
}
VARIANTS = {
    "whole": {},
    "without_adapters": {"freeze_adapters": True},
    "without_self_similarity": {},
    "without_noise": {},
    "without_fresh_samples": {"generated": 0},
}


def get_config(variant: str = "whole") -> ConfigDict:
    if variant == "without_self_similarity":
        mock.patch.object(similarity, "self_similarity", _each_its_own_twin).start()
    if variant == "without_noise":
        encode = AdaptedEncoder.__call__
        mock.patch.object(
            AdaptedEncoder,
            "__call__",
            lambda self, view, **modes: encode(self, view._replace(noise=0 * view.noise), **modes),
        ).start()
    config = configs.load("configs/localizer.py")
    config.update_from_flattened_dict(_SHORT)
    return configs.with_variant(config, variant, VARIANTS)


def _each_its_own_twin(_: jnp.ndarray, layers: list[jnp.ndarray]) -> tuple[jnp.ndarray, jnp.ndarray]:
    grid = len(layers[0])
    return jnp.zeros((grid, grid, similarity.CHANNELS)), jnp.arange(grid**2).reshape(grid, grid)
