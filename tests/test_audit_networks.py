"""What the audit finds in the reader's real networks."""

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests import audit_cases as cases
from tests.test_audit_shapes import Parts, audit
from tutorial_lib.audit import _critic
from tutorial_lib.audit._networks import Network
from tutorial_lib.audit._shapes import Subject
from tutorial_lib.report import PASS


def critic_with(*middle, last=None, activation="tanh", **settings):
    first = layers.Conv2D(8, 1, activation=activation, **settings)
    end = [layers.Flatten(), *(last or [layers.Dense(1, **settings)])]
    return keras.Sequential([keras.Input(cases.SHAPE), first, *middle, *end])


def independence(critic):
    subject = Subject(None, cases.SHAPE, (cases.LATENT,), None, False)
    return _critic.independence(Network("critic", critic, subject), penalised=True)


class Apply(keras.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


@tf.custom_gradient
def detached_swish(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x * tf.sigmoid(3 * x)
    slope = tf.stop_gradient(tape.gradient(y, x))
    return y, lambda upstream: upstream * slope


def resized_branch(x):
    return x + tf.image.resize(tf.image.resize(x, (8, 10)), (4, 5)) / 5


FINE = {
    "hidden tanh": critic_with,
    "relu": lambda: critic_with(layers.Dense(256, "relu"), activation="relu"),
    "no bias": lambda: critic_with(use_bias=False),
    "spectral": lambda: critic_with(last=[layers.SpectralNormalization(layers.Dense(1))]),
    "patches": lambda: critic_with(last=[layers.Dense(4), Apply(lambda x: tf.reduce_mean(x, 1))]),
    "nearest": lambda: critic_with(layers.UpSampling2D(), layers.LayerNormalization()),
    "always random": lambda: critic_with(Apply(lambda x: tf.nn.dropout(x, 0.5)), use_bias=False),
    "bfloat16": lambda: critic_with(dtype="mixed_bfloat16"),
}
FAULTY = {
    **{
        name: (lambda name=name: critic_with(last=[layers.Dense(1, name)]), "squashed")
        for name in ("sigmoid", "tanh", "relu", "leaky_relu", "softplus", "softmax", "elu")
    },
    "wide tanh": (
        lambda: critic_with(last=[layers.Dense(1), Apply(lambda x: 50 * tf.tanh(x / 50))]),
        "squashed",
    ),
    "bilinear": (lambda: critic_with(layers.UpSampling2D(interpolation="bilinear")), "incomplete"),
    "bilinear beside ReLUs": (
        lambda: critic_with(Apply(resized_branch), layers.ReLU(), activation="relu"),
        "second derivative",
    ),
    "custom gradient": (
        lambda: critic_with(Apply(detached_swish), activation=None),
        "finite differences",
    ),
}


@pytest.mark.parametrize("name", FINE)
def test_a_sound_critic_passes(name):
    check = independence(FINE[name]())
    assert check.status == PASS, check


@pytest.mark.parametrize("name", FAULTY)
def test_a_squashed_score_or_an_incomplete_second_derivative_fails(name):
    build, words = FAULTY[name]
    check = independence(build())
    assert words in check.measured and check.status != PASS and "UpSampling" not in check.fix


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "failed", "notes"),
    [
        (tf.nn.scale_regularization_loss, [], 0),
        (tf.identity, ["loss_scale"], 0),
        (tf.zeros_like, [], 2),
    ],
)
def test_regularisers_must_count_once(count, failed, notes):
    class Regularised(Parts):
        def update(self, name, losses):
            own = getattr(self, name)
            self.reduce = lambda values, size: cases.share(values, size) + count(sum(own.losses))
            return super().update(name, losses)

    dense = layers.Dense(60, kernel_regularizer="l2")
    generator = keras.Sequential([keras.Input((6,)), dense, layers.Reshape(cases.SHAPE)])
    critic = critic_with(kernel_regularizer="l2")
    report = audit(lambda *given: Regularised(*given).step, critic=critic, generator=generator)
    assert (report.failed, len(report.notes)) == (failed, notes), report


@pytest.mark.slow
def test_inference_mode_excuses_dropout_and_fails_a_generators_batch_norm():
    middle = [layers.Dense(60), layers.BatchNormalization(), layers.Reshape(cases.SHAPE)]
    generator = keras.Sequential([keras.Input((6,)), keras.Sequential(middle)])
    critic = critic_with(layers.Dropout(0.5))
    report = audit(lambda *given: Parts(*given).step, critic=critic, generator=generator)
    assert report.failed == ["runs"] and "training=True" in report["runs"].fix, report


@pytest.mark.slow
@pytest.mark.parametrize("biases_too", [True, False])
def test_keras_constraints_can_clip_a_critic_with_batch_norm(biases_too):
    def clip(weight):
        return tf.clip_by_value(weight, -0.01, 0.01)

    norm = layers.BatchNormalization(center=False, scale=False, synchronized=True)
    critic = critic_with(norm, kernel_constraint=clip, bias_constraint=clip if biases_too else None)
    step = cases.plain(gradient=lambda _, points: tf.ones_like(points))
    report = audit(step, critic=critic, clip_value=0.01)
    assert report.failed == ["penalty"] * (not biases_too), report
