"""What `audit_replicas` adds: the same step on one replica, to compare with."""

import dataclasses

from tutorial_lib.audit import _comparison, _errors, _gradients, _habits, _logging, _randomness
from tutorial_lib.audit._bench import NETWORKS, Bench
from tutorial_lib.audit._checks import Audit
from tutorial_lib.audit._errors import LEARNT, StepError
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

_RANDOM = (
    "two runs on one replica already differ, as they do with random augmentation, noisy labels, "
    "or a loss that changes from step to step"
)
_LATE = 1_441_440  # steps: past any warm-up, and a multiple of the usual periods
_Gradients = dict[str, _comparison.Gradient]


class ReplicaAudit(Audit):
    NAMES = (
        "runs",
        "critic_update",
        "generator_update",
        "gradient_clipping",
        "batch_statistics",
        "finite",
        "noise",
        "in_sync",
        "logged_loss",
        "tpu_trace",
    )

    def _run(self, bench: Bench) -> str:
        bench.knobs["bounded"] = 1  # the loss may take the scores for probabilities
        return super()._run(bench)

    def _judge_loss(self, bench: Bench, draws: _randomness.Draws, logs: _logging.Logs) -> str:
        many = [self._measure(bench, start) for start in (0, _LATE)]
        is_finite = all(gradient.is_finite for gradient in many[0].values())
        self._add(_gradients.finite(bench, on_ordinary_inputs=is_finite))
        if not is_finite:
            return "ordinary inputs give non-finite updates; mend that first"
        from_fit = self._fit(bench)
        self._note_habits(bench, logs, from_fit)
        try:
            # Only now, since make_step may replace the globals that the first step reads.
            alone = bench.on_one_replica()
            logs_alone = self._logs(alone), self._logs(alone)
            why_not = self._compare(bench, alone, many)
        except StepError as error:
            check = _errors.explain("runs", error)
            self._add(dataclasses.replace(check, measured=f"on one replica only, {check.measured}"))
            return "the step has to run on one replica too"
        if not why_not and (self.logged_loss is not None or bench.model is not None):
            trusted = all(self._found[f"{name}_update"].status == PASS for name in NETWORKS)
            on_many = from_fit if self.logged_loss is None else logs
            self._add(_comparison.judge_logs(bench, *logs_alone, on_many, trusted=trusted))
        return why_not

    def _compare(self, bench: Bench, alone: Bench, many: list[_Gradients]) -> str:
        """Returns why it gave no verdict, if it gave none."""
        _habits.find_period(alone)
        own_period, alone.period = alone.period, bench.period
        for start, on_many in zip((0, _LATE), many, strict=True):
            one = self._measure(alone, start)
            checks = [_comparison.judge(bench, name, one[name], on_many[name]) for name in NETWORKS]
            agree = all(check.status == PASS for check in checks)
            # Draws that are keyed by the step repeat after a restart, so a difference counts only
            # if the step also repeats itself without one.
            again = self._measure(alone, start if agree else None)
            is_steady = all(_comparison.repeats(one[name], again[name]) for name in NETWORKS)
            if own_period != bench.period and self._is_deterministic(alone):
                self._add(_other_period(own_period, bench))
                return "see critic_update"
            if not is_steady:
                return self._decline("critic_update", _RANDOM, "Turn that off for the audit.")
            for check in checks:
                if check.status == NOT_CHECKED:
                    self._decline(
                        check.name, check.measured, "Check that its loss uses the scores."
                    )
                elif start == 0:
                    self._add(check)
                elif check.status == FAIL:
                    late = f"once the counters are past a warm-up, {check.measured}"
                    self._add(dataclasses.replace(check, measured=late))
            if not agree:
                break
        return ""

    def _is_deterministic(self, bench: Bench) -> bool:
        first, second = self._measure(bench, 0), self._measure(bench, 0)
        return all(_comparison.repeats(first[name], second[name]) for name in NETWORKS)

    def _measure(self, bench: Bench, start: int | None) -> _Gradients:
        """With the step's counters at `start`, or else as they stand."""
        if start is not None:
            bench.restart(after=start)
        regularised = [name for name, network in self.networks.items() if network.has_regularisers]
        return _comparison.measure(bench, regularised)

    def _logs(self, bench: Bench) -> _logging.Logs:
        if self.logged_loss is None:
            return self._fit(bench)
        bench.restart()
        return _logging.from_steps(bench, self.logged_loss)


def _other_period(on_one: int, bench: Bench) -> Check:
    measured = (
        f"the step repeats itself after {on_one} call(s) on one replica, and after {bench.period} "
        f"on {bench.replicas}"
    )
    fix = "Count the steps with optimizer.iterations, and not with a variable that replicas sum."
    return Check("critic_update", FAIL, measured, "one schedule", fix, severity=LEARNT)
