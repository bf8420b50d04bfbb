"""Launching a traced graph on JAX's runtime, and keeping the variables' copies on the cores."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib.runtime import _jax, _xla

_SUM, _MEAN = tf.VariableAggregation.SUM, tf.VariableAggregation.MEAN


class Program:
    """A traced graph, compiled once for each set of shapes that it meets."""

    def __init__(self, traced: Any, cores: _jax.Cores) -> None:
        self.traced, self._cores = traced, cores
        self.captured = {_xla.key(tensor): tensor for tensor in traced.captured_inputs}
        self.variables = [key for key, x in self.captured.items() if x.dtype == tf.resource]
        self.compiled = functools.cache(self._compile)

    def _compile(self, *shapes: tuple[int, ...]) -> tuple[Callable[..., list[Any]], list[int]]:
        """From the shapes of the arguments and captured tensors, to a launch and written keys."""
        pairs = zip(shapes, self.traced.inputs, strict=True)
        specs = [tf.TensorSpec(shape, tensor.dtype) for shape, tensor in pairs]
        hlo, written = _xla.write(self.traced, specs)
        try:
            launch = _jax.load(hlo, self._cores, len(specs))
        except ValueError as error:
            raise _xla.refusal(error) from error
        keys = [*self.captured]
        return launch, [keys[place] for place in written]


class State:
    """The cores' copies of the variables. Each core goes on from its own, as a replica does."""

    def __init__(self, cores: _jax.Cores) -> None:
        self._cores = cores
        self.captured: dict[int, tf.Tensor] = {}
        self._on_cores: dict[int, Any] = {}
        self._agreed: dict[int, Any] = {}  # the value when host and cores last agreed, or None

    def ahead(self, key: int) -> Any:
        """The cores' copy if it is newer than the host's, and otherwise None."""
        return self._on_cores[key] if self._agreed.get(key, ()) is None else None

    def send(self, key: int, captured: tf.Tensor, value: np.ndarray) -> Any:
        """The cores' copy of the host's value. It is sent only if someone has changed it."""
        old: Any = self._agreed.get(key)
        alike = old is not None and old.shape == value.shape
        # TensorFlow never writes into an array that it was lent, so shared memory means no change.
        if not (alike and (np.may_share_memory(old, value) or old.tobytes() == value.tobytes())):
            self.captured[key], each = captured, [value] * len(self._cores)
            if _xla.on_read(captured) == _SUM:  # such as a metric's total: each core has a part
                part = np.asarray(value / len(each), value.dtype)
                each = [value - part * (len(each) - 1), *[part] * (len(each) - 1)]
            self._on_cores[key], self._agreed[key] = _jax.put(each, self._cores), value.copy()
        return self._on_cores[key]

    def launch(self, program: Program, inputs: list[Any], every_core: bool) -> list[list[Any]]:
        """Run it once. Returns each of its results from every core, or only from the first."""
        launch, written = program.compiled(*[value.shape for value in inputs])
        outputs, count = launch(inputs), len(program.traced.outputs)
        results = _jax.fetch(outputs[:count], [every_core] * count)
        self._agreed |= dict.fromkeys(written)
        # One update, so that an interrupt leaves the old state or the new, never a mix.
        self._on_cores.update(zip(written, outputs[count:], strict=True))
        return results

    def hand_back(self) -> Iterator[tuple[int, np.ndarray]]:
        """Fetch each variable that the cores have changed, and yield its key and new value."""
        ahead = [key for key, content in self._agreed.items() if content is None]
        ways = [_xla.on_read(self.captured[key]) for key in ahead]
        fetched = _jax.fetch([self._on_cores[k] for k in ahead], [w in (_SUM, _MEAN) for w in ways])
        for key, way, each in zip(ahead, ways, fetched, strict=True):
            combine: Any = np.mean if way == _MEAN else np.sum
            value = each[0] if len(each) == 1 else np.asarray(combine(each, 0), each[0].dtype)
            yield key, value
            self._agreed[key] = value
