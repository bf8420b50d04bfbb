"""Ordinary tf.distribute programs under xla_strategy on XLA's CPU devices, and cpu_strategy."""

import functools
import gc
import signal
import threading
import weakref

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import flat_weights
from tutorial_lib import standalone
from tutorial_lib.runtime import _jax, _xla, cpu_strategy, xla_strategy

X = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
Y = np.float32(X @ [[1], [-2], [0.5]])
on_1_and_8 = pytest.mark.parametrize("replicas", [1, 8])
on_1_and_slowly_8 = pytest.mark.parametrize(
    "replicas", [1, pytest.param(8, marks=pytest.mark.slow)]
)


def agree(program, replicas):
    """`program(strategy)` gives the same numbers under both strategies."""
    ours, theirs = program(xla_strategy(replicas)), program(cpu_strategy(replicas))
    tf.nest.assert_same_structure(ours, theirs)
    for mine, truth in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        np.testing.assert_allclose(mine, truth, rtol=1e-4, atol=1e-5, strict=True)
    return ours


def network(*middle, inputs=3, outputs=1):
    def dense(units, activation=None):
        start = keras.initializers.GlorotUniform(seed=units)
        return keras.layers.Dense(units, activation, kernel_initializer=start)

    return keras.Sequential([keras.Input((inputs,)), dense(8, "gelu"), *middle, dense(outputs)])


def regression(strategy):
    """A step on {"x": ..., "y": ...}. Its optimizer is built by its first update."""
    with strategy.scope():
        model, optimizer = network(), keras.optimizers.SGD(0.05, momentum=0.5)
        metric = keras.metrics.Mean()

    def step(batch):
        with tf.GradientTape() as tape:
            errors = tf.square(model(batch["x"]) - batch["y"])[:, 0]
            loss = tf.nn.compute_average_loss(errors)
        weights = model.trainable_variables
        optimizer.apply(tape.gradient(loss, weights), weights)
        metric.update_state(errors)
        return {"loss": loss, "errors": errors}

    return step, model, optimizer, metric


def batches(size=16, **options):
    return tf.data.Dataset.from_tensor_slices({"x": X, "y": Y}).batch(size, **options)


@on_1_and_8
def test_an_eager_loop_with_reduce_gather_and_a_metric(replicas):
    def program(strategy):
        step, model, _, metric = regression(strategy)
        seen = []
        for batch in strategy.experimental_distribute_dataset(batches()):
            results = strategy.run(step, kwargs={"batch": batch})
            seen += [
                strategy.reduce("SUM", results["loss"], None),
                strategy.reduce("MEAN", results["errors"], 0),
                strategy.gather(results["errors"], 0),
                strategy.experimental_local_results(results),
                metric.result(),
            ]
            if len(seen) == 10:
                metric.reset_state()
        return seen, flat_weights(model)

    agree(program, replicas)


@on_1_and_8
def test_a_compiled_loop_that_is_saved_and_restored(replicas, tmp_path):
    def shards(context):
        size = context.get_per_replica_batch_size(16)
        return tf.data.Dataset.from_tensor_slices((X, Y)).repeat().batch(size, drop_remainder=True)

    def program(strategy):
        step, model, optimizer, metric = regression(strategy)
        with strategy.scope():
            optimizer.build(model.trainable_variables)

        @tf.function
        def loop(iterator, steps):
            total = 0.0
            for turn in tf.range(steps):
                scale = 1 / tf.cast(turn + 1, tf.float32)  # the step takes it from outside
                on_pair = lambda pair: step({"x": pair[0] * scale, "y": pair[1]})  # noqa: B023, E731
                results = strategy.run(on_pair, (next(iterator),))
                total += strategy.reduce("SUM", results["loss"], None)
            return total

        iterator = iter(strategy.distribute_datasets_from_function(shards))
        checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer, metric=metric.variables)
        totals = [loop(iterator, tf.constant(2))]
        path = checkpoint.save(tmp_path / type(strategy).__name__)
        totals += [loop(iterator, tf.constant(1))]
        checkpoint.restore(path)
        totals += [loop(iterator, tf.constant(3))]
        assert optimizer.iterations == 5
        return totals, metric.result(), flat_weights(model)

    agree(program, replicas)


