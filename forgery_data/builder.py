"""The TFDS builder that writes any source as ArrayRecord files."""

import contextlib
import functools
import io
import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
import tqdm
from absl import logging
from PIL import Image
from tensorflow_datasets.core.utils import gcs_utils

from forgery_core import remote
from forgery_core.errors import UserError
from forgery_data.inventory import Inventory, findings_notes
from forgery_data.source import SPLITS, Sample, Source, Split

# Otherwise TFDS may look every dataset up in Google Cloud Storage. It has no public switch for this.
gcs_utils._is_gcs_disabled = True

FORMAT_VERSION = "1.0.0"

_Records = Iterator[tuple[int, dict[str, Any]]]


class Forgery(tfds.core.ShardBasedBuilder):
    """Photos as their files' own bytes, with repaired masks as PNG.

    Not a `GeneratorBasedBuilder`, which needs TensorFlow once a split passes 1 GB.
    """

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

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[Split, list[Callable[[], _Records]]]:
        shards: dict[Split, list[Callable[[], _Records]]] = {}
        for split in SPLITS:
            records = self._records(split)
            if first := next(records, None):  # TFDS cannot read an empty split back.
                shards[split] = [functools.partial(itertools.chain, [first], records)]
        if not shards:
            raise UserError(" ".join(findings_notes("No photo is usable", self._inventory.exclusions)))
        return shards

    def _records(self, split: Split) -> _Records:
        for position, item in enumerate(self._source.samples(split)):
            self._inventory.add(split, item)
            self._progress.update()
            if isinstance(item, Sample):
                record = _record(item)
                yield position, record
                record.clear()  # TFDS keeps every written record, only to count them.

    def _log_download_bytes(self) -> None:
        """TFDS prints this whatever the log level."""

    def _log_download_done(self) -> None:
        """TFDS prints this whatever the log level."""


def prepare(
    source: Source, label: str, data_dir: Path, shared: str | None = None
) -> tfds.core.DatasetBuilder:
    """Returns a read-only builder of complete data: TFDS writes to a temporary folder and renames it.

    `shared` is a `gs://` folder to take the set from if it is there, and to put it in if not.
    """
    folder = data_dir / Forgery.name / label
    with _quiet_tfds():
        if not (folder / FORMAT_VERSION).exists():
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(folder / "lock"):
                    for interrupted in folder.glob("*incomplete*"):
                        shutil.rmtree(interrupted)
                    if shared and not (folder / FORMAT_VERSION).exists():
                        _fetch(f"{shared}/{Forgery.name}/{label}/{FORMAT_VERSION}", folder)
                    Forgery(source, label, data_dir).download_and_prepare(
                        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                    )
            except (OSError, RuntimeError) as error:  # ArrayRecord reports a failed write as the latter.
                raise UserError(
                    f"The prepared dataset cannot be written to {folder}: {error}. "
                    "Pass a writable folder with enough room as --data_dir."
                ) from error
        builder = _open(folder / FORMAT_VERSION)
    if shared:
        remote.upload_if_absent(folder / FORMAT_VERSION, f"{shared}/{Forgery.name}/{label}/{FORMAT_VERSION}")
    return builder


def _fetch(location: str, folder: Path) -> None:
    copy = folder / "incomplete.download"
    remote.Mirror(location, copy)
    if copy.exists():
        copy.rename(folder / FORMAT_VERSION)


def _open(folder: Path) -> tfds.core.DatasetBuilder:
    """Reads each split's last record, so that a copy that was cut short fails here."""
    try:
        builder = tfds.builder_from_directory(folder)
        raw = builder.as_data_source(deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        for split, records in raw.items():
            records[len(builder.info.metadata["forged"][split]) - 1]
    except (OSError, ValueError, RuntimeError, LookupError, TypeError) as error:
        raise UserError(f"The prepared dataset in {folder} is damaged. Delete it and run again.") from error
    return builder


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
