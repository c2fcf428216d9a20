"""MSED's own command on several devices and processes, and under SIGKILL."""

import random
import signal
import time

import pytest

from tests import commands

pytestmark = pytest.mark.slow

STEPS = 44
KILLS = 20


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("reference")
    commands.run(*commands.SMOKE, f"--workdir={workdir}", "--config.train.max_steps=4")
    return workdir


@pytest.mark.parametrize(("processes", "devices", "fsdp"), [(1, 4, 1), (1, 4, 4), (2, 1, 1)])
def test_every_topology_gives_the_same_losses_and_scores(tmp_path, reference, processes, devices, fsdp):
    topology = {"processes": processes, "devices": devices}
    flags = f"--workdir={tmp_path}/run", "--config.train.max_steps=4", f"--config.train.fsdp={fsdp}"
    commands.run(*commands.SMOKE, *flags, **topology)
    commands.assert_close_run(tmp_path / "run", reference)
    expected = commands.results(reference)["test"]
    assert commands.results(tmp_path / "run")["test"]["auc"] == pytest.approx(expected["auc"], abs=2e-3)

    commands.run(
        *commands.SMOKE, "--mode=eval", f"--weights={reference}", f"--workdir={tmp_path}/eval", **topology
    )
    assert commands.results(tmp_path / "eval")["test"] == expected


def test_twenty_kills_at_seeded_moments_change_no_bit(tmp_path):
    command = *commands.SMOKE, f"--config.train.max_steps={STEPS}"
    commands.run(*command, f"--workdir={tmp_path}/whole")
    # Saving after every step makes most moments fall inside a save.
    killed = *command, f"--workdir={tmp_path}/killed", "--config.train.checkpoint_minutes=0"
    rng, log = random.Random(0), tmp_path / "killed/metrics.jsonl"
    for _ in range(KILLS):
        logged = log.read_text().count("\n") if log.exists() else 0
        with commands.started(*killed) as [process]:
            commands.wait_for_step(tmp_path / "killed", logged + 1, process)
            time.sleep(rng.uniform(0, 0.8))
            process.kill()
            process.finish(-signal.SIGKILL)
    commands.run(*killed)
    commands.assert_same_run(tmp_path / "killed", tmp_path / "whole")
    assert commands.results(tmp_path / "killed") == commands.results(tmp_path / "whole")
