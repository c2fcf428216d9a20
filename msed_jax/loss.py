"""MSED's multi-supervised loss (the paper's equations 6 and 7)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from msed_jax.model import Logits


def pixel_bce(
    logits: Float[Array, "n h2 w2"],
    masks: Shaped[Array, "n h w"],
    valid: Bool[Array, "n h w"] | None = None,
    *,
    forged_weight: float = 1.0,
) -> Float[Array, ""]:
    """Mean binary cross-entropy over the valid pixels, at the logits' resolution.

    A coarse cell's target is the forged share of its valid pixels, and it weighs as much as it has
    valid pixels. `forged_weight` makes a forged pixel count that many times.
    """
    weights = jnp.ones(masks.shape) if valid is None else valid.astype(jnp.float32)
    forged = _shrink(weights * masks, logits.shape)
    authentic = _shrink(weights, logits.shape) - forged
    losses = forged_weight * forged * jax.nn.softplus(-logits) + authentic * jax.nn.softplus(logits)
    return losses.sum() / jnp.maximum((forged + authentic).sum(), 1e-6)


def dice(
    logits: Float[Array, "n h w"], masks: Shaped[Array, "n h w"], valid: Bool[Array, "n h w"] | None = None
) -> Float[Array, ""]:
    """1 less the soft F1 of each image that has forged pixels, averaged. Small edits count fully."""
    weights = jnp.ones(masks.shape) if valid is None else valid
    predicted, forged = jax.nn.sigmoid(logits) * weights, masks * weights
    f1 = 2 * (predicted * forged).sum((1, 2)) / ((predicted + forged).sum((1, 2)) + 1)
    counted = forged.any((1, 2))
    return ((1 - f1) * counted).sum() / jnp.maximum(counted.sum(), 1)


def msed_loss(
    logits: Logits,
    masks: Shaped[Array, "n h w"],
    valid: Bool[Array, "n h w"] | None = None,
    *,
    multi_supervision: bool = True,
    forged_weight: float = 1.0,
    dice_weight: float = 0.0,
) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
    """Returns the sum of the heads' losses, and each by name. The ablation supervises `final` alone."""
    heads = logits._asdict() if multi_supervision else {"final": logits.final}
    losses = {
        f"loss_{name}": pixel_bce(head, masks, valid, forged_weight=forged_weight)
        for name, head in heads.items()
    }
    if dice_weight:
        losses["loss_dice"] = dice_weight * dice(logits.final, masks, valid)
    return jnp.stack(list(losses.values())).sum(), losses


def _shrink(x: Float[Array, "n h w"], shape: tuple[int, ...]) -> Float[Array, "n h2 w2"]:
    return jax.image.resize(x, shape, "bilinear", antialias=True)
