"""The default context scorer: a set model on COCO 2014's boxes. On photos it has the scene scorer's help.

python -m context_jax.main --config=configs/context.py --mode=predict --input=PHOTOS --output=context.jsonl
python -m context_jax.main --config=configs/context.py[:small|:smoke] --manual_dir=RAW

`docs/context.md` has scores and times.
"""

from ml_collections import ConfigDict

from context_jax import recipes
from context_jax.set_model.model import Architecture
from context_jax.set_model.negatives import Negatives
from forgery_core import configs
from forgery_core.training.optimizer import OptimizerSettings
from forgery_core.training.plan import TrainSettings

_VARIANTS: dict[str, dict] = {
    "": {},
    "small": {"model.width": 64, "model.layers": 2, "train.epochs": 6, "train.validate_every": 2},
    "smoke": {
        "model.width": 8,
        "model.layers": 1,
        "train.max_steps": 10,
        "train.batch_size": 16,
        "train.log_every": 1,
    },
}


def get_config(variant: str = "") -> ConfigDict:
    """Layouts are the set model's to judge. Photos go to a scene scorer, which is built on it.

    Settings:
        scene: What judges photos: "scene", or a scene scorer's weights file or workdir. If empty, the set
            model judges their detections alone. So it does if you name your own set model, `detector`,
            `detect` or `resizing`, and do not set this.
    """
    config = recipes.scorer_config("context", detector="detr")
    config.model, config.scene = configs.section(Architecture()), "scene"
    config.negatives = configs.section(Negatives())
    config.optimizer = configs.section(OptimizerSettings("adamw", 3e-3, weight_decay=0.05, decay_power=1.0))
    config.train = configs.section(
        TrainSettings(
            epochs=40, batch_size=256, warmup_epochs=0.5, rate_scaling="sqrt", validate_every=4, log_every=20
        )
    )
    return configs.with_variant(config, variant, _VARIANTS)
