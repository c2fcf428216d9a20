"""Many different-looking shots from one photo: framing, colour, sensor noise and compression."""

import io

import numpy as np
from jaxtyping import Float32, UInt8
from PIL import Image

Photo = UInt8[np.ndarray, "height width 3"]
Scene = Float32[np.ndarray, "size size 3"]


def frame(photo: Image.Image, size: int, rng: np.random.Generator) -> Scene:
    """A random square of the photo, mirrored and recoloured. Shrinking it hides the photo's own noise."""
    side = min(size * rng.uniform(1.2, 3.0), min(photo.size) * rng.uniform(0.8, 1.0))
    left, top = rng.uniform(0, photo.width - side), rng.uniform(0, photo.height - side)
    view = photo.resize((size, size), Image.Resampling.BILINEAR, box=(left, top, left + side, top + side))
    scene = np.asarray(view, np.float32)[:, :: rng.choice([-1, 1])] / 255
    if rng.random() < 0.2:  # A few photos have few colours, which a network would learn by heart.
        scene = scene[..., rng.permutation(3)]
    tone = scene ** (rng.uniform(0.75, 1.2) * rng.uniform(0.9, 1.1, 3)).astype(np.float32)
    # Staying clear of black and white keeps the noise from being clipped away.
    black = rng.uniform(10, 35) + rng.uniform(0, 10, 3).astype(np.float32)
    white = rng.uniform(205, 245) - rng.uniform(0, 20, 3).astype(np.float32)
    return black + (white - black) * tone


def expose(scene: Scene, noise: float, rng: np.random.Generator) -> Photo:
    """Adds sensor noise of the given standard deviation, in grey levels."""
    return quantize(scene + noise * rng.standard_normal(scene.shape, np.float32))


def compress(photo: Photo, quality: int) -> Photo:
    encoded = io.BytesIO()
    Image.fromarray(photo).save(encoded, "JPEG", quality=quality)
    return np.asarray(Image.open(encoded))


def quantize(scene: Scene) -> Photo:
    return scene.round().clip(0, 255).astype(np.uint8)
