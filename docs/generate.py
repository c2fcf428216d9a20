"""Writes `settings.md` from the configs and their docstrings, and `commands.md` from the commands' help.

Both are committed, so that they can be read and searched without building the site. `make docs` runs this.
"""

import collections
import inspect
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forgery_core import configs

DOCS = Path(__file__).parent


class Chapter(NamedTuple):
    """`sections` leads from a part of these configs to what explains it. "" is their other keys."""

    title: str
    configs: str
    sections: dict[str, str]


CHAPTERS = (
    Chapter(
        "Every network",
        "custom localizer faster_rcnn detr context cl_cnn scene",
        {
            "train": "forgery_core.training.plan:TrainSettings",
            "optimizer": "forgery_core.training.optimizer:OptimizerSettings",
            "compute": "forgery_core.runtime.predictor:Compute",
        },
    ),
    Chapter(
        "MSED",
        "custom localizer",
        {
            "": "msed_jax.recipes:paper_recipe msed_jax.recipes:dinov2_recipe",
            "model": "msed_jax:Architecture",
            "data": "forgery_data.spec:DataSpec",
            "framing": "forgery_core.framing:Framing",
            "augment": "msed_jax.augment:Augmentation",
            "samples": "forgery_data.spec:SampleSpec",
        },
    ),
    Chapter(
        "Finding objects",
        "faster_rcnn detr context cl_cnn scene",
        {"detect": "detection:Selection", "resizing": "detection:Resizing"},
    ),
    Chapter(
        "Detectors",
        "faster_rcnn detr",
        {
            "": "detection.recipes:inference_config faster_rcnn.py",
            "model": "detection.faster_rcnn.model:Architecture",
            "data": "forgery_data.spec:CocoSpec",
            "augment": "detection.faster_rcnn.augment:Augmentation",
            "sampling": "detection.faster_rcnn.loss:Sampling",
        },
    ),
    Chapter(
        "Context scorers",
        "context cl_cnn scene",
        {
            "": "context_jax.recipes:scorer_config context.py cl_cnn.py scene.py",
            "model": "context_jax.set_model.model:Architecture context_jax.cl_cnn.model:Architecture "
            "context_jax.scene.model:Architecture",
            "data": "forgery_data.spec:LayoutSpec",
            "verdict": "context_jax:Verdict",
            "negatives": "context_jax.set_model.negatives:Negatives",
        },
    ),
)
COMMANDS = {
    "forgery-scan": "forgery_scan.main",
    "forgery_scan.calibrate": "forgery_scan.calibrate",
    "msed_jax.main": "msed_jax.main",
    "msed_jax.score": "msed_jax.score",
}

_SETTINGS = """<!-- Written by `make docs`. Edit the docstrings that docs/generate.py names instead. -->
# Settings

`--config.KEY=VALUE` changes any of these. Each is shown with its value in the configs that have it, before
any [variant](training.md#configs). `custom` stands for the paper's recipe, which the datasets' configs share.
"""
_COMMANDS = """<!-- Written by `make docs`, from each command's --help. -->
# Commands

`detection.main`, `context_jax.main` and `forgery_scan.evaluate` take the flags of `msed_jax.main`, with their
own modes. [Detection](detection.md#finding-objects) adds `--draw`, and
[evaluation](cues.md#evaluating-any-method) adds `--method` and `--degrade`.
"""
_ENTRY = re.compile(r"^ {4}([\w.]+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def explanations(source: str) -> Iterator[tuple[str, str]]:
    """The entries in the docstring of a `module:name`, or of a config file's `get_config`."""
    if source.endswith(".py"):
        documented = runpy.run_path(str(configs.find(f"configs/{source}")))["get_config"]
    else:
        documented = pkgutil.resolve_name(source)
    for name, text in _ENTRY.findall(inspect.getdoc(documented) or ""):
        yield name, " ".join(text.split())


def settings_page() -> str:
    """Raises if a config has a setting that nothing explains."""
    names = CHAPTERS[0].configs.split()
    values = {name: configs.flatten(configs.load(f"configs/{name}.py")) for name in names}
    unexplained = {(name, key) for name in names for key in values[name] if key != "task"}
    lines = [_SETTINGS]
    for chapter in CHAPTERS:
        lines.append(f"## {chapter.title}\n")
        for section, sources in chapter.sections.items():
            lines += [f"### `{section}`\n"] if section else []
            users = [
                each for each in chapter.configs.split() if any(k.startswith(section) for k in values[each])
            ]
            for name, text in (entry for source in sources.split() for entry in explanations(source)):
                key = f"{section}.{name}" if section else name
                held = {each: values[each][key] for each in users if key in values[each]}
                unexplained -= {(each, key) for each in held}
                if held:
                    lines.append(f"- **`{key}`**: {text}<br>Default: {_shown(held, users)}.")
            lines.append("")
    if unexplained:
        raise ValueError(f"No docstring in CHAPTERS explains these settings: {sorted(unexplained)}")
    return "\n".join(lines)


def _shown(held: dict[str, Any], users: list[str]) -> str:
    """Names the configs, unless all that have the section agree."""
    holders = collections.defaultdict(list)
    for config, value in held.items():
        holders[repr(value).replace("'", '"')].append(config)
    if list(holders.values()) == [users]:
        return f"`{next(iter(holders))}`"
    return "; ".join(f"`{value}` in {', '.join(names)}" for value, names in holders.items())


def commands_page() -> str:
    parts = [_COMMANDS]
    for title, module in COMMANDS.items():
        command = [sys.executable, "-m", module, "--help"]
        # absl exits with 1 after its help, so the code says nothing.
        ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "100"})
        if "--" not in ran.stdout:
            raise RuntimeError(f"{module} gave no help:\n{ran.stderr}")
        # It also heads its flags with the path of the program.
        text = re.sub(r"(?m)^(flags:|\S+\.py:|Try --helpfull.*)\n", "", ran.stdout)
        text = re.sub(r"\n{3,}", "\n\n", text).strip()
        parts.append(f"## `{title}`\n\n```text\n{text}\n```\n")
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(settings_page(), encoding="utf-8")
    (DOCS / "commands.md").write_text(commands_page(), encoding="utf-8")
