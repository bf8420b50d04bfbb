"""`xla_strategy`, and its `run` for a reader's own loop.

`run` makes the step one XLA program, and leaves a call to the host in the caller's graph: read the
variables, launch on every core, assign the new values. So TensorFlow's variables are always up to
date, and loops, metrics, checkpoints and `fit` work as they do under any strategy.
"""

import collections
import functools
import threading
import warnings
import weakref
from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib.runtime import _jax, _xla
from tutorial_lib.runtime._xla_launch import Program, State
from tutorial_lib.runtime._xla_runner import XlaRunner

_TRACES_BEFORE_A_WARNING = 5


class XlaStrategy(_xla.Strategy):
    _runner_type = XlaRunner

    def __init__(self, device_type: str, cores: _jax.Cores) -> None:
        super().__init__(device_type, len(cores))
        self.cores = cores
        self._state, self._lock = State(cores), threading.Lock()
        self._programs: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
        self._eager_traces: collections.Counter[Any] = collections.Counter()

    def __repr__(self) -> str:
        return f"JAX's runtime on {len(self.cores)} × {self.cores[0].device_kind}"

    @tf.autograph.experimental.do_not_convert
    def run(self, fn: Any, args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """As in any strategy. In eager code, each call traces `fn`, unless it is a tf.function."""
        if self.extended.tracing or not isinstance(args, list | tuple):  # TensorFlow refuses those
            return super().run(fn, args, kwargs)
        tensors = tf.distribute.DistributedValues | tf.Tensor | np.ndarray | np.generic
        # If a program has no argument, TensorFlow may compile a variable's present value into it.
        has_one = any(isinstance(leaf, tensors) for leaf in tf.nest.flatten((args, kwargs)))
        given = args, kwargs or {}, () if has_one else np.float32(0)
        leaves = tf.nest.flatten(given)
        with tf.device("CPU:0"):
            shards = {
                place: [*map(tf.convert_to_tensor, self.experimental_local_results(leaf))]
                for place, leaf in enumerate(leaves)
                if isinstance(leaf, tensors)
            }
        specs = [self._one_spec(each) for each in shards.values()]

        def on_replica(*shard: tf.Tensor) -> Any:
            mine = dict(enumerate(leaves)) | dict(zip(shards, shard, strict=True))
            my_args, my_kwargs, _ = tf.nest.pack_sequence_as(given, [*mine.values()])
            return _xla.Strategy.run(self, fn, my_args, my_kwargs)

        def new_program() -> Program:
            return Program(self.trace(on_replica, specs), self.cores)

        if not tf.executing_eagerly():
            return self._call(new_program(), shards)
        if not hasattr(fn, "get_concrete_function") or tf.config.functions_run_eagerly():
            # Only a new trace can tell whether a Python value that it reads has changed.
            self._count_eager_trace(fn)
            return self._call(new_program(), shards)
        others = [None if place in shards else leaf for place, leaf in enumerate(leaves)]
        names = [repr(x) if isinstance(x, int | float | str) else id(x) for x in others]
        key = tuple(specs), repr(tf.nest.pack_sequence_as(given, names))
        programs = self._programs.setdefault(fn, {})
        if key not in programs:  # `others` is kept, so that no new object takes one's id
            programs[key] = new_program(), others
        return self._call(programs[key][0], shards)

    def _count_eager_trace(self, fn: Any) -> None:
        code = getattr(fn, "__code__", type(fn))
        self._eager_traces[code] += 1
        if self._eager_traces[code] == _TRACES_BEFORE_A_WARNING:
            warnings.warn(
                "In eager code, xla_strategy traces a plain Python step in every call, and "
                "compiles it again whenever a Python value in it has changed. That is slow. Put "
                "@tf.function on the step, and pass it the numbers that change as tensors.",
                stacklevel=4,
            )

    def _one_spec(self, shards: list[Any]) -> tf.TensorSpec:
        """The shape that all the shards have, as far as it is known yet."""
        shapes = [tf.TensorShape(shard.shape) for shard in shards]
        if not all(shapes[0].is_compatible_with(shape) for shape in shapes):
            raise _xla.uneven(f"shapes {', '.join(map(str, shapes))}", len(self.cores))
        return tf.TensorSpec(functools.reduce(tf.TensorShape.merge_with, shapes), shards[0].dtype)

    def _call(self, program: Program, shards: dict[int, list[tf.Tensor]]) -> Any:
        traced, replicas = program.traced, len(self.cores)
        with tf.device("CPU:0"):
            values = [_xla.read(tensor) for tensor in program.captured]
            shapes = [tensor.shape for tensor in [*traced.inputs[: len(shards)], *values]]
            if all(shape.is_fully_defined() for shape in shapes):
                self._check(program, *map(tuple, shapes))  # now, so that a refusal comes plainly

            inputs = [x for each in shards.values() for x in each * (replicas // len(each))]
            if tf.executing_eagerly():
                arrays = [np.asarray(x.numpy()) for x in inputs + values]
                outputs = self._on_host(program, len(shards), *arrays)
            else:
                outputs = self._on_host_later(program, len(shards), inputs, values)
            for handle, new in zip(program.variables, outputs[len(traced.outputs) :], strict=True):
                _xla.assign(handle, new)

            def results_of(replica: int) -> Any:
                own = (stacked[replica] for stacked in outputs)
                return tf.nest.map_structure(
                    lambda like: like if like is None else tf.ensure_shape(next(own), like.shape),
                    traced.structured_outputs,
                    expand_composites=True,
                )

            return _xla.regroup([results_of(replica) for replica in range(replicas)])

    def _check(self, program: Program, *shapes: tuple[int, ...]) -> None:
        written = program.compiled(*shapes).written
        if len(self.cores) > 1 and any(_xla.on_read(handle) is None for handle in written):
            raise _xla.out_of_scope()

    def _on_host_later(
        self, program: Program, arguments: int, inputs: list[tf.Tensor], values: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        """Put a call to `_on_host` into the graph that is being traced."""
        pairs = zip(program.captured, values, strict=True)
        variables = [value for tensor, value in pairs if tensor.dtype == tf.resource]
        types = [x.dtype for x in [*program.traced.outputs, *variables]]
        if not types:
            return []
        # tf.numpy_function keeps its callback until the process ends. So the graph owns the
        # program, and its variables are freed when the graph is.
        tf.compat.v1.get_default_graph().add_to_collection("xla_strategy", program)
        on_host = functools.partial(self._on_host, weakref.proxy(program), arguments)
        return list(tf.nest.flatten(tf.numpy_function(on_host, inputs + values, types)))

    def _on_host(self, program: Program, arguments: int, *flat: np.ndarray) -> list[np.ndarray]:
        """From shards and captured values, to the replicas' results and all variables' values."""
        replicas, arrays = len(self.cores), [*map(np.asarray, flat)]
        shards = [arrays[i * replicas : (i + 1) * replicas] for i in range(arguments)]
        values = arrays[arguments * replicas :]
        if replicas > 1:
            for each in shards:
                self._one_spec(each)
        self._check(program, *[each[0].shape for each in shards], *[v.shape for v in values])
        newest = dict(zip(map(id, program.captured), values, strict=True))
        with self._lock:
            sent = [_jax.put(each, self.cores) for each in shards]
            kept = map(self._state.send, program.captured, values)
            results = self._state.launch(program, [*sent, *kept], every_core=True)
            for handle, value in self._state.hand_back(program.variables):
                newest[id(handle)] = value
        return [*map(np.stack, results), *[newest[id(handle)] for handle in program.variables]]
