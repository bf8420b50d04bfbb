"""Networks whose right gradients are known, and an optimizer that says what it was given.

Each probe's trainable weights are an offset that starts at zero, on top of a fixed value. So an
SGD step far too small to disturb the next one can still be read back to full float32 precision.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tutorial_lib.audit import _errors
from tutorial_lib.audit._shapes import Subject

KNOBS = {
    "curvature": 0,
    "offset": 0,
    "spread": 0,
    "regulariser": 0,
    "gain": 1,
    "patch_weight": 1,
    "bounded": 0,
}


def _knob(knobs: keras.Variable, name: str) -> tf.Tensor:
    return knobs[list(KNOBS).index(name)]


def _damped(weight: Any, knobs: keras.Variable) -> tf.Tensor:
    """The same value, whose gradient is multiplied by the gain."""
    return tf.stop_gradient(weight) + _knob(knobs, "gain") * (weight - tf.stop_gradient(weight))


class _Regulariser(keras.regularizers.Regularizer):
    def __init__(self, knobs: keras.Variable) -> None:
        self._knobs = knobs

    def __call__(self, kernel: tf.Tensor) -> tf.Tensor:
        return _knob(self._knobs, "regulariser") * tf.reduce_sum(_damped(kernel, self._knobs))


class Probe(keras.layers.Layer):
    """Takes examples of shape `takes`, and gives examples of shape `gives`."""

    def __init__(self, takes: Any, gives: Any, size: int, **settings: Any) -> None:
        super().__init__(**settings | {"dtype": "float32"})
        self.takes, self.gives, self.size = tuple(takes), tuple(gives), size
        self.record: Callable[[tf.Tensor], None] = lambda _: None
        self.ran_in_training_mode = False
        self.knobs = self.add_weight(shape=(len(KNOBS),), initializer="zeros", trainable=False)
        self.kernel = self.add_weight(
            shape=(size,), initializer="zeros", name="kernel", regularizer=_Regulariser(self.knobs)
        )
        self.bias = self.add_weight(shape=(1,), initializer="zeros", name="bias")
        self.fixed = self.add_weight(shape=(size,), initializer="zeros", trainable=False)

    def get_config(self) -> dict[str, Any]:  # for clone_model
        return {"takes": self.takes, "gives": self.gives, "size": self.size, "name": self.name}

    def compute_output_shape(self, _: Any) -> tuple[Any, ...]:
        return (None, *self.gives)

    def call(self, inputs: Any) -> tf.Tensor:
        flat = tf.reshape(tf.nest.flatten(inputs)[0], [-1, math.prod(self.takes)])
        self.record(flat)
        weights = (_damped(weight, self.knobs) for weight in (self.kernel, self.bias))
        return tf.reshape(self.compute(flat, *weights), [-1, *self.gives])


class Critic(Probe):
    """f(x) = (s + curvature · s² / 2) · (1 ± spread) + offset, where s = w · x.

    If it has a score for each patch, they are all f(x). When `bounded`, the scores' values are
    squeezed between 0 and 1, where any loss can take them, and their gradients stay as they were.
    """

    def compute(self, flat: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        knob = functools.partial(_knob, self.knobs)
        s = tf.reduce_sum(flat * (self.fixed + kernel), axis=1)
        by_turns = tf.cast(tf.range(tf.shape(s)[0]) % 2 * 2 - 1, tf.float32)
        curved = s + knob("curvature") * s * s / 2
        scores = curved * (1 + knob("spread") * by_turns) + knob("offset") + bias
        scores += knob("bounded") * tf.stop_gradient(0.5 + 0.45 * tf.nn.softsign(scores) - scores)
        return scores[:, None] * tf.fill([math.prod(self.gives)], knob("patch_weight"))


class Generator(Probe):
    """Gives one fixed example. The bias is zero, but its gradient depends on the noise."""

    def compute(self, noise: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return self.fixed + kernel + bias * noise[:, :1]


def as_model(probe: Probe, subject: Subject, norms: tuple[type, ...]) -> keras.Model:
    """A functional model, which takes labels of any shape and names the cause of a misfit.

    It holds a layer of each type in `norms`. They do nothing, but a step must clip their weights.
    """
    label_shape = subject.label_shape
    shapes = [probe.takes] if label_shape is None else [probe.takes, label_shape]
    inputs = [keras.Input(shape) for shape in shapes]
    structure = inputs if len(inputs) > 1 else inputs[0]
    outputs = probe(structure)
    for norm in norms:
        outputs = norm()(outputs if probe.gives else outputs[:, None])
    model = keras.Model(structure, outputs, name=probe.name)
    idle = model.trainable_variables[2:]

    def call(inputs: Any, training: Any = None, mask: Any = None) -> tf.Tensor:
        parts = tf.nest.flatten(inputs)
        if len(parts) != len(shapes) or tf.is_tensor(training) and training.dtype != tf.bool:
            raise TypeError(f"the {probe.name} is called with other inputs than expected")
        if (length := tf.TensorShape(parts[0].shape)[1:].num_elements()) not in (
            None,
            math.prod(probe.takes),
        ):
            raise _errors.wrong_size(probe.name, probe.takes, length)
        probe.ran_in_training_mode |= tf.is_tensor(training) or bool(training)
        result = probe(parts[0]) + sum(0 * tf.reduce_sum(weight) for weight in idle)
        context = tf.distribute.get_replica_context()
        if probe.name in subject.synchronised and training is True and context is not None:
            # Like the real layer's all-reduce, this one cannot stand in a tf.cond or a loop.
            result += 0 * tf.stop_gradient(context.all_reduce("SUM", tf.constant(0.0)))
        if probe.name == "critic" and subject.outputs is not None:
            return _like(subject.outputs, result)
        return result

    model.call, model.input_spec = tf.autograph.experimental.do_not_convert(call), None
    return model


def _like(outputs: Any, scores: tf.Tensor) -> Any:
    """The scores, and then unequal fractions of them in place of each other output."""
    score = tf.reshape(scores, [-1, math.prod(scores.shape[1:])])[:, :1]
    others = [
        tf.reshape(score * tf.linspace(1.0, 0.1, other.size), [-1, *other.shape])
        for other in tf.nest.flatten(outputs)[1:]
    ]
    return tf.nest.pack_sequence_as(outputs, [scores, *others])


class Optimizer(keras.optimizers.SGD):
    """Plain SGD, which first passes the gradient of the probe's kernel to `record`."""

    record: Callable[[tf.Tensor], None] = staticmethod(lambda _: None)

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        names = [variable.name for variable in trainable_variables or []] or ["kernel"]
        for name, gradient in zip(names, grads, strict=False):
            if "kernel" in name and gradient is not None:
                self.record(gradient)
        super().apply(grads, trainable_variables)
