import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from forgery_core.errors import UserError
from forgery_core.folder_scores import score_folders
from forgery_core.images import read_image
from forgery_core.prediction import predict_files
from forgery_core.scores import Tally


def bar(width):
    pixels = np.zeros((20, 30), np.uint8)
    pixels[2:9, :width] = 255
    return pixels


def save(root, files, **options):
    for name, pixels in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, **options)


def score_command(*arguments):
    command = [sys.executable, "-m", "msed_jax.score", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize(
    "pairs",
    [
        {"a.png": "a_gt.png", "b.png": "b_mask.tif", "c.PNG": "c.bmp"},
        {"1.png": "x/1_gt.png", "y/10.png": "10_gt.png"},
        {"x/a.png": "x/a_gt.png", "y/a.png": "y/a_gt.png"},
        {"face.png": "face_mask.png", "face_mask.png": "face_mask_mask.png"},
        {"a_mask.png": "a_gt.png", "b_gt.png": "b_gt.png"},
    ],
)
def test_each_map_meets_its_own_mask(tmp_path, pairs):
    for width, (map_name, mask_name) in enumerate(pairs.items(), start=3):
        save(tmp_path, {f"maps/{map_name}": bar(width), f"masks/{mask_name}": bar(width)})
    summary = score_folders(tmp_path / "maps", tmp_path / "masks").summary()
    assert (summary["images"], summary["f1"]) == (len(pairs), 1)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"maps/b.png": bar(3)}, r"No mask .*b\.png"),
        ({"masks/b_gt.png": bar(3)}, r"No map .*b_gt\.png"),
        ({"masks/a_mask.png": bar(3)}, r"fits both .*a_gt\.png and .*a_mask\.png"),
        ({"maps/a.tif": bar(3)}, r"several maps: .*a\.png, .*a\.tif"),
        ({"maps/a.png": bar(3).T}, r"a\.png is 20x30 and its mask .*a_gt\.png is 30x20"),
        ({f"maps/b{index}.png": bar(3) for index in range(9)}, r"b4\.png and 4 more"),
    ],
)
def test_pairing_mistake_names_the_files(tmp_path, extra, message):
    save(tmp_path, {"maps/a.png": bar(3), "masks/a_gt.png": bar(3)} | extra)
    with pytest.raises(UserError, match=message):
        score_folders(tmp_path / "maps", tmp_path / "masks")


def test_empty_or_missing_folder_is_an_error(tmp_path):
    with pytest.raises(UserError, match="has no images"):
        score_folders(tmp_path, tmp_path)
    with pytest.raises(UserError, match="typo is not a folder"):
        score_folders(tmp_path / "typo", tmp_path)


def test_authentic_photos_come_as_black_masks_or_as_folders(tmp_path):
    save(tmp_path, {"maps/a.png": bar(5), "masks/a.png": bar(5), "maps/b.png": bar(0), "masks/b.png": bar(0)})
    save(tmp_path, {"maps/Au/a.png": bar(9), "more/c.png": bar(0), "more/d.png": bar(0)})
    authentic = [tmp_path / "maps/Au", tmp_path / "more"]
    summary = score_folders(tmp_path / "maps", tmp_path / "masks", authentic=authentic).summary()
    assert (summary["f1"], summary["authentic_images"], summary["false_alarm_rate"]) == (1, 4, 0.25)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_predictions_of_rotated_photos_meet_either_kind_of_mask(tmp_path, caplog, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save(tmp_path, {"photos/a.png": bar(9)}, exif=exif)
    upright = read_image(tmp_path / "photos/a.png", upright=True)
    save(tmp_path, {"stored/a_gt.png": bar(9), "displayed/a_gt.png": upright})
    predict_files(lambda image: image[..., 0] / np.float32(255), [tmp_path / "photos"], tmp_path / "out")

    assert score_folders(tmp_path / "out/maps", tmp_path / "stored").summary()["f1"] == 1
    assert ("--masks_drawn_on=displayed" in caplog.text) == (orientation in (2, 3, 4))
    assert score_folders(tmp_path / "out", tmp_path / "displayed", upright_masks=True).summary()["f1"] == 1
    if orientation >= 5:
        with pytest.raises(UserError, match="--masks_drawn_on=displayed"):
            score_folders(tmp_path / "out/maps", tmp_path / "displayed")


def test_command_prints_the_tallys_summary(tmp_path):
    expected = Tally()
    for index in range(3):
        levels = np.random.default_rng(index).integers(65536, size=(20, 30), dtype=np.uint16)
        save(tmp_path, {f"maps/p{index}.png": levels, f"masks/p{index}_gt.png": bar(5 + index)})
        expected.add(f"p{index}.png", levels, bar(5 + index) > 0)
    table = tmp_path / "table.csv"
    result = score_command(f"--predictions={tmp_path}/maps", f"--masks={tmp_path}/masks", f"--table={table}")
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout) == expected.summary()
    assert len(table.read_text().splitlines()) == 4


def test_command_reports_a_mistake_in_one_line(tmp_path):
    result = score_command(f"--predictions={tmp_path}/typo", f"--masks={tmp_path}")
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert "typo is not a folder" in line


def test_command_scores_predictions_of_authentic_photos_alone(tmp_path):
    save(tmp_path, {"photos/quiet.png": bar(0), "photos/loud.png": bar(9)})
    predict_files(lambda image: image[..., 0] / np.float32(255), [tmp_path / "photos"], tmp_path / "out")
    summary = json.loads(score_command(f"--authentic={tmp_path}/out").stdout)
    assert (summary["images"], summary["authentic_images"], summary["false_alarm_rate"]) == (0, 2, 0.5)
