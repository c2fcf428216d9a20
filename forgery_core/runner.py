"""The flags that every task's command shares, and the start-up that comes before its mode."""

import dataclasses
import difflib
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jax
from absl import app, flags, logging
from ml_collections import ConfigDict, config_flags

from forgery_core import cluster, command, compilation_cache, configs
from forgery_core.errors import UserError


@dataclasses.dataclass(frozen=True)
class Options:
    """A command line, less its config."""

    workdir: str
    manual_dir: str | None = None
    data_dir: str | None = None
    weights: str | None = None
    inputs: tuple[str, ...] = ()
    output: str | None = None
    profile: bool = False
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The `--config.KEY=VALUE` flags, by dotted key."""


Mode = Callable[[ConfigDict, Options], int | None]


def run(modes: Mapping[str, Mode]) -> NoReturn:
    """Parses the command line, runs the chosen mode and exits with what it returns."""
    _define_flags(list(modes))
    command.run(lambda argv: _start(modes, argv), _parse)


def _define_flags(modes: list[str]) -> None:
    # As the main module's own, so that --help lists them.
    own: dict[str, Any] = {"module_name": sys.argv[0]}
    flags.DEFINE_enum("mode", modes[0], modes, "What to do.", **own)
    for name, text in {
        "workdir": "Where a run keeps its files. Default: runs/CONFIG or runs/CONFIG-VARIANT.",
        "manual_dir": "The raw downloads. Default: $FORGERY_MANUAL_DIR, else TFDS's manual folder.",
        "data_dir": "Where prepared datasets are kept. Default: TFDS's folder.",
        "weights": "A .safetensors file or a workdir to evaluate, predict with or fine-tune from.",
        "output": "Where predictions go.",
        "coordinator": "For several processes: process 0's HOST:PORT, or 'auto' to detect a cluster.",
    }.items():
        flags.DEFINE_string(name, None, text, **own)
    flags.DEFINE_multi_string("input", [], "A photo or a folder to predict on.", **own)
    flags.DEFINE_integer("num_processes", None, "How many processes meet at --coordinator.", 1, **own)
    flags.DEFINE_integer("process_id", None, "This process's number, from 0.", 0, **own)
    flags.DEFINE_bool("profile", False, "Write a JAX trace of three training steps to the workdir.", **own)


def _parse(argv: list[str]) -> list[str]:
    named = flags.FlagValues()
    name = flags.DEFINE_string("config", None, "", flag_values=named)
    program, *rest = named(argv, known_only=True)
    if name.value:
        path, colon, variant = name.value.partition(":")
        # ml_collections wants the file before the keys that it overrides.
        rest.insert(0, f"--config={configs.find(path)}{colon}{variant}")
        _check_keys(rest[0].removeprefix("--config="), rest)
    elif not any(argument.startswith(("--help", "-h")) for argument in rest):
        raise UserError("Name a config, such as --config=configs/demo.py. --help lists the flags.")
    text = "A config file, as FILE.py or FILE.py:VARIANT. --config.KEY=VALUE changes one of its settings."
    config_flags.DEFINE_config_file("config", help_string=text, sys_argv=[program, *rest])
    flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS["config"])
    return app.parse_flags_with_usage([program, *rest])


def _check_keys(config_name: str, arguments: list[str]) -> None:
    try:
        keys = configs.flatten(config_flags.config_flags.ConfigFileFlagParser("config").parse(config_name))
    except (AttributeError, ImportError, KeyError, NameError, SyntaxError, TypeError, ValueError) as error:
        cause = str(error).strip().splitlines()[-1] if isinstance(error, TypeError | ValueError) else error
        raise UserError(f"The config {config_name} does not load: {cause}") from error
    for argument in arguments:
        flag, _, key = argument.partition("=")[0].partition(".")
        if flag.startswith("-") and flag.lstrip("-") in ("config", "noconfig") and key and key not in keys:
            same_name = [known for known in keys if known.endswith(f".{key.rpartition('.')[2]}")]
            close = same_name or difflib.get_close_matches(key, keys, n=1)
            advice = f"Did you mean {' or '.join(close)}?" if close else f"It has: {', '.join(keys)}."
            raise UserError(f"The config has no setting {key}. {advice}")


def _start(modes: Mapping[str, Mode], argv: list[str]) -> int | None:
    given = flags.FLAGS
    if len(argv) > 1:
        raise UserError(f"Unexpected argument {argv[1]!r}. Flags are written --name=value; see --help.")
    if given.mode != "predict" and (given.input or given.output):
        raise UserError("--input and --output are for --mode=predict.")
    if not given["verbosity"].present:
        logging.set_verbosity(logging.WARNING)
    path, _, variant = config_flags.get_config_filename(given["config"]).partition(":")
    options = Options(
        workdir=given.workdir or str(Path("runs", Path(path).stem + (f"-{variant}" if variant else ""))),
        manual_dir=given.manual_dir,
        data_dir=given.data_dir,
        weights=given.weights,
        inputs=tuple(given.input),
        output=given.output,
        profile=given.profile,
        overrides=config_flags.get_override_values(given["config"]),
    )
    cluster.join(given.coordinator, given.num_processes, given.process_id)
    compilation_cache.enable()
    try:
        return modes[given.mode](given.config, options)
    except (UserError, OSError):
        raise
    except Exception:
        if jax.process_count() == 1:
            raise
        # A normal exit would wait for the other processes, which may be dead or waiting for this one.
        traceback.print_exc()
        print("Error: this process or another one failed. Run the same command to resume.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(1)
