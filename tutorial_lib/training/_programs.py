"""A Trainer's compiled functions, and the host's draws for them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib import loop
from tutorial_lib.config import Config
from tutorial_lib.runtime._runner import Runner
from tutorial_lib.steps import GAN
from tutorial_lib.training import _monitor, _packing
from tutorial_lib.training._sample_check import SampleCheck

Step = Callable[..., dict[str, tf.Tensor]]

# Training takes the random streams 0 to 2, and the monitor 3 to 5.
_MONITOR, _SAMPLES, _SPLIT = 3, 6, 7
_ROWS = tf.TensorSpec([None], tf.int32)
_LONG, _COUNT = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int32)


class Programs:
    """For one batch size and constraint. All else that can change is an argument or a variable."""

    def __init__(
        self,
        runner: Runner,
        gan: GAN,
        critic_step: Step,
        generator_step: Step,
        counter: tf.Variable,
        latent_dim: int,
        data_shape: tuple[int, ...],
    ) -> None:
        self.trace_count = 0
        self._graphs: list[Any] = []
        checked = (
            _checked("critic", _on_rows(critic_step, data_shape)),
            _checked("generator", generator_step),
        )

        size, strategy = gan.global_batch_size, runner.strategy

        # The draws are made on the host whatever the device: XLA turns a key into other floats.
        def draw_steps(rows: Any, seed: Any, first: Any, steps: Any, c: Any, rates: Any) -> Any:
            by_step = tf.map_fn(
                lambda step: loop.draw(rows, seed, step, [c + 1, size], latent_dim),
                first + tf.range(tf.cast(steps, tf.int64)),
                fn_output_signature=loop.Batches(tf.int32, tf.float32, tf.float32),
            )
            room = 2 * tf.shape(rates)[0]
            return loop.Batches(*(_padded(part, room) for part in by_step)), rates, steps, c

        def train(*arguments: Any) -> Any:
            self.trace_count += 1  # Python runs only while tracing
            self._graphs.append(tf.compat.v1.get_default_graph())
            done, log = _packing.train(strategy, gan, *checked, counter, *arguments)
            (names,) = log
            _monitor.check_names(names)
            return done, log

        def draw_for_monitor(
            rows: Any, held_out_rows: Any, seed: Any, step: Any, noise: Any
        ) -> Any:
            batch, held_out = (
                loop.draw(r, seed, step, [1, size], latent_dim, _MONITOR)
                for r in (rows, held_out_rows)
            )
            return batch, held_out.rows, noise

        def measure(examples: Any, batch: loop.Batches, held_out_rows: Any, noise: Any) -> Any:
            with tf.device("CPU:0"):
                real, held_out = (
                    tf.reshape(tf.gather(examples, r[0]), [size, *data_shape])
                    for r in (batch.rows, held_out_rows)
                )
            parts = real, held_out, batch.noise[0], batch.mix[0]
            values = _packing.on_replicas(strategy, _monitor.measure, gan, *parts)
            return values, runner.on_first_replica(functools.partial(generate, gan), noise)

        # Fixed signatures: a Python number would otherwise cause a trace for each of its values.
        examples, rates = tf.TensorSpec([None, math.prod(data_shape)]), tf.TensorSpec([None, 2])
        noise = tf.TensorSpec([SampleCheck.SAMPLES, latent_dim])
        self.compiled_train = runner.compile_with_draws(
            train, draw_steps, [examples, _ROWS, _LONG, _LONG, _COUNT, _COUNT, rates]
        )
        self.compiled_measure = runner.compile_with_draws(
            measure, draw_for_monitor, [examples, _ROWS, _ROWS, _LONG, _LONG, noise]
        )

    def train(
        self, config: Config, examples: Any, rows: tf.Tensor, first: int, steps: int
    ) -> tuple[tuple[str, ...], np.ndarray]:
        """Up to `steps` steps in one call. Returns names, and shares: [steps, replicas, names]."""
        updates, size = config.critic_steps + 1, config.global_batch_size
        # XLA compiles for fixed shapes, so every call has room for the same number of batches:
        # 256, or what fits in 64 MiB, unless one step needs more.
        room = min(256, 2**23 // (size * (config.latent_dim + 2)) * 2)
        room = max(room, 2 ** config.critic_steps.bit_length())
        steps = min(steps, room // updates)
        rates = _rates(config, first + np.arange(room // 2))
        done, log = self.compiled_train(
            examples, rows, config.seed, first, steps, config.critic_steps, rates
        )
        ((names, shares),) = log.items()
        return names, np.asarray(shares)[: int(done)]

    def newly_used_variables(self) -> list[tf.Variable]:
        """Those of the loop and the steps, if they have been traced since the last call.

        Ask both before and after `train`. TensorFlow's function can be traced before it changes
        anything. JAX's runtime traces as it runs, but leaves the host's values as they were.
        """
        if not self.trace_count and hasattr(self.compiled_train, "get_concrete_function"):
            self.compiled_train.get_concrete_function()
        graphs, self._graphs = self._graphs, []
        return [variable for graph in graphs for variable in graph.variables]

    def measure(
        self, config: Config, examples: Any, rows: tf.Tensor, held_out_rows: tf.Tensor, step: int
    ) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
        """Run the monitor on a batch of its own: names, values [replicas, names], and samples."""
        noise = sample_noise(config.seed, SampleCheck.SAMPLES, config.latent_dim)
        measured, samples = self.compiled_measure(
            examples, rows, held_out_rows, config.seed, step, noise
        )
        ((names, values),) = measured.items()
        return names, np.asarray(values), np.asarray(samples)


def generate(gan: GAN, noise: tf.Tensor) -> tf.Tensor:
    return tf.cast(gan.generator(noise, training=False), tf.float32)


@functools.lru_cache(1)  # every row of the history asks for the same
def sample_noise(seed: int, count: int, latent_dim: int) -> np.ndarray:
    """The seed alone fixes it, and a longer draw starts with the shorter one."""
    key = loop._key(seed, 0, _SAMPLES)
    with tf.device("CPU:0"):
        return np.asarray(tf.random.stateless_normal([count, latent_dim], key, alg="philox"))


def split(examples: int, held_out_share: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Row numbers to train on, and to hold out. Every seed holds out the same rows."""
    places = tf.random.stateless_uniform([examples], loop._key(0, 0, _SPLIT), alg="philox")
    order, held_out = np.argsort(places, kind="stable"), int(examples * held_out_share)
    return tf.constant(order[held_out:], tf.int32), tf.constant(order[:held_out], tf.int32)


