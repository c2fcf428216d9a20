"""A frozen backbone and its head as a function from a photo to its probability map."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Float32, UInt8
from PIL import Image
from scipy.special import expit

from forgery_core import weights
from forgery_core.errors import UserError
from forgery_core.framing import Framing, localize
from forgery_core.replicas import Replicas
from msed_jax.frozen.cache import FeatureCache
from msed_jax.frozen.features import Backbone, Features
from msed_jax.frozen.head import FrozenHead


class FrozenLocalizer:
    """A `Localizer`. Threads that call it at once share this process's devices."""

    def __init__(self, stored: weights.Weights, backbone: Backbone, framing: Framing, **options: Any) -> None:
        """`options` are `FrozenHead`'s."""
        require_same_backbone(stored.description, backbone)
        self.framing, self.backbone = framing, backbone
        self._features: Callable[[np.ndarray, int], Features] = backbone
        self.replicas = Replicas(weights.filled(abstract_head(stored.description, **options), stored.tensors))
        self._offset = np.float32(stored.description.get("offset", 0))

    def keep_features_in(self, root: Path) -> None:
        self._features = FeatureCache(root, self.backbone, self.framing.size).features

    def __call__(self, image: UInt8[np.ndarray, "height width 3"], /) -> Float32[np.ndarray, "height width"]:
        if self.framing.mode == "tile":
            return localize(image, self.framing, lambda window, valid: self._whole(window))
        return self._whole(image)

    def _whole(self, image: UInt8[np.ndarray, "height width 3"]) -> Float32[np.ndarray, "height width"]:
        size = self.framing.size
        logits = self.replicas.run(head_logits, self._features(image, size), (size, size))
        probabilities = Image.fromarray(expit(logits + self._offset))
        return np.array(probabilities.resize(image.shape[1::-1], Image.Resampling.BILINEAR))


@jax.jit(static_argnums=(0, 3))
def head_logits(
    structure: nnx.GraphDef[FrozenHead], state: nnx.State, features: Features, size: tuple[int, int]
) -> Float[Array, "height width"]:
    with jax.default_matmul_precision("highest"):
        return nnx.merge(structure, state)(jax.tree.map(lambda field: field[None], features), size).final[0]


def new_head(description: Mapping[str, Any], seed: int = 0, **options: Any) -> FrozenHead:
    widths = description["backbone"]["width"], description["architecture"]["width"]
    return FrozenHead(*widths, **options, rngs=nnx.Rngs(seed))


def abstract_head(description: Mapping[str, Any], **options: Any) -> FrozenHead:
    """The structure alone, to be filled with weights."""
    return nnx.eval_shape(lambda: new_head(description, **options))


def require_same_backbone(description: Mapping[str, Any], backbone: Backbone) -> None:
    if description["backbone"] != backbone.identity:
        raise UserError(
            f"The head was trained on the DINOv2 weights {description['backbone']['digest']}, but these are "
            f"{backbone.identity['digest']}. Name the right model.safetensors with --config.backbone_file."
        )
