#!/usr/bin/env python3
"""Runs a command as several processes of one run on this machine, each with its own GPU if there are any.

launch/local.py --processes=2 python -m msed_jax.main --config=configs/demo.py
"""

import argparse
import contextlib
import ctypes
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

_SAVED_AND_STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM)
# The commands have no handler for SIGHUP, and should save when the terminal closes.
_FORWARDED = {signal.SIGINT: signal.SIGINT, signal.SIGTERM: signal.SIGTERM, signal.SIGHUP: signal.SIGTERM}
_PR_SET_PDEATHSIG = 1

Process = subprocess.Popen[bytes]


def main() -> int:
    options = _parse()
    shared = [f"--coordinator=127.0.0.1:{_free_port()}", f"--num_processes={options.processes}"]
    commands = [
        [*_gpu_prefix(gpu), *options.command, *shared, f"--process_id={index}"]
        for index, gpu in enumerate(_assign_gpus(options.processes))
    ]
    if options.dry_run:
        print("\n".join(map(shlex.join, commands)))
        return 0
    try:
        return _run(commands, options.grace)
    except OSError as error:
        sys.exit(f"Error: cannot start {options.command[0]}: {error.strerror}.")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-n", "--processes", type=int, required=True, help="how many to start")
    parser.add_argument("--grace", type=float, default=30, help="seconds the others get once one has failed")
    parser.add_argument("--dry-run", action="store_true", help="print the commands instead of running them")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    options = parser.parse_args()
    if options.command[:1] == ["--"]:
        del options.command[0]
    if options.processes < 1 or not options.command:
        parser.error("give --processes=N, with N at least 1, and then a command")
    return options


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _assign_gpus(processes: int) -> list[str]:
    """A GPU for each process, or empty names where the run is on the CPU."""
    gpus = [] if os.environ.get("JAX_PLATFORMS") == "cpu" else _visible_gpus()
    if 0 < len(gpus) < processes:
        sys.exit(
            f"Error: {processes} processes need a GPU each, and {len(gpus)} can be seen. "
            "Start fewer, or set JAX_PLATFORMS=cpu."
        )
    return gpus[:processes] or [""] * processes


def _visible_gpus() -> list[str]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.replace(",", " ").split() if gpu != "-1"]
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


def _gpu_prefix(gpu: str) -> list[str]:
    return ["env", f"CUDA_VISIBLE_DEVICES={gpu}"] if gpu else []


def _run(commands: list[list[str]], grace: float) -> int:
    running: list[Process] = []
    received: list[int] = []
    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:  # Leaves nohup in force.
            signal.signal(number, lambda number, _: received.append(_FORWARDED[number]))
    try:
        for command in commands:
            # In its own session a process gets each Ctrl-C once, from here. A second would cancel its save.
            running.append(
                subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=_die_with_launcher
                )
            )
        return _supervise(running, received, grace)
    finally:
        _send(running, signal.SIGKILL)


def _supervise(running: list[Process], received: list[int], grace: float) -> int:
    """Waits for all. Returns the first failure's exit code, else that of a clean stop, else 0."""
    codes: list[int] = []
    deadline = float("inf")
    while running:
        time.sleep(0.05)
        while received:
            _send(running, received.pop(0))
        for process in [process for process in running if process.poll() is not None]:
            running.remove(process)
            _send([process], signal.SIGKILL)  # Whatever it left behind.
            code = process.returncode
            if code and not any(codes):
                deadline = time.monotonic() + grace
                # After a clean stop the others are stopping too, and one may still be saving.
                if code not in _SAVED_AND_STOPPED:
                    _send(running, signal.SIGTERM)
            codes.append(128 - code if code < 0 else code)
        if time.monotonic() > deadline:
            _send(running, signal.SIGKILL)
    return next((code for code in codes if code not in (0, *_SAVED_AND_STOPPED)), max(codes))


def _send(processes: list[Process], number: int) -> None:
    for process in processes:
        # macOS refuses to signal a group whose members have all exited.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def _die_with_launcher() -> None:
    """Covers SIGKILL, which the launcher cannot forward."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


if __name__ == "__main__":
    sys.exit(main())
