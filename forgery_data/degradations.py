"""What happens to a photo on its way through editors, messengers and websites."""

import dataclasses
import io
import zlib

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from forgery_core.errors import UserError
from forgery_core.localization import Example

Photo = UInt8[np.ndarray, "height width 3"]

# A quality; a quality; a factor on the sides; a standard deviation in pixels; one in grey levels.
_RANGES = {"jpeg": (1, 100), "webp": (1, 100), "resize": (0.05, 4), "blur": (0.1, 20), "noise": (0.1, 100)}


@dataclasses.dataclass(frozen=True)
class Degradation:
    kind: str
    amount: float

    def __post_init__(self) -> None:
        if self.kind not in _RANGES:
            raise UserError(f"A degradation is one of {list(_RANGES)}, not {self.kind!r}.")
        low, high = _RANGES[self.kind]
        if not low <= self.amount <= high:
            raise UserError(f"The amount of {self.kind} must be between {low} and {high}, not {self.amount}.")

    @classmethod
    def parse(cls, text: str) -> "Degradation":
        """From the form `jpeg:30`."""
        kind, _, amount = text.partition(":")
        try:
            return cls(kind.strip().lower(), float(amount))
        except ValueError as error:
            raise UserError(f"A degradation is written KIND:AMOUNT, as in jpeg:30, not {text!r}.") from error

    def __str__(self) -> str:
        return f"{self.kind}:{self.amount:g}"

    def __call__(self, photo: Photo) -> Photo:
        """The same photo always gets the same noise."""
        match self.kind:
            case "resize":
                size = [max(1, round(self.amount * side)) for side in photo.shape[1::-1]]
                return np.array(Image.fromarray(photo).resize(size, Image.Resampling.BICUBIC))
            case "blur":
                return cv2.GaussianBlur(photo, (0, 0), self.amount)
            case "noise":
                noise = np.random.default_rng(zlib.crc32(photo.tobytes())).standard_normal(
                    photo.shape, np.float32
                )
                return (photo + self.amount * noise).round().clip(0, 255).astype(np.uint8)
        return np.array(Image.open(io.BytesIO(encode(photo, self.kind, quality=round(self.amount)))))

    def of_example(self, example: Example) -> Example:
        image, mask = self(example.image), example.mask
        if mask.shape != image.shape[:2]:
            mask = np.array(Image.fromarray(mask).resize(image.shape[1::-1], Image.Resampling.NEAREST))
        return dataclasses.replace(example, image=image, mask=mask)


def draw(rng: np.random.Generator) -> list[Degradation]:
    """A mild, everyday chain of them, which may be empty."""
    chain = [
        (0.25, Degradation("resize", rng.uniform(0.6, 1.4))),
        (0.1, Degradation("blur", rng.uniform(0.4, 1.1))),
        (0.12, Degradation("noise", rng.uniform(1, 6))),
        (0.7, Degradation("jpeg" if rng.random() < 0.9 else "webp", int(rng.integers(50, 98)))),
    ]
    return [degradation for chance, degradation in chain if rng.random() < chance]


def encode(photo: Photo, file_format: str, **settings: int) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(photo).save(encoded, file_format, **settings)
    return encoded.getvalue()
