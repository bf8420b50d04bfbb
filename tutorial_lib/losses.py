"""WGAN-GP's arithmetic. Every function runs in replica context, on one replica's shard.

A replica is one device's copy of the networks, and its shard is its part of the global batch.
Replica context means inside `strategy.run`, which calls the same code on every replica.

Each term is one number per example, shape [batch]. Terms are combined first and reduced once.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

__all__ = [
    "global_mean",
    "scores",
    "gaps",
    "interpolate",
    "example_norms",
    "slopes_at",
    "penalties",
    "critic_loss",
    "generator_loss",
    "regularisation",
]


def global_mean(values: tf.Tensor, global_batch_size: int) -> tf.Tensor:
    """This replica's share of the mean over all replicas. values: [batch]."""
    # [batch, 1] + [batch] broadcasts to [batch, batch] without complaint; stop that here.
    values = tf.ensure_shape(values, [None])
    # Replicas' gradients are summed, so divide by everyone's examples.
    return tf.reduce_sum(values) / global_batch_size


def scores(critic: Callable[..., tf.Tensor], examples: tf.Tensor) -> tf.Tensor:
    """The critic's score for each example, in float32: [batch]."""
    return tf.cast(tf.reshape(critic(examples, training=True), [-1]), tf.float32)


def gaps(critic: Callable[..., tf.Tensor], real: tf.Tensor, fake: tf.Tensor) -> tf.Tensor:
    """Each real example's score less its fake partner's: [batch]."""
    real_scores, fake_scores = tf.split(scores(critic, tf.concat([real, fake], 0)), 2)
    return real_scores - fake_scores


def interpolate(real: tf.Tensor, fake: tf.Tensor, mix: tf.Tensor) -> tf.Tensor:
    """One point on the segment from each fake example to its real partner. mix: [batch]."""
    # One weight for each example, shared by all its pixels.
    mix = tf.reshape(mix, [-1] + [1] * (real.shape.rank - 1))
    return fake + mix * (real - fake)


def example_norms(gradients: tf.Tensor) -> tf.Tensor:
    """The length of each example's gradient: [batch, ...] to [batch]."""
    squares = tf.reduce_sum(tf.square(gradients), axis=list(range(1, gradients.shape.rank)))
    # The root's derivative is infinite at 0, which is where a flat critic puts it.
    return tf.sqrt(squares + 1e-12)


def slopes_at(
    critic: Callable[..., tf.Tensor],
    points: tf.Tensor,
    norms: Callable[[tf.Tensor], tf.Tensor] = example_norms,
) -> tf.Tensor:
    """How steep the critic is at each point: [batch]. Call it inside the outer tape."""
    with tf.GradientTape() as inner_tape:
        inner_tape.watch(points)  # a tape follows only variables unless told
        point_scores = scores(critic, points)
    # This is the gradient of the scores' sum. Row i is example i's own gradient
    # as long as no score depends on another example.
    gradients = inner_tape.gradient(point_scores, points)
    return norms(gradients)


def penalties(slopes: tf.Tensor, constraint: str = "two_sided") -> tf.Tensor:
    """The penalty on each slope, before it is weighted: [batch]."""
    if constraint == "two_sided":
        return tf.square(slopes - 1)
    if constraint == "one_sided":
        return tf.square(tf.nn.relu(slopes - 1))
    if constraint == "zero_centred":
        return tf.square(slopes)
    raise ValueError(f"{constraint!r} is no penalty; use two_sided, one_sided or zero_centred.")


def critic_loss(
    gaps: tf.Tensor, penalties: tf.Tensor, gp_weight: tf.Tensor, global_batch_size: int
) -> tf.Tensor:
    """This replica's share of the critic's loss. gaps: real minus fake scores, [batch]."""
    return global_mean(gp_weight * penalties - gaps, global_batch_size)


def generator_loss(fake_scores: tf.Tensor, global_batch_size: int) -> tf.Tensor:
    """This replica's share of the generator's loss. fake_scores: [batch]."""
    return global_mean(-fake_scores, global_batch_size)


def regularisation(model: keras.Model) -> tf.Tensor:
    """This replica's share of the layers' own losses, as the model's last call left them."""
    # Every replica computes the same number, so each takes 1/N of it.
    own = [tf.cast(loss, tf.float32) for loss in getattr(model, "losses", [])]
    return tf.nn.scale_regularization_loss(own) if own else 0.0
