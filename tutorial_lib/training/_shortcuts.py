"""The default networks' arithmetic in cheaper ops. The results are the same."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf


@tf.custom_gradient
def _relu(x: tf.Tensor) -> Any:
    """TensorFlow's own sends its second derivative, all zeros, back through every layer."""
    y = tf.nn.relu(x)
    return y, lambda upstream: tf.raw_ops.ReluGrad(gradients=upstream, features=tf.stop_gradient(y))


def _dense(layer: keras.layers.Dense, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
    """ensure_shape keeps the product and the bias two ops. Fused, small ones take twice as long."""
    product = tf.matmul(x, layer.kernel)
    product = tf.ensure_shape(product, product.shape)
    return layer.activation(tf.nn.bias_add(product, layer.bias))


@contextlib.contextmanager
def taken_in(models: list[keras.Model]) -> Iterator[None]:
    """Only while the loop is traced, so that what is saved is plain Keras."""
    with contextlib.ExitStack() as undo:
        for layer in (layer for model in models for layer in model.layers):
            if getattr(layer, "activation", None) is keras.activations.relu:
                undo.callback(setattr, layer, "activation", layer.activation)
                layer.activation = _relu
            if isinstance(layer, keras.layers.Dense) and layer.use_bias:
                undo.callback(vars(layer).pop, "call", None)
                vars(layer)["call"] = functools.partial(_dense, layer)
        yield
