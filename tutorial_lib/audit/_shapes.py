"""The shapes of code that the audit takes, each brought to one: run(distributed batch)."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from tutorial_lib.audit import _errors


@dataclasses.dataclass(frozen=True)
class Subject:
    """What the reader has said about their code."""

    make_step: Callable[..., Any]
    shape: tuple[int, ...]
    latent_shape: tuple[int, ...]
    label_shape: tuple[int, ...] | None
    calls_run: bool
    score_shape: tuple[int, ...] = (1,)
    clipped_norms: tuple[type, ...] = ()  # the kinds of normalisation in a critic that is clipped
    synchronised: tuple[str, ...] = ()  # the networks that hold a synchronised BatchNorm
    outputs: Any = None  # one example of a critic's outputs, if the probe is to have several
    # Examples on each replica. No power or root of a replica count equals it, so a factor of b is
    # never mistaken for one of N; and a step can cut it into 2, 3 or 5 parts.
    shard: int = 30


def make(subject: Subject, *arguments: Any) -> tuple[Any, list[Any]]:
    """What make_step returns, and the owners of its tf.function methods, which hold them weakly."""
    function = type(tf.function(make))
    bind, owners = function.__get__, []

    def keeping(self: Any, owner: Any, kind: Any = None) -> Any:
        owners.append(owner)
        return bind(self, owner, kind)

    with mock.patch.object(function, "__get__", keeping), _errors.blaming_the_step():
        return subject.make_step(*arguments), owners


def adapt(made: Any, subject: Subject, strategy: tf.distribute.Strategy) -> Callable[[Any], Any]:
    """The result gives what the step returns, or for a pair, a pair of such results."""
    if isinstance(made, keras.Model) and type(made).train_step is keras.Model.train_step:
        raise _errors.wrong_shape("make_step returned a Keras model with no train_step of its own")
    is_pair = isinstance(made, tuple | list) and len(made) == 2
    parts = made if is_pair else [made.train_step if isinstance(made, keras.Model) else made]
    # MirroredStrategy unwraps a tf.function too. Its own settings could shut the probes out.
    unwrap = not subject.calls_run and not isinstance(strategy, tf.distribute.TPUStrategy)
    steps = [getattr(part, "python_function", part) if unwrap else part for part in parts]
    takes = [_arguments(step, subject, may_take_none=i == 1) for i, step in enumerate(steps)]

    def run(batch: Any) -> Any:
        results = []
        for step, count in zip(steps, takes, strict=True):
            arguments = tuple(batch) if count == 2 else (batch,) * count
            results.append(step(*arguments) if subject.calls_run else strategy.run(step, arguments))
        return tuple(results) if is_pair else results[0]

    return run


def _arguments(step: Any, subject: Subject, *, may_take_none: bool) -> int:
    """1 for step(batch); 2 for step(real, labels); 0 for a generator's step that needs neither."""
    counts = [1] if subject.label_shape is None else [1, 2]
    if may_take_none:
        counts.append(0)
    for count in counts:
        try:
            inspect.signature(step).bind(*range(count))
            return count
        except TypeError:
            continue
    what = f"a function of {inspect.signature(step)}" if callable(step) else type(step).__name__
    raise _errors.wrong_shape(f"make_step returned {what}, which cannot be called as step(real)")