@pytest.mark.parametrize("synchronization", ["ON_WRITE", "ON_READ"])
def test_each_aggregation(synchronization):
    def program(strategy):
        with strategy.scope():
            variables = [
                tf.Variable(
                    tf.constant(8, dtype),
                    trainable=False,
                    synchronization=tf.VariableSynchronization[synchronization],
                    aggregation=how,
                )
                for how in tf.VariableAggregation
                for dtype in (tf.float32, tf.int64)
                if (how.name, dtype) != ("MEAN", tf.int64)
                and (how.name, synchronization) != ("NONE", "ON_READ")
            ]

        def step():
            own = tf.distribute.get_replica_context().replica_id_in_sync_group + 1
            for variable in variables:
                variable.assign(variable * 2 + tf.cast(own, variable.dtype))
                variable.assign_sub(3 * tf.cast(own, variable.dtype))
            return [tf.identity(variable) for variable in variables]

        run, seen = tf.function(lambda: strategy.run(step)), []
        for turn in range(3):
            seen += [strategy.experimental_local_results(run()), [v.numpy() for v in variables]]
            if turn == 1:
                for variable in variables:
                    variable.assign(tf.constant(40, variable.dtype))
        return seen

    agree(program, 4)


def summed(value):
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


compiled_sum = tf.function(summed)


@given(st.lists(st.integers(-(2**60), 2**60), min_size=3, max_size=3))
def test_a_sum_of_long_integers_is_exact(numbers):
    strategy = xla_strategy(3)
    each = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(numbers[context.replica_id_in_sync_group], tf.int64)
    )
    totals = strategy.experimental_local_results(strategy.run(compiled_sum, (each,)))
    assert [int(total) for total in totals] == [sum(numbers)] * 3


def signed(x):
    if x[0, 0] > 1:
        x = -x
    return x


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    "step",
    [
        lambda x: (tf.size(x), tf.shape(x), 7, x),
        lambda x: tf.size(x),
        signed,
        lambda x: tf.distribute.get_replica_context().all_gather(x, 0),
        lambda x: tf.math.top_k(tf.math.erf(x), 2).values,
    ],
    ids=["constants", "one constant", "if", "all_gather", "erf and top_k"],
)
def test_results_of_every_kind(step, replicas):
    def program(strategy):
        dataset = tf.data.Dataset.from_tensor_slices(X).batch(4, drop_remainder=True)
        batch = next(iter(strategy.experimental_distribute_dataset(dataset)))
        results = strategy.experimental_local_results(strategy.run(step, (batch,)))
        return tf.nest.map_structure(tf.convert_to_tensor, results)

    agree(program, replicas)


def test_none_and_bfloat16_come_back_and_python_arguments_are_told_apart():
    strategy = xla_strategy(1)

    def step(x, factor):
        return {"nothing": None, "scaled": x * factor}

    loop = tf.function(lambda x: strategy.run(step, (x, 4)))
    x = tf.constant(1.5, tf.bfloat16)
    results = [strategy.run(step, (x, 2)), strategy.run(step, (x, 3)), loop(x)]
    assert results == [{"nothing": None, "scaled": value} for value in (3, 4.5, 6)]
    assert tf.function(lambda: strategy.run(lambda: None))() is None


@pytest.mark.medium
@on_1_and_slowly_8
def test_keras_fits_evaluates_and_predicts(replicas):
    def program(strategy):
        with strategy.scope():
            model = network(keras.layers.BatchNormalization(momentum=0.5))
            model.compile(keras.optimizers.SGD(0.02), "mse", metrics=["mae"])
        # Arrays come with a batch size that is unknown until it runs, and the last is smaller.
        history = model.fit(X, Y, batch_size=48, epochs=2, shuffle=False, verbose=0).history
        return (
            history,
            model.evaluate(X, Y, verbose=0),
            model.predict(X, verbose=0),
            flat_weights(model),
        )

    agree(program, replicas)


@on_1_and_slowly_8
def test_fit_with_a_step_of_ones_own_and_many_steps_in_a_call(replicas):
    def program(strategy):
        step, inner, _, metric = regression(strategy)

        class Own(keras.Model):
            def train_step(self, batch):
                return {"share": step(batch)["loss"]}

        with strategy.scope():
            model = Own()
            model.built = True
            model.compile(steps_per_execution=2)
        log = model.fit(batches(drop_remainder=True), epochs=2, shuffle=False, verbose=0).history
        return log, metric.result(), flat_weights(inner)

    agree(program, replicas)


