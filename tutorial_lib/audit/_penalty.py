"""Reading the penalty off the critic's gradient.

With real equal to fake the gap cancels. What is left, for a linear critic of slope k, is
2λ(k - 1) along w. Trying several slopes gives λ, the target slope and the kind of penalty.
"""

import dataclasses
import functools
import math

import numpy as np

from tutorial_lib.audit._bench import RATE, TOLERANCE, Bench, close
from tutorial_lib.audit._errors import LEARNT
from tutorial_lib.audit._gradients import Terms
from tutorial_lib.audit._networks import Network, unconstrained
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


_wrong, _absent = (functools.partial(Penalty, kind, 0.0) for kind in ("wrong", "none"))


def measure(bench: Bench, terms: Terms, *, uses_points: bool, on_segment: bool) -> Penalty:
    gradients = np.array([bench.trial(slope).critic for slope in _SLOPES])
    raised = bench.trial(_SLOPES[2], offset=1.5).critic
    for gradient in (*gradients, raised):  # real and fake may cancel only up to rounding
        gradient *= np.linalg.norm(gradient) > 1e-4 * abs(terms.real)
    if not gradients.any() and not raised.any():
        if _is_taken_by_the_weights(bench, terms):
            return _wrong(
                "the inner tape differentiates the score by the critic's weights, not by its input",
                "Watch the mixed points, and ask the inner tape for gradient(scores, points). Only "
                "the outer tape differentiates by the weights.",
            )
        if uses_points:
            return _absent(
                "detached: the critic sees mixed points, but no gradient comes back from them",
                _NESTING_FIX,
            )
        return _absent(
            "missing: the critic's slope adds nothing to its gradient",
            "Add the penalty to the critic's loss. If the step clips weights instead, pass "
            "clip_value.",
        )
    if not close(raised, gradients[2]):
        return _wrong(
            "taken on another output than the score: it changes when every score is raised",
            "Differentiate the critic's raw score, with no sigmoid or other function after it.",
        )
    pulls = gradients @ bench.along
    if not all(close(pull * bench.along, g) for pull, g in zip(pulls, gradients, strict=True)):
        return _wrong(
            "its gradient does not point along the critic's, so the norm has the wrong axes",
            _NORM_FIX,
        )
    penalty = _fit(bench, pulls)
    # On a curved critic it matters where the points are, and that is another check's business.
    if penalty.kind != "wrong" and on_segment and not _follows_a_curve(bench, penalty):
        return _wrong(
            "partly detached: right for a linear critic, wrong for a curved one",
            _NESTING_FIX,
        )
    if penalty.kind != "wrong" and not _prices_each_example(bench, penalty):
        return _wrong(
            "examples are pooled before the square, so steep and flat ones cancel",
            "Take each example's own norm, subtract 1 and square that. Only then sum or average.",
        )
    return penalty


def _is_taken_by_the_weights(bench: Bench, terms: Terms) -> bool:
    """A linear critic's gradient by its weights is its input, which no weight can change.

    So such a penalty pulls only on a curved critic, whereas a detached one pulls on neither.
    """
    point = 2 * bench.along
    straight, curved = (
        np.linalg.norm(bench.trial(0.5, real=point, fake=point, curvature=c).critic) for c in (0, 1)
    )
    return bool(curved > 10 * straight + 1e-3 * abs(terms.real))


def _fit(bench: Bench, pulls: np.ndarray) -> Penalty:
    first = 1 if pulls[1] else 3
    rise = (pulls[first + 1] - pulls[first]) / (_SLOPES[first + 1] - _SLOPES[first])
    target = _SLOPES[first] - pulls[first] / rise if rise else math.nan
    line = rise * (_SLOPES - target)
    one_sided = not pulls[0] and target > _SLOPES[0]
    expected = line * (target < _SLOPES) if one_sided else line
    if not np.allclose(pulls, expected, rtol=TOLERANCE, atol=1e-3 * abs(rise)):
        return _wrong(
            "it does not grow as the square of (slope - 1)",
            "Take the root of the summed squares, subtract 1, and square the result, with "
            "the gradient taken at the mixed points.",
        )
    if abs(target) < TOLERANCE:
        return Penalty("zero-centred", rise / 2)
    if close(target, 1):
        return Penalty("one-sided" if one_sided else "two-sided", rise / 2)
    mean_fix = "Differentiate the scores themselves, or their sum, not their mean."
    patch_fix = "Average each example's patches into one score, for the loss and the penalty alike."
    patches = math.prod(bench.subject.score_shape)
    causes = [
        (bench.shard**-0.5, "one norm is taken over the whole shard", _NORM_FIX),
        (bench.shard, "it is taken on the mean score", mean_fix),
        (bench.shard * bench.replicas, "it is taken on the reduced loss", mean_fix),
        (bench.size**0.5, "the squares are averaged, not summed", _NORM_FIX),
        (patches, "it is taken on the patches' mean, and the loss on their sum", patch_fix),
        (1 / patches, "it is taken on the patches' sum, and the loss on their mean", patch_fix),
    ]
    cause, fix = next(
        ((f": {c}", f) for value, c, f in causes if close(target, value)), ("", _NORM_FIX)
    )
    return _wrong(f"it pulls the slope to {target:.3g}, not 1{cause}", fix)


