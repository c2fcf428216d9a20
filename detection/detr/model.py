"""DETR (Carion et al., 2020): a ResNet, a transformer, and a class and a box for each of 100 queries."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Real

from detection import boxes as box_ops
from detection.detections import Detections, Selection
from detection.resizing import STRIDE, as_transformers
from forgery_core.backbones.resnet import ResNet, standardize
from forgery_core.layers.conv import Conv
from forgery_core.layers.functional import Extents, attention, blank_outside, inside, strided

Tokens = Float[Array, "n tokens width"]

_HEADS = 8
_LONGEST_WAVELENGTH = 10_000


def sine_positions(mask: Bool[Array, "n h w"], width: int) -> Float[Array, "n h w width"]:
    """Sines and cosines of each cell's row and then its column, as shares of the image within `mask`."""
    wavelengths = _LONGEST_WAVELENGTH ** np.linspace(0, 1, width // 4, endpoint=False, dtype=np.float32)
    halves = []
    for axis in (1, 2):
        share = mask.cumsum(axis) / (mask.sum(axis, keepdims=True) + 1e-6)
        angles = 2 * jnp.pi * share[..., None] / wavelengths
        halves.append(jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(*mask.shape, -1))
    return jnp.concatenate(halves, axis=-1)


class Attention(nnx.Module):
    """Attention with its residual connection and normalisation."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.query, self.key, self.value, self.out = (nnx.Linear(width, width, rngs=rngs) for _ in range(4))
        self.norm = layer_norm(width, rngs)

    def __call__(
        self,
        x: Tokens,
        positions: Tokens,
        source: Tokens,
        source_positions: Tokens,
        source_mask: Bool[Array, "n 1 tokens"] | None = None,
    ) -> Tokens:
        query, key = self.query(x + positions), self.key(source + source_positions)
        return self.norm(x + self.out(attention(query, key, self.value(source), _HEADS, source_mask)))


class Layer(nnx.Module):
    """Self-attention, then in a decoder attention to the image, then two dense layers."""

    def __init__(self, width: int, hidden: int, *, decoder: bool, rngs: nnx.Rngs) -> None:
        self.own = Attention(width, rngs=rngs)
        self.image = Attention(width, rngs=rngs) if decoder else None
        self.widen, self.narrow = nnx.Linear(width, hidden, rngs=rngs), nnx.Linear(hidden, width, rngs=rngs)
        self.norm = layer_norm(width, rngs)

    def __call__(
        self,
        x: Tokens,
        positions: Tokens,
        image: Tokens,
        image_positions: Tokens,
        mask: Bool[Array, "n 1 tokens"],
    ) -> Tokens:
        """In an encoder, `x` is the image."""
        if self.image is None:
            x = self.own(x, positions, x, positions, mask)
        else:
            x = self.image(self.own(x, positions, x, positions), positions, image, image_positions, mask)
        return self.norm(x + self.narrow(jax.nn.relu(self.widen(x))))


def layer_norm(width: int, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The defaults are `facebook/detr-resnet-50`'s."""

    depth: int = 50
    width: int = 256
    hidden: int = 2048
    layers: int = 6
    queries: int = 100


class Answers(NamedTuple):
    logits: Float[Array, "n queries classes+1"]
    """The last is for no object."""
    boxes: Float[Array, "n queries 4"]
    """The centre's x and y, the width and the height, as shares of the image's sides."""


class DETR(nnx.Module):
    """Takes RGB in 0..255. `sizes` are those of the images inside the array."""

    resize = staticmethod(as_transformers)

    def __init__(self, architecture: Architecture, classes: int, *, rngs: nnx.Rngs) -> None:
        def layers(decoder: bool) -> nnx.List[Layer]:
            count, hidden = architecture.layers, architecture.hidden
            return nnx.List([Layer(width, hidden, decoder=decoder, rngs=rngs) for _ in range(count)])

        self.dtype, width = "float32", architecture.width
        self.backbone = ResNet(architecture.depth, rngs=rngs)
        self.project = Conv(self.backbone.channels[-1], width, 1, use_bias=True, rngs=rngs)
        self.queries = nnx.Embed(architecture.queries, width, rngs=rngs)
        self.encoder, self.decoder, self.norm = layers(False), layers(True), layer_norm(width, rngs)
        self.classes = nnx.Linear(width, classes + 1, rngs=rngs)
        self.box = nnx.List([nnx.Linear(width, outputs, rngs=rngs) for outputs in (width, width, 4)])

    def __call__(self, images: Real[Array, "n h w 3"], sizes: Extents, extents: Extents) -> Answers:
        """`extents` are the sizes that `transformers` would have padded the images to. Its results vary."""
        pixels = blank_outside(standardize(images), sizes).astype(self.dtype)
        features = self.project(self.backbone(pixels, extents)[-1]).astype(jnp.float32)
        # A cell counts if the pixel that nearest-neighbour shrinking would pick for it is in the image.
        mask = inside(features.shape, -(-sizes * strided(extents, STRIDE) // extents))
        n, width = len(images), features.shape[-1]
        image = blank_outside(features, strided(extents, STRIDE)).reshape(n, -1, width)
        positions, mask = sine_positions(mask, width).reshape(image.shape), mask.reshape(n, 1, -1)
        for layer in self.encoder:
            image = layer(image, positions, image, positions, mask)

        queries = self.queries.embedding[...]
        x = jnp.zeros((n, *queries.shape))
        for layer in self.decoder:
            x = layer(x, queries, image, positions, mask)
        x = self.norm(x)
        hidden = jax.nn.relu(self.box[1](jax.nn.relu(self.box[0](x))))
        return Answers(self.classes(x), jax.nn.sigmoid(self.box[2](hidden)))

    def detect(self, images: Real[Array, "n h w 3"], sizes: Extents, selection: Selection) -> Detections:
        """Each image's result is that of the image alone, unpadded. `category_ids` are class numbers."""
        logits, boxes = self(images, sizes, extents=sizes)
        chances = jax.nn.softmax(logits)[..., :-1]
        boxes = box_ops.from_centres(boxes[..., :2], boxes[..., 2:]).clip(0, 1)
        boxes *= jnp.tile(sizes[:, None, ::-1], 2)

        def best(boxes: Array, chances: Array) -> Detections:
            order = jnp.argsort(-chances.max(-1))[: selection.limit]
            scores = chances.max(-1)[order]
            valid = ~(scores <= selection.min_score)  # A NaN stays, to be noticed.
            found = Detections(boxes[order], scores, chances.argmax(-1)[order], valid)
            return jax.tree.map(lambda field: _padded(field, valid, selection.limit), found)

        return jax.vmap(best)(boxes, chances)


def _padded(field: Array, valid: Array, limit: int) -> Array:
    kept = jnp.where(valid, field.T, jnp.zeros((), field.dtype)).T
    return jnp.zeros((limit, *field.shape[1:]), field.dtype).at[: len(field)].set(kept)
