"""The strategies that TensorFlow runs by itself."""

import contextlib
import functools
import os

import tensorflow as tf


def split_cpu(count: int) -> int:
    """Ask for `count` logical CPUs, and return how many there are."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * count
        )
    except RuntimeError:  # TensorFlow has started: what exists is all there will be
        return len(tf.config.list_logical_devices("CPU"))
    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    if not chosen and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        # Replicas and branches of the graph already run side by side. Letting each small op
        # claim every core as well costs more than it gains.
        with contextlib.suppress(RuntimeError):  # started, with the CPUs already set
            tf.config.threading.set_intra_op_parallelism_threads(max(1, (os.cpu_count() or 1) // 2))
    return count


def gpus() -> tuple[str, ...]:
    return tuple(gpu.name for gpu in tf.config.list_logical_devices("GPU"))


def sees_a_tpu() -> bool:
    return bool(tf.config.list_physical_devices("TPU"))


@functools.cache
def mirrored(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    # The default all-reduce breaks as soon as a second strategy exists in the process.
    return tf.distribute.MirroredStrategy(
        list(devices), cross_device_ops=tf.distribute.ReductionToOneDevice()
    )


@functools.cache  # initialising a TPU a second time would wipe every variable on it
def tpu() -> tf.distribute.Strategy:
    # Pass this resolver everywhere: a default one may wait for ever on a cloud metadata server.
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)
