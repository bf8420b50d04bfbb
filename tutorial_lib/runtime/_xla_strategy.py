"""`xla_strategy`, and its `run` for a reader's own loop.

`run` makes the step one XLA program, and leaves a call to the host in the caller's graph: read the
variables, launch on every core, assign the new values. So TensorFlow's variables are always up to
date, and loops, metrics, checkpoints and `fit` work as they do under any strategy.
"""

import functools
import threading
from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib.runtime import _jax, _xla
from tutorial_lib.runtime._xla_launch import Program, State
from tutorial_lib.runtime._xla_runner import XlaRunner


class XlaStrategy(_xla.Strategy):
    _runner_type = XlaRunner

    def __init__(self, device_type: str, cores: _jax.Cores) -> None:
        super().__init__(device_type, len(cores))
        self.cores = cores
        self._state, self._lock = State(cores), threading.Lock()
        self._eager: dict[Any, tuple[Program, Any]] = {}

    def __repr__(self) -> str:
        return f"JAX's runtime on {len(self.cores)} × {self.cores[0].device_kind}"

    @tf.autograph.experimental.do_not_convert
    def run(self, fn: Any, args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """As in any strategy. Even in eager code, `fn` is traced, once for each shape."""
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

        if not tf.executing_eagerly():
            return self._call(Program(self.trace(on_replica, specs), self.cores), shards)
        others = [None if place in shards else leaf for place, leaf in enumerate(leaves)]
        names = [repr(x) if isinstance(x, int | float | str) else id(x) for x in others]
        key = fn, tuple(specs), repr(tf.nest.pack_sequence_as(given, names))
        if key not in self._eager:  # `others` is kept, so that no new object takes one's id
            self._eager[key] = Program(self.trace(on_replica, specs), self.cores), others
        return self._call(self._eager[key][0], shards)

    def _one_spec(self, shards: list[Any]) -> tf.TensorSpec:
        """The shape that all the shards have, as far as it is known yet."""
        shapes = [tf.TensorShape(shard.shape) for shard in shards]
        if not all(shapes[0].is_compatible_with(shape) for shape in shapes):
            raise _xla.uneven(f"shapes {', '.join(map(str, shapes))}", len(self.cores))
        return tf.TensorSpec(functools.reduce(tf.TensorShape.merge_with, shapes), shards[0].dtype)

    def _call(self, program: Program, shards: dict[int, list[tf.Tensor]]) -> Any:
        traced, replicas = program.traced, len(self.cores)
        with tf.device("CPU:0"):
            values = [_xla.read(tensor) for tensor in traced.captured_inputs]
            pairs = zip(traced.captured_inputs, values, strict=True)
            variables = [(handle, old) for handle, old in pairs if handle.dtype == tf.resource]
            shapes = [tensor.shape for tensor in [*traced.inputs[: len(shards)], *values]]
            if all(shape.is_fully_defined() for shape in shapes):
                self._check(program, *map(tuple, shapes))  # now, so that a refusal comes plainly

            inputs = [x for each in shards.values() for x in each * (replicas // len(each))]
            on_host = functools.partial(self._on_host, program, len(shards))
            if tf.executing_eagerly():
                outputs = on_host(*(np.asarray(x.numpy()) for x in inputs + values))
            else:
                types = [x.dtype for x in [*traced.outputs, *(old for _, old in variables)]]
                outputs = _xla.call_host(on_host, inputs + values, types) if types else []
            for (handle, _), new in zip(variables, outputs[len(traced.outputs) :], strict=True):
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
        written = program.compiled(*shapes)[1]
        if len(self.cores) > 1 and any(_xla.on_read(program.captured[k]) is None for k in written):
            raise _xla.out_of_scope()

    def _on_host(self, program: Program, arguments: int, *flat: np.ndarray) -> list[np.ndarray]:
        """From shards and captured values, to the replicas' results and all variables' values."""
        replicas, captured = len(self.cores), program.captured
        shards = [flat[i * replicas : (i + 1) * replicas] for i in range(arguments)]
        values = flat[arguments * replicas :]
        if replicas > 1:
            for each in shards:
                self._one_spec(list(each))
        self._check(program, *[each[0].shape for each in shards], *[v.shape for v in values])
        news = dict(zip(captured, values, strict=True))
        with self._lock:
            sent = [_jax.put(each, self.cores) for each in shards]
            # Nothing here holds on to the old copies, so they are freed while the cores work.
            kept = map(self._state.send, captured, captured.values(), values)
            results = self._state.launch(program, [*sent, *kept], every_core=True)
            news.update(self._state.hand_back())
        return [*map(np.stack, results), *[news[key] for key in program.variables]]
