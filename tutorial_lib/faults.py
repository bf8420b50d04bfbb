"""Classic mistakes. Each is a small stand-in for one right function, to be passed in its place.

`Trainer(strategy, config, data, **faults.keywords("mean_penalty"))` trains with one of them.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tutorial_lib import losses, steps
from tutorial_lib.losses import example_norms, global_mean, scores
from tutorial_lib.steps import GAN, update

__all__ = [
    "NAMES",
    "keywords",
    "replica_mean",
    "mean_divided_again",
    "mean_penalty",
    "detached_penalty",
    "one_norm_for_the_batch",
    "norm_over_channels",
    "bare_square_root",
    "mix_per_pixel",
    "normal_mix",
    "local_update",
    "clip_before_update",
    "clip_kernels_only",
    "shared_noise",
    "batch_norm_critic",
]


# In place of losses.global_mean.


def replica_mean(values: tf.Tensor, global_batch_size: int) -> tf.Tensor:
    values = tf.ensure_shape(values, [None])
    return tf.reduce_mean(values)


def mean_divided_again(values: tf.Tensor, global_batch_size: int) -> tf.Tensor:
    values = tf.ensure_shape(values, [None])
    return tf.reduce_mean(values) / global_batch_size


# In place of losses.critic_loss.


def mean_penalty(
    gaps: tf.Tensor, penalties: tf.Tensor, gp_weight: tf.Tensor, global_batch_size: int
) -> tf.Tensor:
    return gp_weight * tf.reduce_mean(penalties) - global_mean(gaps, global_batch_size)


# In place of losses.slopes_at.


def detached_penalty(
    critic: Callable[..., tf.Tensor],
    points: tf.Tensor,
    norms: Callable[[tf.Tensor], tf.Tensor] = example_norms,
) -> tf.Tensor:
    with tf.GradientTape() as inner_tape:
        inner_tape.watch(points)
        point_scores = scores(critic, points)
    gradients = tf.stop_gradient(inner_tape.gradient(point_scores, points))
    return norms(gradients)


# In place of losses.example_norms.


def one_norm_for_the_batch(gradients: tf.Tensor) -> tf.Tensor:
    squares = tf.reduce_sum(tf.square(gradients)) * tf.ones(tf.shape(gradients)[:1])
    return tf.sqrt(squares + 1e-12)


def norm_over_channels(gradients: tf.Tensor) -> tf.Tensor:
    squares = tf.reduce_sum(tf.square(gradients), axis=-1)
    return tf.reduce_mean(tf.sqrt(squares + 1e-12), axis=list(range(1, squares.shape.rank)))


def bare_square_root(gradients: tf.Tensor) -> tf.Tensor:
    squares = tf.reduce_sum(tf.square(gradients), axis=list(range(1, gradients.shape.rank)))
    return tf.sqrt(squares)


# In place of losses.interpolate.


def mix_per_pixel(real: tf.Tensor, fake: tf.Tensor, mix: tf.Tensor) -> tf.Tensor:
    mix = tf.random.uniform(tf.shape(real))
    return fake + mix * (real - fake)


def normal_mix(real: tf.Tensor, fake: tf.Tensor, mix: tf.Tensor) -> tf.Tensor:
    mix = tf.reshape(tf.random.normal(tf.shape(mix)), [-1] + [1] * (real.shape.rank - 1))
    return fake + mix * (real - fake)


# In place of steps.update and steps.update_and_clip.


def local_update(
    optimizer: keras.Optimizer, gradients: list[tf.Tensor], model: keras.Model
) -> None:
    for weight, gradient in zip(model.trainable_variables, gradients, strict=True):
        weight.assign_sub(optimizer.learning_rate * gradient)


def clip_before_update(gan: GAN, gradients: list[tf.Tensor]) -> None:
    for weight in gan.critic.trainable_variables:
        weight.assign(tf.clip_by_value(weight, -gan.clip_value, gan.clip_value))
    update(gan.critic_optimizer, gradients, gan.critic)


def clip_kernels_only(gan: GAN, gradients: list[tf.Tensor]) -> None:
    update(gan.critic_optimizer, gradients, gan.critic)
    for weight in [w for w in gan.critic.trainable_variables if w.name == "kernel"]:
        weight.assign(tf.clip_by_value(weight, -gan.clip_value, gan.clip_value))


# In place of the noise that the Trainer hands out, and of the default critic.


def shared_noise(noise: tf.Tensor) -> tf.Tensor:
    """Every replica's copy of this op has the same seed, so they all draw the same numbers."""
    return tf.random.normal(tf.shape(noise), seed=1)


