"""TensorFlow's program on JAX's runtime, run on XLA's CPU devices."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import IMAGES, SMALL, VECTORS, flat_weights, python
from tutorial_lib import faults, steps
from tutorial_lib.checkpoints import train_in_folder
from tutorial_lib.runtime import _jax, _xla, cpu_strategy, xla_strategy
from tutorial_lib.training import Trainer

SGD = SMALL.replace(optimizer="sgd")
slow = pytest.mark.slow


def with_layers(*makers, inputs=3, outputs=1):
    return lambda: keras.Sequential(
        [
            keras.Input((inputs,)),
            keras.layers.Dense(8, "tanh"),
            *(make() for make in makers),
            keras.layers.Dense(outputs),
        ]
    )


class Lookup(keras.layers.Layer):
    """Its table's gradient is sparse."""

    def build(self, shape):
        self.table = keras.layers.Embedding(8, 8)
        self.table.build((None,))

    def call(self, x):
        return x + self.table(tf.argmax(x, 1))


RECURRENT = lambda: keras.layers.Reshape((4, 2)), lambda: keras.layers.LSTM(4)  # noqa: E731


def batch_norm(**settings):
    layer = lambda: keras.layers.BatchNormalization(momentum=0.5, **settings)  # noqa: E731
    return {"generator": with_layers(layer, inputs=8, outputs=3)}


