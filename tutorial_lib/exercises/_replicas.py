"""The exercises about several replicas. Their answers run under a real strategy."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.exercises._case import Answer, Case, text
from tutorial_lib.runtime import cpu_strategy


def summed(replicas: int, function: Answer, *batch: np.ndarray) -> Any:
    """Deal out the batch, call the function on each shard, and add up each of its results."""
    strategy = cpu_strategy(replicas)
    shards = next(
        iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(batch)))
    )
    eager = tf.autograph.experimental.do_not_convert(function)
    results = strategy.experimental_local_results(strategy.run(eager, shards))
    return tf.nest.map_structure(lambda *own: None if own[0] is None else np.sum(own, 0), *results)


def miscounts(terms: dict[str, Any], replicas: int, shard: int) -> dict[str, Any]:
    """A hint for each way of counting the terms too often or too seldom, with the sum it gives."""
    by_name = "give compute_average_loss its size by name, as global_batch_size="
    ways = {
        1 / shard: "is divided twice: by the shard's size and by the global batch size",
        shard * replicas: f"counts {shard * replicas} times. Divide by the size; or {by_name}",
        shard: f"counts {shard} times. Look for [batch, 1] added to [batch], which gives "
        f"[batch, batch]; or {by_name}",
        1 / replicas: "is divided by the number of replicas once too often",
        0: "is missing",
        -1: "has the wrong sign",
        replicas: f"counts {replicas} times: each replica gives all of it, and not its share",
        1: "",
    }

    def words(name: str, factor: float) -> str:
        if name != "regulariser" or factor in (0, -1):
            return f"the {name} {ways[factor]}"
        return f"the {name} counts {factor:.3g} times: use tf.nn.scale_regularization_loss"

    choices = itertools.product(ways, repeat=len(terms))
    hints = {}
    # Where two mistakes give one sum, the last hint is shown, so put the simplest last.
    for factors in sorted(choices, key=lambda each: each.count(1)):
        wrong = [words(n, f) for n, f in zip(terms, factors, strict=True) if f != 1]
        hints[";\n        ".join(wrong) + "."] = np.dot(factors, list(terms.values()))
    return hints


def _all_reduce(answer: Answer) -> Iterator[Case]:
    for rows in ([[1, 2], [3, 5], [10, -1]], [[4, 1, 7], [2, 0, -3]], [[6, 2]]):
        values = np.array(rows, float)
        given = [np.array(value) for value in values]
        found, total = answer(given), np.sum(values, axis=0)
        yield Case(
            f"{len(values)} replica(s) that hold {text(values)}",
            found,
            [total] * len(values),
            {
                "TensorFlow's optimizers take the sum, not the mean.": [total / len(values)]
                * len(values),
                "every replica gets the sum, so return a list with a copy for each.": total,
                "add across the replicas only, and keep each entry apart.": [total.sum()]
                * len(values),
                "the last replica has the sum, but the others do not yet.": np.cumsum(
                    values, axis=0
                ),
            },
        )
        hints = {"add into a new array; += changes the one that you were given.": given}
        yield Case("the same, the replicas' own arrays afterwards", given, values, hints)


def _accumulated_loss(answer: Answer) -> Iterator[Case]:
    gaps, penalties = np.random.default_rng(0).uniform(0.5, 3, (2, 5, 12)).astype(np.float32)
    for replicas, batches in ((4, 1), (2, 1), (4, 5)):
        total: Any = 0
        for batch in zip(gaps[:batches], penalties[:batches], strict=True):
            loss = summed(replicas, lambda g, p, k=batches: answer(g, p, 2.5, 12, k), *batch)
            total = None if loss is None else total + loss
        terms = {"gap": -gaps[:batches].mean(), "penalty": 2.5 * penalties[:batches].mean()}
        hints = miscounts(terms, replicas, 12 // replicas)
        if batches > 1:
            hints = {f"{batches} batches are added up, so divide every term by that too.": total}
        elif replicas == 2:
            hints = {"it must be right on any number of replicas.": total}
        yield Case(
            f"{batches} global batch(es) of 12 on {replicas} replicas, the sum of all the losses",
            total,
            sum(terms.values()),
            hints,
            untouched=terms["gap"] + 4 * terms["penalty"],
        )
    watched = [tf.Variable(gaps[0]), tf.Variable(penalties[0])]
    with tf.GradientTape() as tape:
        loss = tf.convert_to_tensor(answer(*map(tf.convert_to_tensor, watched), 2.5, 12, 1))
    found = [gradient is not None for gradient in tape.gradient(loss, watched)]
    hints = {"a tape cannot follow NumPy, so use tf.reduce_sum.": found}
    yield Case(
        "the gaps and the penalties, whether each has a gradient", found, [True, True], hints
    )


def _one_against_two(answer: Answer) -> Iterator[Case]:
    real, noise = np.random.default_rng(0).normal(1, 0.5, (2, 8, 2)).astype(np.float32)
    starts = np.random.default_rng(1)
    seen: dict[int, list[int]] = {}  # for each replica count, the shard's size and the batch's

    def make_networks() -> list[keras.Model]:
        """As in any program, their weights are new each time."""
        networks = [keras.Sequential([keras.Input((2,)), keras.layers.Dense(n)]) for n in (2, 1)]
        for network in networks:
            network.set_weights([starts.uniform(1, 2, w.shape) for w in network.weights])
        return networks

    def verdict(faulty: str = "", fault: Answer = list, batch: Any = (real, noise)) -> Any:
        """`fault` changes the gradients of the network called `faulty`, on two replicas."""

        def make_step(*given: Any) -> Answer:
            generator, critic, generator_optimizer, critic_optimizer, size = given

            def step(*shards: tf.Tensor) -> None:
                if len(shards) != len(batch) or not all(map(tf.is_tensor, shards)):
                    raise TypeError(
                        f"the step takes {len(batch)} tensor(s). Distribute the batch, and give "
                        "strategy.run the distributed element as it is, since it is a tuple."
                    )
                variables = [network.weights[0].value for network in (generator, critic)]
                are_mirrored = all(hasattr(v, "distribute_strategy") for v in variables)
                if tf.distribute.has_strategy() and not are_mirrored:
                    raise ValueError("call make_networks inside strategy.scope().")
                replicas = tf.distribute.get_replica_context().num_replicas_in_sync
                seen[replicas] = [shards[0].shape[0] or 8 // replicas, size]
                # Each loss leaves the other network out, so a fault shows in only one of them.
                for name, network, optimizer, x in (
                    ("critic", critic, critic_optimizer, shards[0]),
                    ("generator", generator, generator_optimizer, shards[-1]),
                ):
                    with tf.GradientTape() as tape:
                        loss = 0.1 * tf.reduce_sum(network(x) ** 2) / size
                    gradients = tape.gradient(loss, network.trainable_variables)
                    if name == faulty and replicas == 2:
                        gradients = fault(gradients)
                    optimizer.apply(gradients, network.trainable_variables)

            return step

        found = answer(make_networks, make_step, batch)
        if found is None or np.ndim(found):
            return found if found is None else "several numbers"
        if round(float(found), 1) in (1, 2):
            return f"about {found:.0f}"
        return "under 0.01" if 0 <= found < 0.01 else "over 0.1" if found > 0.1 else f"{found:.3g}"

    right = verdict()
    hints: dict[str, Any] = {"call the step through strategy.run, under each strategy.": [1]}
    yield Case(
        "a right step, the replica counts that it ran on", sorted(seen) or None, [1, 2], hints
    )
    for replicas, sizes in sorted(seen.items()):
        what = f"a batch of 8 on {replicas} replica(s), the shard's size and global_batch_size"
        hint = "the strategy has to deal the batch out, and the global size is len(batch[0])."
        yield Case(what, sizes, [8 // replicas, 8], {hint: sizes})
    hint = "return one number, and start both runs from the same weights, as with set_weights."
    yield Case("a right step, the difference", right, "under 0.01", {hint: right})
    yield Case("a right step whose batch has one array", verdict(batch=(real,)), "under 0.01")

    scale_hint = (
        "compare both networks, each by itself, and use SGD, since Adam hides a wrong scale. "
        "Divide by how far the weights moved on one replica."
    )
    sign_hint = "take the length of the difference, not the difference of the lengths."
    faults = [
        ("critic", "gradient is doubled", lambda g: [2 * each for each in g], scale_hint),
        ("generator", "gradient is doubled", lambda g: [2 * each for each in g], scale_hint),
        ("critic", "gradient is reversed", lambda g: [-each for each in g], sign_hint),
        ("critic", "bias moves twice as far", lambda g: [g[0], 2 * g[1]], "compare every weight."),
    ]
    results = "about 1", "about 1", "about 2", "over 0.1"
    for (name, change, fault, hint), expected in zip(faults, results, strict=True):
        found = verdict(name, fault)
        what = f"a step in which, on two replicas, the {name}'s {change}, the difference"
        yield Case(what, found, expected, {hint: found})


EXERCISES = {
    check.__name__[1:]: check for check in (_all_reduce, _accumulated_loss, _one_against_two)
}
