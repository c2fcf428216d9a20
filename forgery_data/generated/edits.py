"""What fills a forged region. Each edit leaves the kind of trace that its real counterpart does."""

import numpy as np
from jaxtyping import Float32
from PIL import Image

from forgery_data.generated.capture import Photo, Scene, compress, expose, quantize
from forgery_data.source import Mask


def splice(donor: Scene, host_noise: float, rng: np.random.Generator) -> Photo:
    """Another camera's shot: cleaner than the host, noisier, or once saved as a JPEG."""
    history = rng.choice(["cleaner", "noisier", "compressed"])
    if history == "compressed":
        return compress(expose(donor, host_noise, rng), quality=int(rng.integers(30, 70)))
    ratio = rng.uniform(0.0, 0.35) if history == "cleaner" else rng.uniform(2.5, 3.5)
    return expose(donor, host_noise * ratio, rng)


def copy_move(host: Photo, region: Mask, rng: np.random.Generator) -> Photo:
    """The host's far side, enlarged and turned. Resampling makes neighbouring pixels' noise alike."""
    size = len(host)
    target = np.argwhere(region).mean(axis=0)[::-1]
    origin = size * np.where(target < size / 2, 0.7, 0.3)
    angle = rng.uniform(-0.4, 0.4)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / rng.uniform(
        1.2, 1.7
    )
    # A mirrored border gives every pixel of the region something to copy.
    border = size // 2
    padded = Image.fromarray(np.pad(host, ((border, border), (border, border), (0, 0)), mode="reflect"))
    affine = np.column_stack([linear, origin + border - linear @ target]).ravel().tolist()
    return np.asarray(
        padded.transform((size, size), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    )


def removal(host: Photo, region: Mask) -> Photo:
    """The region painted over smoothly from its surroundings, which leaves it without noise or texture."""
    known = (~region).astype(np.float32)
    return quantize(np.stack([_fill(host[..., channel] * known, known) for channel in range(3)], axis=-1))


def _fill(
    weighted: Float32[np.ndarray, "size size"], weight: Float32[np.ndarray, "size size"]
) -> Float32[np.ndarray, "size size"]:
    """Push-pull interpolation: whatever is unknown at one scale is taken from the next coarser one."""
    size = len(weight)
    if size == 1:
        return weighted / weight
    coarse = _fill(_resize(weighted, size // 2), _resize(weight, size // 2))
    return weighted + (1 - weight) * _resize(coarse, size)


def _resize(plane: Float32[np.ndarray, "old old"], size: int) -> Float32[np.ndarray, "size size"]:
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR))
