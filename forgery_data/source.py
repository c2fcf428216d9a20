"""What raw downloads and generators hand to the builder and the audit."""

import dataclasses
from collections.abc import Iterator
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Bool

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

Mask = Bool[np.ndarray, "height width"]


@dataclasses.dataclass(frozen=True)
class Sample:
    """A photo that passed every check, with a mask of its size."""

    name: str
    host: str  # The photo that was edited, or for an authentic photo the one that it is.
    kind: str
    encoded_image: bytes
    mask: Mask | None  # None for an authentic photo.
    repair: str = ""


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something that a user should know about one file."""

    file: str
    reason: str


@dataclasses.dataclass
class Remarks:
    """What is known about a dataset before any photo is checked."""

    notes: list[str] = dataclasses.field(default_factory=list)  # To be reported with every result.
    facts: dict[str, int] = dataclasses.field(default_factory=dict)  # Counts for the audit alone.
    orphans: list[Finding] = dataclasses.field(default_factory=list)


class Source(Protocol):
    """A dataset that is split but not yet prepared."""

    @property
    def remarks(self) -> Remarks: ...

    def __len__(self) -> int:
        """How many items `samples` yields over all splits."""
        ...

    def identity(self) -> object:
        """JSON that changes whenever the samples do, and holds no absolute path."""
        ...

    def samples(self, split: Split) -> Iterator[Sample | Finding]:
        """Yields a split in a stable order, with a finding in place of each unusable photo."""
        ...
