"""MSED on COVERAGE: 100 copy-moves among similar, genuine objects.

python -m msed_jax.main --config=configs/coverage.py[:small|:smoke] --manual_dir=RAW

`:small` takes about 20 minutes on two cores and reaches a test AUC near 0.8. See `docs/results.md`.
"""

from ml_collections import ConfigDict

from msed_jax import recipes

# 60 forgeries are soon learnt by heart. Their originals, and pasting again, keep the network on the edit.
_SMALL = {
    "train_on_authentic": True,
    "augment.paste": 0.7,
    "loss.forged_weight": 8.0,
    "initial_probability": 0.5,  # At that weight the classes balance.
    "train.epochs": 50,
    "train.validate_every": 2,
}


def get_config(variant: str = "") -> ConfigDict:
    return recipes.dataset_config("coverage", variant, small=_SMALL)
