"""One rule for each finding. Each returns its evidence, or "" if it finds nothing."""

from collections.abc import Callable

import numpy as np

from tutorial_lib.diagnostics._columns import Columns, MissingError, phases

_HUGE = 500  # a gap that data within ±1 seldom reaches


def _stops_at(values: np.ndarray) -> int | None:
    """The row from which a column is NaN for good.

    Training never recovers from NaN, so NaNs between two numbers only mark rows in which nothing
    was logged. NaNs at the end count if they outlast every such hole.
    """
    numbered_rows = np.flatnonzero(~np.isnan(values))
    longest_hole = np.max(np.diff(numbered_rows, prepend=-1) - 1, initial=0)
    first_of_the_last_nans = int(numbered_rows.max(initial=-1)) + 1
    if len(values) - first_of_the_last_nans > longest_hole:
        return first_of_the_last_nans
    return None


def _non_finite(log: Columns) -> str:
    # These may rightly stop part-way, when a run changes its constraint or replica count.
    names = [n for n in log.raw if n not in ("step", "clipped_share", "noise_spread")]
    logged = {name: np.flatnonzero(~log.blank[name]) for name in names}
    if not any(map(len, logged.values())):
        raise MissingError("needs at least one row")
    firsts = {}
    for name, rows in logged.items():
        values = log.raw[name][rows]
        if np.isinf(values).any():
            firsts[name] = rows[np.isinf(values).argmax()]
        elif (end := _stops_at(values)) is not None:
            firsts[name] = rows[end]
    if not firsts:
        return ""
    name = min(firsts, key=firsts.__getitem__)
    steps, row = log.raw.get("step", np.empty(0)), firsts[name]
    known = len(steps) == len(log.raw[name]) and np.isfinite(steps[row])
    where = f"step {steps[row]:.0f}" if known else f"row {row + 1}"
    value = log.raw[name][row]
    return f"{name} is {value if np.isinf(value) else 'NaN, or blank for good,'} at {where}."


