"""From the files and folders that a user names to the photos in them."""

from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from forgery_core import images
from forgery_core.errors import UserError


def find_photos(inputs: Sequence[Path], is_output: Callable[[Path], bool]) -> dict[Path, PurePosixPath]:
    """Finds each photo once, with the relative path that its results are named after."""
    if not inputs:
        raise UserError("No input was given. Name a photo or a folder of photos.")
    photos: dict[Path, tuple[Path, PurePosixPath]] = {}
    for given in inputs:
        if not given.exists():
            raise UserError(f"The input {given} does not exist.")
        if is_output(given):
            raise UserError(f"The input {given} lies where predictions are written. Choose another output.")
        if given.is_dir():
            prefix = given.resolve().name if len(inputs) > 1 else ""
            found = {
                path: PurePosixPath(prefix, *path.relative_to(given).parts)
                for path in images.find_images(given)
                if not is_output(path)
            }
        else:
            found = {given: PurePosixPath(given.name)}
        if not found:
            raise UserError(f"The folder {given} has no photos ({' '.join(sorted(images.SUFFIXES))}).")
        for path, relative in found.items():
            photos.setdefault(path.parent.resolve() / path.name, (path, relative))
    return dict(photos.values())
