"""Installs as a user would, without the pins, so that these also try the newest allowed dependencies."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]


def run(*command, cwd=None):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """The working tree, with its uncommitted changes and without what git ignores."""
    copy = tmp_path / "source"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def wheel(source):
    run(*UV, "build", "--python", sys.executable, cwd=source)  # By way of the sdist, which checks that too.
    (built,) = source.glob("dist/*.whl")
    return built


def git_url(source):
    settings = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *settings, "commit", "--message=Snapshot", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_install_trains_from_an_empty_folder(tmp_path, source, package):
    python, empty = tmp_path / "venv/bin/python", tmp_path / "empty"
    run(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
    run(*UV, "pip", "install", "--python", python, package(source), cwd=tmp_path)
    shutil.rmtree(source)
    empty.mkdir()

    data = f"--data_dir={tmp_path / 'data'}"
    run(python, "-m", "msed_jax.main", "--config=configs/demo.py:smoke", data, cwd=empty)

    workdir = empty / "runs/demo-smoke"
    assert json.loads((workdir / "results.json").read_text())["test"]["images"] > 0
    assert list((workdir / "pictures").iterdir())
    scan = (
        tmp_path / "venv/bin/forgery-scan",
        workdir / "pictures/test.png",
        "--out=report",
        "--cues=copy_move",
    )
    assert "report/index.html" in run(*scan, cwd=empty)
    shipped = "from context_jax import judge; judge.load_judge()"
    run(python, "-c", shipped, cwd=empty)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    assert not {path.name for path in packages.iterdir()} & {"benchmarks", "tests", "torch", "tensorflow"}
