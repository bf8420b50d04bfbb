"""The seven parts of `standalone`, as exercises."""

import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib import standalone
from tutorial_lib.audit import audit_step
from tutorial_lib.exercises._case import Answer, Case
from tutorial_lib.runtime import cpu_strategy

Names = Mapping[str, Any]  # the reader's, over those of `standalone`


def _make_strategy(answer: Answer, names: Names) -> Iterator[Case]:
    """The TPU's calls are only recorded, so no chip is touched and no address is asked."""
    cpu_strategy(8)

    def attempt(**present: list[Any]) -> tuple[Any, mock.Mock]:
        def lister(real: Answer) -> Answer:
            return lambda kind=None: present.get(kind, []) if kind in ("TPU", "GPU") else real(kind)

        calls = mock.Mock()
        calls.mirrored.side_effect = tf.distribute.MirroredStrategy
        fakes = [
            (tf.config, "list_physical_devices", lister(tf.config.list_physical_devices)),
            (tf.config, "list_logical_devices", lister(tf.config.list_logical_devices)),
            (tf.distribute, "TPUStrategy", calls.tpu),
            (tf.distribute, "MirroredStrategy", calls.mirrored),
            (tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver),
            (tf.tpu.experimental, "initialize_tpu_system", calls.initialize),
        ]
        scope = getattr(answer, "__globals__", {})
        unseen = TypeError("write the resolver's tf. name in full, inside the function")
        with contextlib.ExitStack() as stack:
            resolver = tf.distribute.cluster_resolver.TPUClusterResolver  # never build a real one
            stack.enter_context(mock.patch.object(resolver, "__init__", side_effect=unseen))
            for owner, name, fake in fakes:
                aliases = {n: fake for n, value in scope.items() if value is getattr(owner, name)}
                stack.enter_context(mock.patch.dict(scope, aliases))
                stack.enter_context(mock.patch.object(owner, name, fake))
            return answer(), calls

    def arguments(call: mock.Mock) -> list[Any]:
        return [*call.call_args.args, *call.call_args.kwargs.values()] if call.called else []

    strategy, calls = attempt()
    what, replicas = "a machine with no TPU", getattr(strategy, "num_replicas_in_sync", None)
    yield Case(f"{what}, the number of replicas", replicas, names["CPU_REPLICAS"])
    ways = [isinstance(a, tf.distribute.ReductionToOneDevice) for a in arguments(calls.mirrored)]
    yield Case(f"{what}, whether the strategy was given a ReductionToOneDevice()", any(ways), True)
    strategy, _ = attempt(GPU=tf.config.list_logical_devices("CPU")[-5:])  # they play the GPUs
    what, hints = "a machine with five GPUs", {"use the GPUs if there are any.": replicas}
    yield Case(f"{what}, the number of replicas", strategy.num_replicas_in_sync, 5, hints)
    strategy, calls = attempt(TPU=["TPU:0"])
    what = "a machine with a TPU"
    yield Case(f"{what}, the resolver's arguments", str(arguments(calls.resolver)), "['local']")
    given = [calls.resolver() in arguments(call) for call in (calls.initialize, calls.tpu)]
    both = "initialize_tpu_system and TPUStrategy"
    yield Case(f"{what}, whether {both} each got the resolver", given, [True, True])
    yield Case(f"{what}, whether the TPUStrategy is returned", strategy is calls.tpu(), True)


def _make_batches(answer: Answer, names: Names) -> Iterator[Case]:
    strategy, size = cpu_strategy(4), names["GLOBAL_BATCH_SIZE"]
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
            "the strategy has to distribute the dataset.": [size],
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


def _critic_losses(answer: Answer, names: Names) -> Iterator[Case]:
    # The critic a·‖x‖²/2 has slope a·‖x‖ at x.
    steepness, weight = tf.Variable(1.5), names["GP_WEIGHT"]
    real, fake = np.random.default_rng(0).normal(0, 0.5, (2, 3, 2, 4, 2)).astype(np.float32)
    mix = np.array([0.2, 0.5, 0.9], np.float32)

    def critic(x: tf.Tensor, training: bool = True) -> tf.Tensor:
        return steepness * tf.reduce_sum(x**2, list(range(1, len(x.shape))))[:, None] / 2

    def losses_and_gradient(real: np.ndarray, fake: np.ndarray) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            values = answer(critic, *map(tf.constant, (real, fake, mix)))
        return values, tape.gradient(values, steepness) if tf.is_tensor(values) else None

    def slopes(mix: np.ndarray) -> np.ndarray:
        points = fake + mix[:, None, None, None] * (real - fake)
        return 1.5 * np.linalg.norm(points.reshape(3, -1), axis=1)

    gaps = np.ravel(critic(real) - critic(fake))
    penalties = weight * (slopes(mix) - 1) ** 2
    values, gradient = losses_and_gradient(real, fake)
    given = f"GP_WEIGHT = {weight}, gaps {np.round(gaps, 3)} and slopes {np.round(slopes(mix), 3)}"
    yield Case(
        f"three images with {given}",
        values,
        penalties - gaps,
        {
            "the critic wants a wide gap, so subtract it.": penalties + gaps,
            "return one loss for each example; the step reduces them.": np.mean(penalties - gaps),
            "scores are [batch, 1]; reshape the scores to [batch].": penalties - gaps[:, None],
            "the shape must be [batch], not [batch, 1].": (penalties - gaps)[:, None],
            "a mix of 0 is the fake, and 1 the real.": weight * (slopes(1 - mix) - 1) ** 2 - gaps,
            "multiply the penalty by GP_WEIGHT.": (slopes(mix) - 1) ** 2 - gaps,
            "square the slope's distance from 1.": weight * (slopes(mix) - 1) - gaps,
        },
    )
    yield Case(
        "the gradient of those losses' sum with respect to the critic's weight",
        gradient,
        np.sum(2 * weight * (slopes(mix) - 1) * slopes(mix) - gaps) / 1.5,
        {"the penalty is hidden from the outer tape.": -gaps.sum() / 1.5},
    )
    hint = "the root's derivative is infinite at 0, so add 1e-12 under it."
    flat = losses_and_gradient(0 * real, 0 * fake)[1]
    yield Case("the same gradient where the critic is flat", flat, 0, {hint: np.nan})
    flattened = losses_and_gradient(real.reshape(3, -1), fake.reshape(3, -1))[0]
    yield Case("the same examples as vectors", flattened, penalties - gaps)


