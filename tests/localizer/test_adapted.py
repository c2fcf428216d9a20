"""The adapted encoder: its adapters, its run, its closer tiles and its calibration."""

import json

import jax
import numpy as np
import pytest
import skimage.data
from flax import nnx
from PIL import Image

from forgery_core import configs, weights
from forgery_core.backbones import dinov2_weights
from forgery_core.commands.runner import Options
from forgery_core.errors import UserError
from forgery_core.framing import Framing
from forgery_core.layers import cpu
from forgery_core.prediction import predict_files
from forgery_data.generated.originals import Original
from msed_jax import localizer, mixture
from msed_jax.main import MSEDDriver, train
from msed_jax.settling import settle
from tests import commands
from tests.localizer import tiny_backbone

SMOKE = "configs/localizer.py:adapted_smoke"


@pytest.fixture(scope="module")
def backbone_file(tmp_path_factory):
    return tiny_backbone.write(tmp_path_factory.mktemp("backbone") / "model.safetensors")


def test_adapters_merge_without_a_change_and_have_the_gradients_of_stock_jax(backbone_file):
    model = tiny_backbone.adapted(dinov2_weights.read_checkpoint(backbone_file)[0], blocks=1)
    images = np.random.default_rng(0).integers(256, size=(2, 70, 84, 3), dtype=np.uint8)
    (ours, our_gradients), (stock, stock_gradients) = (
        tiny_backbone.value_and_gradients(model, images, workarounds) for workarounds in (True, False)
    )
    np.testing.assert_allclose(ours, stock, atol=1e-4)
    for name, gradient in stock_gradients.items():
        np.testing.assert_allclose(
            our_gradients[name], gradient, atol=1e-4 * np.abs(gradient).max(), err_msg=name
        )
    model.merge()
    assert not any("adapters" in name for name in weights.tensors_of(model))
    np.testing.assert_allclose(nnx.jit(lambda model: model(images)[-1])(model), stock, atol=1e-4)
    with cpu.bfloat16_products(True):
        rounded = nnx.jit(lambda model: model(images)[-1])(model)
    assert rounded.dtype == np.float32 and 1e-4 < np.abs(rounded - stock).max() < 0.1


@pytest.fixture(scope="module")
def settings(backbone_file, tmp_path_factory):
    photos = tmp_path_factory.mktemp("photos")
    for number in range(7):
        Image.fromarray(np.rot90(skimage.data.astronaut()[number * 55 :][:160, 100:300], number)).save(
            photos / f"{number}.jpg"
        )
    return {"backbone_file": str(backbone_file), "data.photos": str(photos), "generated": 24}


@pytest.fixture(scope="module")
def trained(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    assert train(SMOKE, folder, settings) is None
    return folder


def test_a_run_trains_and_saves_only_adapters_and_heads(trained):
    stored = localizer.read_weights(trained)
    assert all(".adapters." in name for name in stored.tensors if ".backbone." in name)
    assert np.abs(stored.tensors["encoder.backbone.blocks.0.adapters.fc1.up"]).min() > 0
    assert not (trained / "checkpoints" / "frozen").exists()
    assert [dataset["name"] for dataset in stored.description["trained_on"]] == ["photos", "demo"]
    assert {"loss_edge", "loss_image", "loss_kind", "loss_source"} <= commands.rows(trained)[0].keys()


def test_predictions_have_the_calibrated_score(trained, backbone_file, tmp_path):
    Image.fromarray(photo := skimage.data.coffee()).save(tmp_path / "a.png")
    model = localizer.load_localizer(trained, backbone_file=backbone_file)
    predict_files(model, [tmp_path / "a.png"], tmp_path / "out")
    found, line = model.examine(photo), json.loads((tmp_path / "out/predictions.jsonl").read_text())
    assert found.map.shape == (400, 600) and line["score"] == found.probability
    assert found.probability == pytest.approx(jax.nn.sigmoid(model.calibration.log_odds(found.logit)))


@pytest.mark.slow
def test_a_stopped_run_resumes_bit_for_bit(trained, settings, tmp_path):
    assert train(SMOKE, tmp_path, settings | {"train.stop_after": 3}) == 0
    assert train(SMOKE, tmp_path, settings) is None
    assert len({weights.load(run / "last.safetensors").digest() for run in (trained, tmp_path)}) == 1


@pytest.mark.slow
def test_two_processes_train_and_validate(settings, tmp_path):
    flags = [f"--config.{key}={value}" for key, value in (settings | {"train.max_steps": 2}).items()]
    commands.run("msed_jax.main", f"--config={SMOKE}", f"--workdir={tmp_path}", *flags, processes=2)
    assert np.isfinite(commands.losses(tmp_path)).all() and commands.results(tmp_path)["test"]["images"] == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        {"freeze_adapters": True},
        {"compute.remat": True},
        {"compute.convolution": "xla", "compute.dtype": "bfloat16"},
    ],
)
def test_fine_tuning_needs_no_other_data(trained, backbone_file, tmp_path, more):
    own = {"data.name": "demo", "data.count": 12, "data.size": 64, "train.max_steps": 2, "samples.size": 56}
    own |= {"backbone_file": str(backbone_file), **more}
    train("configs/localizer.py", tmp_path, own, weights=trained, manual_dir=str(tmp_path / "none"))
    name = "encoder.backbone.blocks.0.adapters.fc1.up"
    before, after = (localizer.read_weights(run).tensors[name] for run in (trained, tmp_path))
    assert np.array_equal(before, after) == ("freeze_adapters" in more)


