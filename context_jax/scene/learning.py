"""How the scene model learns from unedited photos. Only boxes are changed, so there is no seam to find."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from context_jax.scene.model import SceneModel, principal_components, zones
from context_jax.scene.survey import SMALLEST_EXAMINED, Survey, touched
from forgery_core.errors import UserError
from forgery_core.layers.functional import dropouts
from forgery_core.training.task import Batch, Metrics
from forgery_data.layouts.arrays import Cooccurrence
from forgery_data.layouts.boxes import area, shared_area

_TRUSTED = 0.8
_DRAWS, _RESIZING = 4, (2.0, 4.0)
_FEWEST_CELLS, _SCENE_COMPONENTS, _BORROWED_SCENES = 10, 32, 3
_SHRINKAGE, _TEMPERATURE = 0.2, 3  # Scenes are not Gaussian, and the tails would be far too sure.


@dataclasses.dataclass(frozen=True)
class Objects:
    """The regions that the detector is sure of, with its classes for labels. It takes arrays of indices."""

    cells: Float[np.ndarray, "photos grid grid components"]
    columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, surveys: Sequence[Survey], cells: np.ndarray) -> "Objects":
        rows = [
            (photo, box, chances.argmax())
            for photo, survey in enumerate(surveys)
            for box, chances in zip(survey.boxes, survey.chances[: len(survey.alone)], strict=False)
            if chances.max() > _TRUSTED
        ]
        columns = map(np.array, zip(*rows, strict=True))
        return cls(cells, dict(zip(("photo", "box", "class"), columns, strict=False)))

    def __len__(self) -> int:
        return len(self.columns.get("photo", ()))

    def __getitem__(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        batch = {name: column[indices] for name, column in self.columns.items()}
        return batch | {"cells": self.cells[batch["photo"]]}


def with_alternatives(batch: Batch, rng: np.random.Generator) -> Batch:
    """Adds places and sizes. The first of each is true, and the others are drawn at random."""
    box = batch["box"][:, None]
    extent, shape = box[..., 2:] - box[..., :2], (len(box), 1 + _DRAWS)
    corners = rng.random((*shape, 2)) * (1 - extent)
    # A step sideways is as good as the true place. Without it, a missing shadow would count as context.
    corners[:, 0, 1] = box[:, 0, 1]
    places = np.concatenate([corners, corners + extent], axis=-1)
    is_clear = shared_area(places, box) < 0.2 * area(box)
    places[:, 0] = np.where(is_clear[:, :1] & (rng.random((len(box), 1)) < 0.5), places[:, 0], box[:, 0])

    factors = rng.uniform(*_RESIZING, (*shape, 1)) ** rng.choice([-1, 1], (*shape, 1))
    factors[:, 0] = 1
    extents, middle = extent * factors, box[..., ::2].mean(-1)
    foot = np.stack([middle, box[..., 3]], axis=-1)
    corners = np.clip(foot - extents * (0.5, 1), 0, np.maximum(1 - extents, 0))
    return {
        **batch,
        "places": places.astype(np.float32),
        "places_count": is_clear[:, 1:],
        "sizes": np.concatenate([corners, corners + extents], axis=-1).clip(0, 1).astype(np.float32),
        # No true box is smaller, so below that size alone would tell.
        "sizes_count": ((extents <= 1).all(-1) & (extents.prod(-1) >= SMALLEST_EXAMINED))[:, 1:],
    }


def discriminant(objects: Objects, table: Cooccurrence) -> dict[str, np.ndarray]:
    """The model's `affinity` and `log_prior`, by linear discriminant analysis of the objects' backgrounds.

    From ten photos of zebras it knows that a kitchen has none, where a softmax regression stays unsure.
    """
    photos, classes, boxes = (objects.columns[name] for name in ("photo", "class", "box"))
    outside = ~touched(boxes)
    if not (seen := np.flatnonzero(outside.sum((1, 2)) > _FEWEST_CELLS)).size:
        raise UserError("The training photos' objects leave no background to learn from.")
    photos, classes = photos[seen], classes[seen]
    scenes = np.array(
        [objects.cells[photo][outside[row]].mean(0) for photo, row in zip(photos, seen, strict=True)]
    )
    centre, basis = principal_components(scenes, min(_SCENE_COMPONENTS, scenes.shape[1]))
    scenes = (scenes - centre) @ basis

    # A herd counts once. And each class borrows a few scenes from those that COCO's boxes show it with.
    _, groups, sizes = np.unique([photos, classes], axis=1, return_inverse=True, return_counts=True)
    own = np.eye(len(table.together))[classes] / sizes[groups.reshape(-1, 1)]
    company = table.together / np.maximum(table.together.diagonal(), 1) * table.lift.clip(0, 20) ** 0.5
    borrowed = own @ (company * (1 - np.eye(len(company)))).T
    members = own + _BORROWED_SCENES * borrowed / borrowed.sum(0).clip(1e-9)
    means = members.T @ scenes / (members.sum(0)[:, None] + 2)

    covariance = np.cov((scenes - means[classes]).T)
    covariance += _SHRINKAGE * (np.trace(covariance) / len(covariance) * np.eye(len(covariance)) - covariance)
    directions = np.linalg.solve(_TEMPERATURE * covariance, means.T)
    bias = -centre @ basis @ directions - (means.T * directions).sum(0) / 2
    counts = own.sum(0) + 1
    return {"affinity": np.vstack([basis @ directions, bias]), "log_prior": np.log(counts / counts.sum())}


def loss(model: SceneModel, batch: Batch, key: PRNGKeyArray | None) -> tuple[Array, Metrics]:
    dropout, classes, box = dropouts(key), batch["class"][:, None], batch["box"][:, None]
    around = jax.vmap(zones)(batch["cells"], jnp.concatenate([box, batch["places"]], axis=1), touched(box))
    place = _contrast(
        model.misplaced(around[:, 1:], batch["places"], classes, dropout), batch["places_count"]
    )
    size = _contrast(model.resized(around[:, :1], batch["sizes"], classes, dropout), batch["sizes_count"])
    return place + size, {"loss_place": place, "loss_size": size}


def _contrast(logits: Float[Array, "n 1+draws"], counted: Array) -> Array:
    """The true one weighs as much as the drawn ones together, so the logit is their ratio of densities."""
    drawn = (jax.nn.softplus(-logits[:, 1:]) * counted).sum(1) / jnp.maximum(counted.sum(1), 1)
    return (jax.nn.softplus(logits[:, 0]) + drawn).mean()
