import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import expit

from forgery_core import weights
from forgery_core.backbones.resnet import Block
from forgery_core.layers import cpu
from forgery_core.layers.cpu import transformer
from forgery_core.layers.functional import attention, dropouts, linear, rematerialised


@pytest.fixture(autouse=True, params=[True, False], ids=["cpu", "stock"])
def workarounds(request):
    with cpu.workarounds(request.param):
        yield


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    dropout = dropouts(jax.random.key(0))
    first, second = (np.asarray(dropout(jnp.ones((4, 32, 32, 64)), rate)) for _ in range(2))
    assert (first == 0).mean() == pytest.approx(rate, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(4))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_attention_equals_the_plain_formula_on_the_keys_that_are_not_masked():
    query, key, value = np.random.default_rng(0).standard_normal((3, 1, 5, 2, 4), np.float32)
    shares = jax.nn.softmax(np.einsum("nqhc,nkhc->nhqk", query, key[:, :3]) / 2)
    expected = np.einsum("nhqk,nkhc->nqhc", shares, value[:, :3]).reshape(1, 5, 8)
    got = attention(*(x.reshape(1, 5, 8) for x in (query, key, value)), 2, np.arange(5)[None, None] < 3)
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("heads_at_once", [1, 2, 4])
def test_attentions_gradients_do_not_depend_on_how_heads_are_grouped(heads_at_once, monkeypatch):
    monkeypatch.setattr(transformer, "_CACHED_LOGITS", heads_at_once * 2 * 3 * 5)
    rng = np.random.default_rng(0)
    tokens = [rng.standard_normal((2, count, 16), np.float32) for count in (3, 5, 5)]
    mask = (rng.random((2, 3, 5)) < 0.5) | (np.arange(5) == 0)

    def stock(*tokens):
        return jax.nn.dot_product_attention(*(x.reshape(2, -1, 4, 4) for x in tokens), mask=mask[:, None])

    got, expected = (
        jax.jit(jax.grad(lambda tokens, mix=mix: jnp.sin(mix(*tokens)).sum()))(tokens)
        for mix in (lambda *tokens: attention(*tokens, 4, mask), stock)
    )
    for own, reference in zip(got, expected, strict=True):
        np.testing.assert_allclose(own, reference, atol=1e-5)


def test_attention_keeps_its_precision_where_one_key_takes_nearly_all():
    logits = np.linspace(-100, 0, 401, dtype=np.float32)
    keys = np.stack([logits, np.zeros_like(logits)], axis=1)[..., None]
    values = np.broadcast_to(np.float32([[1], [0]]), keys.shape)
    got = attention(np.ones((401, 1, 1), np.float32), keys, values, heads=1)
    np.testing.assert_allclose(got.ravel(), expit(logits.astype(float)), rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("layer", [lambda *tokens: attention(*tokens, 1), lambda x, y, _: linear(x[0], y[0])])
def test_bfloat16_products_are_close_to_exact_ones_in_the_gradients_too(layer):
    tokens = np.random.default_rng(0).standard_normal((3, 2, 64, 64), np.float32)
    gradients = jax.jit(jax.grad(lambda tokens: jnp.square(layer(*tokens)).sum()))
    exact = gradients(tokens)
    with cpu.workarounds(True), cpu.bfloat16_products(True):
        rounded, program = gradients(tokens), gradients.lower(tokens).as_text()
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 1e-2
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all(line.count("xbf16>") == 2 for line in products)


def test_rematerialising_changes_no_gradient_and_no_statistic():
    block = Block(3, 4, bottleneck=False, stride=2, dilations=(1, 1), rngs=nnx.Rngs(0))
    x, extents = (
        np.random.default_rng(0).standard_normal((2, 8, 8, 3), np.float32),
        np.array([[8, 8], [5, 6]]),
    )

    def run(apply):
        def loss(tensors, x):
            model = weights.filled(block, tensors)
            return (apply(model, x, extents, True) ** 3).mean(), weights.tensors_of(model, nnx.BatchStat)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(weights.tensors_of(block), x)

    plain, again = run(Block.__call__), run(rematerialised)
    assert np.abs(again[1]["units.0.norm.mean"]).max() > 0
    jax.tree.map(lambda ours, expected: np.testing.assert_allclose(ours, expected, atol=1e-5), again, plain)
