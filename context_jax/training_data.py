"""What both scorers learn from, and what they store about it."""

import dataclasses
from typing import Any

from context_jax import trials
from context_jax.calibration import Calibration
from context_jax.scoring import Scorer
from forgery_core.errors import UserError
from forgery_data.layouts.arrays import Layouts
from forgery_data.layouts.cooccurrence import Cooccurrence
from forgery_data.layouts.prepared import LayoutSet

_FEWEST_HELD_OUT = 4


@dataclasses.dataclass(frozen=True)
class TrainingData:
    training: Layouts
    validation: Layouts
    categories: dict[int, str]
    table: Cooccurrence
    """Of the training images alone."""

    @classmethod
    def split(cls, dataset: LayoutSet) -> "TrainingData":
        training, validation = dataset.layouts[~dataset.held_out], dataset.layouts[dataset.held_out]
        if len(trials.with_context(validation)) < _FEWEST_HELD_OUT:
            raise UserError(
                f"{dataset.name} has {len(trials.with_context(dataset.layouts))} image(s) with two "
                f"categories or more. Training needs {10 * _FEWEST_HELD_OUT}, and thousands to learn much."
            )
        table = Cooccurrence.count(training, len(dataset.categories))
        return cls(training, validation, dataset.categories, table)

    def calibrate(self, scorer: Scorer) -> dict[str, Any]:
        untouched = trials.with_context(self.validation)
        return {
            "calibration": dataclasses.asdict(Calibration.fit(scorer(untouched).layouts, untouched.counts))
        }