def test_a_fine_tuning_resumes_after_its_starting_weights_were_replaced(trained, settings, tmp_path):
    first, file, run = localizer.read_weights(trained), tmp_path / "named.safetensors", tmp_path / "run"
    weights.save(file, first)
    assert train(SMOKE, run, settings | {"train.stop_after": 5}, weights=file) == 0
    other = {name: tensor + 1 for name, tensor in first.tensors.items()}
    weights.save(file, weights.Weights(other, first.description))
    with pytest.raises(UserError, match="initial_weights is"):
        train(SMOKE, run, settings, weights=file)
    weights.save(file, weights.Weights(other, first.description | {"replaces": [first.digest()]}))
    assert train(SMOKE, run, settings, weights=file) is None
    name = "encoder.backbone.blocks.0.adapters.fc1.up"
    assert np.abs(weights.load(run / "last.safetensors").tensors[name] - first.tensors[name]).max() < 0.1
    assert json.loads((run / "config.json").read_text())["initial_weights"] == first.digest()


def test_a_frozen_heads_workdir_resumes_under_the_default_config(tmp_path):
    recorded = configs.load("configs/localizer.py:frozen").to_dict()
    del recorded["model"]["rank"]
    stopped = recorded | {"train": recorded["train"] | {"stop_after": 3}}  # Which held for that start alone.
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 1, "config": stopped}))
    driver = MSEDDriver(configs.load("configs/localizer.py"), Options(str(tmp_path)))
    settle(driver, None)
    assert configs.flatten(recorded).items() <= configs.flatten(driver.config).items()
    assert driver.config.model.rank == 0


def test_only_a_dinov2_takes_adapters(tmp_path):
    with pytest.raises(UserError, match=r"model\.rank is 0"):
        train("configs/demo.py", tmp_path, {"model.rank": 4})


def test_adapters_are_not_trained_at_a_frozen_heads_rates(tmp_path):
    with pytest.raises(UserError, match="freeze_adapters"):
        train("configs/localizer.py:frozen", tmp_path, {"model.rank": 4})


def test_a_damaged_photo_on_the_held_out_side_is_passed_over(tmp_path):
    Image.fromarray(skimage.data.coffee()).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:200])
    originals = [Original(name, tmp_path / name, "test") for name in ("cut.jpg", "whole.jpg")]
    assert [photo.shape for photo in mixture._readable(originals)] == [(400, 600, 3)]


@pytest.mark.parametrize("seed", range(20))
def test_closer_tiles_are_few_and_cover_the_photo(seed):
    height, width = np.random.default_rng(seed).integers(230, 900, 2).tolist()
    tiles, seen = Framing("zoom", 56).closer_tiles(height, width), np.zeros((height, width), bool)
    for tile in tiles:
        seen[tile] = True
        assert seen[tile].size < seen.size / 2.9
    assert seen.all() and len(tiles) in (4, 6)
    assert not Framing("zoom", 56).closer_tiles(200, 200) and not Framing("resize", 56).closer_tiles(
        height, width
    )


def test_a_closer_tile_finds_what_the_whole_view_cannot(trained, backbone_file):
    """The stand-in network marks white pixels, of which the shrunk whole has none."""

    def white(views):
        for view in views:
            shown = np.asarray(Image.fromarray(view).resize((56, 56), Image.Resampling.BOX))
            yield np.where(shown[None, ..., 0] > 250, 9, -9).astype(np.float32), None

    photo = np.zeros((1120, 1680, 3), np.uint8)
    photo[905:932, 1365:1392] = 255
    model = localizer.load_localizer(trained, backbone_file=backbone_file)
    model._findings, model.calibration = white, localizer.Calibration()
    marked = model(photo) > 0.5
    assert marked.any() and photo[marked].all()
    model.framing = Framing("resize", 56)
    assert model(photo).max() < 0.5
