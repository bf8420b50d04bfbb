"""The checks that do not depend on the loss, in order. Each audit adds its own to them."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tutorial_lib.audit import (
    _clipping,
    _errors,
    _gradients,
    _habits,
    _logging,
    _networks,
    _randomness,
    _statistics,
)
from tutorial_lib.audit._bench import NETWORKS, Bench
from tutorial_lib.audit._errors import LEARNT, UNFIT, StepError
from tutorial_lib.audit._shapes import Subject
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check, Report


@dataclasses.dataclass
class Audit(abc.ABC):
    NAMES: ClassVar[tuple[str, ...]]  # of its checks, in the report's order

    strategy: tf.distribute.Strategy
    subject: Subject
    networks: dict[str, _networks.Network]
    logged_loss: Callable[..., Any] | None

    def __post_init__(self) -> None:
        if self.logged_loss is not None and not callable(self.logged_loss):
            raise TypeError(
                "logged_loss must be a function of (strategy, results) that gives a number."
            )
        self._found: dict[str, Check] = {}
        self._notes: list[str] = []

    def report(self, title: str) -> Report:
        bench = None
        try:
            bench = Bench(self.strategy, self.subject)
            why_not = self._run(bench)
            # Last, because make_step may replace the globals that the first bench's step reads.
            self._add(_tpu_check(self.subject, bench.replicas, bench.period))
        except StepError as raised:
            error = raised
            if bench and (frozen := [m.name for m in bench.models if not m.trainable_weights]):
                problem = f"the {frozen[0]} is frozen, so it is never updated"
                error = StepError(problem, _errors.FROZEN, LEARNT)
            self._found, why_not = {}, "the step has to run first"
            self._add(_errors.explain("runs", error))
        self._judge_networks(bench)
        if self.logged_loss is None and not (bench and bench.model):
            self._add(_logging.NOT_GIVEN)
        checks = (self._found.get(name, Check(name, NOT_CHECKED, why_not)) for name in self.NAMES)
        return Report(title, tuple(checks), tuple(self._notes), self._unseen())

    @abc.abstractmethod
    def _judge_loss(self, bench: Bench, draws: _randomness.Draws, logs: _logging.Logs) -> str:
        """Returns why any check that it left out was not made."""

    def _judge_networks(self, bench: Bench | None) -> None:
        if bench is not None:
            self._add(_statistics.batch_statistics(bench, self.networks))

    def _run(self, bench: Bench) -> str:
        logs = _logging.from_steps(bench, self.logged_loss)  # first, while running means are empty
        if _habits.find_scaling(bench):
            bench.restart()
            logs = _logging.from_steps(bench, self.logged_loss)
        _habits.find_period(bench)
        draws = _randomness.observe(bench)
        masks = [
            problem
            for probe in bench.probes
            if probe.name in self.networks
            for problem in _networks.repeated_masks(
                self.strategy, probe.name, self.networks[probe.name], probe.ran_in_training_mode
            )
        ]
        self._add(_randomness.noise(draws, masks), _gradients.in_sync(bench))
        self._add(Check("runs", PASS, "no error"))
        if self._found["in_sync"].status == FAIL:
            return "the replicas' weights differ, so there is no one gradient; mend that first"

        if clipped := _clipping.clipped_networks(bench):
            bench.knobs["gain"] = _clipping.TOO_SMALL_TO_CLIP
        self._add(_clipping.gradient_clipping(bench, clipped))
        _gradients.require_updates(bench)
        generator = self.networks.get("generator")
        if _networks.stale_batch_norm(generator, bench.generator.ran_in_training_mode):
            measured = "the generator's BatchNorm never runs in training mode, so it never adapts"
            fix = "Call generator(noise, training=True) in the step."
            self._add(Check("runs", FAIL, measured, "statistics that move", fix, severity=LEARNT))
        return self._judge_loss(bench, draws, logs)

    def _add(self, *checks: Check) -> None:
        """A check keeps its first failure."""
        for check in checks:
            if check.name not in self._found or self._found[check.name].status != FAIL:
                self._found[check.name] = check

    def _decline(self, name: str, why: str, fix: str) -> str:
        """Without this check, the report must not pass."""
        self._add(Check(name, NOT_CHECKED, why, fix=fix, severity=UNFIT))
        return f"see {name}"

    def _fit(self, bench: Bench) -> _logging.Logs:
        """The logs of the model's real fit, if make_step returned a model."""
        if (model := bench.model) is None:
            return {}
        bench.recording = False  # while fit traces: it may ask for XLA, which cannot call Python
        logs = {}
        for _ in range(2):
            try:
                logs = _logging.from_fit(bench, model)
                break
            except StepError as error:
                self._add(_errors.explain("runs", error))
                model.built = True  # if that was all, the log can still be checked
        bench.recording = True
        return logs

    def _note_habits(self, bench: Bench, by_steps: _logging.Logs, by_fit: _logging.Logs) -> None:
        self._notes += _logging.first_replica_only(bench.model, by_fit, by_steps)
        self._notes += _logging.never_reset(by_steps if self.logged_loss else by_fit or by_steps)
        self._notes += _last_batch(bench)

    def _unseen(self) -> str:
        missing = [name for name in NETWORKS if name not in self.networks]
        if not missing:
            return ""
        arguments = " and ".join(f"{name}=" for name in missing)
        were = "was" if len(missing) == 1 else "were"
        return f"Your {' and '.join(missing)} {were} not seen; pass {arguments}."


def _last_batch(bench: Bench) -> list[str]:
    """Seven examples on the first replica, and none on the others."""
    short = tf.nest.map_structure(lambda part: part[:7], bench.batch(bench.across))
    bench.prepare(2)
    problem = "needs to know the batch's size when it is traced"
    try:
        if not bench.needs_a_static_size:
            results = bench.strategy.experimental_local_results(bench.run(bench.shards(short, 7)))
            values = [
                v for v in tf.nest.flatten(results) if tf.is_tensor(v) and v.dtype == "float32"
            ]
            if all(np.isfinite(v).all() for v in values + [p.kernel.numpy() for p in bench.probes]):
                return []
            problem = "gives NaN"
    except Exception as error:
        problem = f"raises {type(error).__name__}"
    return [
        f"On a short last batch, whose last shard may be empty, the step {problem}. Batch with "
        "drop_remainder=True, and a size that the replicas divide."
    ]


def _tpu_check(subject: Subject, cores: int, period: int) -> Check:
    try:
        from tutorial_lib.audit import _tpu_trace

        strategy = _tpu_trace.working_strategy(cores)
    except (ImportError, AttributeError, TypeError) as error:
        why = f"TensorFlow {tf.__version__} has moved a private API that this needs ({error})"
        return Check("tpu_trace", NOT_CHECKED, why)
    try:
        bench = Bench(strategy, subject)
        batch = bench.batch(0.0)

        def calls() -> None:
            for _ in range(period if subject.calls_run else 1):  # it may count them in Python
                bench.step(bench.shards(batch))

        with _errors.blaming_the_step():
            _tpu_trace.require_compilable(tf.function(calls).get_concrete_function())
    except StepError as error:
        check = _errors.explain("tpu_trace", error)
        if subject.calls_run and "SymbolicTensor" in check.measured:
            why = "the step reads values on the host; audit the function that it gives strategy.run"
            return Check("tpu_trace", NOT_CHECKED, why)
        return check
    traced = f"traces under TPUStrategy for {cores} described core(s), with no op that a TPU lacks"
    return Check("tpu_trace", PASS, f"{traced}; not run on a TPU")
