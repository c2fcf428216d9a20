"""On a CPU, XLA orders the exchanges between devices only at a program's top level."""

import re

import pytest

from tests import commands
from tests.detection import shapes
from tests.localizer import tiny_backbone

COLLECTIVE = re.compile(r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)\(.*")


def resnet(folder):
    return "msed_jax.main", "--config=configs/demo.py:smoke", "--config.compute.remat"


def adapted(folder):
    backbone = tiny_backbone.write(folder / "model.safetensors")
    return (
        "msed_jax.main",
        "--config=configs/localizer.py:adapted_smoke",
        f"--config.backbone_file={backbone}",
    )


def faster_rcnn(folder):
    shapes.write(folder, "train2017", 9)
    return "detection.main", "--config=configs/faster_rcnn.py:smoke", f"--manual_dir={folder}"


def collectives(program):
    """Those of the entry computation, and those of calls and loops."""
    nested, _, entry = program.partition("\nENTRY ")
    entry, _, rest = entry.partition("\n}\n")
    return [[found[0] for found in COLLECTIVE.finditer(part)] for part in (entry, nested + rest)]


@pytest.mark.slow
@pytest.mark.parametrize("command", [resnet, adapted, faster_rcnn])
def test_a_step_on_two_devices_nests_no_collective(tmp_path, command):
    dumping = {
        "XLA_FLAGS": f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text --xla_dump_hlo_module_re=jit_step",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    flags = f"--workdir={tmp_path / 'run'}", "--config.train.stop_after=1"
    commands.run(*command(tmp_path), *flags, devices=2, env=dumping)
    [program] = tmp_path.glob("*jit_step*after_optimizations.txt")
    top_level, nested = collectives(program.read_text())
    assert top_level and not nested
