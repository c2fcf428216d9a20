"""What torchvision and transformers give. Run as a module, it stores their outputs for `cases`."""

import tempfile

import numpy as np
import safetensors.numpy
import torch
import torchvision
import transformers
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d

from tests.detection import cases


def faster_rcnn(version, classes, resizing, epsilon=1e-5, **options):
    """Version 1 has frozen statistics. With its COCO weights, torchvision gives it no epsilon."""
    sizes = {"num_classes": classes, "min_size": resizing.short_side, "max_size": resizing.long_side}
    if version == 2:
        return detection.fasterrcnn_resnet50_fpn_v2(**sizes, **options).eval()
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=lambda width: FrozenBatchNorm2d(width, eps=epsilon)
    )
    return detection.FasterRCNN(backbone, **sizes, **options).eval()


def as_tensor(photo):
    return torchvision.transforms.functional.to_tensor(photo)


def training_losses(model, photos, targets):
    """Also returns which anchors and proposals it sampled, and the resized boxes."""
    sampled = {}

    def recording(name, sampler):
        def draw(labels):
            positives, negatives = sampler(labels)
            sampled[name] = [np.flatnonzero(p | n) for p, n in zip(positives, negatives, strict=True)]
            return positives, negatives

        return draw

    model.rpn.fg_bg_sampler = recording("anchors", model.rpn.fg_bg_sampler)
    model.roi_heads.fg_bg_sampler = recording("regions", model.roi_heads.fg_bg_sampler)
    torch.manual_seed(0)
    return model.train()(list(map(as_tensor, photos)), targets), sampled


def _load_seeded(model, shapes):
    state = {name: torch.from_numpy(tensor) for name, tensor in cases.seeded_state(shapes).items()}
    assert not model.load_state_dict(state, strict=False).unexpected_keys


def _shapes(state):
    return {name: tuple(tensor.shape) for name, tensor in state.items() if "num_batches" not in name}


def _listing(shapes):
    return np.array("\n".join(" ".join([name, *map(str, shape)]) for name, shape in shapes.items()).encode())


def faster_rcnn_reference(version):
    limits = {
        f"rpn_{when}_nms_top_n_{mode}": cases.PROPOSALS
        for when in ("pre", "post")
        for mode in ("train", "test")
    }
    model = faster_rcnn(version, cases.CLASSES, cases.RESIZING, 0.0, box_batch_size_per_image=16, **limits)
    shapes = _shapes(model.state_dict())
    _load_seeded(model, shapes)
    photos, outputs = [cases.photo(*size) for size in cases.PHOTO_SIZES], {"shapes": _listing(shapes)}
    with torch.no_grad():
        for index, photo in enumerate(photos):
            outputs |= {
                f"{index}/{key}": value.numpy() for key, value in model([as_tensor(photo)])[0].items()
            }

    targets = []
    for photo, boxes, classes in zip(photos, cases.TRUE_BOXES, cases.TRUE_CLASSES, strict=True):
        resized = model.transform([as_tensor(photo)])[0].image_sizes[0]
        unscale = torch.tensor(np.tile(np.divide(photo.shape[:2], resized)[::-1], 2), dtype=torch.float32)
        targets.append({"boxes": torch.tensor(boxes) * unscale, "labels": torch.tensor(classes)})
    losses, sampled = training_losses(model, photos, targets)
    sum(losses.values()).backward()
    outputs |= {f"losses/{name}": value.item() for name, value in losses.items()}
    outputs |= {f"sampled/{name}": np.stack(indices) for name, indices in sampled.items()}
    gradients = {name: value.grad for name, value in model.named_parameters()}
    return outputs | {
        "gradient_norms": [0 if gradients.get(name) is None else gradients[name].norm() for name in shapes]
    }


def detr_reference(folder):
    sizes = cases.DETR_SIZES
    halves = {
        f"{half}_{setting}": sizes[name]
        for half in ("encoder", "decoder")
        for setting, name in (("ffn_dim", "hidden"), ("layers", "layers"))
    }
    config = transformers.DetrConfig(
        d_model=sizes["width"], num_queries=sizes["queries"], num_labels=cases.CLASSES, **halves
    )
    # By way of a file, which has the hub's names.
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    shapes = _shapes(safetensors.numpy.load_file(f"{folder}/model.safetensors"))
    safetensors.numpy.save_file(cases.seeded_state(shapes), f"{folder}/model.safetensors", {"format": "pt"})
    model = transformers.DetrForObjectDetection.from_pretrained(folder).eval()
    processor = transformers.DetrImageProcessorPil(
        size={"shortest_edge": cases.RESIZING.short_side, "longest_edge": cases.RESIZING.long_side}
    )
    photos, outputs = [cases.photo(*size) for size in cases.PHOTO_SIZES], {"shapes": _listing(shapes)}
    with torch.no_grad():
        for name, batch in {"padded": photos, "alone": photos[1:]}.items():
            answers = model(**processor(images=batch, return_tensors="pt"))
            outputs |= {f"{name}/logits": answers.logits.numpy(), f"{name}/boxes": answers.pred_boxes.numpy()}
    return outputs


def references():
    with tempfile.TemporaryDirectory() as folder:
        by_model = {
            "v1": faster_rcnn_reference(1),
            "v2": faster_rcnn_reference(2),
            "detr": detr_reference(folder),
        }
    return {
        f"{model}/{name}": value for model, outputs in by_model.items() for name, value in outputs.items()
    }


if __name__ == "__main__":
    np.savez_compressed(cases.REFERENCE, **references())
