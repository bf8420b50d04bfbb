import logging
import os

import pytest
import tensorflow as tf

from tests.helpers import python
from tutorial_lib import bootstrap, standalone
from tutorial_lib.runtime import cpu_strategy


def test_native_noise_is_hidden_unless_something_fails(capfd):
    with bootstrap.quiet():
        os.write(2, b"noise")
    assert capfd.readouterr().err == ""
    with pytest.raises(ImportError), bootstrap.quiet():
        os.write(2, b"the reason")
        raise ImportError
    assert capfd.readouterr().err == "the reason"


@pytest.fixture
def shown(monkeypatch):
    """The messages that get past TensorFlow's logger after `quiet`."""
    with bootstrap.quiet():
        pass
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    monkeypatch.setattr(tf.get_logger(), "handlers", [handler])
    return messages


def test_a_readers_own_retracing_is_still_warned_of(shown):
    double = tf.function(lambda number: tf.constant(2) * number)
    for number in range(5):
        double(number)
    assert len(shown) == 1 and "triggered tf.function retracing" in shown[0]


def test_retracing_that_the_library_causes_is_not(shown):
    code = "for number in range(5): triple(number)"
    triple = tf.function(lambda number: tf.constant(3) * number)
    exec(code, {"__name__": standalone.__name__, "triple": triple})
    assert triple.experimental_get_tracing_count() == 5 and not shown


def test_nor_is_a_new_loop_for_each_run(shown):
    for _ in range(6):
        standalone.make_loop(cpu_strategy(1), lambda shard: None)(
            iter(tf.data.Dataset.range(1)), tf.constant(1)
        )
    assert not shown


def test_any_other_warning_is_shown_and_a_sum_over_replicas_is_not_reported(shown):
    strategy = cpu_strategy(2)
    strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), None)
    with tf.GradientTape() as tape:
        tape.watch(tf.constant(1))
    assert len(shown) == 1 and "must be floating" in shown[0]


@pytest.mark.slow
def test_starting_tensorflow_and_stepping_by_hand_prints_nothing():
    code = (
        "import os; os.environ.pop('TF_CPP_MIN_LOG_LEVEL', None)\n"
        "from tutorial_lib import bootstrap, runtime\n"
        "with bootstrap.quiet(): import tensorflow as tf\n"
        "two = runtime.cpu_strategy(2)\n"
        "for shards in two.experimental_distribute_dataset(tf.data.Dataset.range(4).batch(2)):\n"
        "    two.run(tf.square, (shards,))"
    )
    done = python("-c", code)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
