"""`msed_jax.main` as users run it."""

import hashlib
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from forgery_core import configs, weights
from forgery_core.commands.runner import Options
from forgery_core.errors import UserError
from forgery_core.runtime import predictor
from forgery_data import prepared
from forgery_data.spec import DataSpec
from msed_jax.localizer import load_localizer
from msed_jax.main import MSEDDriver
from msed_jax.report import collapse_warning
from msed_jax.settling import settle
from msed_jax.task import make_task
from tests import commands
from tests.data import lookalikes

CONFIGS = sorted(path.name for path in commands.ROOT.glob("configs/*.py") if "msed_jax" in path.read_text())


def load_config(name, variant="smoke"):
    return configs.load(f"configs/{name}:{variant}")


def call(mode, name, workdir, overrides=None, **options):
    """A mode in this process, which keeps its compiled programs."""
    config = load_config(name)
    config.update_from_flattened_dict(overrides or {})
    return getattr(MSEDDriver(config, Options(str(workdir), overrides=overrides or {}, **options)), mode)()


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    lookalikes.coverage(folder)
    return str(folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Trained from an empty folder, with the default workdir and a flag before the config."""
    folder = tmp_path_factory.mktemp("empty")
    output = commands.run("msed_jax.main", "--config.framing.mode=tile", commands.SMOKE[1], cwd=folder)
    assert "Test scores on 3 forged and 1 authentic images" in output
    return folder / "runs/demo-smoke"


def test_training_leaves_a_whole_workdir(trained):
    assert {path.name for path in trained.iterdir()} - {".lock"} == {
        *("config.json", "metrics.jsonl", "results.json", "test_scores.csv"),
        *("weights.safetensors", "last.safetensors", "checkpoints", "tensorboard", "pictures"),
    }
    assert {path.name for path in (trained / "pictures").iterdir()} == {
        "history.png",
        "validation.png",
        "test.png",
    }
    rows, results = commands.rows(trained), commands.results(trained)
    assert rows[0]["loss"] == pytest.approx(
        sum(rows[0][f"loss_{head}"] for head in ("encoder", "decoder", "final"))
    )
    assert results["test"].keys() >= {
        "f1",
        "auc",
        "f1_pooled",
        "auc_pooled",
        "iou",
        "mcc",
        "f1_all_forged",
        "images",
    }
    assert (results["selected_on"], results["weights"]["validation"]["auc"]) == (
        "validation",
        rows[-1]["validation/auc"],
    )


def test_stored_names_are_still_those_of_format_2(trained):
    """If this fails, users' checkpoints and weights no longer open: add a migration and a new version."""
    tensors = weights.load(trained / weights.LAST_NAME).tensors
    layout = json.dumps(sorted((name, tensor.shape) for name, tensor in tensors.items()))
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == "d1714610b2491bdf"


def test_a_lone_weights_file_gives_the_runs_scores_with_its_own_framing(trained, tmp_path):
    moved = shutil.copy(trained / "weights.safetensors", tmp_path / "moved.safetensors")
    call("eval", "demo.py", tmp_path, weights=str(moved))
    assert commands.results(tmp_path) == commands.results(trained)
    assert commands.results(tmp_path)["framing"]["mode"] == "tile"


def test_no_evaluation_replaces_anothers_results(trained, raw, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    call("eval", "coverage.py", run, {"data.protocol": "test"}, manual_dir=raw)
    assert commands.results(run) == commands.results(trained)
    [other] = (run / "evaluations").iterdir()
    assert (other.name[:9], commands.results(other)["test"]["images"]) == ("coverage-", 20)

    for overrides in ({}, {"framing.mode": "resize"}):
        call("eval", "demo.py", tmp_path / "eval", overrides, weights=str(trained))
    [earlier] = (tmp_path / "eval/evaluations").iterdir()
    assert [commands.results(folder)["framing"]["mode"] for folder in (earlier, tmp_path / "eval")] == [
        "tile",
        "resize",
    ]


def test_testing_on_training_photos_is_noted(trained, tmp_path):
    call("eval", "demo.py", tmp_path, {"data.protocol": "test"}, weights=str(trained))
    assert "trained on another demo split" in " ".join(commands.results(tmp_path)["notes"])


def test_fine_tuning_starts_from_the_weights_and_the_papers_selection_is_labelled(trained, raw, tmp_path):
    overrides = {"optimizer.learning_rate": 0.0, "train.max_steps": 1, "select_on": "test"}
    overrides["compute.convolution"] = "xla"  # It compiles sooner.
    call("train", "coverage.py", tmp_path, overrides, weights=str(trained), manual_dir=raw)
    before, after = (weights.load(weights.locate(folder)).tensors for folder in (trained, tmp_path))
    np.testing.assert_array_equal(
        before["encoder.aspp.project.conv.kernel"], after["encoder.aspp.project.conv.kernel"]
    )
    results = commands.results(tmp_path)
    assert [dataset["name"] for dataset in results["weights"]["trained_on"]] == ["demo", "coverage"]
    assert (results["selected_on"], results["weights"]["validation"]["auc"]) == (
        "test",
        results["test"]["auc"],
    )
    assert "chosen on coverage's test split" in results["notes"][-1]


def test_predicting_on_mixed_sizes_compiles_one_program_and_goes_on_after_a_broken_file(trained, tmp_path):
    sizes = {"a.jpg": (20, 30), "b.PNG": (150, 70), "c.tif": (64, 64)}
    for name, size in sizes.items():
        lookalikes.write(tmp_path / "in" / name, lookalikes.photo(name, size=size))
    (tmp_path / "in/broken.jpg").write_text("no photo")
    predictor.run.clear_cache()
    places = {"inputs": (str(tmp_path / "in"),), "output": str(tmp_path / "out")}
    assert call("predict", "coverage.py", trained, **places) == 1
    assert predictor.run._cache_size() == jax.local_device_count()
    for name, size in sizes.items():
        assert np.shape(Image.open(tmp_path / "out/maps" / f"{name[0]}.png")) == size
    expected = load_localizer(trained)(lookalikes.photo("b.PNG", size=sizes["b.PNG"]))
    np.testing.assert_allclose(np.array(Image.open(tmp_path / "out/maps/b.png")) / 65535, expected, atol=2e-5)


def test_the_audit_reports_to_the_workdir(raw, tmp_path, capsys):
    call("audit", "coverage.py", tmp_path, manual_dir=raw)
    assert capsys.readouterr().out.endswith(f"contact_sheet.png in {tmp_path}\n")
    assert json.loads((tmp_path / "audit.json").read_text())["counts"]["all"]["forged"] == 20


@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "localizer.py"])
@pytest.mark.parametrize("variant", ["", "small", "smoke"])
def test_every_resnet_config_makes_a_task_that_draws_its_windows(name, variant):
    config = load_config(name, variant)
    example = prepared.load(DataSpec(count=4, size=32), manual_dir=None, data_dir=None).split("train")[0]
    window = make_task(config, (), ()).prepare(example, np.random.default_rng(0))
    assert (config.data.name, len(window["image"])) == (name.removesuffix(".py"), config.framing.size)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        pytest.param([], "Name a config", marks=pytest.mark.slow),
        pytest.param(["--config=configs/none.py"], "configs/coverage.py", marks=pytest.mark.slow),
        (["--config=configs/demo.py:tiny"], "no variant :tiny. It has :small, :smoke."),
        pytest.param(["--config=configs/detr.py"], "python -m detection.main", marks=pytest.mark.slow),
        (["--config=configs/demo.py", "--config.epochs=3"], "Did you mean train.epochs?"),
        (["--config=configs/demo.py", "--config.train.epochs=many"], "train.epochs"),
        (["--config=configs/coverage.py", "--manual_dir=nowhere"], "github.com/wenbihan/coverage"),
    ],
)
def test_a_mistake_on_the_command_line_gets_one_message(tmp_path, flags, message):
    output = commands.run("msed_jax.main", *flags, cwd=tmp_path, code=1)
    assert message in output
    assert "Traceback" not in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mode", "overrides", "message"),
    [
        ("train", {"model.depth": 34}, "depth is one of"),
        ("train", {"data.protocol": "test"}, "The train split has no forgeries"),
        ("train", {"data.name": "coverage", "data.count": 9}, "data.count has no effect on the dataset"),
        ("train", {"compute.dtype": "float16"}, "compute.dtype"),
        ("eval", {}, "There are no weights in"),
        ("predict", {}, "needs --input"),
    ],
)
def test_a_mistake_in_the_settings_is_explained_before_a_workdir_is_made(tmp_path, mode, overrides, message):
    with pytest.raises(UserError, match=message):
        call(mode, "demo.py", tmp_path / "run", overrides)
    assert not list(tmp_path.iterdir())


def test_a_flag_that_contradicts_the_weights_is_refused(trained):
    with pytest.raises(UserError, match=r"depth 18\. Drop --config\.model\.depth"):
        call("eval", "demo.py", trained, {"model.depth": 50})


def test_a_run_that_began_on_stretched_photos_resumes_on_them(trained, tmp_path):
    record = json.loads((trained / "config.json").read_text())
    record["config"]["framing"]["mode"] = "resize"
    (tmp_path / "config.json").write_text(json.dumps(record))
    for folder, mode in {tmp_path: "resize", tmp_path / "new": "fit"}.items():
        config = load_config("coverage.py", "")
        settle(MSEDDriver(config, Options(str(folder))), None)
        assert config.framing.mode == mode


def test_only_mostly_empty_masks_count_as_a_collapse():
    assert "empty mask for 95%" in collapse_warning({"empty_share": 0.95})
    assert collapse_warning({"empty_share": 0.3}) is None
