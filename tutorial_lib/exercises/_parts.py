"""The checks of lesson 04's four files. Each takes the file as a module, and `given.py`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib import standalone
from tutorial_lib.audit import audit_step
from tutorial_lib.exercises._case import Answer, Case, place_in
from tutorial_lib.exercises._replicas import miscounts, summed
from tutorial_lib.runtime import cpu_strategy

Files = Mapping[str, str]
_DRAW_HINT = (
    "draw anew for each update, and take all the noise and mixes from `draw`. Give it "
    "2 * critic_optimizer.iterations for the critic, and 2 * generator_optimizer.iterations + 1 "
    "for the generator."
)


class _Bowl(keras.layers.Layer):
    """The score a·‖x‖²/2, whose slope is a·‖x‖. Its regulariser is a²."""

    def build(self, _: Any) -> None:
        start, square = keras.initializers.Constant(1.5), keras.regularizers.L2(1.0)
        self.steepness = self.add_weight(shape=(), initializer=start, regularizer=square)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.steepness * tf.reduce_sum(x**2, axis=[1, 2, 3])[:, None] / 2


def _critic_loss(answer: Answer, weight: float) -> Iterator[Case]:
    # Each pair comes twice, with mixes that add up to 1, so a mix of 0 may be either end.
    pairs = np.random.default_rng(0).normal(0, 0.5, (2, 6, 2, 4, 2)).astype(np.float32)
    real, fake = np.tile(pairs, (1, 2, 1, 1, 1))
    real = 2 * real  # for a gap that is as large as the other terms
    mix = np.linspace(0.05, 0.45, 6, dtype=np.float32)
    mix = np.concatenate([mix, 1 - mix])
    points = (fake + mix[:, None, None, None] * (real - fake)).reshape(12, -1)
    slopes = 1.5 * np.linalg.norm(points, axis=1)
    gap = np.mean(0.75 * np.sum(real**2 - fake**2, axis=(1, 2, 3)))
    terms = {"gap": -gap, "penalty": weight * np.mean((slopes - 1) ** 2), "regulariser": 1.5**2}
    pulls = -gap / 1.5, weight * np.mean(2 * (slopes - 1) * slopes) / 1.5, 3

    def loss_and_gradient(replicas: int, scale: float = 1) -> Any:
        with cpu_strategy(replicas).scope():
            critic = keras.Sequential([keras.Input(real.shape[1:]), _Bowl()])

        def on_a_shard(*shard: tf.Tensor) -> Any:
            with tf.GradientTape() as tape:
                loss = answer(critic, *shard, 12)
            if not tf.is_tensor(loss):
                return loss, None
            return loss, tape.gradient(loss, critic.weights, unconnected_gradients="zero")[0]

        return summed(replicas, on_a_shard, scale * real, scale * fake, mix)

    for replicas in (1, 4, 3):
        loss, gradient = loss_and_gradient(replicas)
        what = f"critic_loss with 12 images on {replicas} replica(s)"
        hints = miscounts(terms, replicas, 12 // replicas)
        unweighted = sum(terms.values()) + (1 / weight - 1) * terms["penalty"]
        hints["multiply the penalty by GP_WEIGHT, imported from given.py."] = unweighted
        hint = "divide by the argument global_batch_size, since the check has a batch of its own."
        hints[hint] = (terms["gap"] + terms["penalty"]) * 12 / 64 + terms["regulariser"]
        yield Case(f"{what}, the sum of their losses", loss, sum(terms.values()), hints)
        hints = {
            f"NumPy or stop_gradient hides the {name} from the tape.": sum(pulls) - pull
            for name, pull in zip(terms, pulls, strict=True)
        }
        yield Case(f"{what}, the gradient", gradient, sum(pulls), hints)
    hints = {"the root's derivative is infinite at 0, so add 1e-12 under it.": np.nan}
    yield Case("the gradient where the critic is flat", loss_and_gradient(1, 0)[1], 3, hints)


def _generator_loss(answer: Answer, latent_dim: int) -> Iterator[Case]:
    noise = np.random.default_rng(0).normal(size=(12, latent_dim)).astype(np.float32)
    for replicas in (1, 4, 3):
        with cpu_strategy(replicas).scope():
            dense = keras.layers.Dense(16, kernel_regularizer=keras.regularizers.L2(0.1))
            layers = [keras.Input((latent_dim,)), dense, keras.layers.Reshape((2, 4, 2))]
            generator = keras.Sequential(layers)
            critic = keras.Sequential([keras.Input((2, 4, 2)), _Bowl()])
        kernel = np.random.default_rng(1).normal(0, 0.3, dense.kernel.shape)
        dense.kernel.assign(kernel)
        score = 0.75 * np.mean(np.sum((noise @ kernel) ** 2, axis=1))
        terms = {"mean score": -score, "regulariser": 0.1 * np.sum(kernel**2)}
        loss = summed(replicas, lambda z, g=generator, c=critic: answer(g, c, z, 12), noise)
        what = f"generator_loss with 12 images on {replicas} replica(s), the sum of their losses"
        yield Case(what, loss, sum(terms.values()), miscounts(terms, replicas, 12 // replicas))


def _make_step(answer: Answer, given: ModuleType, files: Files) -> Iterator[Case]:
    latent_dim, shape = given.LATENT_DIM, (4, 3, 2)
    networks = standalone.make_network((latent_dim,), shape), standalone.make_network(shape, (1,))
    networks[1].weights[-1].assign([1e4])  # every score is then about 10,000
    step = answer(*networks, keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.0), 6)
    yield Case("make_step, whether it returns a function", step and callable(step), True)
    hint = "take it off. The loop traces the step, and no all-reduce can run in a nested one."
    is_traced = hasattr(step, "get_concrete_function")
    yield Case("the step, whether it is a tf.function", is_traced, False, {hint: True})

    with mock.patch.object(networks[0], "call", wraps=networks[0].call) as calls:
        try:
            results, failure = step(tf.ones((2, *shape))), None
        except Exception as error:  # too many fakes are its likeliest cause, so look at them first
            failure = error
    given_noise = [call.args[0] for call in calls.call_args_list]
    hint = "draw returns two things, so write noise, mix = draw(...)."
    is_one = all(len(tf.nest.flatten(noise)) == 1 for noise in given_noise)
    yield Case("one step, whether the generator is given one tensor", is_one, True, {hint: False})
    noises = [np.asarray(noise) for noise in given_noise]
    what, most = "a shard of 2 from a global batch of 6", max(map(len, noises), default=2)
    hint = "a replica makes as many fakes as it has real examples, which is tf.shape(real)[0]."
    yield Case(f"{what}, the number of fakes", most, 2, {hint: most})
    if failure:
        raise failure
    logged = str(sorted(results)) if isinstance(results, dict) else results
    yield Case("one step, the names that it returns", logged, "['critic_loss', 'generator_loss']")
    count = len({noise.tobytes() for noise in noises})
    what_differs = (
        f"{given.CRITIC_STEPS} critic update(s) and 1 of the generator, the different draws"
    )
    yield Case(what_differs, count, given.CRITIC_STEPS + 1, {_DRAW_HINT: count})
    report = audit_step(
        answer,
        shape,
        latent_dim,
        given.GP_WEIGHT,
        replicas=2,
        generator=networks[0],
        critic=networks[1],
        logged_loss=lambda strategy, results: strategy.reduce("SUM", results["critic_loss"], None),
    )
    for check in (check for check in report.checks if check.severity):
        found = "\n".join([check.measured, *place_in(check.traceback, files)])
        where = f"two replicas, the audit's {check.name} check"
        yield Case(
            where,
            found,
            check.expected,
            {_DRAW_HINT if check.name == "noise" else check.fix: found},
        )
    yield Case(
        f"{what}, with scores of 10,000, the generator_loss",
        np.round(results["generator_loss"], -2),
        -3_300,
        {"its sign is flipped.": 3_300, "return the share, not the shard's mean.": -10_000},
    )


def _make_batches(answer: Answer, size: int) -> Iterator[Case]:
    strategy = cpu_strategy(4)
    count = size * math.ceil(640 / size)  # whole batches, so that no example can be dropped
    batches = answer(strategy, np.arange(count, dtype=np.float32)[:, None])
    what = f"{count} examples on 4 replicas"
    is_iterator = None if batches is None else hasattr(batches, "__next__")
    hint = "return iter(...) of the distributed dataset."
    yield Case(f"{what}, whether the result is an iterator", is_iterator, True, {hint: False})
    shards = [strategy.experimental_local_results(b) for b in itertools.islice(batches, 200)]
    yield Case(
        f"{what}, the sizes of the first batch's shards",
        [len(shard) for shard in shards[0]],
        [size // 4] * 4,
        {
            "the strategy has to deal out the dataset, with experimental_distribute_dataset.": [
                size
            ],
            "batch by the global size; the strategy cuts the shards.": [size // 16] * 4,
        },
    )
    hints = {"repeat the dataset.": count // size}
    yield Case(f"{what}, how many of 200 batches come", len(shards), 200, hints)
    seen = np.concatenate([np.concatenate(batch) for batch in shards])[:, 0]
    yield Case(f"{what}, how many differ in those batches", len(np.unique(seen)), count)
    hint = "shuffle with a buffer as large as the data."
    shuffled = bool(seen[:size].max() >= size + 300)
    yield Case(f"{what}, whether they are all shuffled", shuffled, True, {hint: False})
    spec = tf.nest.flatten(batches.element_spec, expand_composites=True)[0]
    hint = "without drop_remainder=True, TensorFlow cannot promise the size."
    yield Case(f"{what}, the shard size known in advance", spec.shape[0], size // 4, {hint: None})


def _four_numbers(replicas: int = 4) -> Any:
    """Batch k holds 4k to 4k + 3, dealt out to the replicas."""
    dataset = tf.data.Dataset.range(400, output_type=tf.float32).batch(4, drop_remainder=True)
    return iter(cpu_strategy(replicas).experimental_distribute_dataset(dataset))


def _make_loop(answer: Answer) -> Iterator[Case]:
    with cpu_strategy(4).scope():
        total = keras.metrics.Sum()
    python_calls = []

    def step(shard: tf.Tensor) -> None:
        python_calls.append(shard)
        total.update_state(shard)

    loop, batches = answer(cpu_strategy(4), step), _four_numbers()
    yield Case("make_loop, whether it returns a function", loop and callable(loop), True)
    for steps in (3, 2):
        loop(batches, tf.constant(steps))
    yield Case(
        "3 steps and then 2, on batches of four from 0, 1, 2, …, the sum of all that the step saw",
        total.result(),
        sum(range(20)),
        {"take a new batch in each turn of the loop.": 3 * 6 + 2 * 22},
    )
    hint = "the loop runs in Python; make it a tf.function, and count with tf.range."
    what = "3 steps and then 2, how often the step's Python ran on the 4 replicas"
    yield Case(what, len(python_calls), 4, {hint: 20})


def _with_metrics(answer: Answer, replicas: int) -> Iterator[Case]:
    def shares(shard: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"a": tf.reduce_sum(shard) / 4, "b": tf.constant(1 / replicas)}

    strategy = cpu_strategy(replicas)
    with strategy.scope():
        means = {name: keras.metrics.Mean() for name in ("a", "b")}
    step = answer(shares, means)
    yield Case("with_metrics, whether it returns a function", step and callable(step), True)

    @tf.function  # as in the loop
    def two_steps(batches: Any) -> None:
        for _ in range(2):
            strategy.run(step, (next(batches),))

    two_steps(_four_numbers(replicas))
    found = [mean.result() for mean in means.values()]
    hint = "a Mean averages over replicas too, so multiply by their number, read inside the step."
    what = "where the shares of a add up to 1.5 and 5.5, and those of b to 1"
    yield Case(f"two steps on {replicas} replicas, {what}", found, [3.5, 1], {hint: found})


def _loss_file(module: ModuleType, given: ModuleType, _: Files) -> Iterator[Case]:
    yield from _critic_loss(module.critic_loss, given.GP_WEIGHT)
    yield from _generator_loss(module.generator_loss, given.LATENT_DIM)


def _step_file(module: ModuleType, given: ModuleType, files: Files) -> Iterator[Case]:
    yield from _make_step(module.make_step, given, files)


def _loop_file(module: ModuleType, given: ModuleType, _: Files) -> Iterator[Case]:
    yield from _make_batches(module.make_batches, given.GLOBAL_BATCH_SIZE)
    yield from _make_loop(module.make_loop)


def _logs_file(module: ModuleType, given: ModuleType, _: Files) -> Iterator[Case]:
    for replicas in (4, 2):
        yield from _with_metrics(module.with_metrics, replicas)


CHECKS = {
    "loss.py": _loss_file,
    "step.py": _step_file,
    "loop.py": _loop_file,
    "logs.py": _logs_file,
}
