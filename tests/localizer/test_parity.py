"""Our DINOv2 beside transformers' and PEFT's, and Stable Diffusion's autoencoder beside diffusers'."""

import jax
import numpy as np
import pytest
import skimage.data
from flax import nnx

from forgery_core import weights
from forgery_core.backbones import dinov2_weights
from forgery_core.backbones.resnet import PIXEL_MEAN, PIXEL_STD, standardize
from forgery_data.generated import autoencoders
from msed_jax.encoders.similarity import self_similarity
from tests.localizer import tiny_backbone

pytestmark = pytest.mark.parity


def assert_same_layers(path, reference, images):
    import torch

    ours = nnx.jit(lambda model: model(images))(dinov2_weights.read_checkpoint(path)[0])
    pixels = torch.tensor(np.array(standardize(images, PIXEL_MEAN, PIXEL_STD))).permute(0, 3, 1, 2)
    with torch.no_grad():
        hidden = reference.eval()(pixels, output_hidden_states=True).hidden_states[1:]
        theirs = [reference.layernorm(layer[:, 1:]).numpy() for layer in hidden]
    for own, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own.reshape(expected.shape), expected, atol=2e-3)


def test_seeded_weights_give_the_same_layers(tmp_path):
    import transformers

    transformers.Dinov2Config(
        hidden_size=tiny_backbone.WIDTH,
        num_hidden_layers=tiny_backbone.LAYERS,
        num_attention_heads=1,
        image_size=14 * tiny_backbone.GRID,
    ).save_pretrained(tmp_path)
    path = tiny_backbone.write(tmp_path / "model.safetensors")
    images = np.random.default_rng(0).integers(256, size=(2, 42, 98, 3), dtype=np.uint8)
    assert_same_layers(path, transformers.Dinov2Model.from_pretrained(tmp_path), images)


def test_the_published_weights_give_the_same_layers():
    import transformers

    reference = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    assert_same_layers(dinov2_weights.fetch_published(), reference, skimage.data.coffee()[None, :266, :392])


def test_adapters_give_pefts_values_and_gradients():
    import torch
    import transformers

    from benchmarks.torch_adapted import with_lora

    model = tiny_backbone.adapted(
        dinov2_weights.read_checkpoint(dinov2_weights.fetch_published())[0], blocks=12
    )
    images = skimage.data.coffee()[None, :70, :98]
    tokens, gradients = tiny_backbone.value_and_gradients(model, images)

    reference = with_lora(transformers.Dinov2Model.from_pretrained("facebook/dinov2-small"), rank=4).eval()
    names = [
        f"blocks.{block}.adapters.{layer}.{half}"
        for block in range(12)
        for layer in ("query", "key", "value", "out", "fc1", "fc2")
        for half in ("down", "up")
    ]
    trained = [parameter for parameter in reference.parameters() if parameter.requires_grad]
    tensors, theirs = weights.tensors_of(model), dict(zip(names, trained, strict=True))
    assert theirs.keys() == gradients.keys()
    for name in names:
        theirs[name].data = torch.tensor(np.array(tensors[name].T))
    pixels = torch.tensor(np.array(standardize(images, PIXEL_MEAN, PIXEL_STD))).permute(0, 3, 1, 2)
    expected = reference(pixels).last_hidden_state[:, 1:]
    expected.sin().sum().backward()
    np.testing.assert_allclose(tokens.reshape(expected.shape), expected.detach(), atol=2e-3)
    for name, parameter in theirs.items():
        assert np.linalg.norm(gradients[name] - parameter.grad.numpy().T) < 1e-3 * float(
            parameter.grad.norm()
        ), name


def test_the_benchmarks_peer_computes_the_same_self_similarity():
    import torch

    from benchmarks import torch_similarity

    window = skimage.data.astronaut()[:168, :168].copy()
    layers = np.random.default_rng(0).standard_normal((3, 12, 12, 16), np.float32)
    features, twins = jax.jit(self_similarity)(window, list(layers))
    theirs = torch_similarity.self_similarity(
        torch.tensor(window[None]), torch.tensor(layers).view(3, 1, 144, 16)
    )
    np.testing.assert_allclose(theirs[0].reshape(features.shape), features, atol=1e-3)
    np.testing.assert_array_equal(theirs[1].reshape(twins.shape), twins)


def test_stable_diffusions_autoencoder_redraws_the_same_pixels():
    import diffusers
    import torch

    published, photo = autoencoders.STABLE_DIFFUSION, skimage.data.coffee()[None, 100:164, 200:296]
    reference = diffusers.AutoencoderKL.from_pretrained(published.repository, revision=published.revision)
    with torch.no_grad():
        redrawn = reference(torch.tensor(photo).permute(0, 3, 1, 2) / 127.5 - 1).sample.permute(0, 2, 3, 1)
    ours = autoencoders.open_stable_diffusion()(photo, 0.0, jax.random.key(0))
    np.testing.assert_allclose(ours, (127.5 * (redrawn + 1)).clip(0, 255), atol=0.6)
