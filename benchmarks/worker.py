"""One side of one benchmark case. `benchmarks.run` asks it to start, to time a turn, and to finish."""

import importlib
import json
import os
import resource
import sys
import time
from typing import NamedTuple

import numpy as np
import skimage.data
from PIL import Image

OURS, OURS_IN_FLOAT32 = "forgery-jax", "forgery-jax-f32"
LOCALIZERS = ("msed", "adapted")
PEERS = {
    **dict.fromkeys(LOCALIZERS, ("pytorch-eager", "torch.compile")),
    "faster_rcnn": ("torchvision",),
    "faster_rcnn_v2": ("torchvision",),
    "detr": ("transformers",),
}


class Case(NamedTuple):
    backend: str
    train: bool = False
    batch: int = 1
    repeats: int = 1
    """Calls per turn, without waiting in between."""
    model: str = "msed"
    weights: str = ""
    size: int = 512
    precision: str = "float32"

    def photo(self) -> np.ndarray:
        """At 640x480, the commonest size in COCO, which the detectors enlarge to 1066x800."""
        return np.array(Image.fromarray(skimage.data.coffee()).resize((640, 480)))

    def inputs(self) -> dict[str, np.ndarray]:
        rng, shape = np.random.default_rng(0), (self.batch, self.size, self.size)
        image = rng.integers(0, 256, (*shape, 3), np.uint8)
        return {"image": image, "mask": rng.random(shape) < 0.1, "valid": np.ones(shape, bool)}


def main(side: str, case: Case) -> None:
    # Compilers print to stdout, which would garble the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # The sides share a GPU, and by default JAX takes most of its memory at once.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library, kind = (
        "jax" if side.startswith(OURS) else "torch",
        "side" if case.model in LOCALIZERS else "detectors",
    )
    case = case._replace(precision="float32") if side == OURS_IN_FLOAT32 else case
    module = importlib.import_module(f"benchmarks.{library}_{kind}")
    subject = module.Subject(case, side)

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            subject.call()
        subject.wait()
        return (time.perf_counter() - start) / calls

    for request in map(str.strip, sys.stdin):
        if request == "start":
            answer = {"first_call_s": seconds(1)}
        elif request == "time":
            seconds(1)  # While the others ran, a virtual machine's host may have taken this side's memory.
            answer = {"seconds": seconds(case.repeats)}
        else:
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
                1 if sys.platform == "darwin" else 1024
            )
            answer = {
                "peak_bytes": resident if case.backend == "cpu" else subject.device_peak(),
                **subject.facts(),
            }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Case(**json.loads(sys.argv[2])))
