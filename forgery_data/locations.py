"""Where raw downloads and prepared sets are kept."""

import os
from pathlib import Path


def prepared_root(data_dir: str | None) -> Path:
    return (
        Path(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser().absolute()
    )


def manual_root(manual_dir: str | None, data_dir: str | None = None) -> Path:
    chosen = manual_dir or os.environ.get("FORGERY_MANUAL_DIR")
    return (
        Path(chosen).expanduser().absolute() if chosen else prepared_root(data_dir) / "downloads" / "manual"
    )
