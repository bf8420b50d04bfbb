"""The versions that the project names agree with each other, and with each platform's."""

import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT
from tools import platforms
from tutorial_lib.runtime import _platform

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def test_the_set_up_names_the_versions_that_pyproject_does():
    assert _platform.requirement("tensorflow", _platform.TENSORFLOW) in PROJECT["dependencies"]
    assert _platform.NUMPY in PROJECT["dependencies"]
    for extra in ("jax", "lessons", "test"):
        assert _platform.requirement("jax", _platform.JAX) in EXTRAS[extra]
    assert any(needed.startswith(f"{platforms.PLUG_IN};") for needed in EXTRAS["test"])


@pytest.mark.parametrize("platform", platforms.PLATFORMS.values(), ids=lambda each: each.name)
def test_each_platform_has_versions_that_the_project_allows(platform):
    plain = _platform.PLAIN_TENSORFLOW.partition("==")[2]
    tensorflow = platform.version("tensorflow") or platform.version("tensorflow-cpu") or plain
    assert platform.version("jax")
    for needed in map(Requirement, PROJECT["dependencies"] + EXTRAS["jax"]):
        version = tensorflow if needed.name == "tensorflow" else platform.version(needed.name)
        assert not version or version.replace("*", "0") in needed.specifier, needed


@pytest.mark.parametrize(
    ("python", "name", "tensorflow"),
    [((3, 11), "colab-tpu-2026-07", "2.19.1"), ((3, 13), "colab-tpu", "2.20.0")],
)
def test_the_makefiles_environments_follow_the_list(python, name, tensorflow):
    platform = platforms.PLATFORMS[name]
    jax = f"jax=={platform.version('jax')}"
    assert {jax, f"tensorflow=={tensorflow}"} <= set(platforms.for_tests(python))
    assert platforms.for_the_compiler(python) == [jax, f"libtpu=={platform.libtpu}"]


def make_with(folder, pythons, *arguments):
    """Run make with only these Pythons on the path. Each says that it has its given version."""
    for name, version in pythons.items():
        code = f"import sys; sys.version_info = {version}; exec(sys.argv[2])"
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -c "{code}" "$@"\n')
        (folder / name).chmod(0o755)
    (folder / "pyproject.toml").touch()
    command = [shutil.which("make"), "-f", ROOT / "Makefile", *arguments, ".venv/ready"]
    env = {"PATH": str(folder)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(("default", "chosen"), [((3, 14), "python3.12"), ((3, 11), "python3")])
def test_make_picks_a_python_that_will_do(tmp_path, default, chosen):
    done = make_with(tmp_path, {"python3": default, "python3.12": (3, 12)}, "--dry-run")
    assert f"\n{chosen} -m venv .venv\n" in done.stdout


def test_with_no_such_python_make_says_how_to_get_one(tmp_path):
    done = make_with(tmp_path, {"python3": (3, 14)})
    assert done.returncode and "uv python install 3.13" in done.stderr