def _padded(part: tf.Tensor, room: tf.Tensor) -> tf.Tensor:
    """[steps, updates, ...] to [room, ...]."""
    part = tf.reshape(part, [-1, *part.shape[2:]])
    padded = tf.pad(part, [[0, room - tf.shape(part)[0]]] + [[0, 0]] * (part.shape.rank - 1))
    return tf.ensure_shape(padded, part.shape)  # TPUStrategy needs each batch's shape


def _rates(config: Config, steps: np.ndarray) -> np.ndarray:
    """The critic's and the generator's learning rate at each step: [steps, 2]."""
    scale = np.ones(len(steps))
    if config.schedule == "cosine":
        scale = 0.01 + 0.99 * (1 + np.cos(np.pi * np.minimum(steps / config.steps, 1))) / 2
    rates = config.learning_rate * np.outer(scale, [1, config.generator_rate_factor])
    return rates.astype(np.float32)


def _on_rows(critic_step: Step, data_shape: tuple[int, ...]) -> Step:
    """The step for a shard of the data set as it is kept: [examples, features]."""

    def step(gan: GAN, rows: tf.Tensor, *rest: tf.Tensor) -> dict[str, tf.Tensor]:
        return critic_step(gan, tf.reshape(rows, [-1, *data_shape]), *rest)

    return step


def _checked(role: str, step: Step) -> Step:
    def checked(*arguments: Any) -> dict[str, tf.Tensor]:
        values = step(*arguments)
        if (
            not isinstance(values, dict)
            or not values
            or any(tf.convert_to_tensor(v).shape.rank for v in values.values())
        ):
            raise TypeError(
                f"{role}_step must return a dict of scalars to log, each this replica's share, "
                f"such as {{'{role}_loss': loss}}; it returned {values!r}."
            )
        return values

    return checked