def _follows_a_curve(bench: Bench, penalty: Penalty) -> bool:
    """f = s + s²/2 with w = 2u, at x = u/2, has slope 4. That slope's gradient is 3u."""
    point = bench.along / 2
    pulled = bench.trial(2, real=point, fake=point, curvature=1).critic
    # A gap whose two terms do not cancel is another check's business.
    gap_alone = bench.trial(1e-4, real=point, fake=point).critic - bench.trial(1e-4).critic
    excess = 4 if penalty.kind == "zero-centred" else 3
    return close(pulled - 2 * gap_alone, 2 * penalty.weight * excess * 3 * bench.along)


def _prices_each_example(bench: Bench, penalty: Penalty) -> bool:
    """Examples have slopes of 0.1 and 1.9 by turns. Each pulls by 2λ · excess · its slope."""
    slopes = np.array([0.1, 1.9])
    excess = {"two-sided": slopes - 1, "one-sided": np.maximum(slopes - 1, 0)}
    expected = 2 * penalty.weight * np.mean(excess.get(penalty.kind, slopes) * slopes)
    return close(bench.trial(1, spread=0.9).critic @ bench.along, expected, 0.15)


def keeps_pace(bench: Bench, penalty: Penalty, terms: Terms, gp_weight: float) -> bool:
    """Whether the penalty is reduced as the gap is, whatever the scale of both."""
    return not bench.name_factor(penalty.weight / (gp_weight * abs(terms.real) or math.inf))


def judge(bench: Bench, penalty: Penalty, terms: Terms, gp_weight: float) -> Check:
    expected = f"λ = {gp_weight:g} on each example's slope"
    if penalty.kind == "none" and gp_weight == 0:
        return Check("penalty", PASS, "no penalty", expected)
    if penalty.problem:
        return Check("penalty", FAIL, penalty.problem, expected, penalty.fix, severity=LEARNT)
    # What counts is the penalty's weight beside the gap's. If only the gap is mis-scaled,
    # loss_scale says so, and mending that mends this.
    effective = penalty.weight / (max(abs(terms.real), abs(terms.fake)) or 1)
    measured = f"{penalty.kind}, effective λ = {effective:.3g}"
    if close(effective, gp_weight):
        return Check("penalty", PASS, measured, expected)
    if close(penalty.weight, gp_weight):
        measured = f"{penalty.kind}, λ = {gp_weight:g} once loss_scale is mended"
        return Check("penalty", PASS, measured, expected)
    factor = bench.name_factor(effective / gp_weight) if gp_weight else ""
    fix = (
        "The audit cannot tell the cause. Check that gp_weight is the step's λ, and that it is "
        "applied once; a penalty on every k-th call needs k times the weight."
    )
    if effective < 0:
        fix = "Add the penalty to the loss that is minimised; do not subtract it."
    elif factor:
        measured += f", which is {factor} times λ"
        fix = (
            "Reduce the penalty exactly as you reduce the scores: add the terms for each "
            "example, then sum and divide by the global batch size."
        )
    return Check("penalty", FAIL, measured, expected, fix, severity=LEARNT)


def clipping(
    bench: Bench, penalty: Penalty, terms: Terms, clip_value: float, critic: Network | None
) -> Check:
    expected = f"no penalty, and every critic weight within ±{clip_value:g} after an update"

    def failure(measured: str, fix: str) -> Check:
        return Check("penalty", FAIL, measured, expected, fix, severity=LEARNT)

    if penalty.kind != "none":
        return failure("the step has a penalty", "Leave clip_value out.")
    limit = clip_value * (1 + TOLERANCE)
    if critic is not None and not unconstrained(critic, limit):
        return Check("penalty", PASS, "clipping, by the critic's Keras constraints", expected)
    # Start outside the box, and push hard, so that clipping too early shows as well.
    push = {"real": bench.across * bench.size**0.5, "rates": (RATE, 1e4 * clip_value)}
    bench.trial(0, start=3 * clip_value, **push)
    sizes = {w.path: np.abs(w.numpy()).max() for w in bench.models[1].trainable_variables}
    measured = "clipping; largest " + ", ".join(f"{n} {size:.3g}" for n, size in sizes.items())
    if max(sizes.values()) > limit:
        fix = "Clip after the update, and clip every trainable weight: biases and BatchNorm's too."
        if critic is None:
            return failure(measured, f"{fix} If Keras constraints do the clipping, pass critic=.")
        loose = unconstrained(critic, limit)
        return failure(f"{measured}; no constraint holds {', '.join(loose[:4])}", fix)
    # The generator's gradient is the critic's w, as it was at the generator's update.
    seen = np.abs(bench.trial(0, **push).generator).max() / (abs(terms.generator) or 1)
    if seen > limit:
        return failure(
            f"clipping comes too late: the generator learns from weights of {seen:.3g}",
            "Clip straight after each critic update, before the generator's loss is computed.",
        )
    return Check("penalty", PASS, measured, expected)
