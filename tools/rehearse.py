"""Rehearse a Colab TPU runtime that has no chip: the real wheels, the real probe, lesson 00.

For each Python given, this builds an environment like Colab's (no TensorFlow, a newer libtpu,
jax), lets the set-up's own installer run, cuts the network, and runs the self-contained lesson 00.
The probe cannot succeed, and the lesson has to finish all the same.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import nbformat

from tools import colab

COLAB_PACKAGES = [
    *("ipywidgets==7.7.1", "ipython==7.34.0", "ipykernel==6.17.1", "keras==3.13.2", "numpy==2.1.*"),
    *(
        "matplotlib==3.10.*",
        "scipy",
        "scikit-learn",
        "jax==0.7.2",
        "libtpu==0.0.21.*",
        "setuptools",
    ),
    "nbclient",  # stands in for Colab's front end
]
_INSTALL = (
    "from tutorial_lib import _platform as p, _tpu_setup as s; s._install_for_tpu(p.detect())"
)
# The kernel talks over files, so not even loopback has to be up.
_RUN = """
import nbclient, nbformat, sys, traitlets.config
notebook = nbformat.read(sys.argv[1], 4)
config = traitlets.config.Config({"KernelManager": {"transport": "ipc"}})
nbclient.NotebookClient(notebook, timeout=900, config=config).execute()
nbformat.write(notebook, sys.argv[1])
"""
# Anyone but root needs a user namespace to leave the network.
OFFLINE = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-r", "-n"]


def rehearse(base_python: str, folder: Path) -> None:
    python = folder / "venv/bin/python"
    env = os.environ | {
        "COLAB_RELEASE_TAG": "rehearsal",
        "COLAB_TPU_1VM": "1",
        "TPU_SKIP_MDS_QUERY": "1",
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
    }
    subprocess.run([base_python, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *COLAB_PACKAGES], check=True)
    subprocess.run([python, "-c", _INSTALL], env=env, cwd=colab.ROOT, check=True)  # loads no libtpu

    colab.write_self_contained(folder)
    (lesson,) = folder.glob("00_*.ipynb")
    subprocess.run([*OFFLINE, python, "-c", _RUN, lesson], env=env, cwd=folder, check=True)
    outputs = [
        output for cell in nbformat.read(lesson, 4).cells for output in cell.get("outputs", [])
    ]
    printed = "".join(output.get("text", "") for output in outputs)
    packages = subprocess.check_output([python, "-m", "pip", "freeze"], text=True).split()
    print(printed, *(p for p in packages if p.startswith(("tensorflow", "libtpu", "ipywidgets"))))
    if "THE TPU IS NOT IN USE: the TPU probe" not in printed or "ipywidgets==7.7.1" not in packages:
        raise SystemExit("The lesson ended, but the notice is missing or ipywidgets was changed.")
    print(f"{base_python}: lesson 00 ran to its end on CPU replicas, under the notice.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="python3.12 and python3.13, say")
    for python in parser.parse_args().pythons:
        with tempfile.TemporaryDirectory() as folder:
            rehearse(python, Path(folder))


if __name__ == "__main__":
    main()
