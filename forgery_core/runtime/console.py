"""Messages and progress bars. Only the lead process shows them."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from forgery_core.runtime import cluster

Item = TypeVar("Item")
Result = TypeVar("Result")


def say(message: str) -> None:
    if cluster.is_lead():
        tqdm.write(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def progress_bar(done: int, total: int) -> tqdm:
    return tqdm(
        desc="Training",
        total=total,
        initial=done,
        unit="step",
        smoothing=0,  # The mean over the run, so that the ETA includes validation and saving.
        mininterval=0.2 if sys.stderr.isatty() else 60,
        maxinterval=60,
        miniters=1,
        dynamic_ncols=True,
        disable=not cluster.is_lead(),
    )


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int, title: str
) -> list[Result]:
    """The results in order, under a bar. After an error or Ctrl-C, no further item is begun."""
    pool, hidden = ThreadPoolExecutor(threads), None if cluster.is_lead() else True
    try:
        return list(tqdm(pool.map(function, items), title, len(items), leave=False, disable=hidden))
    finally:
        pool.shutdown(cancel_futures=True)
