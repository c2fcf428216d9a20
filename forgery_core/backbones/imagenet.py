"""ImageNet weights for `ResNet`, and the names that its layers have in timm and torchvision."""

import safetensors.numpy

from forgery_core import downloads, weights
from forgery_core.backbones.resnet import ResNet
from forgery_core.pytorch.state import convert, unit


def load_imagenet(resnet: ResNet) -> None:
    """Replaces the network's weights with timm's, downloaded once into the Hugging Face hub's cache."""
    path = downloads.from_hub(
        f"timm/resnet{resnet.depth}.a1_in1k", "start from random weights with --config.imagenet=False"
    )
    state = safetensors.numpy.load_file(path)
    del state["fc.weight"], state["fc.bias"]
    weights.assign(resnet, convert(state, resnet, pytorch_layers(resnet)))


def pytorch_layers(resnet: ResNet, ours: str = "", theirs: str = "") -> dict[str, str]:
    """`ours` and `theirs` are what comes before the layers' paths in a larger network."""
    layers = unit("stem", "conv1", "bn1")
    for s, stage in enumerate(resnet.stages):
        for b, block in enumerate(stage):
            here, there = f"stages.{s}.{b}", f"layer{s + 1}.{b}"
            for u in range(len(block.units)):
                layers |= unit(f"{here}.units.{u}", f"{there}.conv{u + 1}", f"{there}.bn{u + 1}")
            layers |= unit(f"{here}.shortcut", f"{there}.downsample.0", f"{there}.downsample.1")
    return {ours + here: theirs + there for here, there in layers.items()}
