import importlib.metadata
import linecache
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import jupytext
import keras
import numpy as np
import pytest
from packaging.version import Version

from tutorial_lib.config import Config

ROOT = Path(__file__).parent.parent
LESSONS = sorted((ROOT / "notebooks").glob("[0-9][0-9]_*.py"))
SMALL = Config(
    global_batch_size=16, width=8, depth=1, critic_steps=2, learning_rate=0.01, log_every=5
)
VECTORS = np.random.default_rng(0).normal([1, -2, 0.5], 1, size=(200, 3))
IMAGES = np.random.default_rng(0).uniform(-1, 1, size=(60, 9, 6, 2))
ENV = os.environ | {"PYTHONPATH": str(ROOT)}
_JAX = Version(importlib.metadata.version("jax"))
needs_the_plug_in = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or Version("0.10") > _JAX,
    reason="OpenXLA's CPU plug-in, xla-cpu-pjrt, needs Linux on x86-64 and a recent JAX",
)


def flat_weights(model):
    return np.concatenate([np.ravel(w) for w in model.weights])


def dense(kernel, bias=None):
    """A function that builds x @ kernel + bias."""

    def build():
        rows, columns = np.shape(kernel)
        model = keras.Sequential(
            [keras.Input((rows,)), keras.layers.Dense(columns, use_bias=bias is not None)]
        )
        model.set_weights([np.float32(w) for w in (kernel, bias) if w is not None])
        return model

    return build


def solutions(lesson):
    prose = "\n".join(cell.source for cell in jupytext.read(lesson).cells)
    return re.findall(r"<summary>Solution</summary>\s*```python\n(.*?)```", prose, re.S)


def run_cells(*cells):
    """A reader's names after these cells."""
    first = "import keras, numpy as np, tensorflow as tf\nfrom tutorial_lib import exercises"
    names = {"__name__": "__main__"}
    for cell in (first, *cells):
        file = f"cell-{hash(cell)}.py"
        linecache.cache[file] = len(cell), None, f"{cell}\n".splitlines(True), file
        exec(compile(cell, file, "exec"), names)
    return names


def python(*arguments, env=ENV, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=900, **options)