@on_1_and_slowly_8
def test_the_standalone_step_given_the_same_draws(replicas, monkeypatch):
    draws = tf.constant(np.random.default_rng(1).uniform(size=(999, 13)), tf.float32)

    def draw(update, count):  # XLA turns a seed into other floats
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        rows = tf.gather(draws, 16 * tf.cast(update, tf.int32) + replica * count + tf.range(count))
        return rows[:, 1:], rows[:, 0]

    def program(strategy):
        with strategy.scope():
            networks = network(inputs=12, outputs=3), network()
            optimizers = [keras.optimizers.SGD(0.05) for _ in networks]
            means = {name: keras.metrics.Mean() for name in ("critic_loss", "generator_loss")}
        step = standalone.with_metrics(standalone.make_step(*networks, *optimizers, 16), means)
        dataset = tf.data.Dataset.from_tensor_slices(X).batch(16, drop_remainder=True)
        iterator = iter(strategy.experimental_distribute_dataset(dataset.repeat()))
        standalone.make_loop(strategy, step)(iterator, tf.constant(3))
        return [*map(flat_weights, networks)], [mean.result() for mean in means.values()]

    monkeypatch.setattr(standalone, "draw", draw)
    monkeypatch.setattr(standalone, "CRITIC_STEPS", 1)
    agree(program, replicas)


def test_a_step_is_compiled_once_for_each_shape_and_the_weights_are_sent_once(monkeypatch):
    strategy, sent, put = xla_strategy(2), [], _jax.put
    step, model, optimizer, _ = regression(strategy)
    with strategy.scope():
        optimizer.build(model.trainable_variables)
    monkeypatch.setattr(_jax, "put", lambda each, c: sent.append(each[0].shape) or put(each, c))
    _jax.load.cache_clear()
    for size, compiled in ((16, 1), (16, 1), (8, 2), (16, 2)):
        dataset = batches(size, drop_remainder=True).repeat()
        iterator = iter(strategy.experimental_distribute_dataset(dataset))
        strategy.run(step, (next(iterator),))
        standalone.make_loop(strategy, step)(iterator, 2)  # a new trace each time
        assert _jax.load.cache_info().misses == compiled
    assert sent.count((3, 8)) == 2  # the first layer's kernel, and its momentum


@on_1_and_8
def test_arrays_that_come_back_column_by_column_are_read_right(replicas, monkeypatch):
    def program(strategy):
        step, model, _, _ = regression(strategy)
        dataset = strategy.experimental_distribute_dataset(batches(drop_remainder=True))
        standalone.make_loop(strategy, step)(iter(dataset), tf.constant(3))
        return flat_weights(model)

    def by_columns(*arguments, fetch=_jax.fetch):  # a chip chooses its layouts, and a CPU does not
        return [[np.array(x, order="F") for x in each] for each in fetch(*arguments)]

    monkeypatch.setattr(_jax, "fetch", by_columns)
    agree(program, replicas)


@pytest.mark.parametrize(
    "change",
    [
        lambda v: v.assign(v + 1),
        lambda v: v.assign_add(tf.ones(4)),
        lambda v: v[1].assign(7.0),
        lambda v: v.scatter_add(tf.IndexedSlices([5.0], [2])),
        lambda v: v.scatter_nd_update([[3]], [9.0]),
        lambda v: tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=0.5, delta=v),
    ],
)
@pytest.mark.parametrize(
    "wrap", [lambda f: f, tf.function, functools.partial(tf.function, jit_compile=True)]
)
def test_every_change_that_the_host_makes_between_steps_reaches_the_core(change, wrap, monkeypatch):
    def program(strategy):
        variable = tf.Variable([1.0, 2.0, 3.0, 4.0])
        step = tf.function(lambda: strategy.run(lambda: variable.assign(2 * variable)))
        on_host = wrap(lambda: (change(variable), None)[1])
        for _ in range(3):
            step(), step(), on_host()
        return variable.numpy()

    def apart(array):
        """A chip's array is not the host's. This one is aligned, so TensorFlow uses it as it is."""
        room = np.empty(array.nbytes + 64, np.uint8)
        start = -room.ctypes.data % 64
        copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    fetch = _jax.fetch
    monkeypatch.setattr(_jax, "fetch", lambda *args: [[*map(apart, x)] for x in fetch(*args)])
    np.testing.assert_array_equal(program(xla_strategy(1)), program(tf.distribute.get_strategy()))


