"""How well a class, a place and a size suit the scene outside an object's box."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from context_jax.scene.survey import GRID, touched
from context_jax.set_model import model as set_model
from forgery_core.errors import require_at_least
from forgery_core.layers.functional import Dropout, dropouts
from forgery_data.layouts.arrays import Padded

LAYOUT = "layout."
"""The prefix of the set model's tensors. It is trained first, and then frozen."""
READINGS, SLOTS = 3, 16

_SURE = 0.7
_ENOUGH_SCENE = 0.3  # Of the photo, outside a box.
_RING, _EMPTY_ZONE = 1.5 / GRID, 0.3
_ZONES, _GEOMETRY = 6, 7
_DROPOUT = 0.5


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The `model` part of the scene scorer's config.

    Attributes:
        components: The principal components of DINOv2's tokens that are kept.
        hidden: The width of the heads for place and size.
        token_width: DINOv2's.
        layout: The set model's architecture.
    """

    components: int = 64
    hidden: int = 64
    token_width: int = 384
    layout: set_model.Architecture = dataclasses.field(default_factory=set_model.Architecture)

    def __post_init__(self) -> None:
        require_at_least("model.components", self.components, 1)
        require_at_least("model.hidden", self.hidden, 1)


class Evidence(NamedTuple):
    """A reading is one of the likeliest classes of a region."""

    classes: Int[Any, "regions readings"]
    alone: Float[Any, "regions readings"]
    """The class's chance by the detector, on a crop."""
    in_scene: Float[Any, "regions readings"]
    by_layout: Float[Any, "regions readings 3"]
    """The set model's log odds of being foreign, moved and rescaled."""
    by_scene: Float[Any, "regions readings 3"]
    grounded: Float[Any, "regions readings"]
    """1 for a class that needs a floor."""
    kin: Float[Any, "regions readings"]
    """How many of the other regions are of that class."""
    confidence: Float[Any, " regions"]
    boxes: Float[Any, "regions 4"]


class Fit(nnx.Module):
    """The log odds that a box was drawn at random, from what lies around it and its class."""

    def __init__(self, inputs: int, identity: int, hidden: int, *, rngs: nnx.Rngs) -> None:
        self.around = nnx.Linear(inputs, hidden, rngs=rngs)
        self.box = nnx.Linear(_GEOMETRY, hidden, rngs=rngs)
        self.identity = nnx.Linear(identity, 2 * hidden, rngs=rngs)
        self.fc1, self.fc2 = nnx.Linear(hidden, hidden, rngs=rngs), nnx.Linear(hidden, 1, rngs=rngs)

    def __call__(self, around: Array, boxes: Array, identity: Array, dropout: Dropout) -> Array:
        gain, shift = jnp.split(self.identity(identity), 2, -1)
        x = (
            jax.nn.silu(self.around(dropout(around, _DROPOUT)) + self.box(_geometry(boxes))) * (1 + gain)
            + shift
        )
        return self.fc2(jax.nn.silu(self.fc1(dropout(x, _DROPOUT / 2))))[..., 0]


