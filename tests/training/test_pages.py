"""Huge pages for a step's working memory."""

import mmap
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forgery_core.layers.cpu import pages

pytestmark = pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Linux's")


def is_advised(memory):
    address = np.frombuffer(memory, np.uint8).ctypes.data
    found = re.findall(r"^(\w+)-(\w+) .*?VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S)
    return next(
        "hg" in flags.split() for start, end, flags in found if int(start, 16) <= address < int(end, 16)
    )


def test_only_a_program_with_much_working_memory_gets_them_and_its_results_stay(monkeypatch):
    x = jnp.arange(2.0**20).reshape(2**10, -1)
    program = jax.jit(lambda x: jnp.sort(jnp.sin(x))[:, 7]).lower(x).compile()
    with mmap.mmap(-1, 2**26, mmap.MAP_PRIVATE) as memory:
        pages.on_huge_pages(program)(x)
        assert not is_advised(memory)
        monkeypatch.setattr(pages, "_WORTHWHILE_BYTES", 2**20)
        np.testing.assert_array_equal(pages.on_huge_pages(program)(x), program(x))
        assert is_advised(memory)
