"""Users' own folders and lists."""

import collections
import json
import os

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from forgery_core.errors import UserError
from tests.data import lookalikes
from tests.data.reading import read

FOLDERS = {"images": "images", "masks": "masks"}


@pytest.mark.parametrize(
    ("images", "masks"), [("images", "masks"), ("all", "all"), ("all", "all/masks"), ("all/images", "all")]
)
def test_folders_may_be_apart_shared_or_nested(tmp_path, images, masks):
    truth = lookalikes.custom(tmp_path, images=images, masks=masks)
    reading = read(tmp_path, "custom", images=images, masks=masks)
    reading.assert_masks_are(truth)
    assert not reading.orphans
    assert collections.Counter(reading.side.values()) == {"train": 7, "validation": 1, "test": 2}


def test_awkward_names_pair_or_are_named(tmp_path):
    pairs = {
        "a/1.png": "a/1.png",
        "b/1.png": "b/1_mask.png",
        "deep/Only.JPG": "only_GT.png",
        "face_mask.png": "face_mask.png",
    }
    ambiguous = {"c/2.png": "2.png", "d/2.png": "2.png", "3.png": "3.png", "3.jpg": "3.png"}
    truth = {
        photo: lookalikes.write_pair(tmp_path / "images" / photo, tmp_path / "masks" / mask)
        for photo, mask in (pairs | ambiguous).items()
    }
    lookalikes.write(tmp_path / "images/e/1.png", lookalikes.photo("alone"))
    lookalikes.write(tmp_path / "masks/stray.png", lookalikes.region("stray"))
    reading = read(tmp_path, "custom", **FOLDERS)
    reading.assert_masks_are({photo: truth[photo] for photo in pairs})
    assert {name for name, reason in reading.orphans.items() if "several" in reason} == set(ambiguous)
    assert reading.orphans["e/1.png"] == "a photo with no mask"
    assert reading.orphans["stray.png"] == "a mask with no photo"


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    lookalikes.custom(tmp_path, 1)
    for folder, ending in (("images", ".png"), ("masks", "_gt.png")):
        (tmp_path / folder / f"photo0{ending}").rename(tmp_path / folder / os.fsdecode(b"caf\xe9.png"))
    assert list(read(tmp_path, "custom", protocol="test", **FOLDERS).samples) == ["caf\\udce9.png"]


def test_odd_masks_are_repaired_or_named(tmp_path):
    truth = lookalikes.custom(tmp_path, 4)
    lookalikes.write(tmp_path / "masks/photo0_gt.png", truth["photo0.png"].repeat(3, 0).repeat(3, 1))
    lookalikes.write(tmp_path / "masks/photo1_gt.png", truth["photo1.png"].astype(np.uint8))
    lookalikes.write(tmp_path / "masks/photo2_gt.png", truth.pop("photo2.png")[:, :40])
    lookalikes.write(tmp_path / "masks/photo3_gt.png", truth.pop("photo3.png") & False)
    reading = read(tmp_path, "custom", **FOLDERS)
    reading.assert_masks_are(truth)
    assert reading.excluded == {"photo2.png": "the mask is 40x32 but the photo is 48x32"}
    assert reading.authentic == {"photo3.png"}


def write_rotated(root, orientation, *, drawn, size=lookalikes.SIZE):
    mask, exif = lookalikes.region("rotated", size), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    lookalikes.write(root / "images/phone.jpg", lookalikes.photo("rotated", mask), exif=exif)
    tagged = Image.open(lookalikes.write(root / "tagged.png", mask, exif=exif))
    displayed = np.asarray(ImageOps.exif_transpose(tagged))
    lookalikes.write(root / "masks/phone.png", displayed if drawn == "displayed" else mask)
    return {"phone.jpg": mask}


