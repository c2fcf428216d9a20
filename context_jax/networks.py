"""The scorers' networks, what a weights file says about one, and its categories."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

from context_jax.cl_cnn import model as cl_cnn
from context_jax.set_model import model as set_model
from detection.detections import match_categories
from forgery_core import configs
from forgery_core.errors import UserError
from forgery_data.layouts.arrays import Cooccurrence

CL_CNN, SET_MODEL, SCENE = SCORERS = ("cl_cnn", "context", "scene")

NETWORKS: dict[str, tuple[Any, Any]] = {
    CL_CNN: (cl_cnn.CLCNN, cl_cnn.Architecture),
    SET_MODEL: (set_model.SetModel, set_model.Architecture),
}
"""Those that need no photo."""


def describe(
    model: str, architecture: Mapping[str, Any], categories: Mapping[int, str], table: Cooccurrence
) -> dict[str, Any]:
    return {
        "model": model,
        "architecture": dataclasses.asdict(configs.build(NETWORKS[model][1], architecture)),
        "categories": list(categories.items()),
        "cooccurrence": {"together": table.together.tolist(), "images": table.images},
    }


def new_network(description: Mapping[str, Any], seed: int = 0) -> Any:
    network, settings = NETWORKS[description["model"]]
    architecture = configs.build(settings, description["architecture"])
    return network(architecture, len(description["categories"]), rngs=nnx.Rngs(seed))


def abstract_network(description: Mapping[str, Any]) -> Any:
    """The structure alone, to be filled with weights."""
    return nnx.eval_shape(lambda: new_network(description))


def table_of(description: Mapping[str, Any]) -> Cooccurrence:
    return Cooccurrence(
        np.array(description["cooccurrence"]["together"]), description["cooccurrence"]["images"]
    )


def classes_of(categories: Mapping[int, str], known: Mapping[int, str]) -> dict[int, int]:
    """The class of each category id that is known. Class n is the nth of `known`."""
    classes = {number: position for position, number in enumerate(known)}
    return {theirs: classes[ours] for theirs, ours in match_categories(categories, categories, known).items()}


def unknown_category(
    place: str, number: int, categories: Mapping[int, str], known: Mapping[int, str]
) -> UserError:
    examples = ", ".join(map(repr, list(known.values())[:3]))
    return UserError(
        f"{place} has the category {categories[number]!r} (id {number}), which the scorer does not know. "
        f"Categories are paired by name, as in {examples}. Rename it, or train a scorer on yours."
    )
