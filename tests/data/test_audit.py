"""The audit's report, JSON and contact sheet."""

import json
import shutil

import numpy as np
import pytest

from forgery_core.errors import UserError
from forgery_core.images import read_image
from forgery_data.audit import audit
from forgery_data.spec import DataSpec
from tests.data import lookalikes

CUSTOM = DataSpec("custom", images="images", masks="masks")


def run(root, spec):
    text = audit(spec, manual_dir=str(root), output=root / "audit")
    return text, json.loads((root / "audit/audit.json").read_text())


def test_casia_has_one_of_everything(tmp_path):
    truth = lookalikes.casia1(tmp_path) | lookalikes.casia2(tmp_path)
    text, report = run(tmp_path, DataSpec("casia"))
    totals = report["counts"]["all"]
    assert (totals["forged"], totals["authentic"]) == (len(truth), 3)
    assert totals["mean_forged_area"] == pytest.approx(np.mean([mask.mean() for mask in truth.values()]))
    for key, serial in {"orphans": "0542", "repairs": "0275", "exclusions": "11227"}.items():
        (finding,) = report[key]
        assert serial in finding["file"] and f"{finding['file']}: {finding['reason']}" in text
    assert list(report["leaks"]["shared_hosts"]) == ["ani00049"]
    assert "2 of 9 test forgeries share a host" in text
    sheet = read_image(tmp_path / "audit/contact_sheet.png", upright=False).astype(int)
    assert (sheet[..., 0] - sheet[..., 1] > 80).mean() > 0.01  # Masks are tinted, and the photos are grey.


def test_a_copied_file_is_a_leak_only_across_splits(tmp_path):
    lookalikes.custom(tmp_path)
    _, report = run(tmp_path, CUSTOM)
    train, test = ([row["name"] for row in report["photos"] if row["split"] == s] for s in ("train", "test"))
    shutil.copy(tmp_path / "images" / train[0], tmp_path / "images" / train[1])
    shutil.copy(tmp_path / "images" / train[2], tmp_path / "images" / test[0])
    text, report = run(tmp_path, CUSTOM)
    assert report["leaks"]["identical_files"] == [{"train": [train[2]], "test": [test[0]]}]
    assert f"{train[2]} (train) = {test[0]} (test)" in text


def test_long_lists_are_cut_and_file_names_stay_text(tmp_path):
    lookalikes.custom(tmp_path, 3)
    for number in range(20):
        lookalikes.write(tmp_path / f"images/\x1b[31m{number}.png", lookalikes.photo("orphan"))
    text, report = run(tmp_path, CUSTOM)
    assert len(report["orphans"]) == 20 and "and 8 more in audit.json" in text
    assert "\x1b" not in text


def test_an_unwritable_output_is_explained(tmp_path):
    lookalikes.custom(tmp_path, 3)
    (tmp_path / "audit").touch()
    with pytest.raises(UserError, match="cannot be written"):
        run(tmp_path, CUSTOM)
