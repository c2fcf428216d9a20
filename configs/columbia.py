"""MSED on Columbia: 180 uncompressed splices, split by host photo.

python -m msed_jax.main --config=configs/columbia.py[:small|:smoke] --manual_dir=RAW

No variant has been trained to the end on the full download, so there is no expected score.
"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("columbia", variant, small={"train.epochs": 80, "train.validate_every": 4})
