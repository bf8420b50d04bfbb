"""Compile both routes' programs with the real TPU compiler. Nothing is run on a TPU.

Use `make tpu-compile`. TensorFlow writes the programs here; a second Python, which has Colab's jax
and libtpu, compiles them with no network.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from tools.committed_lesson import OFFLINE
from tutorial_lib.bootstrap import quiet

with quiet():
    import numpy as np
    import tensorflow as tf

    from tools import tpu_lower
    from tutorial_lib import steps
    from tutorial_lib.runtime import _jax, xla_strategy
    from tutorial_lib.training import Trainer

# Valid StableHLO that only a CPU can run. The TPU compiler itself has to refuse it.
COMPILER_CONTROL = """
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = stablehlo.custom_call @lapack_sgeev(%x) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
"""


def chosen_cases(everything: bool) -> list[tuple[Any, ...]]:
    """By default each constraint and each optimizer at least once, for both networks and sizes."""
    pairs = {
        ("two_sided", "adam"),
        ("clip", "adam"),
        ("one_sided", "sgd"),
        ("zero_centred", "rmsprop"),
    }
    cases: list[tuple[Any, ...]] = [c for c in tpu_lower.cases() if everything or c[2:] in pairs]
    return [*cases, *(("image", n, "two_sided", "adam", "mixed_bfloat16") for n in (1, 8))]


def xla_programs(
    networks: str, cores: int, constraint: str, optimizer: str, precision: str = "float32"
) -> dict[str, bytes]:
    """What xla_strategy would hand to JAX. In place of a launch, the CPU runs each once."""
    config, shape = tpu_lower.NETWORKS[networks]
    config = config.replace(constraint=constraint, optimizer=optimizer, precision=precision)
    data = np.zeros((60_000, *shape), np.float32)  # it stays on the device, so its size matters
    data[::2] = -1
    with mock.patch.object(_jax, "load", wraps=_jax.load) as load:
        trainer = Trainer(xla_strategy(cores), config, data)
        trainer.run(1, progress=False)
        trainer.sample(1)
    written = [call.args[0] for call in load.call_args_list]
    return dict(zip(("loop", "monitor", "samples"), written, strict=True))


def control_step(gan: steps.GAN, real: tf.Tensor, noise: tf.Tensor, mix: tf.Tensor) -> Any:
    """Runs on a CPU and traces under TPUStrategy, but no TPU has the op for eigenvalues."""
    eigenvalues = tf.linalg.eigvals(tf.matmul(real, real, transpose_a=True))
    return steps.critic_step(gan, real * tf.math.real(eigenvalues), noise, mix)


def check_bridge_control() -> None:
    trainer = tpu_lower.described_trainer("toy", 8, "two_sided", "adam", critic_step=control_step)
    try:
        tpu_lower.replica_programs(trainer)
    except tf.errors.OpError as error:
        if "'tf.Eig' op isn't compilable" not in error.message:
            raise
        print("control: a step with tf.linalg.eigvals is refused by the TPU bridge.", flush=True)
    else:
        raise SystemExit("The control step was accepted, so a pass here would mean nothing.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has jax and libtpu")
    parser.add_argument("--all", action="store_true", help="every constraint with every optimizer")
    options = parser.parse_args()

    xla_strategy(8)  # before TensorFlow starts
    jobs: dict[str, dict[str, Any]] = {}  # by program text: many cases share a generator's
    for case in chosen_cases(options.all):
        networks, cores, *rest = case
        for role, program in tpu_lower.replica_programs(tpu_lower.described_trainer(*case)).items():
            name = " ".join(["TPUStrategy", networks, role, *rest])
            jobs.setdefault(tpu_lower.to_stablehlo(program), {"name": name, "cores": cores})
        for role, hlo in xla_programs(*case).items():
            name = " ".join(["JAX", networks, role, *rest])
            jobs[hlo.hex()] = {"name": name, "cores": cores, "hlo": True}
    for cores in (1, 8):
        job = {"name": "standalone.py's step", "cores": cores, "hlo": True}
        jobs[tpu_lower.standalone_hlo(cores).hex()] = job
    jobs[COMPILER_CONTROL] = {"name": "control: a call to LAPACK", "cores": 1, "must_fail": True}
    check_bridge_control()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jobs.json")
        path.write_text(json.dumps([job | {"program": text} for text, job in jobs.items()]))
        compiler = Path(__file__).with_name("tpu_compiler.py")
        env = os.environ | {"TPU_SKIP_MDS_QUERY": "1"}
        raise SystemExit(
            subprocess.run([*OFFLINE, options.python, compiler, path], env=env).returncode
        )


if __name__ == "__main__":
    main()
