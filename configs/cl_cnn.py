"""CL-CNN on COCO 2014's boxes, fed by Faster R-CNN, as in the paper.

python -m context_jax.main --config=configs/cl_cnn.py --mode=predict --input=PHOTOS --output=context.jsonl
python -m context_jax.main --config=configs/cl_cnn.py[:joint|:printed|:small|:smoke] --manual_dir=RAW

`:joint` trains on both negative sets at once. `:printed` follows the paper where this recipe corrects it:
in the learning rates, the second stage, and equations 5 and 6. `docs/context.md` has scores and times.
"""

from ml_collections import ConfigDict

from context_jax import recipes
from context_jax.cl_cnn.model import Architecture
from forgery_core import configs
from forgery_core.training.optimizer import OptimizerSettings
from forgery_core.training.plan import TrainSettings

_VARIANTS: dict[str, dict] = {
    "": {},
    "joint": {"stages.joint": True},
    "printed": {
        "optimizer.inverse_gamma": 0.1,
        "stages.second_rate": 1e-5,
        "stages.rehearse": False,
        "verdict.rule": "printed",
    },
    "small": {"train.max_steps": 6000, "train.validate_every": 2, "optimizer.learning_rate": 5e-3},
    "smoke": {"model.channels": 8, "model.dense": 16, "train.max_steps": 10, "train.log_every": 1},
}


def get_config(variant: str = "") -> ConfigDict:
    """Set 1 of the negatives has wrong locations, and set 2 wrong combinations too.

    Settings:
        loss: "cross_entropy", as in the paper's section 5.1, or "euclidean", as in its equation 1.
        stages.first_share: The share of the steps that learns set 1 alone.
        stages.second_rate: The learning rate of the second stage, on set 2.
        stages.rehearse: Keeps an eighth of the second stage's negatives from set 1.
        stages.joint: Learns both sets at once, in one stage.
    """
    config = recipes.scorer_config("cl_cnn", detector="faster_rcnn")
    config.model = configs.section(Architecture())
    del config.backbone_file
    config.verdict.update(rule="gain", printed_threshold=0.2)
    config.loss = "cross_entropy"
    config.stages = ConfigDict({"first_share": 0.7, "second_rate": 1e-3, "rehearse": True, "joint": False})
    config.optimizer = configs.section(
        OptimizerSettings("sgd", 1e-3, weight_decay=1e-4, decay_power=0.75, inverse_gamma=1e-5)
    )
    config.train = configs.section(
        TrainSettings(epochs=1000, max_steps=50_000, batch_size=64, validate_every=5, log_every=100)
    )
    return configs.with_variant(config, variant, _VARIANTS)
