"""Is your own WGAN-GP step right on several replicas? Judged by behaviour, on the CPU.

Nothing here imports `losses` or `steps`: an oracle that shared their code would share their bugs.
"""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tutorial_lib.audit import _errors, _gradients, _logging, _networks, _penalty, _randomness
from tutorial_lib.audit._probes import SHARD, Bench, StepError
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check, Report
from tutorial_lib.runtime import cpu_strategy

__all__ = ["audit_step"]

_CHECKS = (
    *("runs", "loss_scale", "penalty", "sign", "interpolation", "finite", "noise"),
    *("independence", "in_sync", "logged_loss", "tpu_trace"),
)
_FACTORY = "make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size)"
_MAX_EXAMPLE_SIZE = 256 * 256 * 4


def audit_step(
    make_step: Callable[..., Callable[[tf.Tensor], Any]],
    data_shape: Sequence[int],
    latent_dim: int,
    gp_weight: float = 10.0,
    replicas: int = 4,
    *,
    critic: keras.Model | None = None,
    generator: keras.Model | None = None,
    logged_loss: Callable[[tf.distribute.Strategy, Any], Any] | None = None,
    clip_value: float | None = None,
) -> Report:
    """Run a step on probe networks, and compare what it does with arithmetic.

    `make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size)` is
    called in a strategy's scope. It returns `step(real)`, which runs on one replica's shard.
    `data_shape` is the shape of one example, and `gp_weight` the λ that you mean to use.

    Optional: `critic` and `generator` are your real networks, which are read and never changed.
    `logged_loss(strategy, results)` turns what `strategy.run(step)` returns into the critic loss
    that you log. `clip_value` says that the step clips weights instead of using a penalty.
    """
    shape = _check_arguments(make_step, data_shape, latent_dim, gp_weight, clip_value)
    if logged_loss is not None and not callable(logged_loss):
        raise TypeError(
            "logged_loss must be a function of (strategy, results) that gives a number."
        )
    strategy = cpu_strategy(replicas)
    networks = _networks.given(shape, latent_dim, critic=critic, generator=generator)

    found = [_networks.independence(networks.get("critic"))]
    why_not = ""
    try:
        bench = Bench(strategy, make_step, shape, latent_dim)
        logged = _logging.observe(bench, logged_loss)  # first, while running means are empty
        draws = _randomness.observe(bench)
        found += [_randomness.noise(draws, _networks.repeated_masks(strategy, networks))]
        found += [_tpu_check(make_step, shape, latent_dim, replicas)]
        found += [synced := _gradients.in_sync(bench)]
        if synced.status == FAIL:
            found += [Check("runs", PASS, "no error")]
            why_not = "the replicas' weights differ, so there is no one gradient; mend that first"
        else:
            found += _arithmetic(bench, draws, logged, gp_weight, clip_value)
    except StepError as error:
        found = [found[0], _errors.explain("runs", error)]
        why_not = "the step has to run first"

    by_name = {check.name: check for check in found}
    if "logged_loss" not in by_name and logged_loss is None:
        by_name["logged_loss"] = _logging.NOT_GIVEN
    why_not = why_not or "ordinary inputs give non-finite updates; mend that first"
    title = (
        f"Ran on N = {replicas} CPU replica(s), with shards of b = {SHARD} and B = "
        f"{SHARD * replicas}."
    )
    if replicas == 1:
        title += "\nOne replica hides every mistake of distribution; use replicas=4."
    return Report(
        title, tuple(by_name.get(name, Check(name, NOT_CHECKED, why_not)) for name in _CHECKS)
    )


def _arithmetic(
    bench: Bench,
    draws: _randomness.Draws,
    logged: float | None,
    gp_weight: float,
    clip_value: float | None,
) -> list[Check]:
    _gradients.require_updates(bench)
    checks = [Check("runs", PASS, f"no error; {bench.critic_updates:g} critic update(s) in a step")]
    terms = _gradients.measure_terms(bench)
    checks.append(_gradients.finite(bench, terms))
    if terms is None:
        return checks
    scale = _gradients.loss_scale(bench, terms)
    penalty = _penalty.measure(
        bench, uses_points=draws.has_points, on_segment=not _randomness.mix_problem(draws)
    )
    verdict = (
        _penalty.judge(bench, penalty, terms, gp_weight)
        if clip_value is None
        else _penalty.clipping(bench, penalty, clip_value)
    )
    return [
        *checks,
        scale,
        verdict,
        _gradients.sign(terms),
        _randomness.interpolation(draws, penalty),
        _logging.judge(bench, logged, terms, penalty, scale_is_right=scale.status == PASS),
    ]


def _tpu_check(
    make_step: Callable[..., Any], shape: tuple[int, ...], latent_dim: int, cores: int
) -> Check:
    try:
        from tutorial_lib.audit import _tpu_trace

        strategy = _tpu_trace.working_strategy(cores)
    except (ImportError, AttributeError, TypeError) as error:
        why = f"TensorFlow {tf.__version__} has moved a private API that this needs ({error})"
        return Check("tpu_trace", NOT_CHECKED, why)
    try:
        Bench(strategy, make_step, shape, latent_dim, record=False).trace(
            _tpu_trace.require_compilable
        )
    except StepError as error:
        return _errors.explain("tpu_trace", error)
    return Check(
        "tpu_trace",
        PASS,
        f"traces under TPUStrategy for {cores} described core(s), with no op that a TPU "
        "lacks; not run on a TPU",
    )


def _check_arguments(
    make_step: Any, data_shape: Any, latent_dim: Any, gp_weight: Any, clip_value: Any
) -> tuple[int, ...]:
    try:
        inspect.signature(make_step).bind(*range(5))
    except TypeError as error:
        raise TypeError(
            f"make_step has the wrong signature ({error}). It must be {_FACTORY}, and return "
            "step(real)."
        ) from None

    def is_size(value: object) -> bool:
        return isinstance(value, numbers.Integral) and int(value) > 0

    shape = tuple(data_shape) if isinstance(data_shape, Sequence | tf.TensorShape) else ()
    if not shape or not all(map(is_size, shape)):
        raise ValueError(
            f"data_shape={data_shape!r} is not allowed; give the shape of one example, "
            "without the batch axis, such as (28, 28, 1) or (2,)."
        )
    if math.prod(shape) > _MAX_EXAMPLE_SIZE:
        raise ValueError(
            f"data_shape={shape} is past the limit of {_MAX_EXAMPLE_SIZE:,} values; a "
            "smaller shape of the same rank gives the same verdict."
        )
    if not is_size(latent_dim):
        raise ValueError(f"latent_dim={latent_dim!r} is not allowed; give the noise's length.")
    if not isinstance(gp_weight, numbers.Real) or not 0 <= float(gp_weight) < math.inf:
        raise ValueError(f"gp_weight={gp_weight!r} is not allowed; use a number, 0 or more.")
    if clip_value is not None and not (
        isinstance(clip_value, numbers.Real) and 0 < float(clip_value) < math.inf
    ):
        raise ValueError(f"clip_value={clip_value!r} is not allowed; use a number above 0.")
    return tuple(map(int, shape))
