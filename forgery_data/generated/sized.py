"""What generated datasets share: how many samples each split gets."""

import abc
import dataclasses
from collections.abc import Iterator

from forgery_data.source import SPLITS, Finding, Remarks, Sample, Split


@dataclasses.dataclass(frozen=True, kw_only=True)
class Generated(abc.ABC):
    count: int
    """Of training samples."""
    everything_in_test: bool = False
    remarks: Remarks = dataclasses.field(default_factory=Remarks)

    def __len__(self) -> int:
        return sum(map(self._count, SPLITS))

    def samples(self, split: Split) -> Iterator[Sample | Finding]:
        if not self.everything_in_test:
            yield from self._generate(split)
        elif split == "test":
            for part in sorted(SPLITS):
                yield from self._generate(part)

    def _count(self, split: Split) -> int:
        return self.count if split == "train" else max(self.count // 10, 4)  # One of each kind at least.

    @abc.abstractmethod
    def _generate(self, split: Split) -> Iterator[Sample | Finding]: ...
