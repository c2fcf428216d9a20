import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
DEPENDENCIES = [Requirement(text) for text in PYPROJECT["project"]["dependencies"]]
PINS = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]


def imported_names():
    for path in (path for folder in (*PACKAGES, "configs") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_third_party_import_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in DEPENDENCIES}
    provided = {
        module
        for module, distributions in metadata.packages_distributions().items()
        if declared.intersection(map(canonicalize_name, distributions))
    }
    assert set(imported_names()) - provided - sys.stdlib_module_names - set(PACKAGES) == set()


def test_pins_are_plain_versions():
    assert [line for line in PINS if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/@]+)?", line)] == []


def test_pins_cover_what_pyproject_asks_for():
    versions = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, PINS)}
    extras = [Requirement(t) for ts in PYPROJECT["project"]["optional-dependencies"].values() for t in ts]
    for requirement in (*DEPENDENCIES, *extras):
        version = versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"Run `make pins` for {requirement}."


def test_the_docker_build_gets_every_package():
    assert {f"!{package}" for package in PACKAGES} <= set((ROOT / ".dockerignore").read_text().splitlines())
