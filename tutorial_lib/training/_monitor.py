"""Measurements of the networks as they stand, taken once for each row of the history.

They use a batch of their own and never call the step functions, so a wrong step cannot bend them.
"""

import numpy as np
import tensorflow as tf

from tutorial_lib import losses
from tutorial_lib.steps import GAN

_BUILT_IN = (
    "step",
    "replica_spread",
    "noise_spread",
    "slope_mean",
    "slope_std",
    "held_out_gap",
    "critic_gradient_norm",
    "generator_gradient_norm",
    "clipped_share",
    "weight_drift",
    "diversity",
    "sample_spread",
    "distance_bound",
)


def measure(
    gan: GAN, real: tf.Tensor, held_out: tf.Tensor, noise: tf.Tensor, mix: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Global measurements from one replica's shard. Replica context; changes nothing."""
    replicas = tf.distribute.get_replica_context()

    def critic(examples: tf.Tensor, training: bool) -> tf.Tensor:
        return gan.critic(examples, training=False)  # leaves moving statistics alone

    def mean(values: tf.Tensor) -> tf.Tensor:
        return losses.global_mean(values, gan.global_batch_size)

    with tf.GradientTape(persistent=True) as tape:
        fake = tf.cast(gan.generator(noise, training=False), tf.float32)
        all_scores = losses.scores(critic, tf.concat([real, fake, held_out], 0))
        real_scores, fake_scores, held_out_scores = tf.split(all_scores, 3)
        slopes = losses.slopes_at(critic, losses.interpolate(real, fake, mix))
        penalties = 0.0 if gan.constraint == "clip" else losses.penalties(slopes, gan.constraint)
        critic_loss = mean(gan.gp_weight * penalties - (real_scores - fake_scores))
        generator_loss = mean(-fake_scores)

    def gradient(loss: tf.Tensor, weights: list[tf.Variable]) -> tf.Tensor:
        return _flat([g for g in tape.gradient(loss, weights) if g is not None] if weights else [])

    own_weights = _flat(gan.critic.trainable_variables + gan.generator.trainable_variables)
    # Sum first, then take norms and spreads: the norm of a sum is not the sum of norms.
    sums, critic_gradient, generator_gradient, on_replica_0 = replicas.all_reduce(
        "SUM",
        [
            tf.stack([mean(slopes), mean(slopes**2), mean(held_out_scores - fake_scores)]),
            gradient(critic_loss, gan.critic.trainable_variables),
            gradient(generator_loss, gan.generator.trainable_variables),
            tf.where(replicas.replica_id_in_sync_group == 0, own_weights, 0.0),
        ],
    )
    critic_sizes = tf.abs(_flat(gan.critic.trainable_variables))
    at_clip = tf.cast(critic_sizes >= 0.95 * gan.clip_value, tf.float32)
    return {
        "slope_mean": sums[0],
        "slope_std": tf.sqrt(tf.maximum(sums[1] - sums[0] ** 2, 0)),
        "held_out_gap": sums[2],
        "critic_gradient_norm": tf.norm(critic_gradient),
        "generator_gradient_norm": tf.norm(generator_gradient),
        "clipped_share": tf.reduce_mean(at_clip),
        "weight_drift": tf.reduce_max(tf.abs(own_weights - on_replica_0)),
    }


def check_names(names: tuple[str, ...]) -> None:
    """Each name that the steps return needs a column of the history to itself."""
    for name in names:
        if name in _BUILT_IN or names.count(name) > 1:
            raise ValueError(
                f"A step returns {name!r}, and the history has another column of that name. "
                f"Return it as 'own_{name}'."
            )


def summarise_steps(names: tuple[str, ...], shares: np.ndarray) -> dict[str, float]:
    """Means of what the steps returned. shares: [steps, replicas, names]."""
    row = dict(zip(names, shares.sum(axis=1).mean(axis=0), strict=True))
    replicas = shares.shape[1]
    # A share times the number of replicas is the mean that one replica sees on its own shard.
    spreads = dict(zip(names, (shares * replicas).std(axis=1).mean(axis=0), strict=True))
    for name, column in (("critic_loss", "replica_spread"), ("noise_mean", "noise_spread")):
        if name in spreads and replicas > 1:
            row[column] = spreads[name]
    return row


def summarise_measurements(
    names: tuple[str, ...], values: np.ndarray, *, clipped: bool, held_out: bool
) -> dict[str, float]:
    """The columns that apply to this run, from `measure` on each replica: [replicas, names]."""
    row = dict(zip(names, values[0], strict=True))
    row["weight_drift"] = values[:, names.index("weight_drift")].max()
    if not clipped:
        del row["clipped_share"]
    if not held_out:
        del row["held_out_gap"]
    return row


def _flat(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(t, [-1]) for t in tensors], 0) if tensors else tf.zeros(1)
