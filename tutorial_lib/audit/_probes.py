"""Probe networks whose right gradients are known, and a bench that runs a step on them.

Each probe's trainable weights are an offset that starts at zero, on top of a fixed value. So an
SGD step far too small to disturb the next one can still be read back to full float32 precision.
"""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Examples on each replica. No power or root of a replica count equals it, so a factor of b is never
# mistaken for one of N; and a step can cut it into 2, 3 or 5 parts.
SHARD = 30
RATE = 2.0**-30
TOLERANCE = 0.02  # far above rounding, and far below any mistake of scale


class StepError(Exception):
    """The step could not be audited. `fix` is set when the cause is already known."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.fix = fix


def close(value: Any, truth: Any) -> bool:
    return bool(np.linalg.norm(value - truth) <= TOLERANCE * np.linalg.norm(truth))


class _Probe(keras.layers.Layer):
    def __init__(self, size: int, recorder: Callable[[tf.Tensor], None]) -> None:
        super().__init__(dtype="float32", name=type(self).__name__.strip("_").lower())
        self.recorder = recorder
        self.kernel = self.add_weight(shape=(size,), initializer="zeros", name="kernel")
        self.bias = self.add_weight(shape=(1,), initializer="zeros", name="bias")
        self.fixed = self.add_weight(shape=(size,), initializer="zeros", trainable=False)
        self.knobs = self.add_weight(shape=(2,), initializer="zeros", trainable=False)


class _Critic(_Probe):
    """f(x) = s + curvature · s² / 2 + offset, where s = w · x."""

    def call(self, examples: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(examples, [-1, self.kernel.shape[0]])
        self.recorder(flat)
        s = tf.reduce_sum(flat * (self.fixed + self.kernel), axis=1, keepdims=True)
        return s + self.knobs[0] * s * s / 2 + self.knobs[1] + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], 1)


class _Generator(_Probe):
    """Gives one fixed example. The bias is zero, but its gradient depends on the noise."""

    shape: tuple[int, ...]
    latent_dim: int

    def call(self, noise: tf.Tensor) -> tf.Tensor:
        if noise.shape[-1] not in (None, self.latent_dim):
            raise ValueError(
                f"latent_dim={self.latent_dim}, but the step's noise has length {noise.shape[-1]}"
            )
        self.recorder(noise)
        return tf.reshape(self.fixed + self.kernel + self.bias * noise[:, :1], [-1, *self.shape])

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *self.shape)


@dataclasses.dataclass(frozen=True)
class Trial:
    """What one call of the step did."""

    critic: np.ndarray  # the gradient on w, for each update
    generator: np.ndarray  # the gradient on the fake example, likewise
    results: Any
    inputs: list[tuple[str, int, np.ndarray]]  # (network, replica, batch), for each call


class Bench:
    """The reader's step, built once on the probes. Trials change variables, so it traces once."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        make_step: Callable[..., Any],
        shape: tuple[int, ...],
        latent_dim: int,
        *,
        record: bool = True,
    ) -> None:
        self.strategy, self.replicas = strategy, strategy.num_replicas_in_sync
        self.shape, self.size = shape, math.prod(shape)
        self.critic_updates = 1.0  # assumed for a step that updates its weights by hand
        rng = np.random.default_rng(0)
        # Unit vectors with uneven entries, so that no wrong norm agrees with the right one.
        uneven = rng.uniform(0.2, 1, (2, self.size)) * rng.choice([-1, 1], (2, self.size))
        self.along, self.across = uneven / np.linalg.norm(uneven, axis=1, keepdims=True)
        self.watched = np.sort(rng.permutation(self.size)[:64])  # coordinates that are recorded
        self._inputs: list[tuple[str, int, np.ndarray]] = []
        self._record = record
        self.variables: list[Any] = []

        with strategy.scope(), tf.variable_creator_scope(self._keep_variable):
            self.critic = _Critic(
                self.size, lambda x: self._note("critic", tf.gather(x, self.watched, axis=1))
            )
            self.generator = _Generator(self.size, lambda z: self._note("generator", z))
            self.generator.shape, self.generator.latent_dim = shape, latent_dim
            models = (
                _model(self.generator, (latent_dim,), "generator"),
                _model(self.critic, shape, "critic"),
            )
            self._optimizers = [keras.optimizers.SGD(RATE) for _ in models]
            for optimizer, model in zip(self._optimizers, models, strict=True):
                optimizer.build(model.trainable_variables)
            with _blaming_the_step():
                step = make_step(*models, *self._optimizers, SHARD * self.replicas)
        _require_step(step)

        def run_everywhere(real: tf.Tensor) -> Any:
            pieces = tf.split(real, self.replicas)
            shards = strategy.experimental_distribute_values_from_function(
                lambda c: pieces[c.replica_id_in_sync_group]
            )
            return strategy.run(step, (shards,))

        self._run = tf.function(run_everywhere, [tf.TensorSpec((SHARD * self.replicas, *shape))])

    def trace(self, then: Callable[[Any], object]) -> None:
        with _blaming_the_step():
            then(self._run.get_concrete_function())

    def trial(
        self,
        slope: float,
        *,
        real: Any = 0.0,
        fake: Any = 0.0,
        curvature: float = 0.0,
        offset: float = 0.0,
        rate: float = RATE,
        start: float = 0.0,
    ) -> Trial:
        """One step with w = slope · along. `real` is one example, or one for each replica."""
        self.critic.fixed.assign(slope * self.along)
        self.critic.knobs.assign(np.array([curvature, offset]))
        self.generator.fixed.assign(np.broadcast_to(fake, self.size))
        for probe, value in ((self.critic, start), (self.generator, 0.0)):
            for weight in (probe.kernel, probe.bias):
                weight.assign(np.full(weight.shape, value))
        for optimizer in self._optimizers:
            optimizer.learning_rate = rate
            optimizer.iterations.assign(0)
        self._inputs = []
        rows = np.broadcast_to(np.float32(real), (self.replicas, self.size))
        with _blaming_the_step():
            results = self._run(np.repeat(rows, SHARD, axis=0).reshape(-1, *self.shape))
        generator_updates, critic_updates = (int(o.iterations.numpy()) for o in self._optimizers)
        self.critic_updates = critic_updates or self.critic_updates
        critic, generator = (
            -p.kernel.numpy().astype(float) / (rate or 1) for p in (self.critic, self.generator)
        )
        return Trial(
            critic / self.critic_updates,
            generator / max(generator_updates, 1),
            results,
            self._inputs,
        )

    def uneven_shards(self) -> np.ndarray:
        """A very different multiple for each replica, with a mean of 1: [replicas, 1]."""
        sizes = np.arange(1, self.replicas + 1)[:, None] ** 2 + 0.3
        return sizes / sizes.mean()

    def name_factor(self, factor: float) -> str:
        n, b = self.replicas, SHARD
        names = {
            "b": b,
            "1/b": 1 / b,
            "B": n * b,
            "1/B": 1 / (n * b),
            "N²": n * n,
            "N": n,
            "1/N": 1 / n,
        }
        return next(
            (name for name, value in names.items() if value != 1 and close(factor, value)), ""
        )

    def _keep_variable(self, create: Callable[..., Any], **settings: Any) -> Any:
        self.variables.append(variable := create(**settings))
        return variable

    def _note(self, network: str, batch: tf.Tensor) -> None:
        def keep(replica: np.ndarray, values: np.ndarray) -> None:
            self._inputs.append((network, int(replica), values.copy()))

        context = tf.distribute.get_replica_context()
        if self._record and context is not None:
            tf.numpy_function(keep, [context.replica_id_in_sync_group, tf.stop_gradient(batch)], [])


def _model(probe: _Probe, shape: tuple[int, ...], name: str) -> keras.Model:
    inputs = keras.Input(shape)
    model = keras.Model(inputs, probe(inputs), name=name)
    if name == "generator":
        model.input_spec = None  # so that the probe can name latent_dim as the cause
    return model


def _require_step(step: Any) -> None:
    try:
        inspect.signature(step).bind(None)
    except TypeError:
        raise StepError(
            f"make_step returned {type(step).__name__}, which cannot be called as step(real)",
            "Return a function of one argument; for a Keras model, return model.train_step.",
        ) from None


@contextlib.contextmanager
def _blaming_the_step() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StepError(str(error)) from error
