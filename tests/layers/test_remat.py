import jax
import numpy as np
from flax import nnx

from forgery_core import weights
from forgery_core.backbones.resnet import Block
from forgery_core.layers.remat import rematerialised


def test_rematerialising_changes_no_gradient_and_no_statistic():
    block = Block(3, 4, bottleneck=False, stride=2, dilations=(1, 1), method="auto", rngs=nnx.Rngs(0))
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