def test_a_traced_loop_survives_garbage_collection():
    strategy = xla_strategy(1)
    with strategy.scope():
        total = tf.Variable(0.0)

    @tf.function
    def loop():
        for number in tf.range(4.0):
            if number > 1:
                strategy.run(lambda x: total.assign_add(x), (number,))

    loop()
    gc.collect()
    loop()
    assert total == 2 * (2 + 3)


def test_a_loop_keeps_the_step_of_an_inner_function_that_is_gone():
    strategy = xla_strategy(1)
    with strategy.scope():
        total = tf.Variable(0.0)
    loop = tf.function(lambda: tf.function(lambda: strategy.run(lambda: total.assign_add(1.0)))())
    for _ in range(3):
        loop()
        gc.collect()
    assert total == 3


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(("wrap", "expected"), [(lambda f: f, [1, 2, 6]), (tf.function, [1, 1, 6])])
def test_a_python_value_that_changes_counts_as_it_does_on_cpu_replicas(replicas, wrap, expected):
    """A plain step reads it in every call, and a tf.function only when it is traced."""

    def program(strategy):
        settings, seen = {}, []
        step = wrap(lambda x, factor: x * factor * settings["weight"])
        for settings["weight"], factor in ((1.0, 1), (2.0, 1), (2.0, 3)):
            result = strategy.run(step, (tf.constant(1.0), factor))
            seen.append(strategy.experimental_local_results(result)[-1])
        return seen

    assert agree(program, replicas) == expected


def test_tracing_in_every_call_is_warned_of_once_and_a_tf_function_is_traced_once(recwarn):
    strategy, traces = xla_strategy(1), []

    def step(x):
        traces.append(x)
        return 2 * x

    compiled = tf.function(step)
    assert [strategy.run(compiled, (tf.constant(n),)) for n in range(7)] == [*range(0, 14, 2)]
    assert len(traces) == 1 and not recwarn
    for n in range(7):
        strategy.run(step, (tf.constant(n),))
    (warning,) = recwarn
    assert "Put @tf.function on the step" in str(warning.message) and warning.filename == __file__


def in_a_compiled_loop(strategy, step):
    @tf.function
    def loop():
        return strategy.run(step)

    return loop()


@pytest.mark.parametrize(
    "call",
    [
        lambda strategy, step: strategy.run(step),
        lambda strategy, step: strategy.run(tf.function(step)),
        in_a_compiled_loop,
    ],
    ids=["plain", "compiled step", "compiled loop"],
)
def test_a_step_that_is_gone_frees_its_variables_on_the_host_and_on_the_cores(call):
    strategy, shape = xla_strategy(2), (7, 13, 3)

    def on_cores():
        return [array for array in jax.live_arrays() if array.shape == shape]

    def train():
        with strategy.scope():
            weight = tf.Variable(tf.ones(shape))
        call(strategy, lambda: tf.reduce_sum(weight.assign(2 * weight)))
        assert on_cores()
        return weakref.ref(weight.handle)

    handle = train()
    for _ in range(3):  # a tf.function goes in one pass, and what it traced in the next
        gc.collect()
    assert handle() is None and not on_cores()


