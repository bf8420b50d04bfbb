"""What `audit_step` adds: a Wasserstein loss and its penalty, compared with arithmetic."""

import dataclasses
import math

from tutorial_lib.audit import (
    _critic,
    _gradients,
    _habits,
    _logging,
    _penalty,
    _randomness,
    _statistics,
)
from tutorial_lib.audit._bench import Bench, close
from tutorial_lib.audit._checks import Audit
from tutorial_lib.audit._errors import LEARNT
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

_TURN_IT_OFF = "Turn that off for the audit, which cannot see the arithmetic through it."
_NOT_LINEAR = "the loss is not linear in the scores, so it is no Wasserstein loss"
_NOT_LINEAR_FIX = (
    "If you meant another loss, use audit_replicas; if you meant this one, that is a fault. A "
    "Wasserstein loss takes the raw scores, with no sigmoid, logarithm, square or hinge."
)


@dataclasses.dataclass
class StepAudit(Audit):
    NAMES = (
        "runs",
        "loss_scale",
        "penalty",
        "sign",
        "interpolation",
        "finite",
        "noise",
        "independence",
        "batch_statistics",
        "gradient_clipping",
        "in_sync",
        "logged_loss",
        "tpu_trace",
    )

    gp_weight: float
    clip_value: float | None

    def _judge_networks(self, bench: Bench | None) -> None:
        if "independence" not in self._found:
            penalised = self.clip_value is None and self.gp_weight > 0
            self._add(_critic.independence(self.networks.get("critic"), penalised=penalised))
        if bench is not None:
            # A penalised critic may not mix examples at all, so synchronising it is no cure.
            mixes = self._found["independence"].fix == _critic.COUPLING_FIX
            excused = ("critic",) if mixes else ()
            self._add(_statistics.batch_statistics(bench, self.networks, excused))

    def _judge_loss(self, bench: Bench, draws: _randomness.Draws, logs: _logging.Logs) -> str:
        _habits.count_rounds(bench, draws.mixed_batches)
        self._add(Check("runs", PASS, f"no error; {_habits.describe(bench)}"))
        from_fit = self._fit(bench)
        if draws.augmented:
            why = "the step alters its examples, as augmentation or added noise does"
            return self._decline("loss_scale", why, _TURN_IT_OFF)
        if _habits.is_held_back(bench):
            why = "the step normalises its gradients, or clips its data"
            return self._decline("loss_scale", why, _TURN_IT_OFF)
        terms, patches = _gradients.measure_terms(bench), math.prod(self.subject.score_shape)
        if patches > 1 and terms and close(abs(terms.fake), patches) and patches != bench.replicas:
            bench.knobs["patch_weight"] = 1 / patches  # the step's score is the patches' sum
            terms = _gradients.measure_terms(bench)
        if terms is None:
            self._add(_gradients.finite(bench, on_ordinary_inputs=False))
            return "ordinary inputs give non-finite updates; mend that first"
        if not terms.linear:
            self._add(Check("independence", NOT_CHECKED, "see loss_scale"))
            return self._decline("loss_scale", _NOT_LINEAR, _NOT_LINEAR_FIX)
        penalty = self._arithmetic(bench, terms, draws)

        by_fit = bench.model is not None and self.logged_loss is None
        if by_fit or self.logged_loss is not None:
            trusted = self._found["loss_scale"].status == PASS and penalty.kind != "wrong"
            judged = from_fit if by_fit else logs
            self._add(_logging.judge(bench, judged, terms, penalty, by_fit=by_fit, trusted=trusted))
        self._note_habits(bench, logs, from_fit)
        return ""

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
            fix = "Add tf.nn.scale_regularization_loss(sum(model.losses, 0.0)) to the share."
            scale = self._found["loss_scale"]
            measured, fix = "; ".join([scale.measured, *problems]), f"{scale.fix} {fix}".strip()
            self._found["loss_scale"] = Check(
                "loss_scale", FAIL, measured, scale.expected, fix, severity=scale.severity or LEARNT
            )
        self._add(_gradients.finite(bench, on_ordinary_inputs=True))
        return penalty
