"""The real TPUStrategy on TPU cores that are only described. It can trace; it cannot run."""

import re
from typing import Any

import tensorflow as tf
from tensorflow.python.client.session import _DeviceAttributes
from tensorflow.python.eager import context
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from tensorflow.python.pywrap_mlir import ImportFunction

_HOST = "/job:localhost/replica:0/task:0/device:"
_TPU_ONLY = ("TPU", "CrossReplicaSum", "AllToAll", "CollectivePermute")  # kernels come with libtpu
BRIDGE = "tf-replicated-clustering-bridge-v2"


class _DescribedCores(tf.distribute.cluster_resolver.ClusterResolver):
    """Answers TPUStrategy's questions about the hardware. It opens no connection."""

    def __init__(self, cores: int) -> None:
        self._cores = cores

    def cluster_spec(self) -> tf.train.ClusterSpec:
        return tf.train.ClusterSpec({})

    def master(self, *args: Any, **kwargs: Any) -> str:
        return ""

    def get_tpu_system_metadata(self) -> tf.tpu.experimental.TPUSystemMetadata:
        names = ["CPU:0", *(f"TPU:{core}" for core in range(self._cores))]
        return tf.tpu.experimental.TPUSystemMetadata(
            num_cores=self._cores,
            num_hosts=1,
            num_of_cores_per_host=self._cores,
            topology=None,
            devices=[_DeviceAttributes(_HOST + name, name[:3], 0, 0) for name in names],
        )


def described_strategy(cores: int) -> tf.distribute.TPUStrategy:
    """Its variables are made on the CPU, also where a real chip has the first core's name."""
    strategy = tf.distribute.TPUStrategy(_DescribedCores(cores))
    mirror = strategy.extended._create_variable

    def on_the_host(create: Any, **settings: Any) -> Any:
        def one_copy(**settings: Any) -> Any:
            with tf.device("CPU:0"):
                return create(**settings)

        if callable(initial := settings.get("initial_value")):
            with tf.init_scope(), tf.device("CPU:0"):
                settings["initial_value"] = initial()
        return mirror(one_copy, **settings)

    strategy.extended._create_variable = on_the_host
    return strategy


def working_strategy(cores: int) -> tf.distribute.TPUStrategy:
    """A described strategy, tried first, so that a moved API is not blamed on a reader's step."""
    strategy = described_strategy(cores)

    def nothing() -> None:
        strategy.run(lambda: tf.constant(1.0))

    bridge(tf.function(nothing).get_concrete_function())
    _has_xla_kernel("AddV2")
    return strategy


def bridge(function: Any) -> str:
    """A concrete function as MLIR, after the passes that cut out what runs on the TPU."""
    # tf.mlir.experimental.convert_function passes text, which TensorFlow 2.19 can fail to parse.
    context.ensure_initialized()
    program = function.function_def.SerializeToString()
    return str(ImportFunction(context.context()._handle, program, BRIDGE.encode(), False))


def require_compilable(function: Any) -> None:
    """Raise the bridge's error, unless all that it objects to has an XLA kernel after all.

    The bridge's own list of ops leaves out some that TPUs support, such as tf.random.Generator's.
    """
    try:
        bridge(function)
    except tf.errors.OpError as error:
        refused = re.search(r"'tf\.(\w+)' op isn't compilable", error.message)
        # An op on a captured tensor makes the bridge look for the described cores' host.
        needs_a_host = "no TPU_SYSTEM devices" in error.message
        if not (needs_a_host or refused and _has_xla_kernel(refused[1])):
            raise
        # The bridge stops at its first objection, so look at the rest of the program ourselves.
        graph = function.graph.as_graph_def()
        for node in [*graph.node, *(n for f in graph.library.function for n in f.node_def)]:
            on_tpu = "_tpu_replicate" in node.attr and "_xla_outside_compilation" not in node.attr
            if on_tpu and not node.op.startswith(_TPU_ONLY) and not _has_xla_kernel(node.op):
                raise ValueError(f"'tf.{node.op}' op isn't compilable for a TPU") from None


def _has_xla_kernel(op: str) -> bool:
    return any(
        k.device_type.startswith("XLA_") and k.device_type.endswith("_JIT")
        for k in get_registered_kernels_for_op(op).kernel
    )
