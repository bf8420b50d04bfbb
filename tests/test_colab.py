import shutil

import jupytext
import nbformat
import pytest

from tests.helpers import LESSONS, ROOT, python
from tools import colab


def run_bare(code, folder):
    """Run in a Python that has no packages at all, as if tutorial_lib had never been installed."""
    (folder / "cell.py").write_text(code, encoding="utf-8")
    return python("-I", "-S", "cell.py", cwd=folder)


def set_up_cell(notebook):
    return next(cell.source for cell in notebook.cells if "setup" in cell.metadata.get("tags", []))


def test_a_notebook_with_no_library_says_what_to_do(tmp_path):
    cell = set_up_cell(jupytext.read(LESSONS[0]))
    cell = "\n".join(
        'LIBRARY = ""' if line.startswith("LIBRARY") else line for line in cell.splitlines()
    )
    error = run_bare(cell, tmp_path).stderr.splitlines()[-1]
    assert "`make colab`" in error and "`make colab REPO=owner/name`" in error


def test_each_self_contained_notebook_carries_the_whole_library(tmp_path):
    colab.write_self_contained(tmp_path)
    notebooks = [nbformat.read(path, 4) for path in sorted(tmp_path.glob("*.ipynb"))]
    assert len(notebooks) == len(LESSONS)
    for notebook in notebooks:
        nbformat.validate(notebook)
        assert notebook.metadata.accelerator == "TPU"
        assert notebook.cells[1].source == notebooks[0].cells[1].source
    unpack = notebooks[0].cells[1].source
    listing = "import pathlib, tutorial_lib.bootstrap\n"
    listing += "print(len(list(pathlib.Path(tutorial_lib.__path__[0]).rglob('*.py'))))"
    done = run_bare(f"{unpack}\n{unpack}\n{listing}", tmp_path)
    assert int(done.stdout) == len(list((ROOT / "tutorial_lib").rglob("*.py")))


def test_an_address_is_written_once_and_the_pairs_stay_equal(tmp_path):
    shutil.copytree(
        ROOT / "notebooks", tmp_path / "notebooks", ignore=shutil.ignore_patterns("runs")
    )
    shutil.copy(ROOT / "README.md", tmp_path)
    colab.write_address("first/place", "main", tmp_path)
    colab.write_address("owner/name", "main", tmp_path)
    for twin in (tmp_path / "notebooks").glob("*.py"):
        notebook = nbformat.read(twin.with_suffix(".ipynb"), 4)
        assert [c.source for c in jupytext.read(twin).cells] == [c.source for c in notebook.cells]
        assert 'LIBRARY = "git+https://github.com/owner/name@main"' in set_up_cell(notebook)
        assert (
            notebook.cells[0].source.count(f"owner/name/blob/main/notebooks/{twin.stem}.ipynb") == 1
        )
        assert "first/place" not in twin.read_text(encoding="utf-8")
    assert (tmp_path / "README.md").read_text(encoding="utf-8").count("colab-badge.svg") == 1


@pytest.mark.parametrize(
    "repo", ["name", "https://github.com/owner/name", 'a/b"; import os', "a/b.git"]
)
def test_a_bad_address_is_refused_before_anything_is_written(tmp_path, repo):
    with pytest.raises(SystemExit, match="REPO=owner/name"):
        colab.write_address(repo, "main", tmp_path)
