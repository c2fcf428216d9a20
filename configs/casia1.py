"""MSED on CASIA v1 alone, split so that no host photo is in two splits.

python -m msed_jax.main --config=configs/casia1.py[:small|:smoke] --manual_dir=RAW

No variant has been trained to the end, so there is no expected score.
"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("casia1", variant, small={"train.epochs": 30})
