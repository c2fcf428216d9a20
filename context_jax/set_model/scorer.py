"""The set model as a scorer."""

import functools

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from context_jax import scoring
from context_jax.set_model.model import SetModel
from forgery_data.layouts.arrays import Layouts, Padded
from forgery_data.layouts.edits import Edit


def make_scorer(model: SetModel) -> scoring.Scorer:
    """An object's score is the log odds of its being forged, and a layout's is that of their sum."""
    network = functools.partial(_logits, *nnx.split(model))

    def score(layouts: Layouts) -> scoring.Scores:
        logits = scoring.per_object(layouts, network, len(Edit) - 1)
        objects = np.logaddexp.reduce(logits, axis=1)
        return scoring.Scores(np.logaddexp.reduceat(objects, layouts.starts), objects, logits.argmax(1) + 1)

    return score


@jax.jit(static_argnums=0)
def _logits(structure: nnx.GraphDef, state: nnx.State, layouts: Padded) -> Float[Array, "n slots 3"]:
    return nnx.merge(structure, state)(layouts)
