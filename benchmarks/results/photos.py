"""The photos that the shipped fusions are fitted on, and those that their verdicts are tested on."""

import dataclasses
import functools
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from forgery_core import images
from forgery_core.errors import UserError
from forgery_core.images import Photo
from forgery_data import fingerprints
from forgery_data.catalog import Catalog, Entry
from forgery_data.degradations import Degradation, encode
from forgery_data.generated import edits
from forgery_data.generated.originals import Original, coco_originals
from forgery_data.generated.regions import any_region, blend
from forgery_data.generated.shots import random_shot
from forgery_data.readers import wild
from forgery_data.registry import open_source
from forgery_data.source import Mask, Split
from forgery_data.spec import DataSpec
from forgery_scan.calibrate.fitting import KINDS
from forgery_scan.calibrate.measuring import AUTHENTIC, Labelled
from forgery_scan.calibrate.photos import read_entry

Read = tuple[Photo, Mask | None]

OURS = "made here"
"""The name of each photo that this module edits, and of its unedited twin."""

# Raise this when a step below would give other pixels.
_VERSION = 1
_WEB = ("ecssd", "imagen1k", "imagenet1k", "osie")
_OF_EACH_WEB_SOURCE, _EDITED_WEB, _EDITED_CAMERAS, _GENERATED = 60, 32, 16, 60
_MESSENGER_SIDE, _MESSENGER_QUALITY = 1600, 75
_EDITORS_QUALITIES, _PATCH_SIDES = (90, 93, 96, 99), (48, 112)
_SQUARE_SIDE = 448


