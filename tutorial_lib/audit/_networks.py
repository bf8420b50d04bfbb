"""The reader's real networks. They are called statelessly, so nothing in them changes."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.audit._shapes import Subject
from tutorial_lib.models import _all_layers


class Network:
    """A snapshot of a model's variables, and some inputs for it."""

    def __init__(self, role: str, model: keras.Model, subject: Subject) -> None:
        if not isinstance(model, keras.Model) or not model.built:
            raise ValueError(f"{role} must be a built Keras model; call it on one batch first.")
        self.model, self._label_shape = model, subject.label_shape
        if self._label_shape is not None and len(getattr(model, "inputs", None) or ()) == 2:
            self._label_shape = model.inputs[1].shape[1:]  # each network may have its own form
        self.weights, self.state = (
            [tf.constant(v.numpy()) for v in group]
            for group in (model.trainable_variables, model.non_trainable_variables)
        )
        shape = subject.shape if role == "critic" else subject.latent_shape
        self.inputs = tf.constant(np.random.default_rng(0).uniform(-1, 1, (8, *shape)), tf.float32)
        try:
            outputs, _, losses = self._call(self.inputs, self.weights, self.state, True)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            argument = "data_shape" if role == "critic" else "latent_dim"
            raise ValueError(
                f"The {role} does not accept examples of shape {shape}; check {argument} and "
                "label_shape."
            ) from error
        self.gives = tuple(tf.nest.flatten(outputs)[0].shape[1:])
        self.outputs = tf.nest.map_structure(lambda output: np.zeros(output.shape[1:]), outputs)
        self.is_synchronised = any(
            isinstance(layer, keras.layers.BatchNormalization)
            and layer.synchronized
            and layer.trainable
            for layer in _all_layers(model)
        )
        self.has_regularisers = bool(losses)

    def __call__(
        self, inputs: tf.Tensor, state: Any = None, *, weights: Any = None, training: bool = True
    ) -> tuple[tf.Tensor, Any]:
        """The first output, as [examples, values], and the state afterwards."""
        state = self.state if state is None else state
        outputs, after, _ = self._call(inputs, weights or self.weights, state, training)
        first = tf.cast(tf.nest.flatten(outputs)[0], tf.float32)
        return tf.reshape(first, [inputs.shape[0], -1]), after

    def _call(self, x: tf.Tensor, weights: Any, state: Any, training: bool) -> Any:
        shape = self._label_shape
        if shape is not None:
            labels = np.zeros([x.shape[0], *shape], np.int32 if np.prod(shape) == 1 else np.float32)
            if shape and shape[-1] > 1:  # one-hot: with all zeros, a critic may pick no score
                labels[..., 0] = 1
            x = [x, tf.constant(labels)]
        return self.model.stateless_call(weights, state, x, training=training, return_losses=True)


def norms_with_weights(critic: Network) -> tuple[type, ...]:
    kinds = keras.layers.BatchNormalization, keras.layers.LayerNormalization
    layers = [layer for layer in _all_layers(critic.model) if layer.trainable_weights]
    return tuple(kind for kind in kinds if any(isinstance(layer, kind) for layer in layers))


def stale_batch_norm(generator: Network | None, ran_in_training_mode: bool) -> bool:
    layers = _all_layers(generator.model) if generator and not ran_in_training_mode else ()
    return any(isinstance(x, keras.layers.BatchNormalization) and x.trainable for x in layers)


def unconstrained(critic: Network, limit: float) -> list[str]:
    """The weights that no Keras constraint holds within ±limit."""
    return [
        weight.path
        for weight in critic.model.trainable_variables
        if weight.constraint is None
        or any(
            np.abs(weight.constraint(tf.fill(weight.shape, far))).max() > limit
            for far in (-9 * limit, 9 * limit)
        )
    ]


def repeated_masks(
    strategy: tf.distribute.Strategy, role: str, network: Network, training: bool
) -> list[str]:
    """Feed each example twice to every replica and step. Whatever differs is a random draw."""
    # Not copies of one example: BatchNorm would blow their rounding errors up into "noise".
    copies = tf.concat([network.inputs] * 2, 0)

    @tf.function
    def everywhere(state: Any) -> Any:
        return strategy.run(network, (copies, state), {"training": training})

    local = strategy.experimental_local_results
    outputs, state = everywhere(network.state)
    # Replicas start from one state, as mirrored variables do.
    first, second = np.array(local(outputs)), np.array(local(everywhere(list(local(state)[0]))[0]))
    if np.abs(np.subtract(*np.split(first[0], 2))).max() <= 1e-4 * np.abs(first).max() + 1e-7:
        return []  # nothing random in it
    repeats = {
        "replicas": len(first) > 1 and np.array_equal(first[0], first[1]),
        "steps": np.array_equal(first, second),
    }
    return [
        f"the {role} draws the same dropout mask or noise across {what}"
        for what, repeated in repeats.items()
        if repeated
    ]
