"""TBD"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("coverage", variant, small={"train.epochs": 150, "train.validate_every": 5})
