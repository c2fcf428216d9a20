import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

from forgery_core.evaluation import evaluate
from forgery_core.localization import Example
from forgery_core.scores import InvalidMapError, Tally


class LazyExamples(Sequence):
    """Makes each example when asked, and records how many were alive at once."""

    def __init__(self, count):
        self.count, self.alive, self.most_alive = count, weakref.WeakValueDictionary(), 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        generator = np.random.default_rng(index)
        image = generator.integers(256, size=(10 + index, 20, 3), dtype=np.uint8)
        self.alive[index] = image
        self.most_alive = max(self.most_alive, len(self.alive))
        return Example(f"photo{index}", image, image[..., :2].mean(axis=-1) > 150)


def redness(image):
    return image[..., 0] / np.float32(255)


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_scores_do_not_depend_on_workers(workers):
    examples, expected = LazyExamples(7), Tally()
    for example in map(examples.__getitem__, range(7)):
        expected.add(example.name, redness(example.image), example.mask)
    assert evaluate(redness, examples, workers=workers).summary() == expected.summary()


def test_workers_run_together_and_hold_one_example_each():
    examples, together = LazyExamples(30), threading.Barrier(3, timeout=60)

    def waiting(image):
        together.wait()
        return redness(image)

    assert len(evaluate(waiting, examples, workers=3)) == 30
    assert examples.most_alive == 3


@pytest.mark.parametrize("workers", [1, 2])
def test_diverged_localizer_is_an_error_that_names_the_image(workers):
    with pytest.raises(InvalidMapError, match=r"photo0: .*NaN"):
        evaluate(lambda image: redness(image) * np.nan, LazyExamples(5), workers=workers)


def test_scoring_and_prediction_import_no_training_library():
    script = (
        "import sys, msed_jax.score, forgery_core.evaluation, forgery_core.framing, forgery_core.prediction;"
        "print(sorted({'jax', 'grain', 'orbax', 'tensorflow_datasets'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == b"[]\n"


def test_example_in_the_docs_runs():
    page = (Path(__file__).parents[2] / "docs/scores.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], {})
