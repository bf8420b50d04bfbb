"""Strategies: logical CPU replicas for comparisons, and the best device present for training."""

import contextlib
import functools
import numbers
import os

import tensorflow as tf

__all__ = ["best_strategy", "cpu_strategy"]

_MAX_CPU_REPLICAS = 8


def cpu_strategy(replicas: int) -> tf.distribute.Strategy:
    """A strategy over 1 to 8 logical CPUs. They share the machine's cores, so none is faster."""
    if not isinstance(replicas, numbers.Integral) or not 1 <= replicas <= _MAX_CPU_REPLICAS:
        raise ValueError(f"replicas={replicas!r} is not allowed; use a whole number from 1 to 8.")
    present = _split_cpu()
    if present < replicas:
        raise RuntimeError(
            f"TensorFlow is already initialised with {present} CPU device(s), and {replicas} are "
            "needed. Restart the kernel or process, and call cpu_strategy() before anything "
            "makes a tensor or a model."
        )
    return _mirrored(tuple(f"CPU:{i}" for i in range(replicas)))


def best_strategy(*, require_tpu: bool = False) -> tf.distribute.Strategy:
    """The TPU, else all the GPUs, else two CPU replicas. Prints which, and why."""
    cpus = _split_cpu()  # first: it cannot be done once any device has started
    # bootstrap leaves its reason here when a TPU is attached and failed its probe.
    problem = os.environ.get("TUTORIAL_TPU_PROBLEM")
    if not problem and tf.config.list_physical_devices("TPU"):
        strategy = _tpu()
        print(f"Using the TPU: {strategy.num_replicas_in_sync} replica(s).")
        return strategy
    why = f"the TPU is not in use ({problem})" if problem else "TensorFlow sees no TPU"
    if require_tpu:
        raise RuntimeError(
            f"A TPU is required, but {why}. Choose a TPU runtime and run a lesson's set-up cell "
            "first, or drop the requirement."
        )
    if gpus := tf.config.list_logical_devices("GPU"):
        print(f"Using {len(gpus)} GPU(s): {why}.")
        return _mirrored(tuple(gpu.name for gpu in gpus))
    replicas = min(cpus, 2)
    print(f"Using {replicas} logical CPU replica(s): {why}, and there is no GPU.")
    return cpu_strategy(replicas)


def _split_cpu() -> int:
    """Ask for eight logical CPUs, and return how many there are."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * _MAX_CPU_REPLICAS
        )
    except RuntimeError:  # TensorFlow has started: what exists is all there will be
        return len(tf.config.list_logical_devices("CPU"))
    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    if not chosen and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        # Replicas and branches of the graph already run side by side. Letting each small op
        # claim every core as well costs more than it gains.
        with contextlib.suppress(RuntimeError):  # started, with the eight CPUs already set
            tf.config.threading.set_intra_op_parallelism_threads(max(1, (os.cpu_count() or 1) // 2))
    return _MAX_CPU_REPLICAS


@functools.cache
def _mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    # The default all-reduce breaks as soon as a second strategy exists in the process.
    return tf.distribute.MirroredStrategy(
        list(devices), cross_device_ops=tf.distribute.ReductionToOneDevice()
    )


@functools.cache  # initialising a TPU a second time would wipe every variable on it
def _tpu() -> tf.distribute.Strategy:
    # Pass this resolver everywhere: a default one may wait for ever on a cloud metadata server.
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)
