"""TensorFlow's half of `xla_strategy`, with all the private APIs that it needs.

One trace serves every replica, as under TPUStrategy, and a sum over replicas is XLA's own
all-reduce. TensorFlow only writes the program; its variables are the host's copy of the state.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla.service.hlo_pb2 import HloModuleProto
from tensorflow.python.distribute.one_device_strategy import OneDeviceExtended


@dataclasses.dataclass(frozen=True)
class Program:
    """Takes the arguments, then `captured`. Gives the results, then the new values of `written`."""

    hlo: bytes
    results: Any  # their structure
    captured: list[tf.Tensor]  # constants, and the handles of variables
    written: list[tf.Tensor]


class Strategy(tf.distribute.Strategy):
    def __init__(self, device_type: str, replicas: int) -> None:
        super().__init__(_Extended(self, device_type, replicas))

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """In a program, every replica gets them all. Of a variable there is only one copy here."""
        if not self.extended.writing or isinstance(value, tf.Variable):
            return (value,)
        mine = tf.range(self.num_replicas_in_sync) == gen_xla_ops.xla_replica_id()
        placed = tf.where(tf.reshape(mine, [-1] + [1] * value.shape.rank), value, 0)
        return tuple(tf.unstack(self.extended._reduce_to("SUM", placed, None, None)))

    def write(self, function: Callable[..., Any], arguments: Any) -> Program:
        """The program of one replica, for arguments of these shapes."""
        specs = [tf.TensorSpec(a.shape, a.dtype) for a in tf.nest.flatten(arguments)]
        compiled = tf.function(
            lambda *flat: function(*tf.nest.pack_sequence_as(arguments, flat)), jit_compile=True
        )
        self.extended.writing = True
        try:
            traced = compiled.get_concrete_function(*specs)
        finally:
            self.extended.writing = False
        self._refuse_aggregated(traced.variables)
        try:
            hlo = compiled.experimental_get_compiler_ir(*specs)(stage="hlo_serialized")
        except (ValueError, tf.errors.OpError) as error:
            op = re.search(r"No registered '(\w+)' OpKernel", str(error))
            cause = f"XLA has no {op[1]} op" if op else str(error).strip().splitlines()[0][:300]
            raise ValueError(
                f"xla_strategy cannot compile this: {cause}. Keep Python calls, strings and shapes "
                "that depend on values out of the networks and steps, or use cpu_strategy."
            ) from error

        module = HloModuleProto.FromString(hlo)
        updates = sorted(module.input_output_alias.entries, key=lambda e: [*e.output_shape_index])
        written = [traced.captured_inputs[u.parameter_number - len(specs)] for u in updates]
        # An update in place would lose the old state if an interrupt came during the launch.
        module.ClearField("input_output_alias")
        return Program(
            module.SerializeToString(), traced.structured_outputs, traced.captured_inputs, written
        )

    def _refuse_aggregated(self, variables: list[tf.Variable]) -> None:
        over_replicas = tf.VariableAggregation.SUM, tf.VariableAggregation.MEAN
        names = [v.name for v in variables if v.aggregation in over_replicas]
        if names and self.num_replicas_in_sync > 1:
            raise ValueError(
                f"xla_strategy cannot aggregate the variable {names[0]} over replicas, as a Keras "
                "metric needs. Return the value's share from the step instead; it is then logged."
            )


class _Extended(OneDeviceExtended):
    def __init__(self, strategy: Strategy, device_type: str, replicas: int) -> None:
        super().__init__(strategy, "CPU:0")
        self.writing = False
        self._names = tuple(f"/device:{device_type}:{i}" for i in range(replicas))

    @property
    def worker_devices(self) -> tuple[str, ...]:
        return self._names

    @property
    def _num_replicas_in_sync(self) -> int:
        return len(self._names)

    def _call_for_each_replica(self, fn: Any, args: Any, kwargs: Any) -> Any:
        with tf.distribute.ReplicaContext(self._container_strategy(), self._replica_id()):
            return fn(*args, **kwargs)

    def _experimental_distribute_values_from_function(self, value_fn: Any) -> Any:
        mine, replicas = self._replica_id(), len(self._names)
        context = tf.distribute.experimental.ValueContext
        values = [value_fn(context(replica, replicas)) for replica in range(replicas)]
        return tf.nest.map_structure(lambda *each: tf.gather(tf.stack(each), mine), *values)

    def _reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any) -> Any:
        if not self.writing:
            self._refuse()
        replicas = len(self._names)
        if replicas == 1:
            return value
        group = [list(range(replicas))]
        total = gen_xla_ops.xla_all_reduce(value, group, "Add", "CrossReplica")
        return total / replicas if reduce_op == tf.distribute.ReduceOp.MEAN else total

    def _gather_to_implementation(self, value: Any, destinations: Any, axis: int, **_: Any) -> Any:
        return tf.concat(self._container_strategy().experimental_local_results(value), axis)

    def _replica_id(self) -> tf.Tensor:
        if not self.writing:
            self._refuse()
        return gen_xla_ops.xla_replica_id()

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError(
            "xla_strategy runs only the library's loop, with your networks and steps: pass them "
            "to a Trainer. For strategy.run, a distributed dataset or Keras's fit, use "
            'cpu_strategy, or TPUStrategy after bootstrap.setup(route="tensorflow").'
        )

    _experimental_distribute_dataset = _distribute_datasets_from_function = _refuse


def read(captured: tf.Tensor) -> np.ndarray:
    if captured.dtype == tf.resource:
        dtype = captured._handle_data.shape_and_type[0].dtype
        captured = tf.raw_ops.ReadVariableOp(resource=captured, dtype=dtype)
    return np.asarray(captured.numpy())


def assign(handle: tf.Tensor, value: np.ndarray) -> None:
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
