"""The TFDS builder that writes any source as ArrayRecord files."""

import contextlib
import io
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
import tqdm
from absl import logging
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from forgery_core.errors import UserError
from forgery_data.inventory import Inventory, findings_notes
from forgery_data.source import SPLITS, Sample, Source, Split

# Otherwise TFDS may look every dataset up in Google Cloud Storage. It has no public switch for this.
gcs_utils._is_gcs_disabled = True

FORMAT_VERSION = "1.0.0"

_Records = Iterator[tuple[int, dict[str, Any]]]


class Forgery(tfds.core.GeneratorBasedBuilder):
    """Photos as their files' own bytes, with repaired masks as PNG."""

    VERSION = tfds.core.Version(FORMAT_VERSION)

    def __init__(self, source: Source, label: str, data_dir: Path) -> None:
        self._source = source
        self._inventory = Inventory()
        config = tfds.core.BuilderConfig(name=label)
        super().__init__(data_dir=data_dir, config=config, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "name": tfds.features.Text(),
            "host": tfds.features.Text(),
            "kind": tfds.features.Text(),
            "image": tfds.features.Image(),
            "mask": tfds.features.Image(shape=(None, None, 1)),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any) -> None:
        label = f"Preparing {self.builder_config.name}"
        with tqdm.tqdm(desc=label, total=len(self._source), leave=False, disable=None) as self._progress:
            super()._download_and_prepare(dl_manager, download_config)
        self.info.metadata["notes"] = self._inventory.notes()
        self.info.metadata["forged"] = {
            split: [row.forged for row in self._inventory.rows if row.split == split] for split in SPLITS
        }

    def _split_generators(self, dl_manager: Any) -> dict[Split, _Records]:
        generators: dict[Split, _Records] = {}
        for split in SPLITS:
            records = self._generate_examples(split)
            if first := next(records, None):  # TFDS refuses an empty split.
                generators[split] = itertools.chain([first], records)
        if not generators:
            raise UserError(" ".join(findings_notes("No photo is usable", self._inventory.exclusions)))
        return generators

    def _generate_examples(self, split: Split) -> _Records:
        # TFDS sorts by key, one slice of the 128-bit key range at a time. Spread keys bound its memory.
        key_step = 2**128 // len(self._source)
        for position, item in enumerate(self._source.samples(split)):
            self._inventory.add(split, item)
            self._progress.update()
            if isinstance(item, Sample):
                yield position * key_step, _record(item)

    def _log_download_bytes(self) -> None:
        """TFDS prints this whatever the log level."""

    def _log_download_done(self) -> None:
        """TFDS prints this whatever the log level."""


def prepare(source: Source, label: str, data_dir: Path) -> tfds.core.DatasetBuilder:
    """Returns a read-only builder of complete data: TFDS writes to a temporary folder and renames it."""
    folder = data_dir / Forgery.name / label
    with _quiet_tfds():
        if not (folder / FORMAT_VERSION).exists():
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(folder / "lock"):
                    for interrupted in folder.glob("*incomplete*"):
                        shutil.rmtree(interrupted)
                    Forgery(source, label, data_dir).download_and_prepare(
                        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                    )
            except OSError as error:
                raise UserError(
                    f"The prepared dataset cannot be written to {folder}: {error}. "
                    "Pass a writable folder with enough room as --data_dir."
                ) from error
        return tfds.builder_from_directory(folder / FORMAT_VERSION)


def _record(sample: Sample) -> dict[str, Any]:
    mask = io.BytesIO()
    Image.fromarray(np.zeros((1, 1), bool) if sample.mask is None else sample.mask).save(mask, "PNG")
    return {
        "name": sample.name,
        "host": sample.host,
        "kind": sample.kind,
        "image": io.BytesIO(sample.encoded_image),
        "mask": io.BytesIO(mask.getvalue()),
    }


@contextlib.contextmanager
def _quiet_tfds() -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    tfds.disable_progress_bar()
    try:
        yield
    finally:
        tfds.enable_progress_bar()
        logging.set_verbosity(verbosity)
