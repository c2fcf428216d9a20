"""The head on a frozen backbone as a task for the training loop."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict
from scipy.special import expit

from forgery_core import cluster, configs, weights
from forgery_core.compute import Compute
from forgery_core.scores import Tally
from forgery_core.training.optimizer import OptimizerSettings, make_optimizer
from forgery_core.training.task import Batch, Metrics, Task, Validation
from msed_jax.frozen.cache import Cached
from msed_jax.frozen.features import Features
from msed_jax.frozen.head import FrozenHead
from msed_jax.frozen.localizer import abstract_head, head_logits, new_head
from msed_jax.loss import msed_loss
from msed_jax.task import LOGGED, collapse_warning

_STANDARDIZED_ON = 64
# Added to the logits, so that probability 0.5 is the threshold with the best F1 on the validation split.
_OFFSETS = np.linspace(-1.5, 1.5, 7)


def make_task(
    config: ConfigDict,
    training: Cached,
    validation: Cached,
    description: dict[str, Any],
    start: Mapping[str, Any] | None,
) -> Task:
    compute = configs.build(Compute, config.compute)
    for_evaluation = functools.cache(lambda: abstract_head(description, method=compute.convolution))

    def initial_tensors() -> Mapping[str, Any]:
        if start is not None:
            return start
        head = new_head(description, config.train.seed)
        head.start_at(config.initial_probability)
        spread = np.linspace(0, len(training) - 1, _STANDARDIZED_ON).astype(int)
        head.standardize_like(np.stack([training[index]["tokens"] for index in spread]))  # type: ignore[arg-type]
        return weights.tensors_of(head)

    def loss(head: FrozenHead, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        logits = head(_features(batch), batch["mask"].shape[1:], train=True, dropout_key=key)
        return msed_loss(logits, batch["mask"] / 255, **config.loss)

    def validate(head: FrozenHead) -> Validation:
        evaluated = weights.filled(for_evaluation(), weights.tensors_of(head))
        return cluster.on_lead(lambda: _validate(evaluated, validation))

    return Task(
        template=abstract_head(
            description, method=compute.convolution, dtype=compute.for_training()["dtype"]
        ),
        initial_tensors=initial_tensors,
        examples=training,
        prepare=lambda record, rng: record,
        loss=loss,
        optimizer=functools.partial(make_optimizer, configs.build(OptimizerSettings, config.optimizer)),
        validate=validate,
        description=description,
    )


def _validate(head: FrozenHead, validation: Cached) -> Validation:
    """At the cached masks' resolution."""
    network = functools.partial(head_logits, *nnx.split(head))
    pairs = [
        (np.asarray(network(_features(record), record["mask"].shape)), record["mask"] > 127)
        for record in validation
    ]

    def mean_f1(offset: float) -> float:
        marked = [(logits + offset >= 0, mask) for logits, mask in pairs]
        return float(
            np.mean([2 * (ours & mask).sum() / max(ours.sum() + mask.sum(), 1) for ours, mask in marked])
        )

    offset, tally = max(_OFFSETS.tolist(), key=mean_f1), Tally()
    for number, (logits, mask) in enumerate(pairs):
        tally.add(str(number), expit(logits + offset), mask)
    scores = tally.summary()
    metrics = {name: scores[name] for name in LOGGED if scores[name] is not None}
    return Validation(mean_f1(offset), metrics, warning=collapse_warning(scores), fitted={"offset": offset})


def _features(record: Mapping[str, Any]) -> Features:
    return Features(*(record[name] for name in Features._fields))
