"""Huge pages for a step's working memory, which XLA maps anew for each call.

Clearing it 4 kB at a time takes a tenth to a fifth of a training step. NumPy asks the same for its arrays.
"""

import ctypes
import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_MAPS = Path("/proc/self/maps")
_WORTHWHILE_BYTES = 2**28
_HEAD_START_SECONDS = 0.01


def on_huge_pages(program: jax.stages.Compiled) -> Callable[..., Any]:
    """The same program. It is only advice to Linux, so no result depends on it."""
    if jax.default_backend() != "cpu" or not _MAPS.exists():
        return program
    analysis: Any = program.memory_analysis()
    if analysis is None or analysis.temp_size_in_bytes < _WORTHWHILE_BYTES:
        return program

    def call(*arguments: Any) -> Any:
        results = program(*arguments)
        time.sleep(_HEAD_START_SECONDS)  # The call has returned, and XLA's thread is mapping the memory.
        advise(analysis.temp_size_in_bytes)
        return results

    return call


def advise(least_bytes: int) -> None:
    """Of each mapping that is as large and has no file, since XLA does not say where its own lies."""
    for line in _MAPS.read_bytes().splitlines():
        addresses, *fields = line.split()
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if end - start >= least_bytes and fields[0] == b"rw-p" and len(fields) == 4:
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE
            )
