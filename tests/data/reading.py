"""Reads a whole dataset without preparing it."""

import dataclasses

import numpy as np

from forgery_data.registry import open_source
from forgery_data.source import SPLITS, Sample
from forgery_data.spec import DataSpec


@dataclasses.dataclass
class Reading:
    samples: dict[str, Sample]
    side: dict[str, str]
    excluded: dict[str, str]
    orphans: dict[str, str]
    notes: str

    def assert_masks_are(self, truth):
        masks = {name: sample.mask for name, sample in self.samples.items() if sample.mask is not None}
        np.testing.assert_equal(masks, truth)

    @property
    def authentic(self):
        return {name for name, sample in self.samples.items() if sample.mask is None}


def read(root, dataset, **fields):
    source = open_source(DataSpec(dataset, **fields), root)
    orphans = {orphan.file: orphan.reason for orphan in source.remarks.orphans}
    reading = Reading({}, {}, {}, orphans, " ".join(source.remarks.notes))
    for split in SPLITS:
        for item in source.samples(split):
            if isinstance(item, Sample):
                assert item.name not in reading.samples
                reading.samples[item.name], reading.side[item.name] = item, split
            else:
                reading.excluded[item.file] = item.reason
    return reading
