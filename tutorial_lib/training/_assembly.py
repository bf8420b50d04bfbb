"""Building a GAN's variables in a strategy's scope, and putting them back to their start."""

import random
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib import models
from tutorial_lib.config import Config
from tutorial_lib.steps import GAN
from tutorial_lib.training import _adam, _checks

Network: TypeAlias = keras.Model | Callable[[], keras.Model]


class Assembly:
    """Where the two networks come from: the defaults, a function, or a finished model."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        data: np.ndarray,
        generator: Network | None,
        critic: Network | None,
        check: bool,
    ) -> None:
        self._is_checked = check
        self._strategy = strategy
        self._shape = data.shape[1:]
        self._bounded = bool(max(data.max(), -data.min()) < 1.01)
        self._sources = {"generator": generator, "critic": critic}
        self._first_values: dict[str, dict[Any, np.ndarray]] = {"generator": {}, "critic": {}}
        self._own_latent_dim: int | None = None

    def fit(self, config: Config) -> Config:
        """The config, with the latent size of the reader's generator if they gave one."""
        return config.replace(latent_dim=self._own_latent_dim or config.latent_dim)

    def build(self, config: Config) -> GAN:
        """New variables, mirrored on every replica."""
        adam = _adam.fastest()  # it tries a step, so it must be outside the scope
        with self._strategy.scope():
            generator, critic = self._network("generator", config), self._network("critic", config)
            latent_dim = _latent_dim(generator, config)
            if self._sources["generator"] is not None:
                self._own_latent_dim = latent_dim
            self._check("generator", generator, (latent_dim,), [self._shape], config)
            self._check("critic", critic, self._shape, [(1,), ()], config)
            return GAN(
                generator,
                critic,
                _optimizer(config, generator, adam),
                _optimizer(config, critic, adam),
                config.global_batch_size,
                config.constraint,
                gp_weight=tf.Variable(config.gp_weight, trainable=False),
                clip_value=tf.Variable(config.clip_value, trainable=False),
            )

    def restart(self, gan: GAN, config: Config) -> None:
        """Assign starting values in place, so that traced functions stay valid."""
        for role, model in (("generator", gan.generator), ("critic", gan.critic)):
            anew = self._network(role, config).variables
            for variable, new in zip(model.variables, anew, strict=True):
                # A finished model has no new variable to give, nor has a builder that reuses one.
                first = self._first_values[role][variable.value.ref()]
                variable.assign(first if new is variable else new)
        for variable in gan.generator_optimizer.variables + gan.critic_optimizer.variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))

    def _network(self, role: str, config: Config) -> keras.Model:
        source = self._sources[role]
        # Keras seeds its initializers from Python's generator. keras.utils.set_random_seed would
        # also set TensorFlow's global seed, which makes replicas repeat each other's tf.random.
        state = random.getstate()
        random.seed(f"{role} {config.seed}")
        try:
            if source is None and role == "generator":
                return models.build_generator(self._shape, config, bounded=self._bounded)
            if source is None:
                return models.build_critic(self._shape, config)
            model = source() if callable(source) and not isinstance(source, keras.Model) else source
            if not isinstance(model, keras.Model):
                raise TypeError(
                    f"{role} must be a Keras model, or a function with no arguments that returns "
                    f"one; got {type(model).__name__}."
                )
            if not model.built:
                model(
                    tf.zeros((2, config.latent_dim) if role == "generator" else (2, *self._shape))
                )
            return model
        finally:
            random.setstate(state)

    def _check(
        self, role: str, model: keras.Model, takes: Any, gives: list[Any], config: Config
    ) -> None:
        if not all(
            self._strategy.extended.variable_created_in_scope(w.value) for w in model.weights
        ):
            raise ValueError(
                f"The {role} was built outside this strategy's scope, so the replicas cannot share "
                "it. Build it inside `with strategy.scope():`, or pass a function that builds it."
            )
        need = f"The {role} must turn examples of shape {takes} into shape {gives[0]}"
        try:
            outputs = model(tf.zeros((2, *takes)), training=False)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"{need}, but it refuses that input; change its first layer."
            ) from error
        if (shape := tuple(outputs.shape[1:])) not in gives:
            raise ValueError(f"{need}, but it gives {shape}; change its last layer.")
        if self._is_checked:
            _checks.check_network(role, model, config, self._strategy.num_replicas_in_sync)
            if role == "critic":
                _checks.check_score(outputs.dtype)
        now = {variable.value.ref(): variable.numpy() for variable in model.variables}
        self._first_values[role] = {k: self._first_values[role].get(k, now[k]) for k in now}


def _latent_dim(generator: keras.Model, config: Config) -> int:
    try:
        return int(generator.input_shape[-1])
    except (AttributeError, TypeError):  # a subclassed model does not know its input
        return config.latent_dim


def _optimizer(config: Config, model: keras.Model, adam: type) -> keras.Optimizer:
    if config.optimizer == "adam":
        optimizer = adam(config.learning_rate, config.beta_1, config.beta_2)
    elif config.optimizer == "rmsprop":
        optimizer = keras.optimizers.RMSprop(config.learning_rate)
    else:
        optimizer = keras.optimizers.SGD(config.learning_rate)
    # Build now, in scope. State that is made later, or restored first, can differ by replica.
    optimizer.build(model.trainable_variables)
    return optimizer
