"""Imports point one way, counting those inside functions and those made only for type checks."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import ptmpi

ROOT = Path(ptmpi.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in MODULES else node.module


def graph():
    return {name: set(imported_by(path.read_text("utf-8"))) & MODULES.keys() for name, path in MODULES.items()}


def test_no_modules_import_each_other_in_a_circle():
    imports = graph()
    TopologicalSorter(imports).prepare()
    imports["ptmpi.analysis.summary"] |= set(imported_by("def late():\n    from ptmpi.analysis import result"))
    with pytest.raises(CycleError):
        TopologicalSorter(imports).prepare()


@pytest.mark.parametrize(
    ("room", "allowed"),
    [("estimators", set()), ("transforms", {"model"}), ("model", {"errors", "job"})],
)
def test_the_lowest_rooms_import_only_what_lies_below_them(room, allowed):
    imports = (each for name, found in graph().items() if name.split(".")[1:2] == [room] for each in found)
    assert {name.split(".")[1] for name in imports} - {room} <= allowed


def test_starting_a_command_loads_none_of_the_slow_parts_of_scipy():
    code = "import sys, ptmpi.cli.jobs, ptmpi.sampling; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60).stdout
    assert not {"scipy.linalg", "scipy.optimize", "scipy.special", "scipy.stats"} & set(loaded.split())
