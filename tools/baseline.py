"""WGAN-GP the usual Keras way, for the benchmark: Model.fit, with the critic steps unrolled."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib import models
from tutorial_lib.config import Config


class _Wgan(keras.Model):
    def __init__(self, shape: tuple[int, ...], config: Config) -> None:
        super().__init__()
        self.settings = config
        self.generator = models.build_generator(shape, config)
        self.critic = models.build_critic(shape, config)
        self.generator_optimizer, self.critic_optimizer = (
            keras.optimizers.Adam(config.learning_rate, config.beta_1, config.beta_2) for _ in "gc"
        )
        self.generator_optimizer.build(self.generator.trainable_variables)
        self.critic_optimizer.build(self.critic.trainable_variables)
        self.built = True

    def train_step(self, real: tf.Tensor) -> dict[str, tf.Tensor]:
        config, count = self.settings, tf.shape(real)[0]
        axes = list(range(1, real.shape.rank))
        for _ in range(config.critic_steps):  # on one real batch, which spares it some work
            fake = self.generator(tf.random.normal([count, config.latent_dim]), training=True)
            points = fake + tf.random.uniform([count] + [1] * len(axes)) * (real - fake)
            with tf.GradientTape() as tape:
                with tf.GradientTape() as inner:
                    inner.watch(points)
                    scores = self.critic(points, training=True)
                slopes = tf.sqrt(tf.reduce_sum(inner.gradient(scores, points) ** 2, axes) + 1e-12)
                gaps = self.critic(real, training=True) - self.critic(fake, training=True)
                terms = config.gp_weight * (slopes - 1) ** 2 - gaps[:, 0]
                critic_loss = tf.reduce_sum(terms) / config.global_batch_size
            weights = self.critic.trainable_variables
            self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)
        with tf.GradientTape() as tape:
            fake = self.generator(tf.random.normal([count, config.latent_dim]), training=True)
            loss = -tf.reduce_sum(self.critic(fake, training=True)) / config.global_batch_size
        weights = self.generator.trainable_variables
        self.generator_optimizer.apply(tape.gradient(loss, weights), weights)
        return {"critic_loss": critic_loss, "generator_loss": loss}


def keras_runner(
    strategy: tf.distribute.Strategy, config: Config, data: np.ndarray
) -> Callable[[int], object]:
    """A function that takes that many more steps, in a multiple of 25."""
    with strategy.scope():
        model = _Wgan(data.shape[1:], config)
        model.compile(jit_compile=False, steps_per_execution=25)  # XLA is slower on a CPU
    batches = tf.data.Dataset.from_tensor_slices(data).batch(
        config.global_batch_size, drop_remainder=True
    )
    batches = batches.cache().repeat().prefetch(tf.data.AUTOTUNE)
    return lambda steps: model.fit(batches, steps_per_epoch=steps, verbose=0, shuffle=False)
