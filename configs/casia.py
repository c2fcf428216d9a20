"""MSED under CASIA's usual protocol: trained on v2 and tested on v1, which share host photos.

python -m msed_jax.main --config=configs/casia.py[:small|:smoke] --manual_dir=RAW

No variant has been trained to the end on the full download, so there is no expected score.
"""

from ml_collections import ConfigDict

from msed_jax import recipes


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("casia", variant, small={"train.epochs": 5})
