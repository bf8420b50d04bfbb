"""The reader's own networks and steps are used rightly, or are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import IMAGES, SMALL, VECTORS, flat_weights
from tutorial_lib import faults, steps
from tutorial_lib.checkpoints import saved_config, train_in_folder
from tutorial_lib.diagnostics import diagnose
from tutorial_lib.runtime import cpu_strategy, xla_strategy
from tutorial_lib.training import Trainer, _adam


def linear(inputs, outputs, decay):
    layer = keras.layers.Dense(outputs, kernel_regularizer=decay and keras.regularizers.L2(decay))
    return lambda: keras.Sequential([keras.Input((inputs,)), layer.from_config(layer.get_config())])


@pytest.mark.parametrize(
    ("replicas", "constraint"),
    [(2, "clip"), *(pytest.param(n, "two_sided", marks=pytest.mark.slow) for n in (1, 4))],
)
@pytest.mark.parametrize("role", ["generator", "critic"])
def test_a_regulariser_counts_once(role, replicas, constraint):
    """L2(0.5) adds w to the gradient, so one SGD step takes rate · w more."""
    config = SMALL.replace(optimizer="sgd", critic_steps=1, constraint=constraint, clip_value=99)
    kernels = []
    for decay in (None, 0.5):
        network = linear(8, 3, decay) if role == "generator" else linear(3, 1, decay)
        trainer = Trainer(cpu_strategy(replicas), config, VECTORS, **{role: network})
        start = getattr(trainer, role).get_weights()[0]
        trainer.run(1)
        kernels.append(getattr(trainer, role).get_weights()[0])
    np.testing.assert_allclose(kernels[0] - kernels[1], 0.01 * start, atol=1e-6)


class Block(keras.Layer):
    def __init__(self, synchronized):
        super().__init__()
        self.parts = [keras.layers.BatchNormalization(synchronized=synchronized)]

    def build(self, shape):
        self.parts[0].build(shape)

    def call(self, x):
        return self.parts[0](x)


def test_batch_norm_is_refused_only_where_it_matters():
    def trainer(replicas, config=SMALL, synchronized=None, **networks):
        if synchronized is not None:
            layers = [keras.Input((8,)), Block(synchronized), keras.layers.Dense(3)]
            with cpu_strategy(replicas).scope():
                networks["generator"] = keras.Sequential(layers)
        return Trainer(cpu_strategy(replicas), config, VECTORS, **networks)

    clipped = trainer(
        1, SMALL.replace(constraint="clip"), critic=lambda: faults.batch_norm_critic((3,))
    )
    trainer(1, synchronized=False), trainer(2, synchronized=True)
    for change in (lambda: clipped.adjust(constraint="two_sided"), lambda: clipped.reset(SMALL)):
        with pytest.raises(ValueError, match="critic has BatchNormalization.*LayerNormalization"):
            change()
        assert clipped.config.constraint == "clip"
    with pytest.raises(ValueError, match="replica count.*synchronized=True"):
        trainer(2, synchronized=False)


def returning(**own):
    return lambda *arguments: steps.critic_step(*arguments) | own


@pytest.mark.parametrize("name", ["step", "diversity", "generator_loss"])
def test_a_steps_own_column_never_takes_the_place_of_another(name):
    trainer = Trainer(cpu_strategy(1), SMALL, VECTORS, critic_step=returning(**{name: 77.0}))
    with pytest.raises(ValueError, match=f"Return it as 'own_{name}'"):
        trainer.run(5)
    assert trainer.step == 0


def test_a_steps_own_columns_are_logged_and_never_become_a_formula(tmp_path):
    critic_step = returning(**{"gp": 3.0, "=1+1": 0.0})
    history = Trainer(cpu_strategy(1), SMALL, VECTORS, critic_step=critic_step).run(5)
    assert history["gp"] == 3 != history["penalty"]
    history.to_csv(tmp_path / "history.csv")
    assert ",'=1+1," in (tmp_path / "history.csv").read_text()
    for log in (history, tmp_path / "history.csv"):
        assert diagnose(log).used["penalty"] == "penalty" and "gp" in diagnose(log).unused


def test_training_goes_on_with_keras_adam_if_its_private_hooks_move(monkeypatch):
    def three_steps():
        trainer = Trainer(cpu_strategy(2), SMALL, VECTORS)
        trainer.run(3)
        return type(trainer._gan.critic_optimizer), flat_weights(trainer.critic)

    def moved(*_):
        raise AttributeError("moved")

    fused = three_steps()
    monkeypatch.setattr(_adam.FusedAdam, "_backend_update_step", moved)
    monkeypatch.setattr(_adam, "fastest", _adam.fastest.__wrapped__)
    with pytest.warns(UserWarning, match="fused Adam does not work"):
        plain = three_steps()
    assert (fused[0], plain[0]) == (_adam.FusedAdam, keras.optimizers.Adam)
    np.testing.assert_allclose(fused[1], plain[1], atol=1e-4)


def critic_with(*middle, **last):
    layers = [keras.layers.Dense(4), *(make() for make in middle), keras.layers.Dense(1, **last)]
    return keras.Sequential([keras.Input((3,)), *layers])


def dropout():
    return critic_with(lambda: keras.layers.Dropout(0.5))


@pytest.mark.parametrize(
    ("strategy", "changes", "data", "critic", "message"),
    [
        (lambda: cpu_strategy(2), {}, VECTORS, dropout, "Dropout draws the same numbers"),
        (lambda: xla_strategy(2), {}, VECTORS, dropout, "Dropout draws the same numbers"),
        (
            lambda: cpu_strategy(1),
            {"precision": "mixed_bfloat16"},
            VECTORS,
            critic_with,
            "no layer",
        ),
        (lambda: cpu_strategy(1), {}, VECTORS, lambda: critic_with(dtype="bfloat16"), "score is"),
        (lambda: cpu_strategy(1), {}, VECTORS * [1, 500, 1], None, "column 1 runs from"),
        (lambda: cpu_strategy(1), {}, VECTORS * [1, 1, 1e-3], None, "column 2 runs from"),
    ],
)
def test_what_would_train_wrongly_is_refused_unless_the_reader_insists(
    strategy, changes, data, critic, message
):
    with pytest.raises(ValueError, match=f"{message}.*check=False.*--no-check"):
        Trainer(strategy(), SMALL.replace(**changes), data, critic=critic)
    assert Trainer(strategy(), SMALL.replace(**changes), data, critic=critic, check=False).step == 0


def test_an_activity_regulariser_is_refused_or_weighs_the_same_on_any_shard():
    def critic():
        return critic_with(activity_regularizer=keras.regularizers.L1(1.0))

    try:
        model = Trainer(cpu_strategy(2), SMALL, VECTORS, critic=critic).critic
    except ValueError as error:
        assert "activity regulariser" in str(error) and "add_loss" in str(error)
    else:
        losses = [(model(tf.ones((size, 3))), sum(model.losses))[1] for size in (2, 8)]
        np.testing.assert_allclose(*losses, rtol=1e-5)


@pytest.mark.parametrize("make", [cpu_strategy, xla_strategy])
def test_dropout_on_one_replica_draws_a_new_mask_in_each_step(make):
    def step(gan, noise):
        return {"score": gan.critic(tf.ones((1, 3)), training=True)[0, 0]}

    parts = {"critic": dropout, "critic_step": lambda *_: {"nothing": 0.0}, "generator_step": step}
    history = Trainer(make(1), SMALL.replace(log_every=1), VECTORS, **parts).run(12)
    assert len(set(history["score"])) > 4  # of the 16 that four units' masks can give


def test_a_constant_column_and_the_dark_border_of_flattened_images_are_ordinary():
    table = np.hstack([np.tile(VECTORS, 20), VECTORS / 1e3, 0 * VECTORS])
    assert Trainer(cpu_strategy(2), SMALL.replace(precision="mixed_bfloat16"), table).step == 0


@pytest.mark.parametrize("kind", ["RandomFlip", "RandomRotation", "RandomZoom", "GaussianNoise"])
def test_any_layer_that_draws_from_a_keras_seed_is_refused_on_several_replicas(kind):
    def critic():
        layer = keras.layers.RandomFlip() if kind == "RandomFlip" else vars(keras.layers)[kind](0.1)
        return keras.Sequential([layer, keras.layers.Flatten(), keras.layers.Dense(1)])

    with pytest.raises(ValueError, match=f"{kind} draws the same numbers"):
        Trainer(cpu_strategy(2), SMALL, IMAGES, critic=critic)


def test_layers_that_neither_draw_nor_look_at_the_batch_are_ordinary():
    middle = [
        lambda: keras.layers.BatchNormalization(trainable=False),
        lambda: keras.layers.Dropout(0.0),
        lambda: keras.layers.Reshape((2, 2)),
        lambda: keras.layers.LSTM(2),
    ]
    assert Trainer(cpu_strategy(2), SMALL, VECTORS, critic=lambda: critic_with(*middle)).step == 0


def test_a_variable_that_only_the_host_changes_is_no_lost_state(tmp_path):
    with cpu_strategy(1).scope():
        scale = tf.Variable(1.0)

    def step(gan, noise):
        return steps.generator_step(gan, scale * noise)

    trainer = Trainer(cpu_strategy(1), SMALL.replace(steps=15), VECTORS, generator_step=step)
    train_in_folder(trainer, tmp_path, on_row=lambda _: scale.assign(5 / trainer.step))
    assert trainer.step == 15


def averaging(strategy, from_step=0):
    with strategy.scope():
        average, only_read = tf.Variable(0.0, name="average"), tf.Variable(0.5, name="only_read")

    def generator_step(gan, noise):
        has_begun = tf.cast(gan.generator_optimizer.iterations >= from_step, tf.float32)
        average.assign(only_read * average + has_begun)
        return steps.generator_step(gan, noise)

    return {"generator_step": generator_step}


@pytest.mark.parametrize("make", [cpu_strategy, pytest.param(xla_strategy, marks=pytest.mark.slow)])
def test_state_that_a_folder_would_lose_is_refused_before_anything_is_saved(make, tmp_path):
    strategy, config = make(2), SMALL.replace(steps=1)
    trainer = Trainer(strategy, config, VECTORS, **averaging(strategy))
    with pytest.raises(ValueError, match="The steps update average, which belong.*check=False"):
        train_in_folder(trainer, tmp_path)
    assert trainer.step == 0 and saved_config(tmp_path) is None
    train_in_folder(
        Trainer(strategy, config, VECTORS, check=False, **averaging(strategy)), tmp_path
    )
    with pytest.raises(ValueError, match="The steps update average"):  # nor is it resumed
        train_in_folder(trainer, tmp_path)


def test_state_that_changes_only_later_is_refused_before_a_checkpoint_could_lose_it(tmp_path):
    strategy = cpu_strategy(1)
    trainer = Trainer(strategy, SMALL.replace(steps=20), VECTORS, **averaging(strategy, 7))
    with pytest.raises(ValueError, match="The steps update average, which"):
        train_in_folder(trainer, tmp_path, checkpoint_every=5)
    assert max(tmp_path.glob("checkpoints/*")).name == "step-000000005.npz"


def test_reset_undoes_the_training_of_layers_that_a_builder_reuses():
    with cpu_strategy(1).scope():
        shared = critic_with()
    start = flat_weights(shared)
    trainer = Trainer(cpu_strategy(1), SMALL, VECTORS, critic=lambda: keras.Sequential([shared]))
    trainer.run(1)
    assert np.abs(flat_weights(shared) - start).max() > 1e-3
    trainer.reset()
    np.testing.assert_array_equal(flat_weights(shared), start)
