"""What the step draws, read from the inputs that the probes record."""

import dataclasses

import numpy as np
from scipy.stats import ks_2samp, kstest

from tutorial_lib.audit._bench import Bench
from tutorial_lib.audit._errors import LEARNT
from tutorial_lib.audit._penalty import Penalty
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

_Draw = tuple[int, int, np.ndarray]  # step, replica, values
_ROUNDING = 0.025  # of a mix, if the step computes in bfloat16
_MIX_FIX = "Use fake + mix * (real - fake), with one tf.random.uniform number for each example."
_DRAW_FIX = (
    "Draw with tf.random and no seed, with a tf.random.Generator made in scope, or statelessly "
    "from a key that holds the step and the replica id. Keras seeds are the same on every replica, "
    "and NumPy's numbers are frozen when the step is traced."
)
_MASK_FIX = "Replace Keras's random layers with ones that call tf.nn.dropout or tf.random unseeded."


@dataclasses.dataclass(frozen=True)
class Draws:
    noise: list[_Draw]
    # The critic's inputs that are neither real nor fake, as the fraction of the way from fake to
    # real in each coordinate: [examples, coordinates].
    mixes: list[_Draw]
    ends_among_mixes: bool
    mixed_batches: float  # in one period of the step
    augmented: bool  # whether the examples are altered on their way to the critic
    noise_by_use: list[np.ndarray]  # what the generator's first call is given, its second, ...

    @property
    def has_points(self) -> bool:
        return bool(self.mixes) or self.ends_among_mixes


