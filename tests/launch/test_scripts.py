"""The shell scripts, with stand-ins for Slurm's commands and for a TPU worker's home folder."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig

import pytest

from tests.launch.launching import AWKWARD, LAUNCH, ROOT, stand_in, starts

SLURM = LAUNCH / "slurm.sh"
TPU = [LAUNCH / "tpu.sh", "--dry-run", "--name=pod", "--zone=somewhere"]
JOB = {
    "SLURM_JOB_ID": "10042",
    "SLURM_JOB_NUM_NODES": "1",
    "SLURMD_NODENAME": "node-a",
    "SLURM_NTASKS": "1",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "3",
    "JOB_STATE": "RUNNING",
}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_shellcheck_finds_nothing():
    shellcheck = shutil.which("shellcheck", path=sysconfig.get_path("scripts")) or shutil.which("shellcheck")
    assert shellcheck, "shellcheck comes with the dev extra"
    result = run(shellcheck, ROOT / ".ci/run", *LAUNCH.glob("*.sh"))
    assert result.returncode == 0, result.stdout


@pytest.fixture
def in_job(tmp_path):
    """The environment of a job with one task."""
    tools = {
        "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; echo $$ >"$CALLS/task"; exec "$@"',
        "scancel": 'kill "$(cat "$CALLS/task")"',
        "squeue": 'echo "$JOB_STATE"',
        "scontrol": 'echo "$@" >"$CALLS/scontrol-call"',
    }
    for name, body in tools.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    return JOB | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CALLS": str(tmp_path)}


@pytest.mark.parametrize(
    ("settings", "coordinator"),
    [
        ({}, "127.0.0.1:20042"),
        ({"SLURM_JOB_NUM_NODES": "2"}, "node-a:20042"),
        ({"COORDINATOR": "127.0.0.1:5"}, "127.0.0.1:5"),
    ],
)
def test_a_slurm_task_gets_the_arguments_intact_and_its_place(tmp_path, in_job, settings, coordinator):
    assert run(SLURM, *stand_in(tmp_path, "0"), *AWKWARD, env=in_job | settings).returncode == 0
    (start,) = starts(tmp_path, 1)
    place = [f"--coordinator={coordinator}", "--num_processes=1", "--process_id=0"]
    assert start["arguments"] == [*AWKWARD, *place]
    assert start["environment"]["JAX_LOCAL_DEVICE_IDS"] == "3"


@pytest.mark.parametrize(
    ("code", "settings", "requeued"),
    [
        (143, {}, True),
        (0, {}, False),
        (1, {}, False),
        (143, {"JOB_STATE": "COMPLETING"}, False),
        (143, {"SLURM_RESTART_COUNT": "2", "MAX_REQUEUES": "2"}, False),
    ],
)
def test_only_a_stopped_job_that_was_not_cancelled_is_requeued(tmp_path, in_job, code, settings, requeued):
    assert run(SLURM, *stand_in(tmp_path, str(code)), env=in_job | settings).returncode == code
    assert (tmp_path / "scontrol-call").exists() == requeued


def test_near_the_time_limit_a_job_saves_and_is_requeued(tmp_path, in_job):
    with subprocess.Popen([SLURM, *stand_in(tmp_path, "train")], env=in_job) as job:
        starts(tmp_path, 1)
        job.send_signal(signal.SIGUSR1)
        assert job.wait(60) == 143
    assert (tmp_path / "0.saved").exists()
    assert (tmp_path / "scontrol-call").read_text() == "requeue 10042\n"


def test_slurm_dry_run_needs_no_slurm():
    printed = shlex.split(run(SLURM, "--dry-run", "train", *AWKWARD, env={"PATH": os.defpath}).stdout)
    assert printed[0] == "srun"
    assert printed[printed.index("train") + 1 : -1] == AWKWARD


def remote_command(*arguments):
    *gcloud, command = shlex.split(run(*TPU, *arguments).stdout)
    assert gcloud[-8:] == shlex.split("gcloud compute tpus tpu-vm ssh pod --zone=somewhere --worker=all")
    return ["sh", "-c", command.removeprefix("--command=")]


@pytest.mark.skipif(sys.platform != "linux", reason="TPU workers run Linux")
def test_a_tpu_worker_gets_the_arguments_intact_and_can_be_stopped(tmp_path):
    (tmp_path / "forgery-jax/.venv/bin").mkdir(parents=True)
    (tmp_path / "forgery-jax/.venv/bin/activate").touch()
    with subprocess.Popen(remote_command("run", *stand_in(tmp_path, "train"), *AWKWARD), cwd=tmp_path) as job:
        try:
            assert starts(tmp_path, 1)[0]["arguments"] == [*AWKWARD, "--coordinator=auto"]
            assert run(*remote_command("stop"), cwd=tmp_path).returncode == 0
            assert job.wait(60) == 143
        finally:
            job.kill()


def test_tpu_install_passes_variables_to_make():
    command = shlex.split(remote_command("install", "PYTHON=/my python")[-1])
    assert command[-3:] == ["install", "EXTRAS=tpu,gcs", "PYTHON=/my python"]


@pytest.mark.parametrize(
    "command", [[SLURM], [SLURM, "true"], TPU, [*TPU, "run"], [*TPU, "dance"], [*TPU[:3], "stop"]]
)
def test_a_mistake_gets_the_usage(command):
    result = run(*command, env={"PATH": os.defpath})
    assert result.returncode == 2
    assert result.stderr.startswith("Usage:")
