"""Checks on the reader's real networks. They are called statelessly, so nothing in them changes."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check


class Network:
    """A snapshot of a model's variables, and some inputs for it."""

    def __init__(self, role: str, model: keras.Model, shape: tuple[int, ...]) -> None:
        if not isinstance(model, keras.Model) or not model.built:
            raise ValueError(f"{role} must be a built Keras model; call it on one batch first.")
        self._model = model
        self.weights, self.state = (
            [tf.constant(v.numpy()) for v in group]
            for group in (model.trainable_variables, model.non_trainable_variables)
        )
        self.inputs = tf.constant(np.random.default_rng(0).uniform(-1, 1, (8, *shape)), tf.float32)
        try:
            self(self.inputs)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            argument = "data_shape" if role == "critic" else "latent_dim"
            raise ValueError(
                f"The {role} does not accept examples of shape {shape}; check {argument}."
            ) from error

    def __call__(self, inputs: tf.Tensor, state: Any = None) -> tuple[tf.Tensor, Any]:
        """The first output in training mode, as [examples, values], and the state afterwards."""
        outputs, after = self._model.stateless_call(
            self.weights, self.state if state is None else state, inputs, training=True
        )
        return tf.reshape(
            tf.cast(tf.nest.flatten(outputs)[0], tf.float32), [len(inputs), -1]
        ), after


def given(
    shape: tuple[int, ...], latent_dim: int, **models: keras.Model | None
) -> dict[str, Network]:
    inputs = {"critic": shape, "generator": (latent_dim,)}
    return {
        role: Network(role, model, inputs[role])
        for role, model in models.items()
        if model is not None
    }


def independence(critic: Network | None) -> Check:
    if critic is None:
        return Check("independence", NOT_CHECKED, "pass critic=, your real critic")
    expected = "each score depends on its own example alone, and is twice differentiable"
    if (coupling := _coupling(critic)) > 1e-4:
        return Check(
            "independence",
            FAIL,
            f"one example moves the others' scores, {coupling:.2g} times as much as its own",
            expected,
            "Replace BatchNormalization, or any layer that mixes examples, with "
            "LayerNormalization or nothing.",
        )
    if missing := _no_second_derivative(critic):
        return Check(
            "independence",
            FAIL,
            f"no second derivative: {missing}",
            expected,
            "Replace that op with one that has a second derivative, such as a strided "
            "convolution or UpSampling2D for a resize.",
        )
    return Check(
        "independence", PASS, "examples are independent, and the slope has a gradient", expected
    )


def _coupling(critic: Network) -> float:
    x = critic.inputs
    scores = critic(x)[0].numpy()
    if np.array_equal(scores, critic(x)[0]):
        effects = np.abs(critic(tf.concat([-2 * x[:1], x[1:]], 0))[0] - scores)
    else:  # random layers would drown a comparison of two calls, so differentiate one
        with tf.GradientTape() as tape:
            tape.watch(x)
            first = critic(x)[0][0]
        effects = np.abs(tape.gradient(first, x, unconnected_gradients="zero"))
    return float(effects[1:].max() / max(effects[0].max(), 1e-12))


def _no_second_derivative(critic: Network) -> str:
    try:
        with tf.GradientTape() as outer:
            outer.watch(critic.weights)
            with tf.GradientTape() as inner:
                inner.watch(critic.inputs)
                scores = critic(critic.inputs)[0]
            gradient = inner.gradient(scores, critic.inputs)
            if gradient is None:
                return "the score has no gradient with respect to the input"
            steepness = tf.reduce_sum(gradient**2)
        if all(g is None for g in outer.gradient(steepness, critic.weights)):
            return "the slope has no gradient with respect to any weight"
    except (LookupError, NotImplementedError) as error:
        return str(error)[:200]
    return ""


def repeated_masks(strategy: tf.distribute.Strategy, networks: dict[str, Network]) -> list[str]:
    """Feed each example twice to every replica and step. Whatever differs is a random draw."""
    problems = []
    for role, network in networks.items():
        first, second = (
            np.array(strategy.experimental_local_results(outputs))
            for outputs in _two_steps(strategy, network)
        )
        if np.abs(np.subtract(*np.split(first[0], 2))).max() <= 1e-4 * np.abs(first).max() + 1e-7:
            continue  # nothing random in it
        if len(first) > 1 and np.array_equal(first[0], first[1]):
            problems.append(f"the {role} draws the same dropout mask or noise across replicas")
        if np.array_equal(first, second):
            problems.append(f"the {role} draws the same dropout mask or noise across steps")
    return problems


def _two_steps(strategy: tf.distribute.Strategy, network: Network) -> list[Any]:
    # Not copies of one example: BatchNorm would blow their rounding errors up into "noise".
    copies = tf.concat([network.inputs] * 2, 0)

    @tf.function
    def everywhere(state: Any) -> Any:
        return strategy.run(network, (copies, state))

    first, state = everywhere(network.state)
    # Replicas start from one state, as mirrored variables do.
    return [first, everywhere(list(strategy.experimental_local_results(state)[0]))[0]]
