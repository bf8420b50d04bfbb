"""TensorFlow's half of `xla_strategy`, with all the private APIs that it needs.

One trace serves every replica, as under TPUStrategy, and a sum over replicas is XLA's own
all-reduce. TensorFlow only writes the program; its variables are the host's copy of the state.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.xla.service.hlo_pb2 import HloModuleProto
from tensorflow.python.distribute import distribute_utils, input_lib
from tensorflow.python.distribute.one_device_strategy import OneDeviceExtended
from tensorflow.python.eager import context

regroup = distribute_utils.regroup  # from each replica's structure to one of PerReplica values
_Aggregation = tf.VariableAggregation
_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"
_UPDATES = "assign assign_add assign_sub scatter_add scatter_sub scatter_update"


def refusal(cause: object) -> ValueError:
    return ValueError(
        f"xla_strategy cannot compile this: {cause}. Keep Python calls, strings and shapes that "
        "depend on values out of the networks and steps, or use cpu_strategy."
    )


def uneven(sizes: object, replicas: int) -> ValueError:
    return ValueError(
        f"xla_strategy needs an equal shard for each of its {replicas} replicas, and got {sizes}. "
        f"Batch by a multiple of {replicas}, with drop_remainder=True."
    )


def out_of_scope() -> ValueError:
    return ValueError(
        "xla_strategy cannot share a variable that was made outside strategy.scope() between its "
        "replicas, and the step updates one. Make models, optimizers and metrics inside the scope."
    )


class Strategy(tf.distribute.Strategy):
    def __init__(self, device_type: str, replicas: int) -> None:
        super().__init__(_Extended(self, device_type, replicas))

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """In a program, every replica gets them all. Of a variable there is only one copy here."""
        if not self.extended.tracing or isinstance(value, tf.Variable):
            return tuple(super().experimental_local_results(value))
        parts = [tf.unstack(self.extended.stacked(leaf)) for leaf in tf.nest.flatten(value)]
        return tuple(tf.nest.pack_sequence_as(value, one) for one in zip(*parts, strict=True))

    def trace(self, function: Callable[..., Any], specs: list[tf.TensorSpec]) -> Any:
        """One replica's graph of `function`, which is called in cross-replica context."""
        self.extended.tracing = True
        try:
            with tf.device("CPU:0"):  # where the variables are, even if a GPU is the default
                return tf.function(function, jit_compile=True).get_concrete_function(*specs)
        finally:
            self.extended.tracing = False


def write(traced: Any, specs: list[tf.TensorSpec]) -> tuple[bytes, list[int]]:
    """XLA's program, for arguments and then captured tensors of these shapes.

    It gives the results, and then new values for the captured variables whose places are listed.
    Call it outside any graph.
    """
    count = len(specs) - len(traced.captured_inputs)
    with tf.device("CPU:0"):
        captured = [
            tf.zeros(spec.shape, spec.dtype) if tf.is_symbolic_tensor(tensor) else tensor
            for tensor, spec in zip(traced.captured_inputs, specs[count:], strict=True)
        ]
        try:
            hlo = context.context().get_compiler_ir(
                _HOST, None, traced.name, specs[:count], captured, "hlo_serialized"
            )
        except (ValueError, tf.errors.OpError) as error:
            op = re.search(r"No registered '(\w+)' OpKernel", str(error))
            cause = f"XLA has no {op[1]} op" if op else str(error).strip().splitlines()[0][:300]
            raise refusal(cause.rstrip(".")) from error

    module = HloModuleProto.FromString(hlo)
    if len(module.host_program_shape.parameters) != len(specs):  # one was taken for a constant
        raise refusal("a shape depends on the value of a tensor from outside the step")
    updates = sorted(module.input_output_alias.entries, key=lambda e: [*e.output_shape_index])
    written = [update.parameter_number - count for update in updates]
    # An update in place would lose the old state if an interrupt came during the launch.
    module.ClearField("input_output_alias")
    # Names and source lines differ between traces. Without them, equal programs have equal bytes.
    module.ClearField("stack_frame_index")
    module.name, module.id = "program", 0
    for computation in module.computations:
        computation.name = f"c{computation.id}"
        for op in computation.instructions:
            op.name = f"{op.opcode}.{op.id}"
            op.ClearField("metadata")
            if op.opcode == "copy":  # StableHLO has none, and this does the same
                op.opcode = "reshape"
    module.entry_computation_name = f"c{module.entry_computation_id}"
    return module.SerializeToString(deterministic=True), written


