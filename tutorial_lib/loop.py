"""From the data to the steps, many times over. Cross-replica context: it goes around `run`.

`draw` picks global batches on the host. `train` takes them one after another, and `on_replicas`
deals each one out and calls a step. The Trainer compiles `train`, and logs what it returns.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tutorial_lib.steps import GAN

__all__ = ["Batches", "draw", "on_replicas", "train"]

_Step = Callable[..., dict[str, tf.Tensor]]


class Batches(NamedTuple):
    """All that is random in some updates. B is the global batch size."""

    rows: tf.Tensor  # which examples are the real ones: [updates, B]
    noise: tf.Tensor  # [updates, B, latent_dim]
    mix: tf.Tensor  # where the penalty's point lies between fake and real: [updates, B]


def draw(
    rows: tf.Tensor, seed: Any, step: Any, shape: list[Any], latent_dim: Any, stream: int = 0
) -> Batches:
    """Batches of `shape`, [updates, B], from `rows` with replacement. Takes three streams.

    They depend on the seed and the step, and on no earlier draw or number of replicas. So one
    replica and eight see the same numbers, and a resumed run needs only its step count.
    """
    keys = [_key(seed, step, stream + i) for i in range(3)]
    places = tf.random.stateless_uniform(shape, keys[0], 0, tf.size(rows), tf.int32, alg="philox")
    return Batches(
        tf.gather(rows, places),
        tf.random.stateless_normal([*shape, latent_dim], keys[1], alg="philox"),
        tf.random.stateless_uniform(shape, keys[2], alg="philox"),
    )


def _key(seed: Any, step: Any, stream: int) -> tf.Tensor:
    """Each step has eight independent streams of random numbers."""
    return tf.stack([tf.cast(seed, tf.int64), tf.cast(step, tf.int64) * 8 + stream])


def train(
    strategy: tf.distribute.Strategy,
    gan: GAN,
    critic_step: _Step,
    generator_step: _Step,
    counter: tf.Variable,
    examples: tf.Tensor,
    batches: Batches,
    rates: tf.Tensor,
    steps: tf.Tensor,
    critic_steps: tf.Tensor,
) -> tuple[tf.Tensor, dict[tuple[str, ...], tf.Tensor]]:
    """Take `steps` generator steps, or stop at one that is not finite. Call it in a tf.function.

    Each step uses critic_steps + 1 of the batches, and a row of `rates`: the critic's learning
    rate and the generator's. Returns how many were taken, and {names: [steps, replicas, names]}.
    """
    real, noise, mix = (
        tf.TensorSpec([gan.global_batch_size, *shape])
        for shape in (examples.shape[1:], batches.noise.shape[2:], ())
    )
    # Trace both steps first, to learn what they log.
    critic, generator = (
        tf.function(functools.partial(on_replicas, strategy, step, gan)).get_concrete_function(*xs)
        for step, xs in ((critic_step, [real, noise, mix]), (generator_step, [noise]))
    )
    (critic_names,), (generator_names,) = critic.structured_outputs, generator.structured_outputs

    log = tf.TensorArray(tf.float32, size=tf.shape(rates)[0])
    done, batch, finite = 0, 0, True
    while (done < steps) & finite:
        gan.critic_optimizer.learning_rate.assign(rates[done, 0])
        gan.generator_optimizer.learning_rate.assign(rates[done, 1])

        total, last = tf.zeros([strategy.num_replicas_in_sync, len(critic_names)]), batch
        while batch < last + critic_steps:
            with tf.device("CPU:0"):  # under TPUStrategy, the data set stays on the host
                real = tf.gather(examples, batches.rows[batch])
            total += critic(real, batches.noise[batch], batches.mix[batch])[critic_names]
            batch += 1
        generator_shares = generator(batches.noise[batch])[generator_names]

        shares = tf.concat([total / tf.cast(critic_steps, tf.float32), generator_shares], axis=1)
        log = log.write(done, shares)
        counter.assign_add(1)
        done, batch, finite = done + 1, batch + 1, tf.reduce_all(tf.math.is_finite(shares))
    return done, {critic_names + generator_names: log.stack()}


def on_replicas(
    strategy: tf.distribute.Strategy, step: _Step, gan: GAN, *batch: tf.Tensor
) -> dict[tuple[str, ...], tf.Tensor]:
    """Give each replica an equal shard of `batch`, and run. Returns {names: [replicas, names]}."""
    pieces = [tf.split(part, strategy.num_replicas_in_sync) for part in batch]
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: [piece[context.replica_id_in_sync_group] for piece in pieces]
    )

    def on_one_replica(*shard: tf.Tensor) -> dict[tuple[str, ...], tf.Tensor]:
        shares = step(gan, *shard)
        # One vector leaves the device, instead of a scalar for each name.
        return {tuple(shares): tf.stack([tf.cast(s, tf.float32) for s in shares.values()])}

    ((names, vectors),) = strategy.run(on_one_replica, tuple(shards)).items()
    return {names: tf.stack(strategy.experimental_local_results(vectors))}
