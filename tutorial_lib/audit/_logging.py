"""Is the number that the reader logs the critic's loss over the whole batch?"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib.audit._bench import Bench, close
from tutorial_lib.audit._errors import LOG, blaming_the_step
from tutorial_lib.audit._gradients import Terms
from tutorial_lib.audit._penalty import Penalty
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

GIVEN = "the log"  # the name of what logged_loss gives
NOT_GIVEN = Check(
    "logged_loss", NOT_CHECKED, "pass logged_loss=, how you reduce the step's results"
)
# The first gives the verdict. The others tell a loss from other logs, and show a running mean.
_GAPS = (7.0, 21.0, 21.0)
_SUMS = np.cumsum(_GAPS)[1:] / _GAPS[0]
FIX = (
    'Sum the replicas\' shares with strategy.reduce("SUM"), or feed share × N to a Mean metric and '
    "read it outside the step."
)
FIT_FIX = (
    "fit averages what the replicas return, and under TPUStrategy takes the first replica's. Feed "
    "share × N to a keras.metrics.Mean, and return its result() under the metric's name. Give the "
    "model a `metrics` property that lists just the metrics that train_step returns."
)

Logs = dict[str, np.ndarray]  # each name's value at each of the gaps, with slope 1


def from_steps(bench: Bench, logged_loss: Callable[..., Any] | None) -> Logs:
    """What `logged_loss` gives, or without it, the first replica's scalar results."""

    def one(real: np.ndarray) -> dict[Any, Any]:
        results = bench.trial(1, real=real, calls=1).results
        if logged_loss is None:
            own = bench.strategy.experimental_local_results(results)[0]
            return own if isinstance(own, dict) else dict(enumerate(tf.nest.flatten(own)))
        try:
            return {GIVEN: np.asarray(logged_loss(bench.strategy, results)).item()}
        except Exception as error:
            raise ValueError(
                f"logged_loss(strategy, results) must give one number, but raised {error!r}. For a "
                'step that returns its loss: lambda s, loss: s.reduce("SUM", loss, None).'
            ) from error

    return _at_each_gap(bench, one)


def from_fit(bench: Bench, model: Any) -> Logs:
    """The history of the model's real fit, in epochs of one step."""

    def one(real: np.ndarray) -> dict[str, Any]:
        bench.prepare(1)
        with blaming_the_step():
            history = model.fit(
                tf.data.Dataset.from_tensors(bench.batch(real)), shuffle=False, verbose=0
            )
        return {name: values[-1] for name, values in history.history.items()}

    bench.restart()
    return _at_each_gap(bench, one)


def _at_each_gap(bench: Bench, one: Callable[[np.ndarray], dict[str, Any]]) -> Logs:
    rows = [one(gap * bench.uneven_shards() * bench.along) for gap in _GAPS]
    columns = {str(name): np.array([row.get(name) for row in rows], object) for name in rows[0]}
    return {
        name: column.astype(float)
        for name, column in columns.items()
        if column.ndim == 1 and all(np.asarray(value).dtype.kind == "f" for value in column)
    }


def never_reset(logs: Logs) -> list[str]:
    """A running mean goes 7, 14, 16.3, and a running sum 7, 28, 49."""
    return [
        f"{'result ' if name.isdigit() else ''}{name} keeps a running total of earlier steps. Call "
        "reset_state() on its metric each time that you log it, or late changes will not show. fit "
        "does so only for the metrics in model.metrics."
        for name, (a, b, c) in logs.items()
        if abs(b - a) > 1e-3 and (close(c - a, (b - a) * 4 / 3, 0.05) or close([b, c], a * _SUMS))
    ]


def first_replica_only(model: Any, by_fit: Logs, by_first_replica: Logs) -> list[str]:
    """fit reads its metrics over all replicas only if they are just what train_step returns."""
    if not by_fit or set(model.get_metrics_result()) == set(by_fit):
        return []
    names = [n for n, own in by_first_replica.items() if not close(own[0], by_fit.get(n, own)[0])]
    return [f"On a TPU, {', '.join(names)} would be one replica's. {FIT_FIX}"] if names else []


def judge(
    bench: Bench, logs: Logs, terms: Terms, penalty: Penalty, *, by_fit: bool, trusted: bool
) -> Check:
    own_penalty = penalty.weight / (abs(terms.real) or 1) if penalty.kind == "zero-centred" else 0
    by_replica = np.sign(terms.real) * _GAPS[0] * bench.uneven_shards()[:, 0] + own_penalty
    truth = by_replica.mean()
    expected = f"{truth:.4g}, the critic's loss over the whole batch"

    right, wrong = [], []
    for name, (value, later, _) in logs.items():
        measured = f"{name} is {value:.4g}"
        if by_fit and close(later, value):
            continue  # it does not follow the gap, so it is something else
        if close(value, truth) or close(abs(value), _GAPS[0]):  # many people log the gap instead
            right.append(measured)
        elif factor := bench.name_factor(abs(value / truth)):
            wrong.append(f"{measured}, which is {factor} times the loss")
        elif any(close(abs(value), abs(x) / n) for x in by_replica for n in (1, bench.replicas)):
            wrong.append(f"{measured}, which comes from one replica alone")
        elif not by_fit:
            wrong.append(f"{measured}; the audit cannot tell why")
    if right and not (wrong and trusted):
        return Check("logged_loss", PASS, right[0], expected)
    if not trusted:
        return Check("logged_loss", NOT_CHECKED, "the loss itself is wrong; mend that first")
    if not wrong:
        return Check("logged_loss", NOT_CHECKED, "none of fit's logs is the critic's loss or gap")
    fix = FIT_FIX if by_fit else FIX
    return Check("logged_loss", FAIL, "; ".join(wrong), expected, fix, severity=LOG)
