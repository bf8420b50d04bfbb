import _thread
import random
import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import IMAGES, SMALL, VECTORS, dense, flat_weights
from tutorial_lib import faults, models, steps
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import Trainer
from tutorial_lib.training._adam import FusedAdam


@pytest.fixture(scope="module")
def _shared():
    return Trainer(cpu_strategy(2), SMALL, VECTORS)


@pytest.fixture
def trainer(_shared):
    _shared.reset(SMALL)
    return _shared


@pytest.mark.parametrize("constraint", ["two_sided", "clip"])
def test_reset_equals_a_new_trainer_and_does_not_retrace(constraint):
    config = SMALL.replace(constraint=constraint)
    other = config.replace(
        seed=5,
        learning_rate=0.02,
        gp_weight=3,
        clip_value=0.2,
        critic_steps=3,
        steps=9,
        schedule="cosine",
    )
    used, new = Trainer(cpu_strategy(2), config, VECTORS), Trainer(cpu_strategy(2), other, VECTORS)
    used.run(7)
    used.reset(other)
    assert used.step == 0 and len(used.history["step"]) == 0
    used.run(4), new.run(4)
    np.testing.assert_array_equal(used.sample(20), new.sample(20))
    assert used.trace_count == 1
    assert used._programs.compiled_measure.experimental_get_tracing_count() == 1


def test_seeds_differ_and_python_randomness_is_left_alone(trainer):
    first, state = flat_weights(trainer.critic), random.getstate()
    trainer.reset(SMALL.replace(seed=1))
    assert not np.allclose(flat_weights(trainer.critic), first)
    assert random.getstate() == state


def test_a_run_in_pieces_equals_a_run_in_one_go(trainer):
    assert trainer.run(12)["step"].tolist() == [5, 10, 12]
    whole = trainer.sample(600)
    trainer.reset()
    for count in (3, 0, 9):
        trainer.run(count)
    np.testing.assert_array_equal(trainer.sample(600), whole)


def test_adjust_keeps_the_weights_and_refuses_what_it_cannot_change(trainer):
    trainer.run(2)
    before = trainer.sample(5)
    trainer.adjust(gp_weight=1, global_batch_size=8)
    np.testing.assert_array_equal(trainer.sample(5), before)
    history = trainer.run(1)
    assert history["critic_loss"][-1] == pytest.approx(
        history["penalty"][-1] - history["gap"][-1], abs=1e-5
    )
    with pytest.raises(ValueError, match="optimizer.*reset"):
        trainer.adjust(optimizer="sgd")


def test_reset_rebuilds_for_another_structure():
    trainer = Trainer(cpu_strategy(1), SMALL, VECTORS)
    trainer.reset(SMALL.replace(width=5, latent_dim=3, optimizer="sgd"))
    assert trainer.generator.weights[0].shape == (3, 5)


def test_cosine_schedule_ends_at_one_percent_and_stays(trainer):
    trainer.reset(SMALL.replace(schedule="cosine", steps=4))
    for count, scale in ((1, 1), (2, 0.505), (2, 0.01), (9, 0.01)):
        trainer.run(count)
        assert trainer._gan.critic_optimizer.learning_rate.numpy() == pytest.approx(0.01 * scale)


def test_a_batch_that_does_not_divide_is_refused_and_loses_nothing(trainer):
    with pytest.raises(ValueError, match="50 does not split over 4 replicas; use 48 or 52"):
        Trainer(cpu_strategy(4), SMALL.replace(global_batch_size=50), VECTORS)
    trainer.run(1)
    with pytest.raises(ValueError, match="use 2[.]"):
        trainer.reset(SMALL.replace(global_batch_size=1))
    assert trainer.step == 1 and trainer.config == SMALL


@pytest.mark.parametrize("count", [-1, 2.5, "3"])
def test_bad_counts_are_refused(trainer, count):
    for method in (trainer.run, trainer.sample):
        with pytest.raises(ValueError, match="whole number"):
            method(count)


def test_a_non_finite_run_stops_at_its_step_keeps_its_history_and_can_be_reset():
    def generator_step(gan, noise):
        poison = tf.where(gan.generator_optimizer.iterations == 7, np.nan, 0.0)
        return steps.generator_step(gan, noise + poison)

    trainer = Trainer(cpu_strategy(2), SMALL, VECTORS, generator_step=generator_step)
    with pytest.raises(FloatingPointError, match="at step 8 "):
        trainer.run(100)
    assert trainer.history["step"].tolist() == [5, 8]
    assert np.isfinite(trainer.history["gap"][0])
    trainer.reset()
    assert np.isfinite(trainer.run(5)["generator_loss"]).all()


def test_an_interrupted_run_goes_on_as_if_undisturbed(trainer):
    trainer.run(1)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        trainer.run(10**5, progress=False)
    trainer.run(3)
    total, samples = trainer.step, trainer.sample(10)
    trainer.reset()
    trainer.run(total)
    np.testing.assert_array_equal(trainer.sample(10), samples)


