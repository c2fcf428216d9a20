"""Runs a localizer on files and folders of photos, and saves what it finds."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from forgery_core import images
from forgery_core.commands.jobs import FolderJob, Page
from forgery_core.commands.outcome import LEFT_OUT, Outcome, counted
from forgery_core.commands.prediction_folder import PredictionFolder
from forgery_core.commands.resuming import Line
from forgery_core.commands.search import Search, has_photo_suffix
from forgery_core.images import levels, map_files, pictures
from forgery_core.localization import DetailedLocalizer, Localized, Localizer
from forgery_core.runtime import storage

_LONGEST_JPEG_SIDE = 65500


def predict_files(
    localizer: Localizer, inputs: Sequence[Path], output: Path, *, model: str = "", workers: int = 0
) -> Outcome:
    """Writes a map, a mask, an overlay and a line of `predictions.jsonl` for each photo.

    A file that cannot be read is named on stderr and in the listing, and the others go on.
    `docs/predict.md` describes the output.

    Args:
        localizer: Sees each photo upright, as it is displayed. Several threads call it at once.
        inputs: Photos, and folders to search at any depth.
        output: A folder, which is created if need be.
        model: Identifies the weights and their settings. Without it, no photo is skipped as unchanged.
        workers: The most photos in flight. 0 is as many as cores and memory allow.

    Raises:
        UserError: Before any photo is read, if an input is missing or has no photos, or the output folder
            has another model's maps or other files in the way.
    """
    folder = PredictionFolder(Path(output))
    job = _MapJob(Search(inputs, folder.exclude), folder, localizer, model)
    with folder.opened_for(model):
        outcome = job.run(workers=workers).listing_omissions(folder.root / LEFT_OUT)
        if model and (unnamed := sum("map" in line and "model" not in line for line in folder.lines())):
            outcome = outcome.noting(f"No model is recorded for {counted(unnamed, 'older map')}.")
    return outcome.noting(f"See {output}")


class _MapJob(FolderJob):
    verb, bytes_per_photo, bytes_per_pixel = "Predicted on", 200_000_000, 25

    def __init__(self, search: Search, folder: PredictionFolder, localizer: Localizer, model: str) -> None:
        super().__init__(search, folder)
        self._folder, self._model = folder, model
        if isinstance(localizer, DetailedLocalizer):
            self._examine, self.fewest_workers = localizer.examine, localizer.callers
        else:
            self._examine = lambda image: Localized(localizer(image), 0)

    def confirm(self, page: Page, earlier: Line) -> Line | None:
        if (
            self._model
            and earlier.get("model") == self._model
            and self._folder.has_name(earlier, _name(page))
        ):
            with contextlib.suppress(OSError, KeyError):
                return earlier if earlier["checksums"] == self._folder.checksums(earlier) else None
        return None

    def process(self, page: Page, earlier: Line | None) -> None:
        photo = images.read_photo(page.entry.path, page.index)
        found = self._examine(photo.upright)
        probabilities = np.asarray(found.map)
        quantized = levels.quantize(probabilities)
        mask = quantized >= levels.FORGED_LEVEL
        # Made from bare pixels, so that it carries none of the photo's metadata.
        overlay = Image.fromarray(pictures.overlay(photo.preview, probabilities))
        overlay.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))

        paths = self._folder.reserve(_name(page), earlier)
        with contextlib.ExitStack() as written:  # None replaces an earlier picture until all three are whole.
            drafts = {
                key: written.enter_context(storage.replacing(self._folder.root / path))
                for key, path in paths.items()
            }
            map_files.write_map(drafts["map"], quantized, photo.orientation)
            Image.fromarray(mask * np.uint8(255)).save(drafts["mask"])
            overlay.save(drafts["overlay"], quality=90, subsampling=0)
        result = {
            "score": found.probability or levels.image_score(levels.histogram(quantized)),
            **({"kind": found.kind} if found.kind else {}),
            "predicted_share": np.count_nonzero(mask) / mask.size,
            **paths,
            **({"model": self._model} if self._model else {}),
            "checksums": self._folder.checksums(paths),
        }
        self.store.write(page.line(photo, result), earlier)


def _name(page: Page) -> str:
    """Without the photo's suffix, unless that tells two apart."""
    name = page.entry.name
    if has_photo_suffix(name.name) and not page.entry.shares_stem:
        name = name.with_suffix("")
    return f"{name}.page{page.index + 1}" if page.index else str(name)
