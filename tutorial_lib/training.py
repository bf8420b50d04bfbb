"""The Trainer: the host's side of a run, the same under TPUStrategy, GPUs and logical CPUs."""

import dataclasses
import numbers
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tutorial_lib import _draws, _monitor
from tutorial_lib._assembly import FIXED_FOR_A_RUN, STRUCTURE, Assembly, Network
from tutorial_lib._loop import Loop, Step
from tutorial_lib._sample_check import SampleCheck
from tutorial_lib.config import Config
from tutorial_lib.data import load
from tutorial_lib.history import History
from tutorial_lib.steps import critic_step, generator_step

__all__ = ["Trainer"]

_CALL_SECONDS = 0.5  # an interrupt has to wait for the compiled call to end


class Trainer:
    """Trains a WGAN on `data` (anything `load` takes) under `strategy`. Used from the host.

    `generator` and `critic` may each be a Keras model built in the strategy's scope, or a function
    that builds one. `critic_step` and `generator_step` have the signatures of those in `steps`.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        config: Config,
        data: Any,
        *,
        generator: Network | None = None,
        critic: Network | None = None,
        critic_step: Step = critic_step,
        generator_step: Step = generator_step,
    ) -> None:
        self.strategy = strategy
        self._check(config)
        self.data = load(data)
        self._retired_traces = 0
        self._loops: dict[tuple[int, str], Loop] = {}
        self._step_functions = critic_step, generator_step
        self._assembly = Assembly(strategy, self.data, generator, critic)
        self._compare_with_data = SampleCheck(self.data)
        with tf.device("CPU:0"):
            # Passed to the loop as an argument, so it never becomes a constant in a graph.
            self._examples = tf.constant(self.data)
            self._step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._build(config)
        self.reset(config)

    @property
    def config(self) -> Config:
        """The settings in force. `adjust` and `reset` change them."""
        return self._config

    @property
    def generator(self) -> keras.Model:
        return self._gan.generator

    @property
    def critic(self) -> keras.Model:
        return self._gan.critic

    @property
    def step(self) -> int:
        """Generator steps taken so far."""
        return int(self._step.numpy())

    @property
    def trace_count(self) -> int:
        """How many times TensorFlow has traced the loop."""
        return self._retired_traces + sum(loop.trace_count for loop in self._loops.values())

    def run(
        self,
        steps: int | None = None,
        *,
        progress: bool = True,
        on_row: Callable[["Trainer"], object] | None = None,
    ) -> History:
        """Take `steps` more generator steps, or by default what is left of `config.steps`.

        The history gains a row every `config.log_every` steps and at the last step, and `on_row`
        is called after each. A run that turns non-finite raises FloatingPointError.
        """
        if steps is None:
            steps = max(self.config.steps - self.step, 0)
        _require_count("steps", steps)
        self._run_to(self.step + steps, progress, on_row, also_every=self.config.log_every)
        return self.history

    def sample(self, n: int) -> np.ndarray:
        """`n` examples from the generator. The seed fixes the noise, so calls are comparable."""
        _require_count("n", n)
        key = _draws.key(self.config.seed, 0, _draws.SAMPLES)
        noise = _draws.normal([n, self.config.latent_dim], key)
        samples = np.empty((n, *self.data.shape[1:]), np.float32)
        for start in range(0, n, 512):
            samples[start : start + 512] = self.generator(
                noise[start : start + 512], training=False
            )
        return samples

    def reset(self, config: Config | None = None) -> None:
        """Start again from step 0, with new weights and an empty history.

        A new seed, rate, penalty weight, clip value or number of critic steps needs no new trace.
        A network that was passed in as a finished model returns to the weights it came with.
        """
        config = self.config if config is None else config
        self._check(config)
        config = self._assembly.fit(config)
        if any(getattr(config, name) != getattr(self.config, name) for name in STRUCTURE):
            self._build(config)
        self._assembly.restart(self._gan, config)
        self._step.assign(0)
        self.history = History()
        self._training_rows, self._held_out_rows = _draws.split(
            len(self.data), config.held_out_share
        )
        self._apply(config)

    def adjust(self, **changes: Any) -> None:
        """Change settings, such as `gp_weight=1.0`, and keep the weights and the history."""
        config = self.config.replace(**changes)
        for name in FIXED_FOR_A_RUN:
            if getattr(config, name) != getattr(self.config, name):
                raise ValueError(f"{name} cannot change in the middle of a run; use reset(config).")
        self._check(config)
        self._apply(config)

    def _check(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"config must be a Config, not {type(config).__name__}; try Config().")
        size, replicas = config.global_batch_size, self.strategy.num_replicas_in_sync
        if size % replicas:
            below = size - size % replicas
            choices = " or ".join(str(n) for n in (below, below + replicas) if n)
            raise ValueError(
                f"global_batch_size={size} does not split over {replicas} replicas; use {choices}."
            )

    def _build(self, config: Config) -> None:
        self._gan = self._assembly.build(config)
        self._retired_traces, self._loops = self.trace_count, {}
        self._config = self._assembly.fit(config)

    def _apply(self, config: Config) -> None:
        self._config = config
        self._gan.gp_weight.assign(config.gp_weight)
        self._gan.clip_value.assign(config.clip_value)
        self._steps_per_call = 1
        # These two shape the graph, so each pair gets its own trace, and keeps it.
        shape = config.global_batch_size, config.constraint
        if shape not in self._loops:
            gan = dataclasses.replace(self._gan, global_batch_size=shape[0], constraint=shape[1])
            self._loops[shape] = Loop(
                self.strategy,
                gan,
                *self._step_functions,
                self._step,
                config.latent_dim,
                self.data.shape[1:],
            )
        self._loop = self._loops[shape]

    def _run_to(
        self,
        end: int,
        progress: bool,
        on_row: Callable[["Trainer"], object] | None,
        also_every: int,
    ) -> None:
        with tqdm(initial=self.step, total=end, unit="step", disable=not progress, delay=1) as bar:
            while (start := self.step) < end:
                stops = [
                    start - start % every + every for every in (self.config.log_every, also_every)
                ]
                shares = self._advance_to(min(end, *stops))
                self._log(shares)
                bar.update(len(shares))
                if on_row is not None:
                    on_row(self)

    def _advance_to(self, end: int) -> np.ndarray:
        """Train until step `end` or a non-finite step. Returns shares: [steps, replicas, names]."""
        config, calls, step = self.config, [], self.step
        while step < end:
            rates = _rates(config, np.arange(step, min(end, step + self._steps_per_call)))
            started = time.perf_counter()
            shares = self._loop.compiled_train(
                self._examples, self._training_rows, config.seed, config.critic_steps, rates
            ).numpy()
            seconds_per_step = (time.perf_counter() - started) / len(shares)
            self._steps_per_call = max(1, int(_CALL_SECONDS / seconds_per_step))
            calls.append(shares)
            step += len(shares)
            if not np.isfinite(shares).all():
                break
        return np.concatenate(calls, dtype=np.float64)

    def _log(self, shares: np.ndarray) -> None:
        held_out = len(self._held_out_rows) > 0
        other_rows = self._held_out_rows if held_out else self._training_rows
        values, samples = self._loop.compiled_measure(
            self._examples, self._training_rows, other_rows, self.config.seed
        )
        names = self._loop.names
        with np.errstate(all="ignore"):  # non-finite values get their own message, below
            row = {
                "step": self.step,
                **_monitor.summarise_steps(names["critic"] + names["generator"], shares),
                **_monitor.summarise_measurements(
                    names["monitor"],
                    values.numpy(),
                    clipped=self.config.constraint == "clip",
                    held_out=held_out,
                ),
                **self._compare_with_data(samples.numpy()),
            }
        self.history.append(row)
        if broken := [name for name, value in row.items() if not np.isfinite(value)]:
            raise FloatingPointError(
                f"Training turned non-finite at step {self.step} ({', '.join(broken[:3])}). "
                "trainer.history holds the run up to there. Lower learning_rate, check that the "
                "penalty's square root has an epsilon, then call trainer.reset(config)."
            )


def _rates(config: Config, steps: np.ndarray) -> tf.Tensor:
    """The critic's and the generator's learning rate at each step: [steps, 2]."""
    scale = np.ones(len(steps))
    if config.schedule == "cosine":
        scale = 0.01 + 0.99 * (1 + np.cos(np.pi * np.minimum(steps / config.steps, 1))) / 2
    rates = config.learning_rate * np.outer(scale, [1, config.generator_rate_factor])
    return tf.constant(rates.astype(np.float32))


def _require_count(name: str, value: object) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(f"{name}={value!r} is not allowed; use a whole number, 0 or more.")
