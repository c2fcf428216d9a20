"""Which anchors and proposals stand for which true box, and which of them a step learns from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from detection.boxes import iou


class Truth(NamedTuple):
    """Class 0 marks padding."""

    boxes: Float[Array, "*images boxes 4"]
    classes: Int[Array, "*images boxes"]


class Matches(NamedTuple):
    """A candidate that is neither positive nor negative is ignored."""

    nearest: Int[Array, "*images candidates"]
    """The true box that it overlaps most."""
    positive: Bool[Array, "*images candidates"]
    negative: Bool[Array, "*images candidates"]


class Sample(NamedTuple):
    indices: Int[Array, "*images count"]
    valid: Bool[Array, "*images count"]


def match(
    candidates: Float[Array, "n 4"],
    valid: Bool[Array, " n"],
    truth: Truth,
    *,
    low: float,
    high: float,
    rescue: bool = False,
) -> Matches:
    """An IoU of `high` is positive and one below `low` negative.

    With `rescue`, each true box's best candidates are positive however poor they are.
    """
    overlaps = jnp.where((truth.classes > 0)[:, None] & valid, iou(truth.boxes, candidates), 0)
    best = overlaps.max(0)
    positive = best >= high
    if rescue:
        positive |= ((overlaps == overlaps.max(1, keepdims=True)) & (overlaps > 0)).any(0)
    return Matches(overlaps.argmax(0), positive, valid & (best < low) & ~positive)


def sample(matches: Matches, key: PRNGKeyArray, *, count: int, positive_share: float) -> Sample:
    """Draws positives up to their share, and fills up with negatives as far as there are any."""
    luck = jax.random.uniform(key, matches.positive.shape)
    count, positives = (min(number, len(luck)) for number in (count, int(count * positive_share)))
    lucks, drawn = lax.top_k(jnp.where(matches.positive, luck, -1), positives)
    ranks = jnp.where(matches.negative, luck, -1)
    ranks, indices = lax.top_k(ranks.at[drawn].max(jnp.where(lucks >= 0, 2.0, -1.0)), count)
    return Sample(indices, ranks >= 0)
