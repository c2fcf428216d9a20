"""Scorers that find the object that does not belong in a scene."""

from forgery_core import lazy_exports

__getattr__ = lazy_exports(
    __name__,
    {
        "load_judge": "judge",
        "Judge": "judge",
        "Verdict": "judge",
        "PhotoJudge": "photos",
        "load_scene_judge": "scene.judge",
        "SceneJudge": "scene.judge",
        "CLCNN": "cl_cnn.model",
        "SetModel": "set_model.model",
    },
)
