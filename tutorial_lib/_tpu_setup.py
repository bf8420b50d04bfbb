"""Getting a TPU ready before TensorFlow is imported. Whatever can crash runs in a child process."""

import dataclasses
import functools
import importlib.metadata
import importlib.util
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from tutorial_lib import _platform

PROBE_SECONDS = 120
_PIP_SECONDS = 900
_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu")  # they all write one folder
# Named without versions, so pip adds those that are missing and leaves the rest alone.
_ALSO_NEEDED = ("scipy", "scikit-learn", "matplotlib", "pillow", "ipywidgets", "tqdm", "filelock")

# TensorFlow imports jax if it can, and jax changes libtpu's settings.
_IMPORT = "import sys; sys.modules['jax'] = None; import tensorflow as tf\n"
_CPU_PROBE = _IMPORT + "with tf.device('CPU:0'): assert tf.add(1, 1).numpy() == 2"
_TPU_PROBE = (
    _IMPORT
    + """
resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
tf.tpu.experimental.initialize_tpu_system(resolver)
strategy = tf.distribute.TPUStrategy(resolver)

def one():
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.constant(1.0))

@tf.function
def count():
    return strategy.reduce("MEAN", strategy.run(one), None)

print(f"replicas={round(float(count()))}")
"""
)


@dataclasses.dataclass(frozen=True)
class Outcome:
    platform: _platform.Platform
    tpu_replicas: int = 0
    problem: str = ""  # why an attached TPU is not in use

    def notice(self) -> str:
        host = self.platform.host
        if self.tpu_replicas == 1:
            return (
                f"{host}: the TPU works, and has one replica. Training runs use it. One replica "
                "shows no scaling mistake, so replica counts are compared on logical CPUs."
            )
        if self.tpu_replicas:
            return (
                f"{host}: the TPU works, and has {self.tpu_replicas} replicas. Training runs use "
                "it, and replica counts are compared on logical CPUs."
            )
        if self.problem:
            return f"THE TPU IS NOT IN USE: {self.problem}.\nWhat to do: {self.advice()}"
        where = "" if host == "laptop" else f" to this {host} runtime"
        return f"No TPU is attached{where}. Replica counts are compared on logical CPUs."

    def advice(self) -> str:
        if not self.platform.tpu:
            return "choose a TPU runtime in Colab or Kaggle, or use a TPU VM."
        if self.platform.host == "Colab":
            return (
                "in Runtime > Change runtime type, choose runtime version 2026.07, then run again. "
                "If you are on it already, restart the session, or use a GPU runtime."
            )
        if self.platform.host == "Kaggle":
            return "turn on Internet in the notebook's settings, restart the session and run again."
        if (pair := _platform.pair()) is None:
            return "make an environment with Python 3.11, 3.12 or 3.13, and run again there."
        commands = _pip("uninstall", "-y", *_TENSORFLOWS), _pip("install", *_requirements(pair))
        return (
            "stop any other process that holds the TPU, run this, and restart Python:\n  "
            + " && ".join(map(shlex.join, commands))
        )


