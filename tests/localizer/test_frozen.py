"""A head on a frozen backbone: its features, their cache, and the command."""

import jax
import numpy as np
import pytest
import skimage.data
from PIL import Image

from forgery_core import configs
from forgery_core.errors import UserError
from forgery_core.localization import Example
from msed_jax import localizer
from msed_jax.encoders import similarity
from msed_jax.encoders.frozen.cache import FeatureCache, random_view
from msed_jax.encoders.frozen.features import Backbone
from msed_jax.encoders.noise import noise_stream
from msed_jax.loss import dice
from msed_jax.main import train
from tests import commands
from tests.localizer import tiny_backbone


@pytest.fixture(scope="module")
def backbone_file(tmp_path_factory):
    return tiny_backbone.write(tmp_path_factory.mktemp("backbone") / "model.safetensors")


def marked_square():
    mask = np.zeros((120, 200), bool)
    mask[30:70, 20:70] = True
    return Example("a", np.repeat(mask[..., None] * np.uint8(200), 3, axis=2), mask)


def test_the_noise_stream_sees_grain_that_shrinking_would_hide():
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 2, (1200, 1200, 1))
    grain[:400, :400] *= 3
    stream = noise_stream(np.repeat(128 + grain, 3, axis=2).round().astype(np.uint8), 12)
    assert stream[:4, :4, 0].min() > 0.8 and np.abs(stream[5:, :, 0]).max() < 0.1


@pytest.mark.parametrize("direction", [1, -1], ids=["shifted", "mirrored"])
def test_self_similarity_links_a_copy_to_its_source(direction):
    rng = np.random.default_rng(0)
    window = rng.integers(256, size=(168, 168, 3), dtype=np.uint8)
    window[98:154, 98:154] = window[14:70, 14:70][:, ::direction]
    features, twins = jax.jit(similarity.self_similarity)(window, [rng.normal(size=(12, 12, 16))])
    votes = np.asarray(features[..., -3])
    assert min(votes[2, 2], votes[8, 8]) > 2 > votes[:4, 7:].max()
    assert divmod(int(twins[2, 2]), 12) == (8, 8 if direction == 1 else 9)


@pytest.mark.parametrize("grid", [4, 6])
def test_the_pixel_search_finds_what_trying_every_position_does(grid):
    window = np.random.default_rng(grid).integers(0, 256, (14 * grid, 14 * grid, 3), np.uint8)
    cells, side = np.indices((grid, grid)).reshape(2, -1).T, 7 * grid
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(similarity._detail(window), (0, 7)), (8, 8))
    squares = squares / np.sqrt((squares**2).sum((2, 3), keepdims=True) + 4)
    features, twins, _ = jax.jit(lambda window: similarity._pixel_matches(window, cells))(window)
    for cell, (top, left) in enumerate(7 * cells):
        own, first = squares[top, left], np.clip(top - 14, 0, side - 28)
        alike = np.einsum("yxij,mij->ymx", squares, np.stack([own, own[:, ::-1]]))
        alike[first : first + 28, :, max(left - 13, 0) : left + 14] = -1
        y, _, x = np.minimum((np.array(np.unravel_index(alike.argmax(), alike.shape)) + 3) // 7, grid - 1)
        assert features[0][cell] == pytest.approx(6 * alike.max() - 3.5, abs=1e-4)
        assert twins[cell] == y * grid + x


def test_a_views_mask_follows_its_pixels_and_some_views_are_authentic():
    views = [random_view(marked_square(), 1, np.random.default_rng(seed)) for seed in range(60)]
    for view in views:
        assert np.mean((view.image[..., 0] > 100) != view.mask) < 0.01
    assert 0 < sum(not view.mask.any() for view in views) < 20


def test_dice_is_one_less_f1_and_ignores_authentic_images():
    masks = np.zeros((2, 40, 40))
    masks[0, :20] = 1
    assert float(dice(np.full((2, 40, 40), 30.0), masks)) == pytest.approx(1 - 2 / 3, abs=1e-3)


def test_cached_features_are_the_backbones_and_are_computed_once(backbone_file, tmp_path):
    backbone, example = Backbone(backbone_file), marked_square()
    cached = FeatureCache(tmp_path, backbone, 56).fill([example, example], views=2)
    assert len(cached) == 4 and len(set(cached.files)) == 2
    for name, value in backbone(example.image, 56)._asdict().items():
        np.testing.assert_array_equal(getattr(cached[0]["image"], name), value)
    backbone.map = None
    assert FeatureCache(tmp_path, backbone, 56).fill([example], views=2).files == cached.files[:2]


@pytest.fixture(scope="module")
def trained(backbone_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("head")
    assert train("configs/localizer.py:smoke", folder, {"backbone_file": str(backbone_file)}) is None
    return folder


def test_fine_tuning_needs_only_the_users_folder_and_keeps_the_heads_framing(
    trained, backbone_file, tmp_path
):
    for number in range(12):
        photo, mask = (
            np.random.default_rng(number).integers(256, size=(120, 200, 3), dtype=np.uint8),
            marked_square().mask,
        )
        for folder, pixels in {"images": photo, "masks": mask}.items():
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / f"{number}.png")
    settings = {f"data.{name}": str(tmp_path / name) for name in ("images", "masks")} | {
        "data.name": "custom",
        "backbone_file": str(backbone_file),
        "train.max_steps": 1,
        "train.batch_size": 4,
        "optimizer.learning_rate": 0.0,
    }
    train(
        "configs/localizer.py", tmp_path / "run", settings, weights=trained, manual_dir=str(tmp_path / "none")
    )
    before, after = map(localizer.read_weights, (trained, tmp_path / "run"))
    np.testing.assert_array_equal(*(each.tensors["encoder.mix.conv.kernel"] for each in (before, after)))
    assert [dataset["name"] for dataset in after.description["trained_on"]] == ["demo", "custom"]
    assert after.description["framing"] == before.description["framing"]


@pytest.mark.parametrize("key", ["augment.mirror", "imagenet", "model.depth", "compute.remat"])
def test_a_setting_that_a_frozen_encoder_would_ignore_is_refused(trained, tmp_path, key):
    assert key not in configs.flatten(configs.load("configs/localizer.py:frozen"))
    value = 101 if key == "model.depth" else configs.load("configs/custom.py")[key]
    with pytest.raises(UserError, match=f"{key} has no effect"):
        train("configs/custom.py", tmp_path, {key: value}, weights=trained)


def test_a_trained_head_only_runs_on_its_own_backbone(trained, backbone_file, tmp_path):
    assert {"loss_encoder", "loss_decoder", "loss_final", "loss_dice"} <= commands.rows(trained)[0].keys()
    assert commands.results(trained)["test"]["images"] == 3
    probabilities = localizer.load_localizer(trained, backbone_file=backbone_file)(skimage.data.coffee())
    assert probabilities.shape == (400, 600) and 0 < probabilities.min() < probabilities.max() < 1
    with pytest.raises(UserError, match="was trained on the DINOv2 weights"):
        localizer.load_localizer(trained, backbone_file=tiny_backbone.write(tmp_path / "other", seed=1))