def batch_norm_critic(data_shape: tuple[int, ...], *, synchronized: bool = False) -> keras.Model:
    """A critic whose score for one example depends on the rest of its batch."""
    return keras.Sequential(
        [
            keras.Input(data_shape),
            keras.layers.Flatten(),
            keras.layers.Dense(64, use_bias=False),
            keras.layers.BatchNormalization(synchronized=synchronized),
            keras.layers.Dense(64, "tanh"),
            keras.layers.Dense(1, use_bias=False),
        ]
    )


def _critic_with(**parts: Any) -> dict[str, Any]:
    return {"critic_step": functools.partial(steps.critic_step, **parts)}


def _norms(norms: Callable[..., tf.Tensor]) -> dict[str, Any]:
    return _critic_with(slopes_at=functools.partial(losses.slopes_at, norms=norms))


def _reduced_by(reduce: Callable[..., tf.Tensor]) -> dict[str, Any]:
    def critic_loss(
        gaps: tf.Tensor, penalties: tf.Tensor, weight: tf.Tensor, size: int
    ) -> tf.Tensor:
        return reduce(weight * penalties - gaps, size)

    def generator_loss(fake_scores: tf.Tensor, size: int) -> tf.Tensor:
        return reduce(-fake_scores, size)

    generator_step = functools.partial(steps.generator_step, generator_loss=generator_loss)
    return _critic_with(critic_loss=critic_loss) | {"generator_step": generator_step}


def _critic_step_with_shared_noise(
    gan: GAN, real: tf.Tensor, noise: tf.Tensor, mix: tf.Tensor
) -> dict[str, tf.Tensor]:
    return steps.critic_step(gan, real, shared_noise(noise), mix)


def _generator_step_with_shared_noise(gan: GAN, noise: tf.Tensor) -> dict[str, tf.Tensor]:
    return steps.generator_step(gan, shared_noise(noise))


_KEYWORDS = {
    "replica_mean": _reduced_by(replica_mean),
    "mean_divided_again": _reduced_by(mean_divided_again),
    "mean_penalty": _critic_with(critic_loss=mean_penalty),
    "detached_penalty": _critic_with(slopes_at=detached_penalty),
    "one_norm_for_the_batch": _norms(one_norm_for_the_batch),
    "norm_over_channels": _norms(norm_over_channels),
    "bare_square_root": _norms(bare_square_root),
    "mix_per_pixel": _critic_with(interpolate=mix_per_pixel),
    "normal_mix": _critic_with(interpolate=normal_mix),
    "local_update": _critic_with(update=local_update),
    "clip_before_update": _critic_with(update_and_clip=clip_before_update),
    "clip_kernels_only": _critic_with(update_and_clip=clip_kernels_only),
    "shared_noise": {
        "critic_step": _critic_step_with_shared_noise,
        "generator_step": _generator_step_with_shared_noise,
    },
}
NAMES = tuple(_KEYWORDS)


def keywords(name: str) -> dict[str, Any]:
    """The Trainer keywords that put one fault, from `NAMES`, into otherwise right steps."""
    if name not in _KEYWORDS:
        raise ValueError(f"Unknown fault {name!r}; use one of {', '.join(NAMES)}.")
    return dict(_KEYWORDS[name])
