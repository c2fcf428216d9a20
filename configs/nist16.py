"""MSED on NIST16: 564 forgeries, split by their 69 base photos.

python -m msed_jax.main --config=configs/nist16.py[:small|:smoke] --manual_dir=RAW

No variant has been trained on the full download, so there is no expected score.
"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("nist16", variant, small={"train.epochs": 30})
