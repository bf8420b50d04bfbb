"""How the lessons are run under nbval."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import nbformat
import pytest

from tutorial_lib.data import _fashion


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    """Lessons never download, and never resume or disturb a reader's run."""
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TUTORIAL_RUNS=empty):
        if not _fashion.find(_fashion._DEBIAN, "images"):
            os.environ.setdefault("FASHION_MNIST_DIR", empty)  # lesson 07 then uses the digits
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """A lesson's kernel takes its worker's share of the cores; competing for all is slower.

    Other tests keep every thread, so that a race between ops can still show.
    """
    if item.path.suffix != ".ipynb":
        return (yield)  # putting the environment back would undo a fixture's changes to it
    share = max(1, (os.cpu_count() or 1) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    with mock.patch.dict(os.environ, TF_NUM_INTEROP_THREADS=str(share)):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """nbval never touches a widget, so each lesson gets one more cell that works its controls."""
    last_cells = {item.path: item for item in items if item.path.suffix == ".ipynb"}
    for last in last_cells.values():
        code = (Path(__file__).parent / "tests" / "panel_extremes.py").read_text()
        cell = nbformat.v4.new_code_cell(code + "\ntry_every_panel(globals())")
        number = last.cell_num + 1
        extra = type(last).from_parent(
            last.parent,
            name="panels",
            cell_num=number,
            cell=cell,
            options={"check": False, "check_exception": False, "skip": False},
        )
        items.insert(items.index(last) + 1, extra)
