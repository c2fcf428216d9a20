"""From a config and its datasets to the task of training a head on cached features."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from forgery_core import configs
from forgery_core.errors import UserError, require_at_least
from forgery_core.framing import Framing
from forgery_core.localization import Example
from forgery_core.training import console
from forgery_core.training.task import Task
from forgery_core.weights import Weights
from forgery_data.locations import prepared_root
from msed_jax.frozen.cache import Cached, FeatureCache
from msed_jax.frozen.features import Backbone
from msed_jax.frozen.localizer import require_same_backbone
from msed_jax.frozen.task import make_task
from msed_jax.localizer import describe
from msed_jax.model import Architecture


def cached_task(
    config: ConfigDict,
    backbone: Backbone,
    training: Sequence[tuple[Sequence[Example], int]],
    validation: Sequence[Example],
    start: Weights | None,
    data_dir: str | None,
    *,
    provenance: dict[str, Any],
) -> Task:
    """`training` has each set of examples with the number of views to take of each."""
    framing = configs.build(Framing, config.framing)
    if framing.mode != "resize":
        raise UserError("A head on DINOv2 is trained with framing.mode=resize.")
    require_at_least("views", config.views, 1)
    if start:
        require_same_backbone(start.description, backbone)
    cache = FeatureCache(prepared_root(data_dir), backbone, framing.size)
    total = sum(len(examples) * views for examples, views in training) + len(validation)
    console.say(f"The backbone's features of {total} images are kept in {cache.folder}.")
    held_out = cache.fill(validation, 1)
    files = [file for examples, views in training for file in cache.fill(examples, views).files]
    description = describe(configs.build(Architecture, config.model), framing) | {
        "backbone": backbone.identity
    }
    return make_task(
        config, Cached(files), held_out, description | provenance, start.tensors if start else None
    )
