"""DETR with its COCO weights from the Hugging Face hub (167 MB), for inference.

python -m detection.main --config=configs/detr.py --mode=predict --input=PHOTOS --output=boxes.json

`:small` shows it photos at 480 pixels instead of 800. `docs/detection.md` has scores and times.
"""

from ml_collections import ConfigDict

from detection import recipes
from forgery_core import configs

_SMALL = {"resizing.short_side": 480, "resizing.long_side": 800}
_SMOKE = {"resizing.short_side": 128, "resizing.long_side": 128}


def get_config(variant: str = "") -> ConfigDict:
    variants = {"": {}, "small": _SMALL, "smoke": _SMOKE}
    return configs.with_variant(recipes.inference_config("detr"), variant, variants)