class SceneModel(nnx.Module):
    """Its methods take `cells`, which `reduced` makes of a survey's tokens."""

    def __init__(self, architecture: Architecture, classes: int, *, rngs: nnx.Rngs) -> None:
        components, width = architecture.components, architecture.token_width
        self.layout = set_model.SetModel(architecture.layout, classes, rngs=rngs)
        self.centre, self.basis = (
            nnx.BatchStat(jnp.zeros(width)),
            nnx.BatchStat(jnp.zeros((width, components))),
        )
        self.affinity = nnx.BatchStat(jnp.zeros((components + 1, classes)))
        self.log_prior = nnx.BatchStat(jnp.zeros(classes))
        self.grounded = nnx.BatchStat(jnp.zeros(classes))
        identity = 2 * architecture.layout.width
        self.place = Fit(_ZONES * components, identity, architecture.hidden, rngs=rngs)
        self.size = Fit(2 * components, identity, architecture.hidden, rngs=rngs)

    def reduced(self, tokens: Float[Array, "*n grid grid width"]) -> Float[Array, "*n grid grid components"]:
        return (tokens - self.centre[...]) @ self.basis[...]

    def lift(self, around: Float[Array, "n zones components"]) -> Float[Array, "n classes"]:
        """The logarithm of how much likelier each class is in this scene than in any."""
        logits = around[:, 0] @ self.affinity[:-1] + self.affinity[-1]
        return jax.nn.log_softmax(logits + self.log_prior[...]) - self.log_prior[...]

    def misplaced(self, around: Array, boxes: Array, classes: Array, dropout: Dropout) -> Array:
        return self.place(
            around.reshape(*around.shape[:-2], -1), boxes, self.layout.classes(classes), dropout
        )

    def resized(self, around: Array, boxes: Array, classes: Array, dropout: Dropout) -> Array:
        """It sees only zones that stay as they are when a box grows from its foot."""
        wide = around[..., :2, :].reshape(*around.shape[:-2], -1)
        return self.size(wide, boxes, self.layout.classes(classes), dropout)

    def __call__(
        self,
        boxes: Float[Array, "slots 4"],
        chances: Float[Array, "slots classes"],
        alone: Float[Array, "regions classes"],
        tokens: Float[Array, "grid grid width"],
    ) -> Evidence:
        """Takes a `Survey` that is padded with zeros."""
        count, none = len(alone), dropouts(None)
        own, confidence = boxes[:count], chances.sum(1)
        classes = jax.lax.top_k(alone + chances[:count], READINGS)[1]

        around = zones(self.reduced(tokens), own, touched(own))
        beside = around[:, None], own[:, None], classes, none
        expected = jnp.take_along_axis(self.lift(around), classes, 1)
        by_scene = jnp.stack([-expected, self.misplaced(*beside), self.resized(*beside)], axis=-1)
        by_scene *= jnp.minimum((~touched(own)).mean((1, 2)) / _ENOUGH_SCENE, 1)[:, None, None]

        # Each reading of each region makes a layout with the detections that are sure.
        is_own = jnp.repeat(jnp.eye(count, len(boxes), dtype=bool), READINGS, axis=0)
        layouts = Padded(
            jnp.where(is_own, classes.reshape(-1, 1), chances.argmax(1)),
            jnp.broadcast_to(boxes, (*is_own.shape, 4)),
            is_own | (confidence > _SURE),
        )
        by_layout = (self.layout(layouts) * is_own[..., None]).sum(1).reshape(count, READINGS, -1)
        on_crop, in_scene = (jnp.take_along_axis(each, classes, 1) for each in (alone, chances[:count]))
        grounded, kin = self.grounded[classes], chances.sum(0)[classes] - in_scene
        return Evidence(
            classes, on_crop, in_scene, by_layout, by_scene, grounded, kin, confidence[:count], own
        )


def zones(
    cells: Float[Array, "grid grid components"],
    boxes: Float[Array, "n 4"],
    hidden: Bool[Array, "#n grid grid"],
) -> Float[Array, "n zones components"]:
    """Means of the whole scene, the rows at a box's foot, a ring in three parts, and all that is beneath.

    Cells in the box or `hidden` take no part. A zone with few cells is drawn to the whole scene's mean.
    """
    left, top, right, bottom = boxes.T
    low, high = jnp.zeros_like(left), jnp.ones_like(left)
    areas = [
        (low, low, high, high),
        (low, bottom - _RING, high, bottom + _RING),
        (left, bottom, right, bottom + _RING),
        (left, top - _RING, right, top),
        (left - _RING, top, right + _RING, bottom),
        (left, bottom, right, high),
    ]
    shown = touched(jnp.array(areas).transpose(2, 0, 1)) & ~(hidden | touched(boxes))[:, None]
    sums, counts = jnp.einsum("nzyx,yxc->nzc", shown.astype(cells.dtype), cells), shown.sum((2, 3))[..., None]
    return (sums + _EMPTY_ZONE * sums[:, :1] / jnp.maximum(counts[:, :1], 1)) / (counts + _EMPTY_ZONE)


def principal_components(
    tokens: Float[np.ndarray, "samples width"], count: int
) -> tuple[Float[np.ndarray, " width"], Float[np.ndarray, "width count"]]:
    """A centre and a basis that half whitens, and leaves values near unit size."""
    variances, directions = np.linalg.eigh(np.cov(tokens.T))
    spreads = variances[::-1][:count].clip(1e-6) ** 0.5
    return tokens.mean(0), directions[:, ::-1][:, :count] / (spreads * spreads.mean()) ** 0.5


def _geometry(boxes: Float[Array, "*batch 4"]) -> Float[Array, "*batch geometry"]:
    extents = jnp.maximum(boxes[..., 2:] - boxes[..., :2], 0.01)
    top, bottom = boxes[..., 1:2], boxes[..., 3:]
    at_border = 2 * jnp.exp(-30 * jnp.concatenate([top, 1 - bottom], axis=-1))
    side = jnp.log(extents).mean(-1, keepdims=True) + 1.3
    return jnp.concatenate(
        [4 * top - 1.2, 4 * bottom - 3, jnp.log(extents) + 1.3, at_border, side**2 - 0.5], -1
    )
