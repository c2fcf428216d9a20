"""Views of photos beside their twins, the same views through an autoencoder, which are kept on disk."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import cv2
import jax
import numpy as np

from forgery_core.errors import UserError
from forgery_core.images import ImageError, read_image
from forgery_core.runtime import console, storage
from forgery_data import degradations, splits
from forgery_data.degradations import Photo
from forgery_data.generated.autoencoders import Redraw
from forgery_data.generated.pool import Objects, Pool

# Raise this when the same photo would give another twin.
_VERSION = 1
# A sampler's latents are never exactly a photo's.
_NOISES = (0.0, 0.0, 0.1, 0.25)
_LARGEST_SIDE = 384  # Most photos would have to be enlarged for more.
_ACCELERATOR_THREADS = 8


@dataclasses.dataclass(frozen=True)
class Twin:
    position: int
    """In the pool."""
    side: int
    file: Path

    def view(self, pool: Pool) -> tuple[Photo, Objects]:
        """A square of the photo, shrunk, which also hides the JPEG blocks that the twin would lack."""
        photo, objects = pool.read(self.position)
        rng, shortest = self.generator(), min(objects.shape)
        side = min(shortest, round(self.side * rng.uniform(1.2, 2.2)))
        top, left = rng.integers(np.array(objects.shape) - side + 1)
        square, size = np.s_[top : top + side, left : left + side], (self.side,) * 2
        return (
            cv2.resize(
                photo[square], size, interpolation=cv2.INTER_AREA if side > self.side else cv2.INTER_CUBIC
            ),
            cv2.resize(objects[square], size, interpolation=cv2.INTER_NEAREST_EXACT),
        )

    def redrawn(self) -> Photo:
        try:
            return read_image(self.file, upright=False)
        except ImageError as error:
            raise UserError(f"{self.file} is missing or damaged. Delete it and run again.") from error

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(self.file.name.encode()))


def fill(
    pool: Pool, root: Path, size: int, wanted: Mapping[str, tuple[int, Callable[[], Redraw]]]
) -> list[Twin]:
    """Makes the twins that are missing. A larger count keeps those of a smaller one.

    Args:
        wanted: By autoencoder, how many photos it redraws and how to open it, which is done only if need be.
    """
    side, twins = min(-(-size // 8) * 8, _LARGEST_SIDE), []
    for name, (count, open_autoencoder) in wanted.items():
        folder = root / "redrawn" / f"{name}_{side}_{_VERSION}"
        ranked = sorted(pool.rows.items(), key=lambda item: splits.draw(name, item[1]["digest"]))
        own = [Twin(position, side, folder / f"{row['digest']}.png") for position, row in ranked[:count]]
        twins += own
        # Processes start far apart, so a shared folder splits the work.
        start = len(own) * jax.process_index() // jax.process_count()
        if missing := [twin for twin in own[start:] + own[:start] if not twin.file.exists()]:
            _draw(missing, pool, open_autoencoder(), name)
    return twins


def _draw(twins: list[Twin], pool: Pool, redraw: Redraw, name: str) -> None:
    def draw(twin: Twin) -> None:
        if not twin.file.exists():
            rng = twin.generator()
            key, noise = jax.random.key(rng.integers(2**31)), float(rng.choice(_NOISES))
            [redrawn] = np.asarray(redraw(jax.numpy.asarray(twin.view(pool)[0][None]), noise, key))
            storage.write_whole(twin.file, degradations.encode(redrawn, "png", compress_level=1))

    draw(twins[0])  # Compiles it once.
    threads = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_THREADS
    console.thread_map(draw, twins, threads, f"Redrawing with {name}")
