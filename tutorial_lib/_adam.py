"""Keras's Adam in fewer ops. Small networks spend their time starting ops, not computing."""

from typing import Any

import keras
import tensorflow as tf


class FusedAdam(keras.optimizers.Adam):
    """One op for each weight's update instead of a dozen, and one all-reduce for all of them."""

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _all_reduce_sum_gradients(self, pairs: list[tuple[Any, Any]]) -> Any:
        strategy = tf.distribute.get_strategy()
        if (
            strategy.num_replicas_in_sync == 1
            or isinstance(strategy, tf.distribute.TPUStrategy)  # its compiler merges the sums
            or not all(isinstance(gradient, tf.Tensor) for gradient, _ in pairs)
        ):
            return super()._all_reduce_sum_gradients(pairs)
        flat = tf.concat([tf.reshape(gradient, [-1]) for gradient, _ in pairs], 0)
        summed = tf.distribute.get_replica_context().all_reduce("SUM", flat)
        pieces = tf.split(summed, [weight.shape.num_elements() for _, weight in pairs])
        return [
            (tf.reshape(piece, w.shape), w) for piece, (_, w) in zip(pieces, pairs, strict=True)
        ]