def observe(bench: Bench) -> Draws:
    rng = np.random.default_rng(1)
    fake, real = rng.uniform(-0.9, -0.5, bench.size), rng.uniform(0.5, 0.9, bench.size)
    noise, mixes, ends_among_mixes = [], [], False
    # Enough points to test their distribution, and whole periods.
    periods = max(2, max(8, 2_400 // (bench.shard * bench.replicas)) // bench.period)
    intact = np.zeros((periods, bench.replicas, 2), int)  # fake and real examples that it saw
    uses: dict[tuple[int, int], list[np.ndarray]] = {}
    for step in range(periods * bench.period):
        trial = bench.trial(2, real=real, fake=fake, rates=(0, 0), calls=1)
        noise += [(step, replica, batch) for replica, batch in trial.seen("generator")]
        for replica in range(bench.replicas):
            for use, batch in enumerate(b for r, b in trial.seen("generator") if r == replica):
                uses.setdefault((step % bench.period, use), []).append(batch[:, :64].ravel())
        for replica, batch in trial.seen("critic"):
            way = (batch - fake[bench.watched]) / (real - fake)[bench.watched]
            _, which, copies = np.unique(way, axis=0, return_inverse=True, return_counts=True)
            is_fake, is_real = (
                (np.abs(way - end) < _ROUNDING).all(axis=1) & (copies[which.ravel()] >= 5)
                for end in (0, 1)
            )
            intact[step // bench.period, replica] += is_fake.sum(), is_real.sum()
            # Real, fake and mixed rows may be concatenated, but they come in a few blocks.
            ends_among_mixes |= len(np.flatnonzero(np.diff(is_fake + 2 * is_real))) > 12
            if len(between := way[~is_fake & ~is_real]):
                mixes.append((step, replica, between))
    rows = sum(len(mix) for *_, mix in mixes)
    batches = rows / (periods * bench.shard * bench.replicas)
    altered = any(np.ptp(m, axis=1).max() > _ROUNDING or m.max() > 1.1 for *_, m in mixes)
    augmented = not intact.all() or (altered and np.ptp(intact, axis=(0, 1)).any())
    by_use = [np.concatenate(values) for values in uses.values()]
    return Draws(noise, [] if augmented else mixes, ends_among_mixes, batches, augmented, by_use)


def interpolation(draws: Draws, penalty: Penalty) -> Check:
    if not draws.has_points:
        if penalty.kind == "none":
            return Check("interpolation", NOT_CHECKED, "there is no penalty")
        if penalty.kind == "zero-centred":
            return Check("interpolation", PASS, "a zero-centred penalty at the examples themselves")
    expected = "one uniform mix from 0 to 1 for each example"
    if problem := mix_problem(draws):
        return Check("interpolation", FAIL, problem, expected, _MIX_FIX, severity=LEARNT)
    values = np.concatenate([mix[:, 0] for *_, mix in draws.mixes])
    measured = f"{len(values):,} points on the segment, mean mix {values.mean():.2f}"
    return Check("interpolation", PASS, measured, expected)


def mix_problem(draws: Draws) -> str:
    if not draws.has_points:
        return "the critic never sees a point between a real and a fake example"
    if draws.ends_among_mixes:
        return "the mix is not uniform: it is often exactly 0 or 1"
    way = np.concatenate([mix for *_, mix in draws.mixes])
    inside = way.min() > -_ROUNDING and way.max() < 1 + _ROUNDING
    if np.ptp(way, axis=1).max() > _ROUNDING:
        # With one number for each example the points lie on a line, if on the wrong one.
        along, across = np.linalg.svd(way - way.mean(axis=0), compute_uv=False)[:2]
        if inside and across > _ROUNDING * along:
            return "points leave the segment: the mix differs between the pixels of one example"
        return "points are off the segment between the real and the fake example"
    if not inside:
        return f"points are off the segment: the mix runs from {way.min():.2f} to {way.max():.2f}"
    if all(np.ptp(mix) < _ROUNDING for *_, mix in draws.mixes):
        return "one mix is used for the whole batch"
    # Repeats are the noise check's business. A right step fails this once in a million audits.
    values = np.concatenate([*{mix.tobytes(): mix[:, 0] for *_, mix in draws.mixes}.values()])
    if kstest(values, "uniform").pvalue < 1e-6:
        return (
            f"the mix is not uniform: mean {values.mean():.2f} and standard deviation "
            f"{values.std():.2f}, not 0.50 and 0.29"
        )
    return ""


def noise(draws: Draws, repeated_masks: list[str]) -> Check:
    expected = "fresh numbers for each replica and each step"
    mixes = [draw for draw in draws.mixes if np.ptp(draw[2][:, 0]) > 1e-3]  # else interpolation's
    problems = [
        f"the same {what} {how}"
        for what, seen in (("noise", draws.noise), ("mix", mixes))
        if (how := _repeats(seen))
    ]
    if problems or repeated_masks:
        fix = _DRAW_FIX if problems else _MASK_FIX
        measured = "; ".join(problems + repeated_masks)
        return Check("noise", FAIL, measured, expected, fix, severity=LEARNT)
    for use in draws.noise_by_use[1:]:
        if ks_2samp(first := draws.noise_by_use[0], use, method="asymp").pvalue < 1e-9:
            both = (f"mean {x.mean():.2f} and spread {x.std():.2f}" for x in (first, use))
            measured = f"the generator is given noise of two distributions: {'; '.join(both)}"
            fix = "Draw the critic's noise and the generator's with the same function."
            return Check("noise", FAIL, measured, "one distribution", fix, severity=LEARNT)
    return Check("noise", PASS, "one distribution; no repeats across replicas or steps", expected)


def _repeats(draws: list[_Draw]) -> str:
    """Using one draw twice in the same step on the same replica is common, and harmless."""
    places: dict[bytes, set[tuple[int, int]]] = {}
    for step, replica, values in draws:
        if len(values) > 1 and not np.ptp(values, axis=0).any():
            return "for every example"
        places.setdefault(values.tobytes(), set()).add((step, replica))
    axes = enumerate(("across steps", "across replicas"))
    return " and ".join(
        name
        for axis, name in axes
        if any(len({p[axis] for p in seen}) > 1 for seen in places.values())
    )