def test_an_interrupt_while_tracing_leaves_the_trainer_usable():
    interrupts = [_thread.interrupt_main]

    def generator_step(gan, noise):
        if interrupts:
            interrupts.pop()()
            time.sleep(0.05)
        return steps.generator_step(gan, noise)

    trainer = Trainer(cpu_strategy(2), SMALL, VECTORS, generator_step=generator_step)
    with pytest.raises(KeyboardInterrupt):
        trainer.run(2)
    assert trainer.run(2)["step"].tolist() == [2]


def test_clipping_holds_every_weight_and_bias():
    config = SMALL.replace(constraint="clip", clip_value=0.004)
    trainer = Trainer(cpu_strategy(2), config, VECTORS)
    history = trainer.run(3)
    sizes = np.abs(flat_weights(trainer.critic))
    assert sizes.max() == np.float32(0.004)
    assert history["clipped_share"][0] == pytest.approx(np.mean(sizes >= 0.95 * 0.004))


def test_finished_models_are_used_as_they_are_and_reset_to_their_own_weights():
    strategy = cpu_strategy(2)
    with strategy.scope():
        generator, critic = dense(np.ones((5, 3)), np.zeros(3))(), dense([[1], [2], [3]])()
    trainer = Trainer(strategy, SMALL, VECTORS, generator=generator, critic=critic)
    assert trainer.generator is generator and trainer.config.latent_dim == 5
    trainer.run(2)
    assert flat_weights(critic).tolist() != [1, 2, 3]
    trainer.reset(SMALL.replace(seed=1))
    trainer.run(0)
    assert flat_weights(critic).tolist() == [1, 2, 3] and trainer.trace_count == 1


def test_a_run_first_says_how_much_data_is_held_out(capsys):
    trainer = Trainer(cpu_strategy(1), SMALL, VECTORS)
    trainer.run(1), trainer.run(1)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Training on 190 examples. 10 more (5%) are held out")


def test_subclassed_networks_with_batch_norm_and_dropout_train():
    class Generator(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = [
                keras.layers.Dense(3),
                keras.layers.BatchNormalization(),
                keras.layers.Dropout(0.1),
            ]

        def call(self, x):
            for layer in self.body:
                x = layer(x)
            return x

    trainer = Trainer(cpu_strategy(2), SMALL, VECTORS, generator=Generator, check=False)
    assert trainer.run(2)["weight_drift"] == 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (lambda: {"critic": dense(np.ones((3, 1)))()}, "outside this strategy's scope"),
        (lambda: {"critic": dense(np.ones((3, 2)))}, "change its last layer"),
        (lambda: {"critic": dense(np.ones((4, 1)))}, "change its first layer"),
        (lambda: {"generator": dense(np.ones((8, 2)))}, r"into shape \(3,\)"),
        (lambda: {"generator": "mlp"}, "must be a Keras model"),
        (lambda: {"generator_step": lambda gan, noise: None}, "must return a dict of scalars"),
    ],
)
def test_networks_and_steps_that_do_not_fit_are_explained(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Trainer(cpu_strategy(2), SMALL, VECTORS, **keywords()).run(1)


@pytest.mark.parametrize("shape", [(1,), (7,), (4, 4, 1), (9, 6, 2), (28, 28, 1), (65, 40, 3)])
def test_default_networks_fit_any_shape(shape):
    fake = models.build_generator(shape, SMALL)(np.ones((2, SMALL.latent_dim)))
    assert fake.shape == (2, *shape)
    assert models.build_critic(shape, SMALL)(fake).shape == (2, 1)


def test_mixed_precision_keeps_weights_scores_and_samples_in_float32():
    trainer = Trainer(cpu_strategy(1), SMALL.replace(precision="mixed_bfloat16"), IMAGES)
    assert trainer.critic.layers[0].compute_dtype == "bfloat16"
    assert np.isfinite(trainer.run(2)["penalty"]).all()
    assert {w.dtype for w in trainer.critic.weights} == {"float32"}
    assert trainer.critic(trainer.sample(2)).dtype == tf.float32


def test_the_data_is_no_constant_in_the_graph():
    data = np.random.default_rng(0).normal(size=(400_000, 3))
    graph = (
        Trainer(cpu_strategy(1), SMALL, data)._programs.compiled_train.get_concrete_function().graph
    )
    assert graph.as_graph_def().ByteSize() < data.size


@pytest.mark.parametrize("beta_1", [0.0, 0.5])
def test_fused_adam_is_keras_adam(beta_1):
    results = []
    for kind in (FusedAdam, keras.optimizers.Adam):
        weight, optimizer = keras.Variable([1.0, -2.0]), kind(0.1, beta_1, 0.9)
        for gradient in ([1.0, 1e-6], [-3.0, 2e-7], [0.5, 0.0]):
            optimizer.apply([tf.constant(gradient)], [weight])
        results.append(weight.numpy())
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_the_history_shows_drift_and_shared_noise():
    drifting = Trainer(cpu_strategy(2), SMALL, VECTORS, **faults.keywords("local_update")).run(5)
    repeating = Trainer(cpu_strategy(2), SMALL, VECTORS, **faults.keywords("shared_noise")).run(5)
    assert drifting["weight_drift"] > 1e-4 and drifting["noise_spread"] > 0.01
    assert repeating["weight_drift"] == 0 and repeating["noise_spread"] == 0
