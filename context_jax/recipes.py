"""What the context scorers' configs share."""

from ml_collections import ConfigDict

from detection.detections import Selection
from detection.resizing import Resizing
from forgery_core import configs
from forgery_core.runtime.predictor import Compute
from forgery_data.spec import LayoutSpec


def scorer_config(scorer: str, detector: str) -> ConfigDict:
    """What every scorer needs.

    Settings:
        scorer: The network: "context" for the set model, "cl_cnn" or "scene".
        detector: What finds the objects in photos: "detr", "faster_rcnn", "faster_rcnn_v2", a detector's
            weights file, or its workdir. `detect`, `resizing` and `compute` are its settings, since the
            scorers are small and always run in float32.
        backbone_file: DINOv2-S's `model.safetensors` for the scene scorer, on a machine that does not reach
            the hub.
    """
    return ConfigDict(
        {
            "task": "context_jax",
            "scorer": scorer,
            "data": configs.section(LayoutSpec()),
            "verdict": {"false_alarms": 0.05, "top_n": 1},
            "detector": detector,
            "backbone_file": "",
            "detect": configs.section(Selection(min_score=0.7)),
            "resizing": configs.section(Resizing()),
            "compute": configs.section(Compute(), without=["dtype", "remat"]),
        }
    )