class _NoJax:
    """Makes `import jax` fail. The shorter sys.modules["jax"] = None would break SciPy."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "jax":
            raise ModuleNotFoundError("jax is kept from loading, so that TensorFlow has the TPU")


class _Failure(Exception):
    """A stage failed. The message finishes the sentence 'The TPU is not in use: ...'."""


@functools.cache  # a second probe would find the chip held by this very process
def prepare() -> Outcome:
    """Leave this process ready to import TensorFlow: for the TPU if it works, else for the CPU."""
    platform = _platform.detect()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if not platform.tpu:
        return Outcome(platform)
    imported = "tensorflow" in sys.modules
    try:
        if imported:
            raise _Failure("TensorFlow was imported before the set-up, which has to come first")
        sys.meta_path.insert(0, _NoJax())
        _install_for_tpu(platform)
        variables = _tpu_variables()
        output = _child(
            "the TPU probe",
            [sys.executable, "-c", _TPU_PROBE],
            PROBE_SECONDS,
            os.environ | variables,
        )
    except _Failure as failure:
        outcome = Outcome(platform, problem=str(failure))
        if not imported:
            _fall_back(outcome)
        os.environ["TUTORIAL_TPU_PROBLEM"] = outcome.problem  # read by best_strategy()
        return outcome
    os.environ.update(variables)
    os.environ.pop("TUTORIAL_TPU_PROBLEM", None)
    return Outcome(platform, int(re.findall(r"replicas=(\d+)", output)[-1]))


def _install_for_tpu(platform: _platform.Platform) -> None:
    pair = _platform.pair()
    if pair is None:
        raise _Failure("there is no tensorflow-tpu for Python {}.{}".format(*sys.version_info))
    present = _version("tensorflow-tpu"), _version("libtpu")
    if not platform.disposable:
        if not all(present):
            raise _Failure("tensorflow-tpu and libtpu are not both installed")
    elif present != pair:
        print(
            f"Installing tensorflow-tpu {pair[0]} and libtpu {pair[1]}. This takes a few minutes.",
            flush=True,
        )
        _replace_tensorflow(_requirements(pair))


def _fall_back(outcome: Outcome) -> None:
    """Make sure that importing TensorFlow for the CPU will not kill this process."""
    for name in (
        "PJRT_DEVICE",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH",
    ):
        os.environ.pop(name, None)
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # else libtpu may wait for a metadata server
    probe = functools.partial(
        _child, "TensorFlow on the CPU", [sys.executable, "-c", _CPU_PROBE], PROBE_SECONDS
    )
    try:
        try:
            probe()
        except _Failure:
            if not outcome.platform.disposable:
                raise
            print("Installing TensorFlow for the CPU instead.", flush=True)
            _replace_tensorflow(["tensorflow-cpu>=2.19,<2.23", "keras>=3.13"])
            probe()
    except _Failure as failure:
        raise RuntimeError(f"{outcome.notice()}\nThe CPU cannot stand in: {failure}.") from None


def _replace_tensorflow(requirements: list[str]) -> None:
    # A new ipywidgets breaks Colab's widgets, and a new NumPy breaks a kernel that has the old.
    keep = ["ipywidgets", *(["numpy"] if "numpy" in sys.modules else [])]
    pins = [f"{name}=={_version(name)}" for name in keep if _version(name)]
    install = _pip("install", "--quiet", *requirements, *_ALSO_NEEDED, *pins)
    # Find out that the new one can be had before removing the one that works.
    _child("pip", [*install, "--dry-run"], _PIP_SECONDS)
    if old := [name for name in _TENSORFLOWS if _version(name)]:
        _child("pip", _pip("uninstall", "--quiet", "-y", *old), _PIP_SECONDS)
    _child("pip", install, _PIP_SECONDS)
    importlib.invalidate_caches()


def _requirements(pair: tuple[str, str]) -> list[str]:
    return [f"tensorflow-tpu=={pair[0]}", f"libtpu=={pair[1]}", "keras>=3.13"]


def _tpu_variables() -> dict[str, str]:
    """The settings that Keras's own TPU tests use."""
    package = importlib.util.find_spec("libtpu")  # finds it without loading it
    if package is None or package.origin is None:
        raise _Failure("libtpu is installed but cannot be found")
    flags = os.environ.get("TF_XLA_FLAGS", "")
    return {
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(Path(package.origin).with_name("libtpu.so")),
        "TF_XLA_FLAGS": f"{flags} --tf_mlir_enable_mlir_bridge=true".strip(),
    }


def _pip(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "pip", *arguments]


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _child(what: str, command: list[str], seconds: float, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            env=env,
            timeout=seconds,
            capture_output=True,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        raise _Failure(f"{what} gave no answer in {seconds:g} seconds") from None
    if done.returncode < 0:
        raise _Failure(f"{what} crashed ({signal.Signals(-done.returncode).name})")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        errors = [line for line in lines if re.match(r"[\w.]*(Error|ERROR)\b", line)]
        # TensorFlow's "Graph execution error:" keeps its reason for the last line.
        reason = errors[-1] if errors and not errors[-1].endswith(":") else lines[-1]
        raise _Failure(f"{what} failed ({reason.strip()[:300]})")
    return done.stdout
