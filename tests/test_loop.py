"""The loop on its own, and its packed forms, with steps whose logs can be worked out by hand."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tutorial_lib import loop, steps
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import _packing

# Nine batches of four. Batch k has the examples 4k to 4k + 3, and noise that is all k.
BATCHES = loop.Batches(
    np.arange(36, dtype=np.int32).reshape(9, 4),
    np.broadcast_to(np.arange(9, dtype=np.float32)[:, None, None], (9, 4, 1)),
    np.zeros((9, 4), np.float32),
)
RATES = np.float32([[0.5, 1], [0.25, 2], [9, 9]])


def critic_step(gan, real, noise, mix):
    return {"real": tf.reduce_sum(real)}


def generator_step(gan, noise):
    return {"noise": noise[0, 0] * gan.generator_optimizer.learning_rate}


@pytest.fixture
def gan():
    with cpu_strategy(2).scope():
        return steps.GAN(None, None, keras.optimizers.SGD(), keras.optimizers.SGD(), 4, "", 0, 0)


def plan(examples):
    return loop.Plan(*tf.nest.map_structure(tf.constant, (examples, BATCHES, RATES, 2, 2)))


@pytest.mark.parametrize(("broken_row", "taken"), [(35, 2), (1, 1)])
def test_take_steps_logs_each_share_and_stops_after_a_step_with_nan(gan, broken_row, taken):
    examples = np.arange(36, dtype=np.float32)
    examples[broken_row] = np.nan

    @tf.function
    def train(plan):
        log = {name: tf.TensorArray(tf.float32, 9) for name in ("real", "noise")}
        return loop.take_steps(cpu_strategy(2), gan, critic_step, generator_step, plan, log)

    done, log = train(plan(examples))
    real, noise = np.zeros((2, 9, 2))
    for step in range(taken):
        real[3 * step : 3 * step + 2] = examples.reshape(9, 2, 2).sum(2)[3 * step : 3 * step + 2]
        noise[3 * step + 2] = (3 * step + 2) * RATES[step, 1]
    assert done == taken and gan.critic_optimizer.learning_rate == RATES[taken - 1, 0]
    np.testing.assert_equal(
        {name: log[name].numpy() for name in log}, {"real": real, "noise": noise}
    )


def test_train_gives_a_row_for_each_step_and_counts_them(gan):
    counter, given = tf.Variable(10, dtype=tf.int64), plan(np.arange(36, dtype=np.float32))
    done, log = tf.function(
        lambda: _packing.train(cpu_strategy(2), gan, critic_step, generator_step, counter, *given)
    )()
    assert (done, counter, list(log)) == (2, 12, [("real", "noise")])
    rows = [[[5, 2], [9, 2]], [[29, 10], [33, 10]], [[0, 0], [0, 0]]]
    assert log["real", "noise"].numpy().tolist() == rows


def test_on_replicas_gives_a_row_for_each_replica(gan):
    def step(gan, shard):
        return {"sum": tf.reduce_sum(shard), "count": tf.size(shard)}

    log = _packing.on_replicas(cpu_strategy(2), step, gan, tf.range(4.0))
    assert log["sum", "count"].numpy().tolist() == [[1, 2], [5, 2]]
