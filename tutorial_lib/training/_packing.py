"""`loop`'s functions with packed logs: one vector leaves a replica, not a scalar for each name."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tutorial_lib import loop
from tutorial_lib.steps import GAN

_Step = Callable[..., dict[str, tf.Tensor]]


class _Packed:
    """A step that returns {key: vector}. Once it has been traced, `names` says what is in it."""

    def __init__(self, key: str, step: _Step) -> None:
        self._key, self._step = key, step
        self.names: tuple[str, ...] = ()

    def __call__(self, *arguments: Any) -> dict[str, tf.Tensor]:
        shares = self._step(*arguments)
        self.names = tuple(shares)
        return {self._key: tf.stack([tf.cast(share, tf.float32) for share in shares.values()])}


def train(
    strategy: tf.distribute.Strategy,
    gan: GAN,
    critic_step: _Step,
    generator_step: _Step,
    counter: tf.Variable,
    examples: tf.Tensor,
    batches: loop.Batches,
    rates: tf.Tensor,
    steps: tf.Tensor,
    critic_steps: tf.Tensor,
) -> tuple[tf.Tensor, dict[tuple[str, ...], tf.Tensor]]:
    """`take_steps`, with the number taken added to `counter`. Call it in a tf.function.

    Returns that number, and {names: [steps, replicas, names]}: a row for each row of `rates`, in
    which the critic's values are the means over its updates.
    """
    critic, generator = _Packed("critic", critic_step), _Packed("generator", generator_step)
    shapes: dict[str, Any] = {"critic": None, "generator": None}
    if getattr(strategy.extended, "tracing", False):
        # To learn a log's shape, XLA would compile the loop twice, and TensorFlow crashes on the
        # second pass if the loop holds another, such as an LSTM's. So trace the steps for it here.
        noise = batches.noise[0]
        real = tf.gather(examples, batches.rows[0])
        trial = tf.function(
            lambda: (
                loop.run_on_shards(strategy, critic, gan, real, noise, batches.mix[0])
                | loop.run_on_shards(strategy, generator, gan, noise)
            )
        )
        shapes = trial.get_concrete_function().output_shapes
    updates = tf.shape(batches.rows)[0]
    empty = {key: tf.TensorArray(tf.float32, updates, element_shape=shapes[key]) for key in shapes}
    plan = loop.Plan(examples, batches, rates, steps, critic_steps)
    done, log = loop.take_steps(strategy, gan, critic, generator, plan, empty)
    counter.assign_add(tf.cast(done, counter.dtype))
    by_update = tf.concat([log["critic"] / tf.cast(critic_steps, tf.float32), log["generator"]], 2)
    room = tf.shape(rates)[0]
    step_of = tf.minimum(tf.range(updates) // (critic_steps + 1), room - 1)
    by_step = tf.math.unsorted_segment_sum(by_update, step_of, room)
    return done, {critic.names + generator.names: by_step}


def on_replicas(
    strategy: tf.distribute.Strategy, step: _Step, gan: GAN, *batch: tf.Tensor
) -> dict[tuple[str, ...], tf.Tensor]:
    """`run_on_shards`, packed. Returns {names: [replicas, names]}."""
    packed = _Packed("all", step)
    vectors = loop.run_on_shards(strategy, packed, gan, *batch)["all"]
    return {packed.names: vectors}
