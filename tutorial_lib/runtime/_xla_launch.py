"""Launching a traced graph on JAX's runtime, and keeping the variables' copies on the cores."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tutorial_lib.runtime import _jax, _xla

_SUM, _MEAN = tf.VariableAggregation.SUM, tf.VariableAggregation.MEAN


class Compiled(NamedTuple):
    launch: Callable[[list[Any]], list[Any]]
    written: list[tf.Tensor]  # the handles of the variables that it updates


class Program:
    """A traced graph, compiled once for each set of shapes that it meets."""

    def __init__(self, traced: Any, cores: _jax.Cores) -> None:
        self.traced, self._cores = traced, cores
        self.captured = list(traced.captured_inputs)
        self.variables = [tensor for tensor in self.captured if tensor.dtype == tf.resource]
        self._compiled: dict[tuple[Any, ...], Compiled] = {}

    def compiled(self, *shapes: tuple[int, ...]) -> Compiled:
        """For these shapes of the arguments, and then of the captured tensors."""
        if shapes not in self._compiled:
            # A new thread is outside the caller's graph. Leaving it with tf.init_scope is unsafe:
            # an interrupt comes just as a long native call ends, and then skips the scope's exit.
            with ThreadPoolExecutor(1) as thread:
                self._compiled[shapes] = thread.submit(self._compile, shapes).result()
        return self._compiled[shapes]

    def _compile(self, shapes: tuple[Any, ...]) -> Compiled:
        pairs = zip(shapes, self.traced.inputs, strict=True)
        specs = [tf.TensorSpec(shape, tensor.dtype) for shape, tensor in pairs]
        hlo, written = _xla.write(self.traced, specs)
        try:
            launch = _jax.load(hlo, self._cores, len(specs))
        except ValueError as error:
            raise _xla.refusal(error) from error
        return Compiled(launch, [self.captured[place] for place in written])


class _Copy(NamedTuple):
    on_cores: Any
    on_host: np.ndarray | None  # the value when the two last agreed; None while the cores are ahead
    owner: Any  # a weak reference, whose callback drops this copy when its tensor is gone


class State:
    """The cores' copies of the variables. Each core goes on from its own, as a replica does."""

    def __init__(self, cores: _jax.Cores) -> None:
        self._cores = cores
        self._copies: dict[int, _Copy] = {}  # by id, because a tensor cannot be a weak key

    def ahead(self, captured: tf.Tensor) -> Any:
        """The cores' copy if it is newer than the host's, and otherwise None."""
        copy = self._copies.get(id(captured))
        return copy.on_cores if copy is not None and copy.on_host is None else None

    def send(self, captured: tf.Tensor, value: np.ndarray) -> Any:
        """The cores' copy of the host's value. It is sent only if someone has changed it."""
        key = id(captured)
        if key not in self._copies or not _same(self._copies[key].on_host, value):
            each = [value] * len(self._cores)
            if _xla.on_read(captured) == _SUM:  # such as a metric's total: each core has a part
                part = np.asarray(value / len(each), value.dtype)
                each = [value - part * (len(each) - 1), *[part] * (len(each) - 1)]
            owner = weakref.ref(captured, lambda _: self._copies.pop(key, None))
            self._copies[key] = _Copy(_jax.put(each, self._cores), value.copy(), owner)
        return self._copies[key].on_cores

    def launch(self, program: Program, inputs: list[Any], every_core: bool) -> list[list[Any]]:
        """Run it once. Returns each of its results from every core, or only from the first."""
        launch, written = program.compiled(*[value.shape for value in inputs])
        outputs, count = launch(inputs), len(program.traced.outputs)
        results = _jax.fetch(outputs[:count], [every_core] * count)
        updates = {
            id(handle): self._copies[id(handle)]._replace(on_cores=new, on_host=None)
            for handle, new in zip(written, outputs[count:], strict=True)
        }
        self._copies.update(updates)  # at once, so that an interrupt never leaves a mix
        return results

    def hand_back(self, handles: Iterable[tf.Tensor]) -> Iterator[tuple[tf.Tensor, np.ndarray]]:
        """Fetch those of these variables that the cores have changed: each handle and its value."""
        ahead = [handle for handle in handles if self.ahead(handle) is not None]
        ways = [_xla.on_read(handle) for handle in ahead]
        fetched = _jax.fetch([*map(self.ahead, ahead)], [way in (_SUM, _MEAN) for way in ways])
        for handle, way, each in zip(ahead, ways, fetched, strict=True):
            combine: Any = np.mean if way == _MEAN else np.sum
            value = each[0] if len(each) == 1 else np.asarray(combine(each, 0), each[0].dtype)
            yield handle, value
            self._copies[id(handle)] = self._copies[id(handle)]._replace(on_host=value.copy())

    def clear(self) -> None:
        self._copies.clear()


def _same(old: np.ndarray | None, new: np.ndarray) -> bool:
    """Bit for bit, so that a NaN equals itself."""
    return old is not None and old.shape == new.shape and old.tobytes() == new.tobytes()
