"""A seeded DINOv2 of four narrow layers, as a file in the hub's format."""

import numpy as np
import safetensors.numpy

WIDTH, LAYERS, GRID = 64, 4, 5


def state(seed=0):
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + GRID**2, WIDTH),
    }
    weighted = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    for index in range(LAYERS):
        layer = f"encoder.layer.{index}"
        shapes |= {f"{layer}.layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)}
        weighted |= {f"{layer}.norm{n}": (WIDTH,) for n in (1, 2)}
        attention = ("attention.query", "attention.key", "attention.value", "output.dense")
        weighted |= {f"{layer}.attention.{name}": (WIDTH, WIDTH) for name in attention}
        weighted |= {f"{layer}.mlp.fc1": (4 * WIDTH, WIDTH), f"{layer}.mlp.fc2": (WIDTH, 4 * WIDTH)}
    for name, shape in weighted.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(seed)
    return {
        name: rng.normal(0, 0.5 if len(shape) == 1 else 0.1, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write(path, seed=0):
    safetensors.numpy.save_file(state(seed), path)
    return path
