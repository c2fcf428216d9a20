"""Trains, evaluates and runs an object detector.

python -m detection.main --config=configs/{faster_rcnn,detr}.py [--config.KEY=VALUE] [--mode=MODE]
"""

from absl import flags

from detection import modes
from forgery_core import runner

if __name__ == "__main__":
    draw = flags.DEFINE_string("draw", None, "With --mode=predict, a folder for the photos with their boxes.")
    flags.register_validator(
        draw, lambda folder: not folder or flags.FLAGS.mode == "predict", "--draw is for --mode=predict."
    )
    runner.run(
        {
            "train": modes.train,
            "eval": modes.evaluate,
            "predict": lambda config, options: modes.predict(config, options, draw.value),
        },
        "detection",
    )
