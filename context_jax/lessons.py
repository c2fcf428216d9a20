"""What a scorer's training consists of: one run of the loop, or several in turn."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray
from ml_collections import ConfigDict

from forgery_core.training.task import Batch, Metrics, Validation
from forgery_data.layouts.arrays import Layouts


@dataclasses.dataclass(frozen=True)
class Lesson:
    """The parts of a `Task` that differ between scorers and stages.

    Attributes:
        folder: Where the run's files go within the workdir. The last lesson's is the workdir itself.
        config: Has the lesson's own `train` and `optimizer`.
    """

    folder: str
    config: ConfigDict
    examples: Layouts
    prepare: Callable[[Layouts, np.random.Generator], Batch]
    loss: Callable[[Any, Batch, PRNGKeyArray], tuple[Array, Metrics]]
    validate: Callable[[Any], Validation]
