"""All that the head is told about a photo. None of it is trained, so it can be computed once."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float16, Int32, UInt8
from PIL import Image

from forgery_core.backbones import dinov2_weights
from forgery_core.backbones.dinov2 import PATCH, DINOv2
from forgery_core.errors import UserError
from forgery_core.replicas import Replicas
from msed_jax.frozen.residuals import noise_stream
from msed_jax.frozen.similarity import self_similarity

TAPS, COMPARED_TAPS = 4, 3
FINE_CELLS = 3
"""The decoder's cells along one of the backbone's."""

_GRIDS = range(4, 65)


class Features(NamedTuple):
    """Rounded to 16 bits in prediction as in the cache, so that both give the head the same."""

    tokens: Float16[Any, "*n grid grid taps*width"]
    similarity: Float16[Any, "*n grid grid similarity"]
    twins: Int32[Any, "*n grid grid"]
    noise: Float16[Any, "*n fine fine noise"]


class Backbone:
    """DINOv2 from a file, or from the hub. Threads that call it at once share this process's devices."""

    def __init__(self, file: str | Path | None = None) -> None:
        path = Path(file).expanduser() if file else dinov2_weights.fetch_published()
        model, digest = dinov2_weights.read_checkpoint(path)
        self.identity: dict[str, Any] = {"digest": digest, "width": model.architecture.width}
        self.replicas = Replicas(model)

    def __call__(self, photo: UInt8[np.ndarray, "height width 3"], size: int) -> Features:
        """The backbone sees the photo stretched to a square of `size`. The noise is measured unscaled."""
        if size % PATCH or size // PATCH not in _GRIDS:
            raise UserError(
                f"With DINOv2, framing.size is a multiple of {PATCH} from {PATCH * _GRIDS[0]} to "
                f"{PATCH * _GRIDS[-1]}, not {size}."
            )
        window = np.asarray(Image.fromarray(photo).resize((size, size), Image.Resampling.BICUBIC))
        noise = noise_stream(photo, FINE_CELLS * size // PATCH).astype(np.float16)
        tokens, similarity, twins = self.replicas.run(window_features, window)
        return Features(tokens, similarity, twins, noise)


@jax.jit(static_argnums=0)
def window_features(
    structure: nnx.GraphDef[DINOv2], state: nnx.State, window: UInt8[Array, "size size 3"]
) -> tuple[Array, Array, Array]:
    # An accelerator's default precision would give other maps than a CPU does.
    with jax.default_matmul_precision("highest"):
        maps = nnx.merge(structure, state)(window[None])
        taps = [maps[len(maps) * tap // TAPS - 1][0] for tap in range(1, TAPS + 1)]
        similarity, twins = self_similarity(window, taps[:COMPARED_TAPS])
    return jnp.concatenate(taps, axis=-1).astype(jnp.float16), similarity.astype(jnp.float16), twins