@pytest.mark.parametrize("drawn", ["stored", "displayed"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_rotated_photo_gets_its_mask_on_the_stored_pixels(tmp_path, orientation, drawn):
    truth = write_rotated(tmp_path, orientation, drawn=drawn)
    read(tmp_path, "custom", protocol="test", masks_drawn=drawn, **FOLDERS).assert_masks_are(truth)
    by_size = read(tmp_path, "custom", protocol="test", **FOLDERS)
    if orientation in (2, 3, 4):
        assert "masks_drawn" in by_size.excluded["phone.jpg"]
    else:
        by_size.assert_masks_are(truth)


def test_a_rotated_square_photo_is_not_guessed_at(tmp_path):
    write_rotated(tmp_path, 6, drawn="displayed", size=(32, 32))
    assert "masks_drawn" in read(tmp_path, "custom", protocol="test", **FOLDERS).excluded["phone.jpg"]


@pytest.mark.parametrize("folder", ["real", "images/real"])
def test_an_authentic_photo_follows_the_forgery_of_its_name(tmp_path, folder):
    truth = lookalikes.custom(tmp_path)
    for name in truth:
        lookalikes.write(tmp_path / folder / name, lookalikes.photo(name))
    reading = read(tmp_path, "custom", authentic=folder, **FOLDERS)
    reading.assert_masks_are(truth)
    assert all(reading.side[name] == reading.side[f"authentic/{name}"] for name in truth)
    assert not reading.orphans


def test_benco_folder_and_list(tmp_path):
    truth = lookalikes.benco_list(tmp_path / "set")
    read(tmp_path, "custom", benco="set").assert_masks_are(truth)
    listed = read(tmp_path, "custom", benco="set/list.json")
    listed.assert_masks_are(truth)
    assert listed.authentic == {"real.png"}


def test_benco_list_from_windows_with_faulty_rows(tmp_path):
    truth = lookalikes.benco_list(tmp_path)
    rows = json.loads((tmp_path / "list.json").read_text())
    rows += [rows[1], ["Tp/gone.png", "Negative"], ["Tp/photo0.png", "Negative"]]
    (tmp_path / "list.json").write_text(json.dumps(rows).replace("/", "\\\\"), encoding="utf-8-sig")
    reading = read(tmp_path, "custom", benco="list.json")
    del truth["photo0.png"]
    reading.assert_masks_are(truth)
    assert set(reading.orphans) == {"Tp\\gone.png", "photo0.png"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[", "is not JSON"),
        ("{}", "is not a list"),
        ('[["a.jpg", null]]', "Item 1 .* not two paths"),
        ('[["/elsewhere/a.jpg", "/elsewhere/a.png"]]', "/elsewhere/a.jpg does not exist"),
    ],
)
def test_a_wrong_benco_list_is_explained(tmp_path, text, message):
    (tmp_path / "list.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path, "custom", benco="list.json")


def test_imd2020_keeps_each_folder_on_one_side(tmp_path):
    truth = lookalikes.imd2020(tmp_path / "IMD2020")
    reading = read(tmp_path, "custom", imd2020="IMD2020")
    reading.assert_masks_are(truth)
    assert len(reading.authentic) == 4 and not reading.orphans
    assert len({(name.split("/")[0], side) for name, side in reading.side.items()}) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "exactly one of.*Given: none"),
        ({"images": "images"}, "Given: images"),
        (FOLDERS | {"masks": "msks"}, "Nothing is at .*--config.data.masks"),
        (FOLDERS | {"masks": "masks/photo0_gt.png"}, "must name a folder"),
        (FOLDERS | {"masks": "images"}, "No photo with a mask"),
        (FOLDERS | {"authentic": "images"}, "a folder of their own"),
        (FOLDERS | {"masks_drawn": "upright"}, "auto, stored, displayed"),
        ({"benco": "images"}, "Tp .* and Gt"),
        (FOLDERS, "at least 3 photos.*protocol=test"),
    ],
)
def test_mistakes_name_the_way_out(tmp_path, fields, message):
    lookalikes.custom(tmp_path, 2)
    with pytest.raises(UserError, match=message):
        read(tmp_path, "custom", **fields)
