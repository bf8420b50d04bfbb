"""What `audit_replicas` adds: the same step on one replica, to compare with."""

from tutorial_lib.audit import _comparison, _gradients, _logging, _randomness
from tutorial_lib.audit._bench import NETWORKS, Bench
from tutorial_lib.audit._checks import Audit
from tutorial_lib.report import NOT_CHECKED, PASS

_RANDOM = (
    "two runs on one replica already differ, as they do with random augmentation, noisy labels, "
    "or a loss that changes from step to step"
)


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
        regularised = [name for name, network in self.networks.items() if network.has_regularisers]
        many = _comparison.measure(bench, regularised)
        is_finite = all(gradient.is_finite for gradient in many.values())
        self._add(_gradients.finite(bench, on_ordinary_inputs=is_finite))
        if not is_finite:
            return "ordinary inputs give non-finite updates; mend that first"
        from_fit = self._fit(bench)
        self._note_habits(bench, logs, from_fit)

        alone = bench.on_one_replica()  # only now, since make_step may replace the step's globals
        logs_alone = self._logs(alone), self._logs(alone)
        one, again = (_comparison.measure(alone, regularised) for _ in range(2))
        if not all(_comparison.repeats(one[name], again[name]) for name in NETWORKS):
            return self._decline("critic_update", _RANDOM, "Turn that off for the audit.")
        checks = [_comparison.judge(bench, name, one[name], many[name]) for name in NETWORKS]
        self._add(*checks)
        for check in checks:
            if check.status == NOT_CHECKED:
                self._decline(check.name, check.measured, "Check that its loss uses the scores.")
        if self.logged_loss is not None or bench.model is not None:
            trusted = all(check.status == PASS for check in checks)
            on_many = from_fit if self.logged_loss is None else logs
            self._add(_comparison.judge_logs(bench, *logs_alone, on_many, trusted=trusted))
        return ""

    def _logs(self, bench: Bench) -> _logging.Logs:
        if self.logged_loss is None:
            return self._fit(bench)
        bench.restart()
        return _logging.from_steps(bench, self.logged_loss)
