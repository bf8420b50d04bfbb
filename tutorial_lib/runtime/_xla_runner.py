"""The Trainer's way to JAX's runtime: many steps in a launch, and the state stays on the cores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from jax import Array

from tutorial_lib.runtime import _jax, _xla
from tutorial_lib.runtime._runner import Runner
from tutorial_lib.runtime._xla_launch import Program, State


class XlaRunner(Runner):
    def __init__(self, strategy: Any) -> None:
        super().__init__(strategy)
        self._cores = strategy.cores
        self._state = State(self._cores)
        self._sent: dict[int, tf.Tensor] = {}

    def compile(self, function: Callable[..., Any], signature: list[Any]) -> Any:
        programs: dict[tuple[Any, ...], Program] = {}

        def call(*args: Any) -> Any:
            inputs = [a if isinstance(a, Array) else self.keep(a) for a in tf.nest.flatten(args)]
            shapes = tuple(value.shape for value in inputs)
            if shapes not in programs:
                traced = self.strategy.trace(
                    lambda *flat: function(*tf.nest.pack_sequence_as(args, flat)),
                    [tf.TensorSpec(value.shape, value.dtype) for value in inputs],
                )
                if len(self._cores) > 1 and any(map(_is_stray_metric, traced.variables)):
                    raise _xla.out_of_scope()
                programs[shapes] = Program(traced, self._cores)
            program = programs[shapes]
            inputs += map(self._on_cores, program.captured)
            results = self._state.launch(program, inputs, every_core=False)
            first = [each[0] for each in results]
            return tf.nest.pack_sequence_as(program.traced.structured_outputs, first)

        return call

    def compile_with_draws(
        self, function: Callable[..., Any], draw: Callable[..., Any], signature: list[Any]
    ) -> Any:
        launch, on_host = self.compile(function, []), tf.function(draw, signature[1:])

        def both(kept: Any, *rest: Any) -> Any:
            with tf.device("CPU:0"):
                return launch(kept, *on_host(*rest))

        return both

    def on_first_replica(self, function: Callable[..., Any], *arguments: tf.Tensor) -> tf.Tensor:
        return self.strategy.run(function, arguments)  # only the first core's results are fetched

    def keep(self, array: np.ndarray) -> Any:
        return _jax.put([np.asarray(array)] * len(self._cores), self._cores)

    def to_host(self) -> None:
        try:
            for handle, value in self._state.hand_back(self._sent.values()):
                _xla.assign(handle, value)
        except KeyboardInterrupt:  # finish first, or the host would hold parts of two steps
            self.to_host()
            raise

    def forget(self) -> None:
        self._state.clear()
        self._sent.clear()

    def _on_cores(self, captured: tf.Tensor) -> Any:
        if (newer := self._state.ahead(captured)) is not None:
            return newer
        self._sent[id(captured)] = captured
        return self._state.send(captured, np.asarray(_xla.read(captured).numpy()))


def _is_stray_metric(variable: tf.Variable) -> bool:
    return variable.aggregation.name in ("SUM", "MEAN") and _xla.on_read(variable.handle) is None
