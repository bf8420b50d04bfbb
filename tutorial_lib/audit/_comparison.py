"""Each term of each network's gradient, on one replica and on N, whatever the loss.

The probes make the step's own draws irrelevant: the generator ignores its noise, and the critic has
one slope everywhere. They also part the terms. An example of zeros adds nothing to a linear
critic's gradient, and a flat critic adds nothing to the generator's.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from tutorial_lib.audit import _logging
from tutorial_lib.audit._bench import RATE, Bench, close
from tutorial_lib.audit._errors import HIDDEN, LEARNT, LOG
from tutorial_lib.audit._gradients import FIXES
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

_ROUNDING, _LARGE = 2e-4, 1e4
_EXPECTED = "the same gradient on one replica and on N"
_REGULARISERS, _WEIGHTS = "the regularisers", "a term in the weights"
_TERM_FIX = (
    "Reduce every term alike: compute it for each example, sum it, and divide the sum by the "
    "global batch size. Draw as many fakes as the shard has real examples."
)
_WEIGHTS_FIX = "Pass a term that belongs to no example through tf.nn.scale_regularization_loss."
_STATISTIC_FIX = (
    "The loss uses a statistic of the batch, such as the mean score in a relativistic average "
    "loss. Take it over all replicas, with tf.distribute.get_replica_context().all_reduce."
)


@dataclasses.dataclass(frozen=True)
class Gradient:
    """One network's."""

    terms: dict[str, np.ndarray]  # when all the shards are alike
    present: set[str]  # the terms that the loss has; the others are rounding errors
    on_uneven_shards: np.ndarray  # the whole of it

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(v).all() for v in (self.on_uneven_shards, *self.terms.values()))


def measure(bench: Bench, regularised: list[str]) -> dict[str, Gradient]:
    # So slow that the critic's update cannot change what the generator's is given.
    trial = functools.partial(bench.trial, rates=(RATE**2, RATE**2))
    real, fake = bench.across + bench.along / 2, bench.across / 3 - bench.along
    # Large examples on a nearly flat critic, so that no penalty drowns the scores' terms.
    rest = trial(1 / _LARGE)
    on_real = trial(1 / _LARGE, real=_LARGE * real)
    on_fake = trial(1 / _LARGE, fake=_LARGE * fake)
    penalty = np.concatenate([trial(slope).critic for slope in (0.5, 3)])
    both, flat = (trial(slope, real=real, fake=fake) for slope in (0.5, 1e-7))
    # Each term, and what it has to be told from.
    found: dict[str, dict[str, Any]] = {
        "critic": {
            "the real scores' term": (on_real.critic - rest.critic, rest.critic),
            "the fake scores' term": (on_fake.critic - rest.critic, rest.critic),
            "the penalty": (penalty, on_real.critic / _LARGE),
        },
        "generator": {
            "the scores' term": (both.generator - flat.generator, flat.generator),
            "a term without the critic": (flat.generator, both.generator),
        },
    }
    with_regularisers = trial(1 / _LARGE, regulariser=1)
    # Weights this large would swallow an update, so read what the optimizers are given.
    light, heavy = (trial(0.5, held=held, rates=(0, 0)) for held in (0, 64))
    # Real scores that lie far apart, on either side of the fake ones.
    sides = np.resize([3, -0.3, -3, 0.1], (bench.parts, 1))
    apart = _LARGE * (bench.uneven_shards() * bench.across + sides * bench.along)
    bounded, raw = (trial(1 / _LARGE, real=apart, bounded=bounded) for bounded in (1, 0))

    gradients = {}
    for name, pairs in found.items():
        if name in regularised:
            without = getattr(rest, name)
            pairs[_REGULARISERS] = getattr(with_regularisers, name) - without, without
        before, after = (each.updates(name).sum(axis=0) for each in (light, heavy))
        pairs[_WEIGHTS] = after - before, before
        terms = {term: value for term, (value, _) in pairs.items()}
        norm = np.linalg.norm
        present = {
            term for term, (value, other) in pairs.items() if norm(value) > 1e-4 * norm(other)
        }
        # Raw scores show more, but they give NaN to a loss that takes them for probabilities.
        uneven = getattr(bounded, name), np.nan_to_num(getattr(raw, name), posinf=0, neginf=0)
        gradients[name] = Gradient(terms, present, np.concatenate(uneven))
    return gradients


