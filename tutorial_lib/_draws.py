"""Random numbers for a global batch, as a function of (seed, step) alone.

Nothing here depends on the number of replicas or on earlier draws. So one replica and eight see
the same numbers, and a resumed run needs only its step count.
"""

from typing import Any

import numpy as np
import tensorflow as tf

# Independent streams.
ROWS, NOISE, MIX, MONITOR_ROWS, MONITOR_NOISE, MONITOR_MIX, SAMPLES, SPLIT = range(8)


def key(seed: Any, step: Any, stream: int) -> tf.Tensor:
    return tf.stack([tf.cast(seed, tf.int64), tf.cast(step, tf.int64) * 8 + stream])


# Philox by name: the default algorithm gives other numbers under XLA.
def normal(shape: list[Any], key: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_normal(shape, key, alg="philox")


def uniform(shape: list[Any], key: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, key, alg="philox")


def choose(rows: tf.Tensor, shape: list[Any], key: tf.Tensor) -> tf.Tensor:
    """Entries of `rows`, with replacement. Every batch is full, however small the data."""
    places = tf.random.stateless_uniform(shape, key, 0, tf.size(rows), tf.int32, alg="philox")
    return tf.gather(rows, places)


def split(examples: int, held_out_share: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Row numbers to train on, and to hold out. Every seed holds out the same rows."""
    order = np.argsort(uniform([examples], key(0, 0, SPLIT)), kind="stable").astype(np.int32)
    held_out = int(examples * held_out_share)
    return tf.constant(order[held_out:]), tf.constant(order[:held_out])
