"""The order of the checks, and which of them an earlier failure makes meaningless."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib.audit import (
    _critic,
    _errors,
    _gradients,
    _habits,
    _logging,
    _networks,
    _penalty,
    _randomness,
)
from tutorial_lib.audit._bench import Bench, close
from tutorial_lib.audit._errors import LEARNT, UNFIT, StepError
from tutorial_lib.audit._shapes import Subject
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check, Report

_CHECKS = (
    "runs",
    "loss_scale",
    "penalty",
    "sign",
    "interpolation",
    "finite",
    "noise",
    "independence",
    "in_sync",
    "logged_loss",
    "tpu_trace",
)


@dataclasses.dataclass
class Audit:
    strategy: tf.distribute.Strategy
    subject: Subject
    networks: dict[str, _networks.Network]
    gp_weight: float
    clip_value: float | None
    logged_loss: Callable[..., Any] | None
    _found: dict[str, Check] = dataclasses.field(default_factory=dict)
    _notes: list[str] = dataclasses.field(default_factory=list)

    def report(self, title: str) -> Report:
        bench = None
        try:
            bench = Bench(self.strategy, self.subject)
            why_not = self._run(bench)
        except StepError as raised:
            error = raised
            if bench and (frozen := [m.name for m in bench.models if not m.trainable_weights]):
                problem = f"the {frozen[0]} is frozen, so it is never updated"
                error = StepError(problem, _errors.FROZEN, LEARNT)
            self._found, why_not = {}, "the step has to run first"
            self._add(_errors.explain("runs", error))
        penalised = self.clip_value is None and self.gp_weight > 0
        self._add(_critic.independence(self.networks.get("critic"), penalised=penalised))
        if self.logged_loss is None and not (bench and bench.model):
            self._add(_logging.NOT_GIVEN)
        checks = (self._found.get(name, Check(name, NOT_CHECKED, why_not)) for name in _CHECKS)
        return Report(title, tuple(checks), tuple(self._notes))

    def _add(self, *checks: Check) -> None:
        """A check keeps its first failure."""
        for check in checks:
            if check.name not in self._found or self._found[check.name].status != FAIL:
                self._found[check.name] = check

    def _run(self, bench: Bench) -> str:
        """Returns why any check that it left out was not made."""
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
        self._add(_tpu_check(self.subject, bench.replicas, bench.period))
        if self._found["in_sync"].status == FAIL:
            self._add(Check("runs", PASS, "no error"))
            return "the replicas' weights differ, so there is no one gradient; mend that first"

        self._notes += _habits.get_past_clipping(bench)
        _habits.count_rounds(bench, draws.mixed_batches)
        _gradients.require_updates(bench)
        self._add(Check("runs", PASS, f"no error; {_habits.describe(bench)}"))
        from_fit = self._fit(bench, bench.model) if bench.model is not None else {}
        if draws.augmented:
            return self._decline(
                "the step alters its examples, as augmentation or added noise does"
            )
        if _habits.is_held_back(bench):
            return self._decline("the step normalises its gradients, or clips its data")
        terms, patches = _gradients.measure_terms(bench), math.prod(self.subject.score_shape)
        if patches > 1 and terms and close(abs(terms.fake), patches) and patches != bench.replicas:
            bench.knobs["patch_weight"] = 1 / patches  # the step's score is the patches' sum
            terms = _gradients.measure_terms(bench)
        if terms is None:
            self._add(_gradients.finite(bench, terms))
            return "ordinary inputs give non-finite updates; mend that first"
        penalty = self._arithmetic(bench, terms, draws)

        by_fit = bench.model is not None and self.logged_loss is None
        self._notes += _logging.first_replica_only(bench.model, from_fit, logs)
        logs = from_fit if by_fit else logs
        if by_fit or self.logged_loss is not None:
            trusted = self._found["loss_scale"].status == PASS and penalty.kind != "wrong"
            self._add(_logging.judge(bench, logs, terms, penalty, by_fit=by_fit, trusted=trusted))
        generator = self.networks.get("generator")
        if _networks.stale_batch_norm(generator, bench.generator.ran_in_training_mode):
            measured = "the generator's BatchNorm never runs in training mode, so it never adapts"
            fix = "Call generator(noise, training=True) in the step."
            self._add(Check("runs", FAIL, measured, "statistics that move", fix, severity=LEARNT))
        self._notes += _logging.never_reset(logs) + _last_batch(bench)
        return ""

    def _decline(self, why: str) -> str:
        """Without the checks of the arithmetic, the report must not pass."""
        fix = "Turn that off for the audit, which cannot see the arithmetic through it."
        self._add(Check("loss_scale", NOT_CHECKED, why, fix=fix, severity=UNFIT))
        return "see loss_scale"

    def _arithmetic(
        self, bench: Bench, terms: _gradients.Terms, draws: _randomness.Draws
    ) -> _penalty.Penalty:
        on_segment = not _randomness.mix_problem(draws)
        penalty = _penalty.measure(
            bench, terms, uses_points=draws.has_points, on_segment=on_segment
        )
        keeps_pace = _penalty.keeps_pace(bench, penalty, terms, self.gp_weight)
        self._add(
            _gradients.loss_scale(bench, terms, penalty_keeps_pace=keeps_pace),
            _penalty.judge(bench, penalty, terms, self.gp_weight)
            if self.clip_value is None
            else _penalty.clipping(
                bench, penalty, terms, self.clip_value, self.networks.get("critic")
            ),
            _gradients.sign(terms),
            _randomness.interpolation(draws, penalty),
        )
        regularised = [name for name, network in self.networks.items() if network.has_regularisers]
        problems, notes = _gradients.regularisers(bench, regularised)
        self._notes += notes
        if problems:
            fix = "Add tf.nn.scale_regularization_loss(sum(model.losses)) to the replica's share."
            scale = self._found["loss_scale"]
            measured, fix = "; ".join([scale.measured, *problems]), f"{scale.fix} {fix}".strip()
            self._found["loss_scale"] = Check(
                "loss_scale", FAIL, measured, scale.expected, fix, severity=scale.severity or LEARNT
            )
        self._add(_gradients.finite(bench, terms))
        return penalty

    def _fit(self, bench: Bench, model: Any) -> _logging.Logs:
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