def _make_step(answer: Answer, names: Names) -> Iterator[Case]:
    latent_dim, shape = names["LATENT_DIM"], (4, 3, 2)
    networks = standalone.make_network((latent_dim,), shape), standalone.make_network(shape, (1,))
    networks[1].weights[-1].assign([1e4])  # every score is then about 10,000
    step = answer(*networks, keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.0), 6)
    hint = "take it off. The loop traces the step, and no all-reduce can run in a nested one."
    is_traced = hasattr(step, "get_concrete_function")
    yield Case("the step, whether it is a tf.function", is_traced, False, {hint: True})
    with mock.patch.object(networks[0], "call", wraps=networks[0].call) as calls:
        results = step and step(tf.ones((2, *shape)))
    logged = str(sorted(results)) if isinstance(results, dict) else results
    yield Case("one step, the names that it returns", logged, "['critic_loss', 'generator_loss']")
    yield Case(
        "one step, how many different batches of noise the generator gets",
        len({np.asarray(call.args[0]).tobytes() for call in calls.call_args_list}),
        names["CRITIC_STEPS"] + 1,
        {"draw again for each critic update, inside the loop.": 2},
    )
    report = audit_step(
        answer,
        shape,
        latent_dim,
        names["GP_WEIGHT"],
        replicas=2,
        generator=networks[0],
        critic=networks[1],
        logged_loss=lambda strategy, results: strategy.reduce("SUM", results["critic_loss"], None),
    )
    for check in (check for check in report.checks if check.severity):
        what = f"two replicas, the audit's {check.name} check"
        yield Case(what, check.measured, check.expected, {check.fix: check.measured})
    for note in (note for note in report.notes if "regularisers" in note):
        yield Case("networks with regularisers", note, "they count once")
    yield Case(
        "a shard of 2 from a global batch of 6, with scores of 10,000, the generator_loss",
        np.round(results["generator_loss"], -2),
        -3_300,
        {"its sign is flipped.": 3_300, "return the share, not the shard's mean.": -10_000},
    )


def _four_numbers() -> Any:
    """Batch k holds 4k to 4k + 3, one number for each of four replicas."""
    dataset = tf.data.Dataset.range(400, output_type=tf.float32).batch(4, drop_remainder=True)
    return iter(cpu_strategy(4).experimental_distribute_dataset(dataset))


def _make_loop(answer: Answer, names: Names) -> Iterator[Case]:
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


def _with_metrics(answer: Answer, names: Names) -> Iterator[Case]:
    strategy = cpu_strategy(4)
    with strategy.scope():
        means = {name: keras.metrics.Mean() for name in ("a", "b")}
    step = answer(lambda shard: {"a": tf.reduce_sum(shard) / 4, "b": tf.constant(0.25)}, means)
    yield Case("with_metrics, whether it returns a function", step and callable(step), True)
    hint = "a Mean averages over replicas too, so multiply by their number, read inside the step."
    for batch in itertools.islice(_four_numbers(), 2):
        strategy.run(step, (batch,))
    yield Case(
        "two steps on 4 replicas, where the shares of a add up to 1.5 and 5.5, and those of b to 1",
        [mean.result() for mean in means.values()],
        [3.5, 1],
        {hint: [3.5 / 4, 1 / 4]},
    )


def _resume(answer: Answer, names: Names) -> Iterator[Case]:
    def start(folder: str) -> tuple[Any, list[Any], list[Any]]:
        with cpu_strategy(2).scope():
            networks = [keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]) for _ in "gc"]
            optimizers = [keras.optimizers.Adam() for _ in networks]
            return answer(folder, networks, optimizers), networks, optimizers

    with tempfile.TemporaryDirectory() as folder:
        manager, networks, optimizers = start(folder)
        kind = None if manager is None else type(manager).__name__
        yield Case("an empty folder, the type of the result", kind, "CheckpointManager")
        built = [optimizer.built for optimizer in optimizers]
        yield Case("an empty folder, which optimizers are built", built, [True, True])
        for value, owner in enumerate(networks + optimizers, start=1):
            owner.variables[-1].assign([float(value)])
        manager.save()
        _, networks, optimizers = start(folder)
    yield Case(
        "a saved run, the last variable of each network and each optimizer",
        [owner.variables[-1].numpy()[0] for owner in networks + optimizers],
        [1, 2, 3, 4],
        {"nothing was restored.": [0] * 4, "save the optimizers too.": [1, 2, 0, 0]},
    )


EXERCISES = {
    check.__name__[1:]: check
    for check in (
        _make_strategy,
        _make_batches,
        _critic_losses,
        _make_step,
        _make_loop,
        _with_metrics,
        _resume,
    )
}
