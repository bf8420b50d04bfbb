"""The files of lesson 04's program that the reader is given. They are cut from `standalone`."""

import inspect

from tutorial_lib import standalone

_GIVEN = '''"""The settings, the networks and the random draws."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

'''
_TRAINING = '''"""The strategy, the checkpoints, and the run that joins your four files."""

import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from given import CPU_REPLICAS, GLOBAL_BATCH_SIZE, GP_WEIGHT, LATENT_DIM, make_network
from logs import with_metrics
from loop import make_batches, make_loop
from step import make_step
'''
_MAIN = '''"""Run `python main.py`. It learns the 8 × 8 digits in ./run, and resumes."""

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

# The CPU can be split only before the first tensor, so do it before your files are imported.
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 8)

from training import make_strategy, train

images = (load_digits().images[..., None] / 8 - 1).astype(np.float32)
train(make_strategy(), images, "run", steps=6000)
'''


def files() -> dict[str, str]:
    lines = inspect.getsource(standalone).splitlines(keepends=True)
    constants = "".join(line for line in lines if line.partition(" = ")[0].isidentifier())
    training = (
        "make_strategy",
        "plain_name",
        "is_whole",
        "restore_newest",
        "resume",
        "check_data",
        "train",
        "train_alone",
    )
    return {
        "given.py": _GIVEN + constants + _functions("make_network", "draw"),
        "training.py": _TRAINING + _functions(*training),
        "main.py": _MAIN,
    }


def _functions(*names: str) -> str:
    return "".join(f"\n\n{inspect.getsource(getattr(standalone, name))}" for name in names)
