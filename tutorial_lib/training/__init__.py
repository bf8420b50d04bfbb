"""The Trainer: the host's side of a run, the same under every strategy."""

import dataclasses
import functools
import numbers
import time
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from tutorial_lib.config import _FIXED_FOR_A_RUN, _STRUCTURE, Config
from tutorial_lib.data import load
from tutorial_lib.history import History
from tutorial_lib.runtime._runner import runner_for
from tutorial_lib.steps import critic_step, generator_step
from tutorial_lib.training import _checks, _monitor, _programs
from tutorial_lib.training._assembly import Assembly, Network
from tutorial_lib.training._outside import OutsideVariables
from tutorial_lib.training._programs import Programs, Step
from tutorial_lib.training._sample_check import SampleCheck

__all__ = ["Trainer"]

_CALL_SECONDS = 0.5  # an interrupt has to wait for the compiled call to end


class Trainer:
    """Trains a WGAN on `data` (anything `load` takes) under `strategy`. Used from the host.

    `generator` and `critic` may each be a Keras model built in the strategy's scope, or a function
    that builds one. `critic_step` and `generator_step` have the signatures of those in `steps`.

    A set-up that would train wrongly, such as BatchNorm in a penalised critic, is refused with its
    fix. `check=False` trains it all the same.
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
        check: bool = True,
    ) -> None:
        self.strategy = strategy
        self._is_checked = check
        self._check_batch(config)
        self.data = load(data)
        if check:
            _checks.check_scale(self.data)
        self._outside = OutsideVariables()
        self._retired_traces = 0
        self._traced: dict[tuple[int, str], Programs] = {}
        self._step_functions = critic_step, generator_step
        self._assembly = Assembly(strategy, self.data, generator, critic, check)
        self._compare_with_data = SampleCheck(self.data)
        self._runner = runner_for(strategy)
        # A TPU pads an array's last two axes to 8 × 128, which can make images 146 times larger.
        self._examples = self._runner.keep(self.data.reshape(len(self.data), -1))
        with tf.device("CPU:0"):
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
        self._runner.to_host()  # in case an interrupt kept `run` from doing it
        return int(self._step.numpy())

    @property
    def trace_count(self) -> int:
        """How many times TensorFlow has traced the loop."""
        return self._retired_traces + sum(each.trace_count for each in self._traced.values())

    def run(
        self,
        steps: int | None = None,
        *,
        progress: bool = True,
        on_row: Callable[["Trainer"], object] | None = None,
        also_every: int | None = None,
    ) -> History:
        """Take `steps` more generator steps, or by default what is left of `config.steps`.

        The history gains a row every `config.log_every` steps, every `also_every` steps and at the
        last step, and `on_row` is called after each. A run that turns non-finite raises
        FloatingPointError.
        """
        step = self.step
        if steps is None:
            steps = max(self.config.steps - step, 0)
        _require_count("steps", steps)
        _require_count("also_every", also_every or 0)
        end = step + steps
        if progress and step == 0 and steps > 0:
            print(
                f"Training on {len(self._training_rows):,} examples. {len(self._held_out_rows):,} "
                f"more ({self.config.held_out_share:.0%}) are held out, to measure overfitting.",
                flush=True,
            )
        with tqdm(initial=step, total=end, unit="step", disable=not progress, delay=1) as bar:
            try:
                while step < end:
                    periods = self.config.log_every, also_every or self.config.log_every
                    stop = min(end, *(step - step % every + every for every in periods))
                    names, shares = self._advance(step, stop)
                    step += len(shares)
                    self._log(step, names, shares)
                    bar.update(len(shares))
                    if on_row is not None:
                        self._runner.to_host()
                        on_row(self)
                        step = self.step
            finally:
                self._runner.to_host()
        return self.history

    def sample(self, n: int) -> np.ndarray:
        """`n` examples from the generator. The seed fixes the noise, so calls are comparable."""
        _require_count("n", n)
        block = SampleCheck.SAMPLES  # always the same shape, so it is compiled once
        noise = _programs.sample_noise(self.config.seed, n + -n % block, self.config.latent_dim)
        samples = np.empty((n, *self.data.shape[1:]), np.float32)
        for start in range(0, n, block):
            made = self._generate(noise[start : start + block])
            samples[start : start + block] = np.asarray(made)[: n - start]
        return samples

    def reset(self, config: Config | None = None) -> None:
        """Start again from step 0, with new weights and an empty history.

        A new seed, rate, penalty weight, clip value or number of critic steps needs no new trace.
        A network that was passed in as a finished model returns to the weights it came with.
        """
        config = self.config if config is None else config
        self._check(config)
        config = self._assembly.fit(config)
        if any(getattr(config, name) != getattr(self.config, name) for name in _STRUCTURE):
            self._build(config)
        self._assembly.restart(self._gan, config)
        self._step.assign(0)
        self._runner.forget()
        self.history = History()
        self._training_rows, self._held_out_rows = _programs.split(
            len(self.data), config.held_out_share
        )
        self._apply(config)

    def adjust(self, **changes: Any) -> None:
        """Change settings, such as `gp_weight=1.0`, and keep the weights and the history."""
        config = self.config.replace(**changes)
        for name in _FIXED_FOR_A_RUN:
            if getattr(config, name) != getattr(self.config, name):
                raise ValueError(f"{name} cannot change in the middle of a run; use reset(config).")
        self._check(config)
        self._apply(config)

    def get_state(self) -> dict[str, np.ndarray]:
        """A copy of every variable of both networks and both optimizers."""
        self._runner.to_host()
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def set_state(self, state: Mapping[str, np.ndarray], step: int, history: History) -> None:
        """Go on from what `get_state` gave at `step`."""
        self._runner.to_host()
        variables = self._variables()
        if {n: np.shape(a) for n, a in state.items()} != {n: v.shape for n, v in variables.items()}:
            raise ValueError("That state is of other networks or optimizers; nothing was changed.")
        for name, variable in variables.items():
            variable.assign(state[name])  # from the host, so every replica's copy is set
        self._step.assign(step)
        self._runner.forget()
        self.history = history

    def _variables(self) -> dict[str, keras.Variable]:
        return {
            f"{owner}/{index}": variable
            for owner in ("generator", "critic", "generator_optimizer", "critic_optimizer")
            for index, variable in enumerate(getattr(self._gan, owner).variables)
        }

    def _check(self, config: Config) -> None:
        """Refuse new settings before anything has changed."""
        self._check_batch(config)
        if self._is_checked:  # networks that are built anew are checked then
            new = self.config.replace(constraint=config.constraint)
            _checks.check_network("critic", self.critic, new, self.strategy.num_replicas_in_sync)

    def _check_batch(self, config: Config) -> None:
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
        self._gan = gan = self._assembly.build(config)
        self._retired_traces, self._traced = self.trace_count, {}
        self._config = self._assembly.fit(config)
        generate = functools.partial(_programs.generate, gan)
        self._generate = self._runner.compile(
            functools.partial(self._runner.on_first_replica, generate),
            [tf.TensorSpec([SampleCheck.SAMPLES, self._config.latent_dim])],
        )

    def _apply(self, config: Config) -> None:
        self._config = config
        self._gan.gp_weight.assign(config.gp_weight)
        self._gan.clip_value.assign(config.clip_value)
        self._steps_per_call = 1
        # These two shape the graph, so each pair gets its own trace, and keeps it.
        shape = config.global_batch_size, config.constraint
        if shape not in self._traced:
            gan = dataclasses.replace(self._gan, global_batch_size=shape[0], constraint=shape[1])
            self._traced[shape] = Programs(
                self._runner,
                gan,
                *self._step_functions,
                self._step,
                config.latent_dim,
                self.data.shape[1:],
            )
        self._programs = self._traced[shape]

    def _advance(self, step: int, end: int) -> tuple[tuple[str, ...], np.ndarray]:
        """Train until step `end` or a non-finite step. The shares are [steps, replicas, names]."""
        calls = []
        while step < end:
            self._watch_outside_variables()
            started, steps = time.perf_counter(), min(end - step, self._steps_per_call)
            names, shares = self._programs.train(
                self.config, self._examples, self._training_rows, step, steps
            )
            self._watch_outside_variables()
            seconds_per_step = (time.perf_counter() - started) / len(shares)
            self._steps_per_call = max(1, int(_CALL_SECONDS / seconds_per_step))
            calls.append(shares)
            step += len(shares)
            if not np.isfinite(shares).all():
                break
        return names, np.concatenate(calls, dtype=np.float64)

    def _watch_outside_variables(self) -> None:
        if used := self._programs.newly_used_variables():
            own = [self._step, self._gan.gp_weight, self._gan.clip_value]
            self._outside.watch(used, own + [v.value for v in self._variables().values()])

    def _try_a_step(self) -> None:
        """Take one step and take it back, so that `_outside` shows what the steps update."""
        state, step = self.get_state(), self.step
        self._outside.look_again()
        try:
            self._advance(step, step + 1)
        finally:
            self.set_state(state, step, self.history)

    def _log(self, step: int, names: tuple[str, ...], shares: np.ndarray) -> None:
        held_out = len(self._held_out_rows) > 0
        other_rows = self._held_out_rows if held_out else self._training_rows
        columns, values, samples = self._programs.measure(
            self.config, self._examples, self._training_rows, other_rows, step
        )
        with np.errstate(all="ignore"):  # non-finite values get their own message, below
            row = {
                "step": step,
                **_monitor.summarise_steps(names, shares),
                **_monitor.summarise_measurements(
                    columns, values, clipped=self.config.constraint == "clip", held_out=held_out
                ),
                **self._compare_with_data(samples),
            }
        self.history.append(row)
        if broken := [name for name, value in row.items() if not np.isfinite(value)]:
            raise FloatingPointError(
                f"Training turned non-finite at step {step} ({', '.join(broken[:3])}). "
                "trainer.history holds the run up to there. Lower learning_rate, check that the "
                "penalty's square root has an epsilon, then call trainer.reset(config)."
            )


def _require_count(name: str, value: object) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(f"{name}={value!r} is not allowed; use a whole number, 0 or more.")
