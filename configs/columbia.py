"""TBD"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("columbia", variant, small={"train.epochs": 80, "train.validate_every": 4})
