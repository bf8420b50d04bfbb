"""Is the number that the reader logs the critic's loss over the whole batch?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tutorial_lib.audit._gradients import Terms
from tutorial_lib.audit._penalty import Penalty
from tutorial_lib.audit._probes import Bench, close
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

NOT_GIVEN = Check(
    "logged_loss", NOT_CHECKED, "pass logged_loss=, how you reduce the step's results"
)
_GAP = 7.0


def observe(bench: Bench, logged_loss: Callable[..., Any] | None) -> float | None:
    """What is logged at slope 1, with a different gap on each shard."""
    if logged_loss is None:
        return None
    results = bench.trial(1, real=_GAP * bench.uneven_shards() * bench.along).results
    try:
        return float(np.asarray(logged_loss(bench.strategy, results)).item())
    except Exception as error:
        raise ValueError(
            f"logged_loss(strategy, results) must give one number, but raised {error!r}. For "
            "a step "
            'that returns its loss: lambda strategy, loss: strategy.reduce("SUM", loss, None).'
        ) from error


def judge(
    bench: Bench, logged: float | None, terms: Terms, penalty: Penalty, *, scale_is_right: bool
) -> Check:
    if logged is None:
        return NOT_GIVEN
    own_penalty = penalty.weight / (abs(terms.real) or 1) if penalty.kind == "zero-centred" else 0
    by_replica = np.sign(terms.real) * _GAP * bench.uneven_shards()[:, 0] + own_penalty
    truth = by_replica.mean()
    measured, expected = f"{logged:.4g}", f"{truth:.4g}, the critic's loss over the whole batch"
    if close(logged, truth) or close(abs(logged), _GAP):  # many people log the gap instead
        return Check("logged_loss", PASS, measured, expected)
    if not scale_is_right or penalty.kind == "wrong":
        return Check("logged_loss", NOT_CHECKED, "the loss itself is wrong; mend that first")
    if factor := bench.name_factor(abs(logged / truth)):
        measured += f", which is {factor} times the loss"
    elif any(close(abs(logged), abs(own) / n) for own in by_replica for n in (1, bench.replicas)):
        measured += ", which comes from one replica alone"
    fix = (
        'Sum the replicas\' shares with strategy.reduce("SUM"), or feed share × N to a Mean '
        "metric and read it outside the step."
    )
    return Check("logged_loss", FAIL, measured, expected, fix)
