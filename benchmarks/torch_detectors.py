"""The peers' side of a detector's benchmark, channels-last, from a decoded photo to its detections.

Run as a module, it saves seeded Faster R-CNN weights for both sides.
"""

import sys
from typing import Any

import torch
import torchvision
from torchvision.models import detection

from benchmarks.worker import Case


def faster_rcnn(model: str) -> torch.nn.Module:
    if model == "faster_rcnn_v2":
        return detection.fasterrcnn_resnet50_fpn_v2()
    # Built from its parts, since that gives the frozen normalisation without a download.
    return detection.FasterRCNN(
        detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None), num_classes=91
    )


def save_seeded_weights(model: str, path: str) -> None:
    """Scaled so that the maps stay in range, all 1000 proposals are used and some scores pass."""
    torch.manual_seed(0)
    state = faster_rcnn(model).state_dict()
    for name, tensor in state.items():
        tensor *= 0.2 if name.endswith("bn3.weight") else 30 if name.endswith("cls_score.weight") else 1
    torch.save(state, path)


class Subject:
    def __init__(self, case: Case, side: str) -> None:
        torch.backends.cudnn.allow_tf32 = False  # Our inference is in full float32.
        self._photo, self._device = case.photo(), "cpu" if case.backend == "cpu" else "cuda"
        if case.model == "detr":
            import transformers  # Here, so that it does not count in torchvision's memory.

            self._processor = transformers.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")
            model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
            self._detect, self._version = self._by_detr, transformers.__version__
        else:
            model = faster_rcnn(case.model)
            model.load_state_dict(torch.load(case.weights))
            self._detect, self._version = self._by_faster_rcnn, torchvision.__version__
        self._model = model.to(self._device, memory_format=torch.channels_last).eval()

    @torch.inference_mode()
    def call(self) -> None:
        self._scores = self._detect()["scores"].cpu()

    def _by_faster_rcnn(self) -> dict[str, torch.Tensor]:
        return self._model([torch.from_numpy(self._photo).to(self._device).permute(2, 0, 1) / 255])[0]

    def _by_detr(self) -> dict[str, torch.Tensor]:
        answers = self._model(**self._processor(images=self._photo, return_tensors="pt").to(self._device))
        return self._processor.post_process_object_detection(answers, 0.05, [self._photo.shape[:2]])[0]

    def wait(self) -> None:
        """Copying the scores to the host has waited."""

    def device_peak(self) -> int:
        return torch.cuda.max_memory_allocated()

    def facts(self) -> dict[str, Any]:
        return {"version": self._version, "detections": len(self._scores)}


if __name__ == "__main__":
    save_seeded_weights(*sys.argv[1:])
