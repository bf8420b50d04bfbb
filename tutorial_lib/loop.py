"""From the data to the steps, many times over. This code goes around `strategy.run`.

`draw` picks global batches on the host. `take_steps` goes through them, and `run_on_shards` deals
each one out to the replicas and calls a step. The Trainer compiles `take_steps` as one function,
which also turns its `while` loops into loops of the graph. It joins the draws for many steps into
one `Plan`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tutorial_lib.steps import GAN

__all__ = ["Batches", "Plan", "draw", "run_on_shards", "take_steps"]

_Step = Callable[..., dict[str, tf.Tensor]]


class Batches(NamedTuple):
    """The random numbers for a series of updates, one global batch of B examples for each."""

    rows: tf.Tensor  # which examples are the real ones: [updates, B]
    noise: tf.Tensor  # [updates, B, latent_dim]
    mix: tf.Tensor  # where the penalty's point lies between fake and real: [updates, B]


class Plan(NamedTuple):
    """The work for one call. These are tensors, so new values need no new compilation."""

    examples: tf.Tensor  # the whole data set
    batches: Batches  # at least steps * (critic_steps + 1) of them
    rates: tf.Tensor  # the critic's and the generator's learning rate in each step: [steps, 2]
    steps: tf.Tensor
    critic_steps: tf.Tensor  # how often the critic is updated in each step


def draw(
    rows: tf.Tensor, seed: Any, step: Any, shape: list[Any], latent_dim: Any, stream: int = 0
) -> Batches:
    """Draw the batches for one step. `shape` is [updates, B], and `rows` lists the examples to use.

    The numbers depend only on the seed and the step. So one replica and eight see the same ones,
    and a resumed run needs only its step count. Rows are drawn with replacement.
    """
    keys = [_key(seed, step, stream + i) for i in range(3)]
    places = tf.random.stateless_uniform(shape, keys[0], 0, tf.size(rows), tf.int32, alg="philox")
    return Batches(
        tf.gather(rows, places),
        tf.random.stateless_normal([*shape, latent_dim], keys[1], alg="philox"),
        tf.random.stateless_uniform(shape, keys[2], alg="philox"),
    )


def _key(seed: Any, step: Any, stream: int) -> tf.Tensor:
    """Each step has eight independent keys. Training takes three, and monitoring the others."""
    return tf.stack([tf.cast(seed, tf.int64), tf.cast(step, tf.int64) * 8 + stream])


def take_steps(
    strategy: tf.distribute.Strategy,
    gan: GAN,
    critic_step: _Step,
    generator_step: _Step,
    plan: Plan,
    log: dict[str, tf.TensorArray],
) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    """Train for `plan.steps` steps, or until a step logs NaN or infinity. Call it in a tf.function.

    `log` has an empty TensorArray for each name that the steps return, with a place for each batch.
    Returns how many steps were taken, and {name: [updates, replicas]}: each replica's share in each
    update, or 0 where the update was of the other network.
    """
    rows, noise, mix = plan.batches
    step, finite = tf.constant(0), True
    while (step < plan.steps) & finite:
        gan.critic_optimizer.learning_rate.assign(plan.rates[step, 0])
        gan.generator_optimizer.learning_rate.assign(plan.rates[step, 1])

        i = step * (plan.critic_steps + 1)  # the batch to use next; each update has its own
        last = i + plan.critic_steps
        while i < last:
            with tf.device("CPU:0"):  # under TPUStrategy, the data set stays on the host
                real = tf.gather(plan.examples, rows[i])
            shares = run_on_shards(strategy, critic_step, gan, real, noise[i], mix[i])
            log, finite = _record(log, i, shares), finite & _all_finite(shares)
            i += 1

        shares = run_on_shards(strategy, generator_step, gan, noise[i])
        log, finite = _record(log, i, shares), finite & _all_finite(shares)
        step += 1
    return step, {name: column.stack() for name, column in log.items()}


def run_on_shards(
    strategy: tf.distribute.Strategy, step: _Step, gan: GAN, *batch: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Give each replica an equal shard of `batch`, and run `step`. Returns {name: [replicas]}."""
    pieces = [tf.split(part, strategy.num_replicas_in_sync) for part in batch]
    # Replica i gets piece i of each part.
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: [piece[context.replica_id_in_sync_group] for piece in pieces]
    )
    shares = strategy.run(lambda *shard: step(gan, *shard), tuple(shards))
    return {name: tf.stack(strategy.experimental_local_results(shares[name])) for name in shares}


def _record(log: dict[str, Any], i: tf.Tensor, shares: dict[str, Any]) -> dict[str, Any]:
    return log | {name: log[name].write(i, share) for name, share in shares.items()}


def _all_finite(shares: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.reduce_all(tf.math.is_finite(tf.concat(list(shares.values()), 0)))