def _frozen(log: Columns) -> str:
    def stays_within(values: np.ndarray, share: float) -> bool:
        low, high = np.percentile(values, [5, 95])
        return bool(high - low <= share * np.abs(np.median(values)) + 1e-7)

    def is_still(name: str) -> bool:
        values = log.values(name)
        return stays_within(values, 0.01) or stays_within(values[len(values) // 4 :], 1e-4)

    names = ["critic_loss", "generator_loss"] if "generator_loss" in log else ["critic_loss"]
    if not all(map(is_still, names)) or _non_finite(log):
        return ""
    return "; ".join(f"{name} stays at {log.late(name):.4g}" for name in names) + "."


def _high_critic_loss(log: Columns) -> str:
    """A constant critic has no gap and no slope, so its loss is λ at most."""
    _, middle, late = log.medians("critic_loss")
    weight = 10.0  # the usual λ
    if "gap" in log and "penalty" in log and log.late("penalty") > 0:
        # A smaller λ cannot be told from a penalty that is logged with its weight.
        weight = max(weight, (late + log.late("gap")) / log.late("penalty"))
    stays = late > middle / 2 and np.percentile(phases(log.values("critic_loss"))[2], 10) > weight
    if late > 5 * weight and stays:
        return (
            f"The critic's loss stays near {late:.3g}. A critic that gave every example the same "
            f"score would have a loss of at most λ, taken here to be {weight:.2g}."
        )
    return ""


def _huge_gap(log: Columns) -> str:
    name, sign = ("gap", 1) if "gap" in log else ("critic_loss", -1)
    _, middle, late = (sign * median for median in log.medians(name))
    stalled = late > _HUGE and middle / 2 < late < 2 * middle
    return f"The {name} stays near {sign * late:,.0f}." if stalled else ""


def _replica_drift(log: Columns) -> str:
    drift = log.values("weight_drift", 1).max()
    if drift > 1e-6:
        return f"The replicas' weights, which should be equal, differ by {drift:.1e}."
    return ""


def _repeated_noise(log: Columns) -> str:
    spread = log.raw.get("noise_spread", np.empty(0))
    if np.any(spread < 1e-7):
        return "Every replica's noise has the same mean, step after step."
    means = log.values("noise_mean", 3)
    return f"The noise's mean is {means[0]:.4f} in every row." if np.ptp(means) < 1e-7 else ""


def _saturated_clipping(log: Columns) -> str:
    share = log.late("clipped_share")
    return f"{share:.0%} of the critic's weights sit at the clip value." if share > 0.75 else ""


def _unconstrained_critic(log: Columns) -> str:
    if "slope_mean" in log or "penalty" not in log:
        slope = log.late("slope_mean")
    else:
        slope = np.sqrt(abs(log.late("penalty"))) + 1
    if slope < 50:
        return ""
    if "clipped_share" in log:
        share = log.late("clipped_share")
        evidence = f"The slope is {slope:.3g}, and only {share:.0%} of weights touch the clip."
        return evidence if share < 0.2 else ""
    # A steep critic is right when the fakes are far away. From slope = 1 + W / 2λ and
    # gap = slope · W, the two together say which λ is holding it.
    if "gap" not in log:
        return f"The slope has reached {slope:.3g}." if slope > 200 else ""
    weight = abs(log.late("gap")) / (2 * slope * (slope - 1))
    return f"The slope is {slope:.3g}, as if λ were {weight:.1g}." if weight < 0.005 else ""


def _weak_critic(log: Columns) -> str:
    early_gap, middle_gap, gap = log.medians("gap")
    if "distance_bound" not in log and gap < -0.2 * max(abs(early_gap), abs(middle_gap)):
        late = phases(log.values("gap"))[2]
        if np.mean(late < 0) > 0.9:
            return f"The gap stays at about {gap:.3g}: the critic prefers the fakes."
    early, _, distance = log.medians("distance_bound")
    seen = gap / max(log.late("slope_mean"), 1e-30)
    # Near the end of a good run both numbers are noise, so the samples must be plainly bad too.
    stalled = (
        distance > early / 2 and phases(log.values("distance_bound"))[2].min() > distance / 3 > 0
    )
    if seen < 0.15 * distance and (stalled or _misshapen(log)):
        if gap < 0:
            return f"W is at least {distance:.3g}, but the gap is negative: {gap:.3g}."
        return f"W is at least {distance:.3g}, but the critic sees only {seen:.2g} (gap / slope)."
    return ""


def _misshapen(log: Columns) -> bool:
    return any(
        name in log and not 0.6 < log.late(name) < 1.6 for name in ("diversity", "sample_spread")
    )


def _diverging(log: Columns) -> str:
    if "gap" not in log.raw and "critic_loss" not in log.raw:
        raise MissingError("needs the column critic_loss or gap")
    name = "gap" if "gap" in log or "critic_loss" not in log.raw else "critic_loss"
    if evidence := _swings_wider(log, name):
        return evidence
    # A critic that is still learning widens the gap too, so ask the samples if the log has them.
    return _moves_away(log, name) if "distance_bound" in log else _grows(log, name)


def _sizes(log: Columns, name: str) -> list[float]:
    """The median size of a column early, in the middle and late."""
    return [np.median(np.abs(part)) for part in phases(log.values(name))]


def _swings_wider(log: Columns, name: str) -> str:
    early, middle, late = (_swing(part) for part in phases(log.values(name)))
    is_widening = middle > 1.25 * early and late > 2 * middle
    if is_widening and late > abs(log.late(name)) / 2:
        return f"The {name} swings ever wider: by {early:.2g}, then {middle:.2g}, then {late:.2g}."
    return ""


def _moves_away(log: Columns, name: str) -> str:
    early, middle, late = log.medians("distance_bound")
    nearest = min(early, middle)
    *earlier_sizes, late_size = _sizes(log, name)
    is_confirmed = late_size > 3 * min(earlier_sizes) or _misshapen(log)
    if late > 2 * nearest and late > early and is_confirmed:
        return (
            f"The samples are moving away: W's lower bound went from {nearest:.2g} to {late:.2g}."
        )
    return ""


def _grows(log: Columns, name: str) -> str:
    early, middle, late = _sizes(log, name)
    if late <= 10 * min(early, middle) or late <= 2 * middle:
        return ""
    growth = f"size of the {name} went from {early:.2g} to {middle:.2g} to {late:.2g}"
    # While the critic learns, the gap climbs too, but by ever smaller factors.
    is_slowing = late / middle < middle / early
    runs_away = not is_slowing or late > 100 * early
    if late > _HUGE or (runs_away and len(log.values(name)) >= 20):
        return f"The {growth}."
    raise MissingError(
        f"is too early to tell: the {growth}, as it also does while a critic is still learning"
    )


def _swing(values: np.ndarray) -> float:
    """The spread about a straight line, so that a steady trend is no swing."""
    places = np.linspace(-1, 1, len(values))
    return float(np.std(values - places * (values @ places) / (places @ places)))


def _mode_collapse(log: Columns) -> str:
    measures = {
        "diversity": (0.6, "The samples use {:.0%} as many regions as the data does"),
        "sample_spread": (0.4, "The samples have {:.0%} of the data's spread"),
    }
    for name in [name for name in measures if name in log] or ["diversity"]:
        _, middle, late = log.medians(name)
        limit, evidence = measures[name]
        if late < limit and (late < 1.3 * middle or late < limit / 2):
            return evidence.format(late) + ", and are not recovering."
    return ""


RULES: dict[str, tuple[Callable[[Columns], str], str, str]] = {
    "non_finite": (
        _non_finite,
        "A rate that is too high, a square root with no epsilon, float16, or NaN in the data.",
        "Run again at a tenth of the rate. If it fails at the same step, look at the root "
        "and the data.",
    ),
    "replica_drift": (
        _replica_drift,
        "Weights assigned on each replica without an all-reduce, or a checkpoint restored "
        "into an unbuilt optimizer.",
        "Take one step on two replicas and compare their weights; audit_step does this.",
    ),
    "repeated_noise": (
        _repeated_noise,
        "A seed on an op or a Keras layer, or NumPy noise frozen into the traced step.",
        "Return the first row of noise from each replica for two steps, and compare them.",
    ),
    "frozen": (
        _frozen,
        "A critic whose units have all died or saturated, gradients that never reach the weights, "
        "trainable = False, or a metric that is never reset.",
        "Compare the critic's weights before and after one step, and print its scores.",
    ),
    "saturated_clipping": (
        _saturated_clipping,
        "A clip value too small for the critic or for the rate, which leaves each weight "
        "only a sign.",
        "Multiply the clip value by ten, or use the gradient penalty.",
    ),
    "unconstrained_critic": (
        _unconstrained_critic,
        "A penalty that is detached, missing or far too light, or a clip value that is too large.",
        "Multiply λ by ten. If the slope does not fall, the penalty is not reaching the weights.",
    ),
    "weak_critic": (
        _weak_critic,
        "Too large a λ (a mean penalty multiplies it by N), too few critic steps, or too "
        "low a critic rate.",
        "Hold the generator still and train the critic. If the gap stays low, divide λ by "
        "ten; if it rises, give the critic more steps.",
    ),
    "diverging": (
        _diverging,
        "Too high a rate, too much momentum, or a generator whose sign is flipped.",
        "Divide the rate by three and set beta_1 to 0. If nothing changes, check the signs.",
    ),
    "huge_gap": (
        _huge_gap,
        "Unscaled data, such as pixels from 0 to 255 against a generator that ends in tanh; or a "
        "critic that nothing constrains.",
        "Print the smallest and largest values of a real batch and a fake one. Scale the data to "
        "about ±1.",
    ),
    "high_critic_loss": (
        _high_critic_loss,
        "A penalty that the critic cannot lower: detached, with the wrong axes, or through "
        "BatchNorm. Or a loss that is summed, or logged with its sign flipped.",
        "Log the gap and the penalty apart, to see which is large; then run audit_step.",
    ),
    "mode_collapse": (
        _mode_collapse,
        "Any finding above; a generator rate so high that its units died; or a generator "
        "that ignores its noise.",
        "Lower the generator's rate, add critic steps, and check that different noise gives "
        "different samples.",
    ),
}
