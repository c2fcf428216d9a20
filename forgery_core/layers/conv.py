"""2-D convolution that runs as matrix products on a CPU and as XLA's own convolution elsewhere."""

import functools
from types import ModuleType
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from forgery_core.layers import patches, taps, winograd
from forgery_core.layers.fusion import unfused, with_gradients_of

ConvMethod = Literal["auto", "matmul", "xla"]

_HE_FAN_OUT = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
# What Winograd's transforms of the tiles and of the kernel cost, measured in channel-by-channel products.
_TILE_OVERHEAD, _KERNEL_OVERHEAD = 1.5, 2000
_FEW_CHANNELS = 64


def conv2d(
    x: Float[Array, "n h w in"],
    kernel: Float[Array, "kh kw in out"],
    *,
    stride: int = 1,
    dilation: int = 1,
    method: ConvMethod = "auto",
) -> Float[Array, "n h/stride w/stride out"]:
    """Convolves with an odd-sized kernel and equal zero padding on both sides, as PyTorch pads.

    "auto" is "matmul" on a CPU, where XLA's convolution gradients are several times slower, and "xla"
    on accelerators. Forward-mode differentiation needs "xla".
    """
    if not (kernel.shape[0] % 2 and kernel.shape[1] % 2):
        raise ValueError(f"The kernel's height and width must be odd, not {kernel.shape[:2]}.")
    method = resolve(method)
    kernel = kernel.astype(x.dtype)
    if method == "matmul":
        return _on_cpu(x, kernel, stride, dilation)
    if method == "xla":
        return _by_xla(x, kernel, stride, dilation)
    raise ValueError(f"The convolution method is 'auto', 'matmul' or 'xla', not {method!r}.")


def resolve(method: ConvMethod) -> ConvMethod:
    if method == "auto":
        return "matmul" if jax.default_backend() == "cpu" else "xla"
    return method


class Conv(nnx.Module):
    """`conv2d` as a layer. Its parameters are those of `nnx.Conv`, whatever the method."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        use_bias: bool = False,
        method: ConvMethod = "auto",
        kernel_init: nnx.Initializer = _HE_FAN_OUT,
        rngs: nnx.Rngs,
    ) -> None:
        self.kernel = nnx.Param(kernel_init(rngs.params(), (size, size, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs)) if use_bias else None
        self.stride, self.dilation, self.method = stride, dilation, method

    def __call__(self, x: Float[Array, "n h w in"]) -> Float[Array, "n h/stride w/stride out"]:
        y = conv2d(x, self.kernel[...], stride=self.stride, dilation=self.dilation, method=self.method)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)


def _by_xla(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    padding = [(dilation * (size // 2),) * 2 for size in kernel.shape[:2]]
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, (dilation,) * 2, layout)


# Jitted so that the many layers of one shape are traced once.
@functools.partial(jax.jit, static_argnums=(2, 3))
def _on_cpu(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    """Without gradients, XLA is the faster where products would spend their time rearranging."""
    products, by_xla = (
        functools.partial(way, stride=stride, dilation=dilation) for way in (_as_products, _by_xla)
    )
    channels = x.shape[-1]
    rearranges = stride > 1 or channels <= _FEW_CHANNELS or x.size < 2 * channels**2
    if rearranges and dilation == 1 and kernel.shape[:2] != (1, 1):
        return with_gradients_of(products, alone=by_xla)(x, kernel)
    return products(x, kernel)


def _as_products(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    if stride > 1 or kernel.shape[:2] == (1, 1):
        return patches.convolve(x, kernel, stride, dilation)
    return _same_size(x, kernel, dilation)


def _lowering(x: Array, kernel: Array, dilation: int) -> ModuleType:
    n, height, width, _ = x.shape
    # Winograd's transforms amplify rounding errors too much for 16-bit floats.
    if kernel.shape[:2] != (3, 3) or x.dtype.itemsize < 4:
        return taps
    by_winograd = _TILE_OVERHEAD * n * winograd.products(height, width, dilation) + _KERNEL_OVERHEAD
    return winograd if by_winograd < n * taps.products(height, width, (3, 3), dilation) else taps


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
@unfused(2)
def _same_size(x: Array, kernel: Array, dilation: int) -> Array:
    return _lowering(x, kernel, dilation).convolve(x, kernel, dilation)


def _same_size_forward(x: Array, kernel: Array, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return _same_size(x, kernel, dilation), (x, kernel)


@unfused(0)
def _same_size_backward(dilation: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    dx = _same_size(dy, kernel[::-1, ::-1].swapaxes(2, 3), dilation)
    return dx, _lowering(x, kernel, dilation).kernel_gradient(x, dy, kernel.shape[:2], dilation)


_same_size.defvjp(_same_size_forward, _same_size_backward)
