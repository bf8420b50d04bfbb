"""Reading the penalty off the critic's gradient.

With real equal to fake the gap cancels. What is left, for a linear critic of slope k, is
2λ(k - 1) along w. Trying several slopes gives λ, the target slope and the kind of penalty.
"""

import dataclasses
import math

import numpy as np

from tutorial_lib.audit._gradients import Terms
from tutorial_lib.audit._probes import SHARD, TOLERANCE, Bench, close
from tutorial_lib.report import FAIL, PASS, Check

_SLOPES = np.array([0.5, 2, 3, 100, 1_000])  # the steep ones wake a penalty that sees too little
_NORM_FIX = (
    "Take one norm for each example: sum the squares over every axis but the first, then take "
    "the root."
)
_NESTING_FIX = (
    "Open the inner tape, and call its gradient(), inside the outer tape, with no stop_gradient "
    "or NumPy on the way to the loss."
)


@dataclasses.dataclass(frozen=True)
class Penalty:
    kind: str  # two-sided, one-sided, zero-centred, none, or wrong
    weight: float = 0.0  # λ, before any allowance for the scale of the whole loss
    problem: str = ""
    fix: str = ""


def measure(bench: Bench, *, uses_points: bool, on_segment: bool) -> Penalty:
    gradients = np.array([bench.trial(slope).critic for slope in _SLOPES])
    raised = bench.trial(_SLOPES[2], offset=1.5).critic
    if not gradients.any() and not raised.any():
        if uses_points:
            return Penalty(
                "none",
                0,
                "detached: the critic sees mixed points, but no gradient comes back from them",
                _NESTING_FIX,
            )
        return Penalty(
            "none",
            0,
            "missing: the critic's slope adds nothing to its gradient",
            "Add the penalty to the critic's loss. If the step clips weights instead, pass "
            "clip_value.",
        )
    if not close(raised, gradients[2]):
        return Penalty(
            "wrong",
            0,
            "taken on another output than the score: it changes when every score is raised",
            "Differentiate the critic's raw score, with no sigmoid or other function after it.",
        )
    pulls = gradients @ bench.along
    if not all(close(pull * bench.along, g) for pull, g in zip(pulls, gradients, strict=True)):
        return Penalty(
            "wrong",
            0,
            "its gradient does not point along the critic's, so the norm has the wrong axes",
            _NORM_FIX,
        )
    penalty = _fit(bench, pulls)
    # On a curved critic it matters where the points are, and that is another check's business.
    if penalty.kind != "wrong" and on_segment and not _follows_a_curve(bench, penalty):
        return Penalty(
            "wrong",
            0,
            "partly detached: right for a linear critic, wrong for a curved one",
            _NESTING_FIX,
        )
    return penalty


def _fit(bench: Bench, pulls: np.ndarray) -> Penalty:
    first = 1 if pulls[1] else 3
    rise = (pulls[first + 1] - pulls[first]) / (_SLOPES[first + 1] - _SLOPES[first])
    target = _SLOPES[first] - pulls[first] / rise if rise else math.nan
    line = rise * (_SLOPES - target)
    one_sided = not pulls[0] and target > _SLOPES[0]
    if not np.allclose(
        pulls,
        line * (target < _SLOPES) if one_sided else line,
        rtol=TOLERANCE,
        atol=1e-3 * abs(rise),
    ):
        return Penalty(
            "wrong",
            0,
            "it does not grow as the square of (slope - 1)",
            "Take the root of the summed squares, subtract 1, and square the result, with "
            "the gradient taken at the mixed points.",
        )
    if abs(target) < TOLERANCE:
        return Penalty("zero-centred", rise / 2)
    if close(target, 1):
        return Penalty("one-sided" if one_sided else "two-sided", rise / 2)
    mean_fix = "Differentiate the scores themselves, or their sum, not their mean."
    causes = [
        (SHARD**-0.5, "one norm is taken over the whole shard", _NORM_FIX),
        (SHARD, "it is taken on the mean score", mean_fix),
        (SHARD * bench.replicas, "it is taken on the reduced loss", mean_fix),
        (bench.size**0.5, "the squares are averaged, not summed", _NORM_FIX),
    ]
    cause, fix = next(
        ((f": {c}", f) for value, c, f in causes if close(target, value)), ("", _NORM_FIX)
    )
    return Penalty("wrong", 0, f"it pulls the slope to {target:.3g}, not 1{cause}", fix)


def _follows_a_curve(bench: Bench, penalty: Penalty) -> bool:
    """f = s + s²/2 with w = 2u, at x = u/2, has slope 4. That slope's gradient is 3u."""
    point = bench.along / 2
    pulled = bench.trial(2, real=point, fake=point, curvature=1).critic
    # A gap whose two terms do not cancel is another check's business.
    gap_alone = bench.trial(1e-4, real=point, fake=point).critic - bench.trial(1e-4).critic
    excess = 4 if penalty.kind == "zero-centred" else 3
    return close(pulled - 2 * gap_alone, 2 * penalty.weight * excess * 3 * bench.along)


def judge(bench: Bench, penalty: Penalty, terms: Terms, gp_weight: float) -> Check:
    expected = f"λ = {gp_weight:g} on each example's slope"
    if penalty.kind == "none" and gp_weight == 0:
        return Check("penalty", PASS, "no penalty", expected)
    if penalty.problem:
        return Check("penalty", FAIL, penalty.problem, expected, penalty.fix)
    # What counts is the penalty's weight beside the gap's. If only the gap is mis-scaled,
    # loss_scale says so, and mending that mends this.
    effective = penalty.weight / (max(abs(terms.real), abs(terms.fake)) or 1)
    measured = f"{penalty.kind}, effective λ = {effective:.3g}"
    if close(effective, gp_weight):
        return Check("penalty", PASS, measured, expected)
    if close(penalty.weight, gp_weight):
        return Check(
            "penalty",
            PASS,
            f"{penalty.kind}, λ = {gp_weight:g} once loss_scale is mended",
            expected,
        )
    factor = bench.name_factor(effective / gp_weight) if gp_weight else ""
    fix = "Use the same λ in the step and in audit_step's gp_weight, and apply it once."
    if effective < 0:
        fix = "Add the penalty to the loss that is minimised; do not subtract it."
    elif factor:
        measured += f", which is {factor} times λ"
        fix = (
            "Reduce the penalty exactly as you reduce the scores: add the terms for each "
            "example, then sum and divide by the global batch size."
        )
    return Check("penalty", FAIL, measured, expected, fix)


def clipping(bench: Bench, penalty: Penalty, clip_value: float) -> Check:
    expected = f"no penalty, and every critic weight within ±{clip_value:g} after a step"
    if penalty.kind != "none":
        return Check("penalty", FAIL, "the step has a penalty", expected, "Leave clip_value out.")
    # Start outside the box, and push hard, so that clipping too early shows as well.
    bench.trial(1, real=bench.across * bench.size**0.5, start=3 * clip_value, rate=1e4 * clip_value)
    sizes = {w.name: np.abs(w.numpy()).max() for w in (bench.critic.kernel, bench.critic.bias)}
    measured = "clipping; largest " + ", ".join(
        f"{name} {size:.3g}" for name, size in sizes.items()
    )
    if max(sizes.values()) <= clip_value * (1 + TOLERANCE):
        return Check("penalty", PASS, measured, expected)
    return Check(
        "penalty",
        FAIL,
        measured,
        expected,
        "Clip after the update, and clip biases as well as kernels.",
    )
