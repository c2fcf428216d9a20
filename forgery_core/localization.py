"""What datasets, localizers and the evaluator agree on."""

import dataclasses
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float32, UInt8

KINDS = ("splice", "copy-move", "removal", "generated")


@dataclasses.dataclass(frozen=True)
class Example:
    """A photo's stored pixels and which of them are forged. An authentic photo's mask is all false."""

    name: str
    image: UInt8[np.ndarray, "height width 3"]
    mask: Bool[np.ndarray, "height width"]
    kind: str = ""
    """Such as "splice" or "authentic", where the dataset says."""


@dataclasses.dataclass(frozen=True)
class Localized:
    """All that a localizer finds in one photo. Only an adapted encoder gives more than the first two.

    Attributes:
        logit: Higher for a photo that looks more edited. It is neither rounded nor clipped.
        probability: The chance of an edit, if half of all photos are edited as the validation photos were.
        kind: The likeliest of `KINDS`, if any pixel is marked.
        source: For a copy-move, each pixel's probability of being what was copied.
        generated: Meant to be higher for a wholly generated picture. With the shipped weights it is not.
        suspected: As `kind`, however faint the suspicion.
    """

    map: Float32[np.ndarray, "height width"]
    logit: float
    probability: float | None = None
    kind: str | None = None
    source: Float32[np.ndarray, "height width"] | None = None
    generated: float | None = None
    suspected: str | None = None


class Localizer(Protocol):
    """Anything that gives each pixel of a photo its probability of being forged."""

    def __call__(self, image: UInt8[np.ndarray, "height width 3"], /) -> Float32[np.ndarray, "height width"]:
        """Returns values in 0..1, at the photo's own size."""
        ...


@runtime_checkable
class DetailedLocalizer(Localizer, Protocol):
    """A localizer that judges the photo as a whole too."""

    @property
    def callers(self) -> int:
        """How many threads with a photo each it takes to keep its devices busy."""
        ...

    def examine(self, image: UInt8[np.ndarray, "height width 3"], /) -> Localized: ...
