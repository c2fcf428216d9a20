"""Convolution, batch normalisation and ReLU: the unit that every block is made of."""

from flax import nnx
from jaxtyping import Array, Float

from forgery_core.layers.conv import Conv, ConvMethod, resolve
from forgery_core.layers.norm import BatchNorm
from forgery_core.layers.widening import train_widening


class ConvNorm(nnx.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        method: ConvMethod = "auto",
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = Conv(inputs, outputs, size, stride=stride, dilation=dilation, method=method, rngs=rngs)
        self.norm = BatchNorm(outputs)

    def __call__(
        self,
        x: Float[Array, "n h w in"],
        *,
        train: bool,
        shortcut: Float[Array, "n h2 w2 out"] | None = None,
        relu: bool = True,
    ) -> Float[Array, "n h2 w2 out"]:
        if train and self._widens(x):
            return train_widening(x, self.conv.kernel[0, 0], self.norm, shortcut, relu)
        return self.norm(self.conv(x), train=train, shortcut=shortcut, relu=relu)

    def _widens(self, x: Array) -> bool:
        """Whether the input's covariance is cheap beside the product, and precise enough."""
        size, _, inputs, outputs = self.conv.kernel.shape
        on_fast_path = resolve(self.conv.method) == "matmul" and x.dtype.itemsize >= 4
        return on_fast_path and size == self.conv.stride == 1 and 4 * inputs <= outputs <= x.size // inputs
