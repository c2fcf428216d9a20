"""The CPUs and memory that this job really has, which in a container or under Slurm are not the machine's."""

import contextlib
import gc
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")


def available_cpus(processes: int = 1) -> int:
    """At least 1. `processes` counts those of the job that share this one's CPUs, itself included."""
    limits: list[float] = [len(allowed_cpus())]
    for group in _control_groups("cpu"):
        version_1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        quota, period = _words(group / "cpu.max") or version_1 or ("max", "")
        if quota.isdigit():
            limits.append(int(quota) / int(period))
    share = math.ceil(min(limits)) // processes
    per_task = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(share, int(per_task)) if per_task.isdigit() else share)


def allowed_cpus() -> set[int]:
    """The numbers of the CPUs that this process may be scheduled on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def available_memory() -> int:
    """Bytes that can still be taken without swapping or being killed. On macOS, half of the machine's."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    free = [1024 * _field(_PROC / "meminfo", "MemAvailable:") or machine // 2]
    for group in _control_groups("memory"):
        [limit] = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes") or ["max"]
        if limit.isdigit():  # Cached files count towards the limit too, but make way.
            free.append(int(limit) - _field(group / "memory.stat", "anon", "total_rss"))
    return max(0, min(free))


class MemoryBudget:
    """Photos take their turns for it, so that small ones cannot keep a large one waiting."""

    def __init__(self, total: int) -> None:
        self.total = self._free = total
        self._turn, self._changed = threading.Lock(), threading.Condition()

    @contextlib.contextmanager
    def reserved(self, need: int) -> Iterator[None]:
        need = min(need, self.total)
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= need)
            self._free -= need
        try:
            yield
        finally:
            with self._changed:
                self._free += need
                self._changed.notify()


@contextlib.contextmanager
def kept_to_the_end() -> Iterator[None]:
    """For a command's imports and models. Searching those for garbage would take a tenth of its start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, whose limits bind it too. Versions 1 and 2."""
    for line in _text(_PROC / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / level for level in (group, *group.parents))


def _field(path: Path, *names: str) -> int:
    rows = map(str.split, _text(path).splitlines())
    return next((int(row[1]) for row in rows if row[0] in names), 0)


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
