"""The context scorer for photos: the set model, a second look at each doubtful object, and the background.

python -m context_jax.main --config=configs/scene.py --mode=predict --input=PHOTOS --output=context.jsonl
python -m context_jax.main --config=configs/scene.py[:small] --manual_dir=RAW

It learns from unedited photos, with the detector's boxes for labels. `docs/context.md` has scores and times.
"""

from ml_collections import ConfigDict

from context_jax import recipes
from context_jax.scene.model import Architecture
from forgery_core import configs
from forgery_core.training.optimizer import OptimizerSettings
from forgery_core.training.plan import TrainSettings

_VARIANTS: dict[str, dict] = {"": {}, "small": {"sources": "coco", "model.components": 32}}


def get_config(variant: str = "") -> ConfigDict:
    """A crop names an object better than more pixels would, so the detector sees a small photo.

    Settings:
        layout: The set model that a scene scorer is built on: "context", a weights file or a workdir.
        sources: The folders of the wild set's photos that are trained on, beside COCO's own.
    """
    config = recipes.scorer_config("scene", detector="detr")
    config.model = configs.section(Architecture(), without=["token_width", "layout"])
    config.layout, config.sources = "context", "coco,osie,imagen1k,ecssd"
    config.detect.min_score = 0.03
    config.resizing.update(short_side=320, long_side=533)
    del config.data.test_json
    config.optimizer = configs.section(OptimizerSettings("adamw", 3e-3, weight_decay=1.0, decay_power=1.0))
    config.train = configs.section(
        TrainSettings(
            epochs=15, batch_size=128, warmup_epochs=0.5, rate_scaling="sqrt", validate_every=15, log_every=20
        )
    )
    return configs.with_variant(config, variant, _VARIANTS)
