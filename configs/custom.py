"""MSED on your own photos and masks. `docs/data.md` lists the layouts.

python -m msed_jax.main --config=configs/custom.py:small --config.data.images=DIR --config.data.masks=DIR

Run it with --mode=audit first, and look at the contact sheet.
"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("custom", variant, small={"train.epochs": 30})
