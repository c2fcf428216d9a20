"""A small MSED on generated forgeries, with nothing to download.

python -m msed_jax.main --config=configs/demo.py[:smoke]

It takes about 5 minutes on two cores and reaches a test F1 near 0.8. See `docs/results.md`.
"""

from ml_collections import ConfigDict

from forgery_core import configs
from msed_jax import recipes

_DEMO = recipes.SMALL | {
    "model.width": 64,
    "imagenet": False,
    # Scaling would smooth away the differences in noise that give these forgeries away.
    "framing.mode": "tile",
    "framing.size": 128,
    "augment.min_scale": 1.0,
    "augment.max_scale": 1.0,
    "augment.turn": 1.0,
    "loss.forged_weight": 1.5,
    "initial_probability": 0.1,
    "optimizer.learning_rate": 1e-3,
    "optimizer.head_rate": 1.0,
    "train.epochs": 3,
    "train.warmup_epochs": 0.3,
    "train_on_authentic": True,
}
_SMOKE = recipes.SMOKE | {"data.count": 24, "data.size": 64}


def get_config(variant: str = "") -> ConfigDict:
    variants = {"": _DEMO, "small": _DEMO, "smoke": _SMOKE}
    return configs.with_variant(recipes.paper_recipe("demo"), variant, variants)