@pytest.mark.parametrize(
    ("replicas", "config", "data", "parts"),
    [
        (1, SGD, VECTORS, {}),
        (8, SGD, VECTORS, {}),
        pytest.param(8, SGD, IMAGES, {}, marks=slow),
        pytest.param(2, SGD.replace(constraint="clip", clip_value=0.3), VECTORS, {}, marks=slow),
        pytest.param(
            2, SMALL.replace(constraint="one_sided", optimizer="rmsprop"), VECTORS, {}, marks=slow
        ),
        pytest.param(2, SMALL.replace(constraint="zero_centred"), VECTORS, {}, marks=slow),
        pytest.param(2, SGD, VECTORS, batch_norm(), marks=slow),
        pytest.param(2, SGD, VECTORS, batch_norm(synchronized=True), marks=slow),
        pytest.param(
            2,
            SGD,
            VECTORS,
            {"critic": with_layers(lambda: keras.layers.Dense(4, kernel_regularizer="l2"))},
            marks=slow,
        ),
        pytest.param(
            2,
            SMALL.replace(optimizer="rmsprop", learning_rate=1e-3),
            VECTORS,
            {"generator": with_layers(Lookup, inputs=8, outputs=3)},
            marks=slow,
        ),
        pytest.param(1, SGD, VECTORS, {"critic": with_layers(*RECURRENT)}, marks=slow),
        pytest.param(
            2, SGD, VECTORS, {"generator": with_layers(*RECURRENT, inputs=8, outputs=3)}, marks=slow
        ),
        pytest.param(2, SGD, VECTORS, faults.keywords("local_update"), marks=slow),
    ],
)
def test_it_takes_the_steps_that_cpu_strategy_takes(replicas, config, data, parts):
    def three_steps(strategy):
        trainer = Trainer(strategy, config, data, check=False, **parts)
        networks = trainer.generator, trainer.critic
        before = [flat_weights(network) for network in networks]
        trainer.run(2), trainer.run(1)
        return [flat_weights(n) - b for n, b in zip(networks, before, strict=True)], trainer.history

    moves, history = three_steps(xla_strategy(replicas))
    expected, expected_history = three_steps(cpu_strategy(replicas))
    for move, truth in zip(moves, expected, strict=True):
        assert np.linalg.norm(move - truth) < 1e-3 * np.linalg.norm(truth)
    assert list(history) == list(expected_history)
    for name, column in expected_history.items():
        np.testing.assert_allclose(history[name], column, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.medium
def test_a_chunk_is_one_launch_and_a_slider_compiles_nothing(monkeypatch):
    loads, launches, sent, load, put = [], [], [], _jax.load, _jax.put

    def counting(*program):
        launch, number = load(*program), len(loads)
        loads.append(number)
        return lambda inputs: launches.append(number) or launch(inputs)

    monkeypatch.setattr(_jax, "load", counting)
    monkeypatch.setattr(
        _jax, "put", lambda each, cores: sent.append(each[0].shape) or put(each, cores)
    )
    monkeypatch.setattr("tutorial_lib.training._CALL_SECONDS", 1e6)
    trainer = Trainer(xla_strategy(2), SMALL.replace(log_every=20, width=11), VECTORS)
    trainer.run(20)
    launches.clear(), sent.clear()
    trainer.run(40)
    assert launches == [0, 1, 0, 1]  # twenty steps, then the monitor
    assert not [shape for shape in sent if 11 in shape or shape == VECTORS.shape]

    trainer.adjust(gp_weight=3, learning_rate=0.002, critic_steps=8, clip_value=0.5, steps=77)
    trainer.run(3)
    trainer.reset(trainer.config.replace(seed=4))
    trainer.run(3)
    assert len(loads) == 2
    for changes, count in (
        ({"global_batch_size": 8}, 4),
        ({"global_batch_size": 16}, 4),
        ({"constraint": "clip"}, 6),
    ):
        trainer.adjust(**changes)
        trainer.run(1)
        assert len(loads) == count


def test_images_stay_on_the_cores_as_rows_and_nothing_is_partitioned(monkeypatch):
    sent, options, put, make = [], [], _jax.put, _jax.backend.get_compile_options
    monkeypatch.setattr(_jax, "put", lambda each, c: sent.append(each[0].shape) or put(each, c))
    monkeypatch.setattr(
        _jax.backend, "get_compile_options", lambda *a: options.append(make(*a)) or options[-1]
    )
    _jax.load.cache_clear()
    Trainer(xla_strategy(2), SMALL, IMAGES).sample(1)
    assert (60, 9 * 6 * 2) in sent and IMAGES.shape not in sent
    (build,) = (each.executable_build_options for each in options)
    assert not build.use_spmd_partitioning and not build.use_shardy_partitioner


def test_weights_assigned_on_the_host_reach_the_device():
    trainer = Trainer(xla_strategy(2), SMALL.replace(generator_rate_factor=0), VECTORS)
    trainer.run(1)
    trainer.generator.set_weights(
        [0 * w + 1 if w.ndim == 1 else 0 * w for w in trainer.generator.get_weights()]
    )
    trainer.run(1)
    assert (trainer.sample(3) == 1).all()


@slow
def test_a_run_folder_moves_between_the_two(tmp_path):
    config = SMALL.replace(steps=6)
    for strategy, end in ((cpu_strategy(2), 2), (xla_strategy(8), 4), (cpu_strategy(1), 6)):
        train_in_folder(moved := Trainer(strategy, config.replace(steps=end), VECTORS), tmp_path)
    (calm := Trainer(cpu_strategy(1), config, VECTORS)).run()
    np.testing.assert_allclose(moved.sample(50), calm.sample(50), atol=1e-4)


@slow
@pytest.mark.parametrize(
    ("precision", "parts"),
    [
        ("mixed_bfloat16", {}),
        ("float32", {"critic": with_layers(lambda: keras.layers.Dropout(0.3))}),
    ],
)
def test_bfloat16_and_dropout_train_and_stay_in_sync(precision, parts):
    config = SMALL.replace(precision=precision)
    trainer = Trainer(xla_strategy(2), config, VECTORS, check=False, **parts)
    before = flat_weights(trainer.critic)
    assert (trainer.run(10)["weight_drift"] == 0).all()
    assert np.abs(flat_weights(trainer.critic) - before).max() > 0.01


@pytest.mark.medium
def test_a_step_can_keep_a_metric_and_a_variable_of_the_first_replica():
    def after_three_steps(strategy):
        with strategy.scope():
            metric = keras.metrics.Mean()
            shift = tf.Variable(0.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

        def step(gan, noise):
            metric.update_state(noise)
            shift.assign(shift / 2 + 5 * tf.reduce_mean(noise))
            return steps.generator_step(gan, noise + shift)

        trainer = Trainer(strategy, SGD, VECTORS, generator_step=step)
        trainer.run(2), trainer.run(1)
        return [*flat_weights(trainer.generator), metric.result(), shift.numpy()]

    ours, theirs = (after_three_steps(make(2)) for make in (xla_strategy, cpu_strategy))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_an_interrupt_while_the_state_comes_back_leaves_it_whole(monkeypatch):
    trainer, assign, calls = Trainer(xla_strategy(1), SMALL, VECTORS), _xla.assign, []
    count = trainer._gan.generator_optimizer.iterations

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) in (1, 8):
            raise KeyboardInterrupt
        assign(*arguments)

    monkeypatch.setattr(_xla, "assign", interrupted)
    with pytest.raises(KeyboardInterrupt):
        trainer.run(5)
    assert count == 5 and trainer._gan.critic_optimizer.iterations == 5 * SMALL.critic_steps
    assert trainer.step == trainer.history["step"][-1] == 5


def test_a_program_that_a_chips_client_would_refuse_is_refused_on_the_cpu_too():
    """TensorFlow's own program for an update, before the library has mended its copy op."""
    weight = tf.Variable([1.0, 2.0])
    update = tf.function(lambda: weight.assign_add([1.0, 1.0]), jit_compile=True)
    hlo = update.experimental_get_compiler_ir()(stage="hlo_serialized")
    with pytest.raises(ValueError, match="a TPU's client would refuse mhlo.copy"):
        _jax.load(hlo, xla_strategy(1).cores, 1)


def test_what_cannot_work_is_refused_by_name():
    strategy = xla_strategy(2)
    with pytest.raises(ValueError, match="1 to 8"):
        xla_strategy(9)
    with strategy.scope():
        k = tf.Variable(4, trainable=False)

    def calls_python(gan, noise):
        same = tf.numpy_function(np.copy, [noise], tf.float32)
        return steps.generator_step(gan, tf.ensure_shape(same, noise.shape))

    def takes_the_top_k(gan, noise):
        loss = lambda scores, _: -tf.reduce_mean(tf.math.top_k(scores, k).values)  # noqa: E731
        return steps.generator_step(gan, noise, generator_loss=loss)

    def updates_a_stray_metric(gan, noise):
        metric.update_state(noise)
        return steps.generator_step(gan, noise)

    metric = keras.metrics.Mean()
    for step, name in (
        (calls_python, "PyFunc"),
        (takes_the_top_k, "shapes that depend on values"),
        (updates_a_stray_metric, "outside strategy.scope"),
    ):
        with pytest.raises(ValueError, match=f"xla_strategy cannot.*{name}"):
            Trainer(strategy, SGD, VECTORS, generator_step=step).run(1)


@slow
def test_jax_is_optional():
    done = python(
        "-c",
        "import sys; from tutorial_lib.bootstrap._routes import NoJax\n"
        "sys.meta_path.insert(0, NoJax())\n"
        "from tests.helpers import *; from tutorial_lib import runtime, training\n"
        "print(training.Trainer(runtime.best_strategy(), SMALL, VECTORS).run(1)['step'])\n"
        "runtime.xla_strategy(1)",
    )
    assert done.stdout.endswith("[1]\n") and "pip install" in done.stderr.splitlines()[-1]
