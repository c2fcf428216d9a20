"""Times a cold and a second start of a real training command, and how long its loop waits for input.

python -m benchmarks.startup --config=configs/coverage.py --manual_dir=RAW
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_STEPS = 3


def main(flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Path(scratch, "run")
        command = [
            sys.executable,
            "-m",
            "msed_jax.main",
            *flags,
            f"--workdir={workdir}",
            f"--data_dir={scratch}",
        ]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(scratch, "compiled"))}
        cold, second = (
            _seconds_to_first_step([*command, f"--config.train.stop_after={_STEPS}"], environment)
            for _ in range(2)
        )
        rows = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    # A start's first batch has nothing to overlap with, and is counted in its time.
    later = [row for row in rows if (row["step"] - 1) % _STEPS]
    waiting = sum(row["input_seconds"] for row in later) / sum(row["seconds"] for row in later)
    print(
        f"First step: {cold:.1f} s from a cold start, {second:.1f} s from the second ({cold / second:.1f}x)."
    )
    print(f"The loop waited for input {waiting:.2%} of the time.")


def _seconds_to_first_step(command: list[str], environment: dict[str, str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        lines = [(line, time.perf_counter() - start) for line in process.stderr]
    if process.returncode:
        sys.exit("".join(line for line, _ in lines))
    return next(seconds for line, seconds in lines if line.startswith("Compiled in"))


if __name__ == "__main__":
    main(sys.argv[1:])
