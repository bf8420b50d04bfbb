"""The package as it is installed, away from the checkout."""

import os
import shutil
import subprocess

import nbformat
import pytest

from tests.helpers import LESSONS, ROOT, python
from tools import notebooks
from tutorial_lib.__main__ import main


def test_lessons_never_overwrites_a_readers_edits(tmp_path, capsys):
    mine = tmp_path / LESSONS[0].with_suffix(".ipynb").name
    mine.write_text("my notes")
    assert main(["lessons", str(tmp_path)]) == 0
    assert mine.read_text() == "my notes" and "Kept your" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.ipynb"))) == len(LESSONS)
    assert main(["lessons", str(mine)]) == 1


def from_git(folder):
    clutter = shutil.ignore_patterns(".*", "build", "runs", "__pycache__")
    repository = shutil.copytree(ROOT, folder / "repository", ignore=clutter)
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "a"],
    ):
        subprocess.run(["git", *command], cwd=repository, check=True)
    return f"git+{repository.as_uri()}"


def from_wheel(folder):
    assert python("-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT).returncode == 0
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_writes_lessons_and_trains(tmp_path, source, monkeypatch):
    site = tmp_path / "site"
    assert (
        python("-m", "pip", "install", "--no-deps", "--target", site, source(tmp_path)).returncode
        == 0
    )
    monkeypatch.setenv("PYTHONPATH", str(site))

    def run(*arguments):
        done = python(*arguments, cwd=tmp_path, env=os.environ)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", "import tutorial_lib; print(tutorial_lib.__file__)").startswith(str(site))
    run("-m", "tutorial_lib", "lessons", "course")
    flags = ["--data", "digits", "--steps", 2, "--replicas", 1, "--out", "run"]
    run("-m", "tutorial_lib", "train", *flags)
    written = sorted((tmp_path / "course").iterdir())
    assert [path.stem for path in written] == [lesson.stem for lesson in LESSONS]
    if source is from_wheel:  # pip builds the same wheel from git, so once is enough
        assert "No check failed" in run("-m", "tutorial_lib", "validate")
        notebooks.execute(nbformat.read(written[1], 4), tmp_path / "course")
