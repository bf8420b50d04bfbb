import pytest
import tensorflow as tf

from tests.helpers import python
from tutorial_lib import runtime
from tutorial_lib.runtime import _platform, _tensorflow, best_strategy, cpu_strategy


def test_strategies_all_reduce_on_distinct_devices_in_any_order():
    def one():
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.constant(1.0))

    for replicas in (8, 2, 5, 1, 8):
        strategy = cpu_strategy(replicas)
        results = strategy.experimental_local_results(strategy.run(one))
        assert [float(r) for r in results] == [replicas] * replicas
        assert len(set(strategy.extended.worker_devices)) == replicas


@pytest.mark.parametrize("replicas", [0, 9, 2.0, "4"])
def test_a_bad_replica_count_is_refused(replicas):
    with pytest.raises(ValueError, match="1 to 8"):
        cpu_strategy(replicas)


def test_best_strategy_says_why_the_tpu_is_not_used(monkeypatch, capsys):
    monkeypatch.setattr(runtime, "_choice", runtime._Choice("cpu", why="the probe crashed"))
    monkeypatch.setattr(_platform, "detect", lambda: _platform.Platform("Colab", True))
    best_strategy()
    assert "not in use (the probe crashed)" in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="the probe crashed"):
        best_strategy(require_tpu=True)


def test_a_tpu_is_initialised_once_with_the_local_resolver(monkeypatch):
    calls = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind])
    monkeypatch.setattr(_tensorflow, "split_cpu", lambda count: 8)
    monkeypatch.setattr(
        tf.distribute.cluster_resolver, "TPUClusterResolver", lambda **keywords: keywords
    )
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.append)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", lambda r: calls.append(r) or cpu_strategy(1))
    try:
        assert best_strategy() is best_strategy(require_tpu=True)
    finally:
        _tensorflow.tpu.cache_clear()
    assert calls == [{"tpu": "local"}] * 2


@pytest.mark.slow
def test_tensorflow_already_initialised_says_to_restart():
    done = python(
        "-c",
        "import tensorflow as tf; tf.ones(1); "
        "from tutorial_lib.runtime import *; best_strategy(); cpu_strategy(4)",
    )
    assert "already initialised" in done.stderr and "Restart" in done.stderr
    assert "Using 1 " in done.stdout
