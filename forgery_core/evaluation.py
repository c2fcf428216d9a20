"""Scores any localizer on any sequence of examples."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from forgery_core.localization import Example, Localizer
from forgery_core.scores import Tally


def evaluate(
    localizer: Localizer, examples: Sequence[Example], *, workers: int = 1, progress: bool = False
) -> Tally:
    """Runs the localizer on each example and scores its map at the example's own resolution.

    Args:
        localizer: Called from `workers` threads at once, or from the caller's own if there is one worker.
        examples: Read by index, so that a lazy sequence has only `workers` examples in memory.
        workers: Changes the speed, never the scores.
        progress: Whether to show a progress bar on stderr.
    """
    tally, lock = Tally(), threading.Lock()

    def score(index: int) -> None:
        example = examples[index]
        single = Tally()
        single.add(example.name, localizer(example.image), example.mask)
        with lock:
            tally.merge(single)

    indices = range(len(examples))
    pool = ThreadPoolExecutor(workers)
    try:
        scored = map(score, indices) if workers == 1 else pool.map(score, indices)
        for _ in tqdm(scored, "Evaluating", len(indices), leave=False, unit="image", disable=not progress):
            pass
    finally:
        pool.shutdown(cancel_futures=True)  # After an error or Ctrl-C, do not wait for the whole dataset.
    return tally
