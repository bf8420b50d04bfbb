"""The two steps that a route has to take before the set-up accepts it. Each raises if it fails."""

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.config import Config
from tutorial_lib.training import Trainer


def trainer_step(strategy: tf.distribute.Strategy) -> None:
    config = Config(global_batch_size=8 * strategy.num_replicas_in_sync, width=8, depth=1)
    history = Trainer(strategy, config, "8gaussians").run(1, progress=False)
    if history["weight_drift"][0]:
        raise RuntimeError("the replicas' weights differ after one step")


def own_step(strategy: tf.distribute.Strategy, precision: str) -> None:
    """What lessons 04, 09 and 10 add: a reader's loop, random draws and a convolution's penalty."""
    size = 8 * strategy.num_replicas_in_sync
    with strategy.scope():
        convolution = keras.layers.Conv2D(8, 4, 2, "same", activation="tanh", dtype=precision)
        convolution.build((None, 8, 8, 1))
        offset, optimizer = keras.Variable(0.0), keras.optimizers.SGD(1.0)
        optimizer.build(weights := [convolution.kernel, offset])

    def step(numbers: tf.Tensor) -> None:
        key = tf.stack([0, tf.distribute.get_replica_context().replica_id_in_sync_group])
        images = tf.random.stateless_normal([8, 8, 8, 1], key) + tf.random.normal([8, 8, 8, 1])
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(images)
                scores = tf.cast(convolution(images), tf.float32)
            penalties = tf.reduce_sum(inner.gradient(scores, images) ** 2, [1, 2, 3])
            loss = tf.reduce_sum(penalties + offset * numbers) / size
        optimizer.apply(tape.gradient(loss, weights), weights)

    numbers = tf.data.Dataset.range(size, output_type=tf.float32)
    dataset = numbers.repeat().batch(size, drop_remainder=True)
    batches, before = iter(strategy.experimental_distribute_dataset(dataset)), weights[0].numpy()
    tf.function(lambda: strategy.run(step, (next(batches),)))()
    if not np.isclose(offset.numpy(), -(size - 1) / 2):  # its gradient is the numbers' mean
        raise RuntimeError("the replicas' gradients were not summed")
    if not 0 < np.abs(weights[0].numpy() - before).max() < np.inf:
        raise RuntimeError("the convolution's gradient is zero, or not finite")
