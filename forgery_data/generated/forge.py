"""One generated sample from a pool of photos."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image

from forgery_data.generated import edits
from forgery_data.generated.capture import Photo, expose, frame
from forgery_data.generated.regions import random_region
from forgery_data.source import Sample

# Raise this when the same seed would give another sample, so that prepared sets are made again.
GENERATOR_VERSION = 2


def forge(
    name: str, kind: str, photos: Mapping[str, Image.Image], size: int, rng: np.random.Generator
) -> Sample:
    """A "splice", "copy-move", "removal" or "authentic" sample. Pixels outside the mask are the host's."""
    host_name, donor_name = map(str, rng.choice(sorted(photos), size=2, replace=False))
    noise = rng.uniform(3.0, 8.0)
    host = expose(frame(photos[host_name], size, rng), noise, rng)
    if kind == "authentic":
        return Sample(name, host_name, kind, _png(host), mask=None)

    region = random_region(size, rng)
    match kind:
        case "splice":
            filling = edits.splice(frame(photos[donor_name], size, rng), noise, rng)
        case "copy-move":
            filling = edits.copy_move(host, region, rng)
        case "removal":
            filling = edits.removal(host, region)
        case _:
            raise ValueError(f"Unknown kind of forgery: {kind!r}")
    return Sample(name, host_name, kind, _png(np.where(region[..., None], filling, host)), region)


def _png(photo: Photo) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(photo).save(encoded, "PNG", compress_level=0)  # Noise hardly compresses.
    return encoded.getvalue()