def _present(first: Gradient, second: Gradient) -> list[str]:
    return [name for name in first.terms if name in first.present | second.present]


def repeats(first: Gradient, second: Gradient) -> bool:
    pairs = [(first.terms[name], second.terms[name]) for name in _present(first, second)]
    pairs.append((first.on_uneven_shards, second.on_uneven_shards))
    return all(close(a, b, _ROUNDING) for a, b in pairs)


def judge(bench: Bench, network: str, one: Gradient, many: Gradient) -> Check:
    name = f"{network}_update"

    def failure(measured: str, fix: str, severity: str = LEARNT) -> Check:
        return Check(name, FAIL, measured, _EXPECTED, fix, severity=severity)

    factors = {term: _factor(many.terms[term], one.terms[term]) for term in _present(one, many)}
    if not factors:
        return Check(name, NOT_CHECKED, f"the {network} has no gradient on the audit's examples")
    common = next(iter(factors.values()))
    if not all(close(factor, common) for factor in factors.values()):
        listed = "; ".join(f"{term} {_times(bench, factor)}" for term, factor in factors.items())
        wrong = {term for term, factor in factors.items() if not close(factor, 1)}
        fixes = [_TERM_FIX] if wrong - {_REGULARISERS, _WEIGHTS} else []
        fixes += [_WEIGHTS_FIX] if wrong & {_REGULARISERS, _WEIGHTS} else []
        return failure(f"the {network}'s terms are scaled unequally: {listed}", " ".join(fixes))

    whole = f"the {network}'s whole loss {_times(bench, common)}"
    scale_fix = FIXES.get(bench.name_factor(common), _TERM_FIX)
    if not close(many.on_uneven_shards, common * one.on_uneven_shards, 5 * _ROUNDING):
        measured = f"the {network}'s gradient depends on which examples share a replica"
        if close(common, 1):
            return failure(measured, _STATISTIC_FIX)
        return failure(f"{measured}, and {whole}", f"{_STATISTIC_FIX} {scale_fix}")
    if not close(common, 1):
        return failure(whole, scale_fix, HIDDEN)
    return Check(name, PASS, f"no difference in {', '.join(factors)}", _EXPECTED)


def _factor(many: Any, one: Any) -> float:
    """NaN if neither is a multiple of the other."""
    factor = float(np.vdot(many, one) / np.vdot(one, one)) if np.any(one) else np.nan
    return factor if close(many, factor * one) else np.nan


def _times(bench: Bench, factor: float) -> str:
    if np.isnan(factor):
        return "changes its form"
    if close(factor, 1):
        return "is unchanged"
    name = bench.name_factor(factor)
    return f"counts {factor:.3g} times" + (f" ({name})" if name else "")


def judge_logs(
    bench: Bench, one: _logging.Logs, again: _logging.Logs, many: _logging.Logs, *, trusted: bool
) -> Check:
    """`again` is a second run on one replica, which shows the logs that are random."""
    steady = [name for name in one if name in many and close(again[name], one[name], _ROUNDING)]
    if not steady:
        return Check("logged_loss", NOT_CHECKED, "no log repeats itself on one replica")
    expected = "the same number on one replica and on N"
    wrong = [
        f"{name} is {one[name][0]:.4g} on one replica and {many[name][0]:.4g} on {bench.replicas}"
        for name in steady
        if not close(many[name], one[name])
    ]
    if not wrong:
        return Check("logged_loss", PASS, f"no difference in {', '.join(steady)}", expected)
    if not trusted:
        return Check("logged_loss", NOT_CHECKED, "the loss itself is wrong; mend that first")
    fix = _logging.FIX if _logging.GIVEN in steady else _logging.FIT_FIX
    return Check("logged_loss", FAIL, "; ".join(wrong), expected, fix, severity=LOG)
