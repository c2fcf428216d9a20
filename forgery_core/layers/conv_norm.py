"""The convolution and batch normalisation pair that every block is made of."""

from flax import nnx
from jaxtyping import Array, Float

from forgery_core.layers.conv import Conv, ConvMethod
from forgery_core.layers.norm import BatchNorm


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

    def __call__(self, x: Float[Array, "n h w in"], *, train: bool) -> Float[Array, "n h2 w2 out"]:
        return self.norm(self.conv(x), train=train)
