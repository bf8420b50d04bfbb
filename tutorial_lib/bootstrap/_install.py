"""Installing into a folder of our own, so that a failed try leaves the platform as it was."""

import importlib.metadata
import json
import re
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tutorial_lib.bootstrap import _child
from tutorial_lib.runtime import _platform

_SECONDS = 900
# Mostly without versions, so pip adds those that are missing and leaves the rest alone.
_ALSO_NEEDED = "keras>=3.13 scipy scikit-learn pandas matplotlib pillow ipywidgets tqdm filelock"
# TensorFlow asks for these, and runs without them.
_NOT_NEEDED = ("libclang", "tensorboard")
PIP = [sys.executable, "-m", "pip"]


def overlay(name: str, wanted: list[str], advice: str) -> Path:
    """A folder to go first on the path, with `wanted` and whatever else is lacking. Made once."""
    # TensorFlow looks for its plug-ins only in folders of this name.
    folder = _child.home() / f"{name}-python3.{sys.version_info[1]}" / "site-packages"
    if folder.is_dir():
        return folder
    partial, downloads = folder.with_name("partial"), folder.with_name("downloads")
    shutil.rmtree(folder.parent, ignore_errors=True)  # what an interrupted install left
    partial.mkdir(parents=True)
    downloads.mkdir()

    def pip(*arguments: str) -> None:
        command = [*PIP, *arguments, "--disable-pip-version-check"]
        _child.run("pip", command, log=f"install-{name}", seconds=_SECONDS, advice=advice)

    if wanted:
        print(f"Installing {', '.join(wanted)}. This can take a few minutes.", flush=True)
        pip("download", "--no-deps", "--only-binary", ":all:", "--dest", str(downloads), *wanted)
    wheels, report = list(downloads.glob("*.whl")), downloads / "report.json"
    with ThreadPoolExecutor(1) as thread:
        unpacking = thread.submit(_unpack, wheels, partial)  # meanwhile, pip sees to the rest
        needs = [*_needs(wheels), *_ALSO_NEEDED.split(), *_pins()]
        if wheels:
            needs.append(_platform.NUMPY)
        pip("install", "--dry-run", "--report", str(report), *needs)
        if missing := [entry["metadata"] for entry in json.loads(report.read_bytes())["install"]]:
            print(f"Installing {len(missing)} package(s) that the platform lacks.", flush=True)
            exact = ("{name}=={version}".format(**metadata) for metadata in missing)
            pip("install", "--no-deps", "--no-compile", "--target", str(partial), *exact)
        unpacking.result()
    shutil.rmtree(downloads)
    return partial.rename(folder)


def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _unpack(wheels: list[Path], folder: Path) -> None:
    """pip would also write TensorFlow's 10,000 C++ headers, and compile every Python file."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = [n for n in archive.namelist() if not n.startswith("tensorflow/include/")]
            archive.extractall(folder, names)


def _needs(wheels: list[Path]) -> list[str]:
    """What these wheels need from elsewhere in order to run."""
    packages = list(importlib.metadata.distributions(path=[*map(str, wheels)]))
    skipped = {*_NOT_NEEDED, *(package.name for package in packages)}
    requirements = (requirement for package in packages for requirement in package.requires or [])
    return [r for r in requirements if re.split(r"[^\w.-]", r)[0] not in skipped]


def _pins() -> list[str]:
    """A new ipywidgets breaks Colab's widgets, and a kernel cannot swap what it has imported."""
    loaded = {"numpy": "numpy", "protobuf": "google.protobuf", "ml_dtypes": "ml_dtypes"}
    keep = ["ipywidgets", *(name for name, module in loaded.items() if module in sys.modules)]
    return [f"{name}=={version(name)}" for name in keep if version(name)]
