"""Strategies: logical CPU replicas for comparisons, and the best device present for training.

TensorFlow loads when the first one is made, so that the set-up can leave its choice here first.
"""

import dataclasses
import functools
import numbers
from typing import TYPE_CHECKING, Any

from tutorial_lib.runtime import _platform

if TYPE_CHECKING:
    from tensorflow.distribute import Strategy

__all__ = ["best_strategy", "cpu_strategy", "xla_strategy"]

_MAX_CPU_REPLICAS = 8


@dataclasses.dataclass(frozen=True)
class _Choice:
    """The route that `bootstrap.setup` took. A process can hold its TPU in only one way."""

    route: str = "auto"  # or tensorflow, jax, cpu
    tpu_replicas: int = 0  # that passed the probe
    why: str = ""  # this route; or, if an attached TPU is not in use, why not


_choice = _Choice()


def cpu_strategy(replicas: int) -> "Strategy":
    """A strategy over 1 to 8 logical CPUs. They share the machine's cores, so none is faster."""
    from tutorial_lib.runtime import _tensorflow

    _require_count(replicas, _MAX_CPU_REPLICAS)
    present = _tensorflow.split_cpu(_MAX_CPU_REPLICAS)
    if present < replicas:
        raise RuntimeError(
            f"TensorFlow is already initialised with {present} CPU device(s), and {replicas} are "
            "needed. Restart the kernel or process, and call cpu_strategy() before anything "
            "makes a tensor or a model."
        )
    return _tensorflow.mirrored(tuple(f"CPU:{i}" for i in range(replicas)))


def xla_strategy(replicas: int) -> "Strategy":
    """A strategy whose programs TensorFlow writes and JAX's runtime runs.

    It uses the TPU's cores if JAX has a TPU, and otherwise up to eight of XLA's CPU devices.
    """
    kind, cores = _xla_devices()
    _require_count(replicas, len(cores), f"JAX has {len(cores)} {kind} device(s), so ")
    return _on_cores(kind, tuple(cores[:replicas]))


def best_strategy(*, require_tpu: bool = False) -> "Strategy":
    """The TPU by the set-up's route, else the GPUs, else two CPU replicas. Says which, and why."""
    from tutorial_lib.runtime import _tensorflow

    cpus = _tensorflow.split_cpu(_MAX_CPU_REPLICAS)  # it cannot be done once a device has started
    why = "TensorFlow sees no TPU"
    if _choice.route == "jax":
        kind, cores = _xla_devices()
        if kind == "TPU":
            strategy = xla_strategy(len(cores))
            print(f"Using the TPU: {len(cores)} replica(s), by way of {strategy}.")
            return strategy
        why = "JAX sees no TPU"
    elif _choice.route == "cpu":
        why = f"the TPU is not in use ({_choice.why})" if _platform.detect().tpu else _choice.why
    elif _tensorflow.sees_a_tpu():
        strategy = _tensorflow.tpu()
        print(f"Using the TPU: {strategy.num_replicas_in_sync} replica(s).")
        return strategy
    elif _platform.detect().tpu:
        why += ", though one is attached; call bootstrap.setup() first"
    if require_tpu:
        raise RuntimeError(
            f"A TPU is required, but {why}. Choose a TPU runtime and run a lesson's set-up cell "
            "first, or drop the requirement."
        )
    if _choice.route == "jax":
        print(f"Using one XLA CPU device, by way of JAX's runtime: {why}.")
        return xla_strategy(1)
    if _choice.route != "cpu":
        if gpus := _tensorflow.gpus():
            print(f"Using {len(gpus)} GPU(s): {why}.")
            return _tensorflow.mirrored(gpus)
        why += ", and there is no GPU"
    print(f"Using {min(cpus, 2)} logical CPU replica(s): {why}.")
    return cpu_strategy(min(cpus, 2))


def _require_count(replicas: Any, most: int, reason: str = "") -> None:
    if not isinstance(replicas, numbers.Integral) or not 1 <= int(replicas) <= most:
        raise ValueError(
            f"replicas={replicas!r} is not allowed; {reason}use a whole number from 1 to {most}."
        )


def _xla_devices() -> tuple[str, list[Any]]:
    from tutorial_lib.runtime import _tensorflow

    _tensorflow.split_cpu(_MAX_CPU_REPLICAS)  # so that cpu_strategy still works afterwards
    try:
        from tutorial_lib.runtime import _jax, _xla_strategy  # noqa: F401
    except ImportError as error:
        jax = _platform.requirement("jax", _platform.JAX)
        tensorflow = _platform.requirement("tensorflow", _platform.TENSORFLOW)
        raise RuntimeError(
            f'xla_strategy is unavailable ({error}). Run  pip install "{jax}" "{tensorflow}"  '
            "and restart Python, or use cpu_strategy."
        ) from error
    return _jax.devices(_MAX_CPU_REPLICAS)


@functools.cache  # so that a model built in one call's scope fits the next call's strategy
def _on_cores(kind: str, cores: tuple[Any, ...]) -> "Strategy":
    from tutorial_lib.runtime._xla_strategy import XlaStrategy

    return XlaStrategy(kind, cores)
