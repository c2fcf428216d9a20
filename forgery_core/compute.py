"""How a network is computed. None of it changes which weights the network has."""

import dataclasses
from typing import Any, get_args

import jax

from forgery_core.errors import UserError
from forgery_core.layers.conv import ConvMethod

_CHOICES = {"dtype": ("auto", "float32", "bfloat16"), "convolution": get_args(ConvMethod)}


@dataclasses.dataclass(frozen=True)
class Compute:
    """The `compute` part of a config. `docs/training.md` explains each setting."""

    dtype: str = "auto"
    convolution: str = "auto"
    remat: bool = False

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UserError(f"compute.{name} is one of {list(choices)}, not {getattr(self, name)!r}.")

    def for_training(self) -> dict[str, Any]:
        """A network's keyword arguments. Evaluation is always in float32, so scores agree across hardware."""
        automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        dtype = automatic if self.dtype == "auto" else self.dtype
        return {"method": self.convolution, "dtype": dtype, "remat": self.remat}