def read(captured: tf.Tensor) -> tf.Tensor:
    """The value of a variable's handle, or of a constant."""
    if captured.dtype != tf.resource:
        return captured
    if tf.is_symbolic_tensor(captured):
        raise refusal("a variable is an argument of the tf.function around strategy.run")
    dtype = captured._handle_data.shape_and_type[0].dtype
    return tf.raw_ops.ReadVariableOp(resource=captured, dtype=dtype)


def assign(handle: tf.Tensor, value: Any) -> None:
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def on_read(captured: tf.Tensor) -> Any:
    """How the host combines the cores' copies of a variable. None: it was made out of scope."""
    return getattr(captured, "_on_read", None)


class _ReplicaContext(tf.distribute.ReplicaContext):
    @property
    def replica_id_in_sync_group(self) -> tf.Tensor:
        return gen_xla_ops.xla_replica_id()  # a new op each time, so it fits any nested function


class _Extended(OneDeviceExtended):
    """Inside a program a tensor is one replica's own. On the host, a PerReplica holds them all."""

    experimental_enable_get_next_as_optional = True  # so that a short last batch is not lost

    def __init__(self, strategy: Strategy, device_type: str, replicas: int) -> None:
        super().__init__(strategy, "CPU:0")
        self.tracing = False
        self._replicas = replicas
        self._names = tuple(f"/device:{device_type}:{i}" for i in range(replicas))

    @property
    def worker_devices(self) -> tuple[str, ...]:
        return self._names

    @property
    def _num_replicas_in_sync(self) -> int:
        return self._replicas

    def _call_for_each_replica(self, fn: Any, args: Any, kwargs: Any) -> Any:
        with _ReplicaContext(self._container_strategy(), 0):
            return fn(*args, **kwargs)

    def _local_results(self, value: Any) -> tuple[Any, ...]:
        return tuple(tf.distribute.StrategyExtended._local_results(self, value))

    # Variables.

    def _create_variable(self, next_creator: Any, **kwargs: Any) -> tf.Variable:
        how, start = kwargs.get("aggregation") or _Aggregation.NONE, kwargs["initial_value"]
        local = kwargs.get("synchronization") == tf.VariableSynchronization.ON_READ
        if local and how == _Aggregation.SUM:  # the host holds the sum of the replicas' copies
            kwargs["initial_value"] = lambda: (
                self._replicas
                * tf.convert_to_tensor(start() if callable(start) else start, kwargs.get("dtype"))
            )
        variable = super()._create_variable(next_creator, **kwargs)
        variable.handle._on_read = how if local else _Aggregation.NONE
        if not local and how != _Aggregation.NONE and self._replicas > 1:
            for name in _UPDATES.split():
                update = functools.partial(self._agree, variable, getattr(variable, name))
                setattr(variable, name, update)
        return variable

    def _agree(self, variable: Any, update: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        """In a step, the replicas combine their values, and all make the same update."""
        if self.tracing and tf.distribute.get_replica_context() is not None:
            if variable.aggregation != _Aggregation.ONLY_FIRST_REPLICA:
                value = self._across(tf.distribute.ReduceOp[variable.aggregation.name], value)
            elif not _counts_on(variable, value):
                first = lambda part: self.stacked(part)[0]  # noqa: E731
                value = tf.nest.map_structure(first, value, expand_composites=True)
        return update(value, *args, **kwargs)

    # Data. TensorFlow's own pipeline cuts the shards, and leaves them on the host.

    def _input_workers_with_options(self, options: Any = None) -> Any:
        return input_lib.InputWorkers([(self._input_device, (self._device,) * self._replicas)])

    def _experimental_distribute_dataset(self, dataset: Any, options: Any) -> Any:
        replicas = self._replicas
        for spec in tf.nest.flatten(dataset.element_spec):
            if spec.shape.rank and (spec.shape[0] or 0) % replicas:
                raise uneven(f"batches of {spec.shape[0]}", replicas)
        workers, strategy = self._input_workers_with_options(), self._container_strategy()
        return input_lib.DistributedDataset(workers, strategy, dataset, replicas)

    def _distribute_datasets_from_function(self, dataset_fn: Any, options: Any) -> Any:
        workers, strategy = self._input_workers_with_options(), self._container_strategy()
        contexts = [tf.distribute.InputContext(num_replicas_in_sync=self._replicas)]
        return input_lib.DistributedDatasetsFromFunction(workers, strategy, contexts, dataset_fn)

    def _experimental_distribute_values_from_function(self, value_fn: Any) -> Any:
        context = tf.distribute.experimental.ValueContext
        values = [value_fn(context(replica, self._replicas)) for replica in range(self._replicas)]
        if not self.tracing:
            return regroup(values, always_wrap=True)
        mine = gen_xla_ops.xla_replica_id()
        return tf.nest.map_structure(lambda *each: tf.gather(tf.stack(each), mine), *values)

    # Sums and gathers.

    def _reduce(self, reduce_op: Any, value: Any) -> Any:
        return self._reduce_to(reduce_op, value, None, None)

    def _reduce_to(self, reduce_op: Any, value: Any, destinations: Any, options: Any) -> Any:
        return tf.nest.map_structure(functools.partial(self._across, reduce_op), value)

    def _gather_to_implementation(
        self, value: Any, destinations: Any, axis: int, options: Any
    ) -> Any:
        return tf.concat(self._container_strategy().experimental_local_results(value), axis)

    def _across(self, reduce_op: Any, value: Any) -> Any:
        mean = reduce_op == tf.distribute.ReduceOp.MEAN
        if self._replicas == 1:
            return self._local_results(value)[0]
        if not self.tracing:
            each = [tf.convert_to_tensor(part) for part in self._local_results(value)]
            if mean and (len(each) == 1 or not each[0].dtype.is_numeric):
                return each[0]  # fit asks for a batch's mean, masks and all, to learn its shape
            if len(each) == 1:
                raise ValueError("Only what strategy.run returns can be summed over the replicas.")
            total = tf.add_n(each)
        elif isinstance(value, tf.IndexedSlices):  # it stays sparse, as under MirroredStrategy
            rows, places = (
                tf.concat(tf.unstack(self.stacked(part)), 0)
                for part in (value.values, value.indices)
            )
            return tf.IndexedSlices(
                rows / self._replicas if mean else rows, places, value.dense_shape
            )
        else:
            total = self._sum(tf.convert_to_tensor(value))
        return total / self._replicas if mean else total

    def stacked(self, value: Any) -> tf.Tensor:
        """In a program, every replica's value: [replicas, ...]."""
        value = tf.convert_to_tensor(value)
        mine = gen_xla_ops.xla_replica_id()
        places = [tf.where(mine == i, value, tf.zeros_like(value)) for i in range(self._replicas)]
        return self._sum(tf.stack(places))

    def _sum(self, value: tf.Tensor) -> tf.Tensor:
        if self._replicas == 1:
            return value
        if value.dtype == tf.int64:  # TensorFlow's op takes none, so it goes in pieces of 24 bits
            low, middle, high = value % 2**24, value // 2**24 % 2**24, value // 2**48
            sums = tf.cast(self._sum(tf.cast(tf.stack([low, middle, high]), tf.int32)), tf.int64)
            return sums[0] + sums[1] * 2**24 + sums[2] * 2**48
        group = [list(range(self._replicas))]
        return gen_xla_ops.xla_all_reduce(value, group, "Add", "CrossReplica")


def _counts_on(variable: tf.Variable, value: Any) -> bool:
    """Whether `value` is this variable plus a constant, on which replicas agree with no sum."""
    if not tf.is_symbolic_tensor(value):
        return isinstance(value, int | float)
    if value.op.type in ("AddV2", "Cast", "Identity"):
        return all(_counts_on(variable, part) for part in value.op.inputs)
    if value.op.type == "ReadVariableOp":
        return value.op.inputs[0] is value.graph.capture(variable.handle)
    return bool(value.op.type == "Const")
