"""`xla_strategy`: TensorFlow writes a program, JAX's runtime runs it, and the state stays there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tutorial_lib.runtime import _jax, _xla
from tutorial_lib.runtime._runner import Runner


class _Copy(NamedTuple):
    on_device: Any
    on_host: bytes | None  # the value when the two last agreed; None while the device is ahead


class XlaRunner(Runner):
    def __init__(self, strategy: "XlaStrategy") -> None:
        super().__init__(strategy)
        self._cores = strategy.cores
        self._state: dict[Any, _Copy] = {}  # by the variable's handle

    def compile(self, function: Callable[..., Any], signature: list[Any]) -> Any:
        loaded: dict[tuple[Any, ...], tuple[_xla.Program, Any]] = {}

        def call(*arguments: Any) -> Any:
            inputs = [a if _jax.is_put(a) else self.keep(a) for a in tf.nest.flatten(arguments)]
            shapes = tuple(value.shape for value in inputs)
            if shapes not in loaded:
                program = self.strategy.write(function, tf.nest.pack_sequence_as(arguments, inputs))
                loaded[shapes] = program, _jax.load(program.hlo, self._cores)
            program, launch = loaded[shapes]
            outputs = launch(inputs + [self._on_device(c) for c in program.captured])
            count = len(tf.nest.flatten(program.results))
            results = _jax.first_copies(outputs[:count])
            updates = zip(program.written, outputs[count:], strict=True)
            # One assignment, so that an interrupt leaves the old state or the new, never a mix.
            self._state = self._state | {handle.ref(): _Copy(new, None) for handle, new in updates}
            return tf.nest.pack_sequence_as(program.results, results)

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
        return _jax.put(np.asarray(array), self._cores)

    def to_host(self) -> None:
        ahead = {key: copy.on_device for key, copy in self._state.items() if copy.on_host is None}
        for key, value in zip(ahead, _jax.first_copies(list(ahead.values())), strict=True):
            _xla.assign(key.deref(), value)
            self._state[key] = _Copy(ahead[key], value.tobytes())

    def forget(self) -> None:
        self._state = {}

    def _on_device(self, captured: tf.Tensor) -> Any:
        """A variable is sent again only if someone has assigned it another value."""
        copy = self._state.get(captured.ref())
        if copy is None or copy.on_host is not None:
            value = _xla.read(captured)
            if copy is None or copy.on_host != value.tobytes():
                copy = self._state[captured.ref()] = _Copy(self.keep(value), value.tobytes())
        return copy.on_device


class XlaStrategy(_xla.Strategy):
    _runner_type = XlaRunner

    def __init__(self, device_type: str, cores: list[Any]) -> None:
        super().__init__(device_type, len(cores))
        self.cores = cores

    def __repr__(self) -> str:
        return f"JAX's runtime on {len(self.cores)} × {self.cores[0].device_kind}"