def validation(raw: Path, head: str) -> list[Labelled]:
    """Both classes pass through messengers and editors, so that size and quality tell nothing.

    The commercial head gets only photos whose licences allow commercial use. No real forgery's does.
    """
    cameras, originals = _folder(raw, "photos/validation/camera"), _coco_originals(raw, "validation")
    coco = _files(original.path for original in originals)
    # No real forgery at hand is as large as a camera's file, or keeps its thumbnail.
    hosts = sorted(cameras, key=lambda photo: _pixels(Path(photo.name)))[:_EDITED_CAMERAS]
    photos = cameras + [messaged(photo) for photo in cameras[1::2]] + _through_an_editor(hosts)
    if head == "commercial":
        generated = [_generated(originals, number) for number in range(_GENERATED)]
        sent = [messaged(photo) for photo in coco]
        retouched = [_retouched(photo, number) for number, photo in enumerate(sent)]
        return photos + coco + sent + _through_an_editor(coco) + _some_messaged(generated) + retouched

    web = [_folder(raw, f"photos/validation/{name}") for name in _WEB]
    spare = [photo for each in web for photo in each[_OF_EACH_WEB_SOURCE:][: _EDITED_WEB // len(_WEB)]]
    casia = _dataset(raw, "casia1", "validation")
    real = [
        *(photo for each in web for photo in each[:_OF_EACH_WEB_SOURCE]),
        *_folder(raw, "photos/validation/lossless"),
        *coco,
        *(photo for photo in casia if not photo.edited),
        *[photo for photo in casia if photo.edited][::2],
        *_edits(raw, "validation/psbattles72"),
        *removals(raw),
        *_magicbrush(raw, "validation"),
    ]
    return photos + _through_an_editor(spare) + _some_messaged(real)


def test(raw: Path) -> dict[str, list[Labelled]]:
    """By source."""
    cameras = _folder(raw, "photos/test/camera")
    return {
        "camera originals": cameras,
        "the same, through a messenger": [messaged(photo) for photo in cameras],
        "Photoshop battles": _edits(raw, "test/psbattles72"),
        "MagicBrush": _magicbrush(raw, "test"),
        "Columbia": _dataset(raw, "columbia", "test", "test"),
        "COVERAGE": _dataset(raw, "coverage", "test"),
        "COCO": _files(original.path for original in _coco_originals(raw, "test")),
        "CASIA v1": _dataset(raw, "casia1", "test"),
    }


def removals(raw: Path) -> list[Labelled]:
    """By diffusion models. There are too few for a test part."""
    return _edits(raw, "validation/diffusion-removal", "removal")


def all_of_coverage(raw: Path) -> list[Labelled]:
    return _dataset(raw, "coverage", "test", "test")


def generated_and_real(raw: Path) -> tuple[list[Labelled], list[Labelled]]:
    """Test pictures of both kinds, each as its middle square at one size and quality."""

    def level(given: Photo, _: Mask | None) -> Read:
        side = min(given.upright.shape[:2])
        top, left = ((length - side) // 2 for length in given.upright.shape[:2])
        return _resaved(given.upright[top : top + side, left : left + side], None, (_SQUARE_SIDE,) * 2, 90)

    coco = _files(original.path for original in _coco_originals(raw, "test"))
    generated, real = _folder(raw, "generated/test"), _folder(raw, "photos/test/camera") + coco
    return [_after(each, "square", level) for each in generated], [
        _after(each, "square", level) for each in real
    ]


def messaged(photo: Labelled) -> Labelled:
    """As a messenger sends it: upright, shrunk, compressed, and without metadata."""

    def send(given: Photo, mask: Mask | None) -> Read:
        scale = min(1, _MESSENGER_SIDE / max(given.stored.shape))
        size = [round(scale * side) for side in given.upright.shape[1::-1]]
        return _resaved(given.upright, mask, size, _MESSENGER_QUALITY)

    return _after(photo, "messaged", send)


def _some_messaged(photos: Sequence[Labelled]) -> list[Labelled]:
    return [messaged(photo) if number % 3 == 2 else photo for number, photo in enumerate(photos)]


def _through_an_editor(hosts: Sequence[Labelled]) -> list[Labelled]:
    """Each file twice: saved again as it is, and saved alike with a small part of the next one pasted in."""

    def save(number: int, pasted: bool, given: Photo, _: Mask | None) -> Read:
        rng, pixels, mask = np.random.default_rng(number), given.stored, None
        if pasted:
            donor = hosts[number - 1].read()[0].stored
            missing = np.maximum(np.subtract(pixels.shape, donor.shape), 0)
            donor = np.pad(donor, [(0, each) for each in missing], "reflect")[
                : len(pixels), : pixels.shape[1]
            ]
            mask = any_region(pixels.shape, rng.uniform(*_PATCH_SIDES) ** 2 / pixels[..., 0].size, rng)
            pixels = blend(pixels, np.roll(donor, rng.integers(8, size=2), (0, 1)), mask, 1)
            mask = given.turned(mask)
        with Image.open(hosts[number].name) as host:
            exif = host.info.get("exif", b"")
        quality = _EDITORS_QUALITIES[number % len(_EDITORS_QUALITIES)]
        Image.fromarray(pixels).save(saved := io.BytesIO(), "JPEG", quality=quality, exif=exif)
        return images.read_photo(saved.getvalue()), mask

    return [
        dataclasses.replace(
            _after(host, f"{kind} in editor {number}", functools.partial(save, number, pasted)),
            name=OURS,
            kind=kind,
        )
        for number, host in enumerate(hosts)
        for pasted, kind in ((False, AUTHENTIC), (True, "splice"))
    ]


def _retouched(host: Labelled, number: int) -> Labelled:
    """A small part is cloned or blurred away, and nothing is compressed again."""
    kind = ("copy-move", "removal")[number % 2]

    def retouch(given: Photo, _: Mask | None) -> Read:
        rng, pixels = np.random.default_rng(number), given.stored
        mask = any_region(pixels.shape, rng.uniform(*_PATCH_SIDES) ** 2 / pixels[..., 0].size, rng)
        shift = np.multiply(pixels.shape[:2], rng.uniform(0.3, 0.7, 2)).astype(int)
        filling = np.roll(pixels, shift, (0, 1)) if kind == "copy-move" else Degradation("blur", 1)(pixels)
        return Photo(blend(pixels, filling, mask, 1)), mask

    return dataclasses.replace(_after(host, f"retouched {number}", retouch), name=OURS, kind=kind)


def _generated(originals: Sequence[Original], number: int) -> Labelled:
    kind, host = KINDS[number % len(KINDS)], originals[number % len(originals)]

    def read() -> Read:
        rng = np.random.default_rng(number)
        pixels, mask = edits.EDITS[kind].apply(random_shot(host, rng), originals, rng)
        return _resaved(pixels, mask, list(pixels.shape[1::-1]), int(rng.integers(75, 96)))

    return Labelled(OURS, kind, read, fingerprints.of_json([_VERSION, host.name, number]), "")


def _magicbrush(raw: Path, split: Split) -> list[Labelled]:
    def level(given: Photo, mask: Mask | None) -> Read:
        encoded, mask = wild.levelled(given.stored, mask)
        return images.read_photo(encoded), mask

    return [_after(photo, "levelled", level) for photo in _edits(raw, f"{split}/magicbrush")]


def _resaved(pixels: np.ndarray, mask: Mask | None, size: list[int], quality: int) -> Read:
    resized = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC, reducing_gap=2))
    if mask is not None:
        mask = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
    return images.read_photo(encode(resized, "JPEG", quality=quality)), mask


def _after(photo: Labelled, name: str, step: Callable[[Photo, Mask | None], Read]) -> Labelled:
    digest = fingerprints.of_json([_VERSION, photo.digest, name])
    return dataclasses.replace(photo, read=lambda: step(*photo.read()), digest=digest)


def _edits(raw: Path, name: str, kind: str = "forged") -> list[Labelled]:
    """With their originals, each of which counts once however often it was edited."""
    folder = wild.root(raw) / "edits" / name
    masks = {path.stem: path for path in folder.glob("masks/*")}
    edited = [
        _labelled(Entry(str(path), path, masks.get(path.stem), "", "test", kind))
        for path in _listed(folder / "images")
    ]
    originals = {photo.digest: photo for photo in _files(sorted(folder.glob("originals/*")))}
    return edited + list(originals.values())


def _dataset(raw: Path, name: str, split: Split, protocol: str = "default") -> list[Labelled]:
    source = open_source(DataSpec(name, protocol), raw)
    assert isinstance(source, Catalog)
    entries = sorted(
        (entry for entry in source.entries if entry.split == split), key=lambda entry: entry.name
    )
    return [
        _labelled(entry if entry.mask else dataclasses.replace(entry, kind=AUTHENTIC)) for entry in entries
    ]


def _coco_originals(raw: Path, split: Split) -> list[Original]:
    return [original for original in coco_originals(raw) if original.split == split]


def _folder(raw: Path, name: str) -> list[Labelled]:
    return _files(_listed(wild.root(raw) / name))


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"There is no {folder}. Name the folder that holds the wild set with --manual_dir.")
    return sorted(images.find_images(folder))


def _files(paths: Iterable[Path]) -> list[Labelled]:
    return [_labelled(Entry(str(path), path, None, "", "test", AUTHENTIC)) for path in paths]


def _labelled(entry: Entry) -> Labelled:
    """Known by its files' hashes, so that nothing is decoded until it is measured."""
    digest, mask_digest = (fingerprints.of_file(path) if path else "" for path in (entry.image, entry.mask))
    return Labelled(entry.name, entry.kind, functools.partial(read_entry, entry), digest, mask_digest)


def _pixels(path: Path) -> int:
    header = images.read_header(path)
    return header.height * header.width
