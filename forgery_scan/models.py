"""The two networks that are too large for the wheel, from the hub or from a folder for offline use."""

import os
import shutil
from pathlib import Path

from detection.detr import hub_weights
from forgery_core import downloads
from forgery_core.backbones import dinov2_weights
from forgery_core.errors import UserError

BACKBONE, DETECTOR = dinov2_weights.REPOSITORY, hub_weights.REPOSITORY

_FETCH = "`forgery-scan --fetch-models FOLDER` on a machine that reaches the hub"


def locate(repository: str, folder: str | Path | None) -> Path:
    """With a folder, or `$FORGERY_MODELS`, the network is never asked."""
    if not (folder := folder or os.environ.get("FORGERY_MODELS")):
        return downloads.from_hub(repository, f"run {_FETCH} and pass that folder as --models")
    if not (path := _place(repository, folder)).is_file():
        raise UserError(f"The model {repository} is missing: there is no {path}. Run {_FETCH}.")
    return path


def fetch(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for repository in (BACKBONE, DETECTOR):
        path = _place(repository, folder)
        draft = path.with_suffix(".partial")
        shutil.copyfile(downloads.from_hub(repository, f"save that file as {path}"), draft)
        draft.replace(path)


def _place(repository: str, folder: str | Path) -> Path:
    return Path(folder).expanduser() / f"{repository.partition('/')[2]}.safetensors"