def test_an_interrupt_while_a_program_is_written_leaves_eager_execution_on(monkeypatch):
    strategy, write, seen = xla_strategy(1), _xla.write, []

    def interrupted(*arguments):
        seen.append((threading.current_thread() is threading.main_thread(), tf.executing_eagerly()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return write(*arguments)

    loop = tf.function(lambda x: strategy.run(tf.square, (x,)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_xla, "write", interrupted)
        loop(tf.constant(3.0))
    assert seen == [(False, True)]  # Python raises an interrupt only in the main thread
    assert tf.executing_eagerly() and loop(tf.constant(3.0)) == 9


def test_after_an_interrupted_step_any_step_goes_on_from_the_hosts_values(monkeypatch):
    strategy, fetch = xla_strategy(2), _jax.fetch
    with strategy.scope():
        first, second = tf.Variable(1.0), tf.Variable(10.0)

    def double(variable):
        variable.assign(2 * variable)

    def interrupted(arrays, every):
        if arrays:
            raise KeyboardInterrupt
        return fetch(arrays, every)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_jax, "fetch", interrupted)
        strategy.run(double, (first,))
    strategy.run(double, (second,))
    assert (first.numpy(), second.numpy()) == (1, 20)
    strategy.run(double, (first,))
    assert first.numpy() == 2


def test_a_captured_tensor_is_sent_again_when_only_its_shape_has_changed():
    strategy = xla_strategy(1)

    @tf.function(input_signature=[tf.TensorSpec([None, None])])
    def sum_of_the_first_row(table):
        return strategy.run(lambda: tf.reduce_sum(table[0]))

    assert sum_of_the_first_row(tf.ones((2, 3))) == 3
    assert sum_of_the_first_row(tf.ones((3, 2))) == 2


def test_a_batch_that_does_not_divide_says_what_to_do_and_changes_nothing():
    strategy, advice = xla_strategy(8), "multiple of 8, with drop_remainder=True"
    with pytest.raises(ValueError, match=f"batches of 20.*{advice}"):
        strategy.experimental_distribute_dataset(batches(20, drop_remainder=True))
    step, model, _, _ = regression(strategy)
    before, dataset = flat_weights(model), strategy.experimental_distribute_dataset(batches(20))
    with pytest.raises(ValueError, match=advice):
        strategy.run(step, (next(iter(dataset)),))
    with pytest.raises(tf.errors.InvalidArgumentError, match=advice):  # known only as it runs
        standalone.make_loop(strategy, step)(iter(dataset), 1)
    assert (flat_weights(model) == before).all()


def test_what_would_go_wrong_in_silence_is_refused():
    strategy, outside = xla_strategy(2), keras.metrics.Sum()
    with pytest.raises(ValueError, match="outside strategy.scope"):
        strategy.run(outside.update_state, (tf.ones(2),))
    with pytest.raises(ValueError, match="xla_strategy cannot compile"):
        tf.function(lambda n: strategy.run(lambda: tf.reduce_sum(tf.ones(n + 1))))(tf.constant(3))
    with pytest.raises(ValueError, match="Only what strategy.run returns"):
        strategy.reduce("SUM", tf.constant(1.0), None)


def test_a_variable_that_sets_a_shape_is_never_frozen():
    strategy = xla_strategy(1)
    with strategy.scope():
        count = tf.Variable(3)

    def step():
        return tf.reduce_sum(tf.ones([count]))

    with pytest.raises(ValueError, match="xla_strategy cannot compile"):
        strategy.run(step)


def test_the_first_replicas_count_is_taken_even_from_another_variable():
    def program(strategy):
        with strategy.scope():
            own = tf.Variable(0)
            first = tf.Variable(0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

        def step():
            own.assign(tf.distribute.get_replica_context().replica_id_in_sync_group + 5)
            return tf.identity(first.assign(own + 1))

        return strategy.experimental_local_results(tf.function(lambda: strategy.run(step))())

    assert [int(value) for value in agree(program, 2)] == [6, 6]


def test_an_optimizers_count_costs_no_all_reduce(monkeypatch):
    strategy, programs, load = xla_strategy(2), [], _jax.load
    monkeypatch.setattr(_jax, "load", lambda *given: programs.append(given[0]) or load(*given))
    with strategy.scope():
        count = keras.optimizers.SGD().iterations
    strategy.run(lambda: count.assign_add(1))
    assert count == 1 and b"all-reduce" not in programs[0]


def test_more_inputs_than_a_tpu_takes_one_by_one_go_as_a_tuple(monkeypatch):
    monkeypatch.setattr(_jax, "_MOST_INPUTS", 2)
    strategy = xla_strategy(2)
    sums = strategy.run(lambda *parts: summed(tf.add_n(parts)), [np.float32(n) for n in (1, 2, 4)])
    assert strategy.experimental_local_results(sums) == (14, 14)
