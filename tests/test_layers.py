"""Imports point one way: teaching may use tools, tools may use the core."""

import ast

import pytest

from tests.helpers import ROOT, python

TEACHING = {"bootstrap", "faults", "exercises", "plots", "widgets", "source", "__main__"}
TOOLS = {"diagnostics", "quality", "audit", "validation", "report"}
MODULES = sorted((ROOT / "tutorial_lib").rglob("*.py"))


def top_name(path):
    return path.relative_to(ROOT / "tutorial_lib").parts[0].removesuffix(".py")


def imported(path):
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {name.removeprefix("tutorial_lib.").split(".")[0] for name in names}


@pytest.mark.parametrize(
    "path", [p for p in MODULES if top_name(p) not in TEACHING], ids=lambda p: p.stem
)
def test_imports_point_towards_the_core(path):
    banned = (
        TEACHING
        if top_name(path) in TOOLS
        else TEACHING | TOOLS | {"matplotlib", "IPython", "ipywidgets"}
    )
    assert not imported(path) & banned


def test_the_package_and_the_set_up_import_no_tensorflow():
    code = "import sys, tutorial_lib.bootstrap as b; b.setup(); print('tensorflow' in sys.modules)"
    assert python("-c", code).stdout.endswith("False\n")
