"""MSED as a task for the training loop."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from flax import nnx
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from forgery_core import cluster, configs, weights
from forgery_core.backbones.imagenet import load_imagenet
from forgery_core.cluster_evaluation import evaluate_everywhere, sample_sheet
from forgery_core.compute import Compute
from forgery_core.errors import UserError, require_at_least
from forgery_core.framing import Framing
from forgery_core.levels import InvalidMapError
from forgery_core.localization import Example
from forgery_core.training.optimizer import OptimizerSettings, make_optimizer
from forgery_core.training.task import Batch, Metrics, Task, Validation
from msed_jax.augment import Augmentation, training_window
from msed_jax.localizer import MSEDLocalizer, abstract_model, describe
from msed_jax.loss import msed_loss
from msed_jax.model import MSED, Architecture

LOGGED = ("auc", "f1", "f1_all_forged", "empty_share")
_COLLAPSED = 0.9
_SHOWN = 4


def make_task(
    config: ConfigDict,
    training: Sequence[Example],
    validation: Sequence[Example],
    *,
    start: Mapping[str, Any] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> Task:
    """`start` holds tensors to fine-tune, and `provenance` is stored with the exported weights."""
    architecture, framing = configs.build(Architecture, config.model), configs.build(Framing, config.framing)
    compute = configs.build(Compute, config.compute)
    require_at_least("loss.forged_weight", config.loss.forged_weight, 0)
    if not 0 < config.initial_probability < 1:
        raise UserError(f"initial_probability must be between 0 and 1, not {config.initial_probability}.")
    for_evaluation = functools.cache(lambda: abstract_model(architecture, method=compute.convolution))

    def initial_tensors() -> Mapping[str, Any]:
        if start is not None:
            return weights.tensors_of(weights.filled(for_evaluation(), start))
        model = MSED(architecture, rngs=nnx.Rngs(config.train.seed))
        model.start_at(config.initial_probability)
        if config.imagenet:
            load_imagenet(model.backbone)
        return weights.tensors_of(model)

    def loss(model: MSED, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        logits = model(batch["image"], train=True, dropout_key=key)
        return msed_loss(logits, batch["mask"], batch["valid"], **config.loss)

    def validate(model: MSED) -> Validation:
        localizer = MSEDLocalizer(weights.filled(for_evaluation(), weights.tensors_of(model)), framing)
        try:
            scores = evaluate_everywhere(localizer, validation).summary()
        except InvalidMapError as error:
            raise UserError(f"Training has diverged ({error}). Lower the learning rate.") from error
        if scores["auc"] is None:
            raise UserError("Every validation mask is wholly forged, so there is no AUC. Check the masks.")
        picture = sample_sheet(localizer, validation, _SHOWN) if cluster.is_lead() else None
        return Validation(
            scores["auc"], {name: scores[name] for name in LOGGED}, picture, collapse_warning(scores)
        )

    return Task(
        template=abstract_model(architecture, **compute.for_training()),
        initial_tensors=initial_tensors,
        examples=training,
        prepare=functools.partial(
            training_window, framing=framing, augmentation=configs.build(Augmentation, config.augment)
        ),
        loss=loss,
        optimizer=functools.partial(make_optimizer, configs.build(OptimizerSettings, config.optimizer)),
        validate=validate,
        description=describe(architecture, framing) | dict(provenance or {}),
    )


def collapse_warning(scores: Mapping[str, Any]) -> str | None:
    if (scores["empty_share"] or 0) < _COLLAPSED:
        return None
    return (
        f"The model predicts an empty mask for {scores['empty_share']:.0%} of the forged images. If that "
        "lasts, it has collapsed: train longer, set --config.imagenet=True, raise "
        "--config.loss.forged_weight or lower --config.initial_probability."
    )
