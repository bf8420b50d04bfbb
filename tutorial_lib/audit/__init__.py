"""Is your own GAN's step right on several replicas? Judged by behaviour, on the CPU.

Nothing here imports `losses` or `steps`: an oracle that shared their code would share their bugs.
"""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tutorial_lib.audit._checks import Audit
from tutorial_lib.audit._networks import Network, norms_with_weights
from tutorial_lib.audit._replica_audit import ReplicaAudit
from tutorial_lib.audit._shapes import Subject
from tutorial_lib.audit._step_audit import StepAudit
from tutorial_lib.models import _all_layers
from tutorial_lib.report import Report
from tutorial_lib.runtime import cpu_strategy

__all__ = ["audit_replicas", "audit_step"]

_FACTORY = "make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size)"
_MAX_EXAMPLE_SIZE = 256 * 256 * 4


def audit_step(
    make_step: Callable[..., Any],
    data_shape: Sequence[int],
    latent_dim: int | Sequence[int],
    gp_weight: float = 10.0,
    replicas: int = 4,
    *,
    critic: keras.Model | None = None,
    generator: keras.Model | None = None,
    logged_loss: Callable[[tf.distribute.Strategy, Any], Any] | None = None,
    clip_value: float | None = None,
    label_shape: Sequence[int] | None = None,
    calls_run: bool = False,
) -> Report:
    """Run a WGAN-GP step on probe networks, and compare what it does with arithmetic.

    `make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size)` is
    called in a strategy's scope. It returns `step(batch)`, which runs on one replica's shard; or a
    pair (critic_step, generator_step); or a compiled Keras model, whose `fit` is checked too.
    `data_shape` is the shape of one example, and `gp_weight` the λ that you mean to use.

    Optional: `critic` and `generator` are your real networks, which are read and never changed.
    `logged_loss(strategy, results)` turns what `strategy.run(step)` returns into the critic loss
    that you log. `clip_value` says that the step clips weights instead of using a penalty. With
    `label_shape`, the batch is (real, labels) and the networks take [x, labels]. With `calls_run`,
    the step takes the distributed batch and calls `strategy.run` itself.
    """
    _check_numbers(gp_weight, clip_value)
    subject = _subject(make_step, data_shape, latent_dim, label_shape, calls_run)
    strategy = cpu_strategy(replicas)
    subject, networks = _with_networks(subject, generator, critic)
    if clip_value and "critic" in networks:
        subject = dataclasses.replace(subject, clipped_norms=norms_with_weights(networks["critic"]))
    title = f"Ran on {_replicas_and_sizes(replicas, subject.shard)}."
    if replicas == 1:
        title += "\nOne replica hides every mistake of distribution; use replicas=4."
    audit = StepAudit(strategy, subject, networks, logged_loss, gp_weight, clip_value)
    return _in_float32(audit, title)


def audit_replicas(
    make_step: Callable[..., Any],
    data_shape: Sequence[int],
    latent_dim: int | Sequence[int],
    replicas: int = 4,
    *,
    critic: keras.Model | None = None,
    generator: keras.Model | None = None,
    logged_loss: Callable[[tf.distribute.Strategy, Any], Any] | None = None,
    label_shape: Sequence[int] | None = None,
    calls_run: bool = False,
) -> Report:
    """Does the same global batch move both networks alike on one replica and on `replicas`?

    The loss may be of any kind. The arguments are those of `audit_step`. A mistake that is the
    same on any number of replicas passes, since nothing is compared with arithmetic.
    """
    subject = _subject(make_step, data_shape, latent_dim, label_shape, calls_run)
    strategy = cpu_strategy(replicas)
    if replicas == 1:
        raise ValueError("replicas=1 leaves nothing to compare with one replica; use 2 to 8.")
    subject, networks = _with_networks(subject, generator, critic)
    # A shard that a step can cut into 4, 8 or 16 parts, as gradient accumulation does.
    subject = dataclasses.replace(subject, shard=48)
    if "critic" in networks and tf.nest.is_nested(networks["critic"].outputs):
        subject = dataclasses.replace(subject, outputs=networks["critic"].outputs)
    title = f"Compared one replica with {_replicas_and_sizes(replicas, subject.shard)}."
    return _in_float32(ReplicaAudit(strategy, subject, networks, logged_loss), title)


def _subject(
    make_step: Any, data_shape: Any, latent_dim: Any, label_shape: Any, calls_run: bool
) -> Subject:
    try:
        inspect.signature(make_step).bind(*range(5))
    except TypeError as error:
        raise TypeError(
            f"make_step has the wrong signature ({error}). It must be {_FACTORY}, and return "
            "step(real)."
        ) from None
    return Subject(
        make_step,
        _shape("data_shape", data_shape, "(28, 28, 1) or (2,)"),
        _shape("latent_dim", latent_dim, "128 or (1, 1, 128)"),
        None if label_shape is None else _shape("label_shape", label_shape, "() or (10,)"),
        calls_run,
    )


def _with_networks(
    subject: Subject, generator: keras.Model | None, critic: keras.Model | None
) -> tuple[Subject, dict[str, Network]]:
    models = {"generator": generator, "critic": critic}
    networks = {role: Network(role, m, subject) for role, m in models.items() if m is not None}
    if "critic" in networks:
        subject = dataclasses.replace(subject, score_shape=networks["critic"].gives)
    synchronised = tuple(role for role, network in networks.items() if network.is_synchronised)
    return dataclasses.replace(subject, synchronised=synchronised), networks


def _replicas_and_sizes(replicas: int, shard: int) -> str:
    return f"N = {replicas} CPU replica(s), with shards of b = {shard} and B = {shard * replicas}"


def _in_float32(audit: Audit, title: str) -> Report:
    policy = keras.config.dtype_policy()
    layers = (layer for network in audit.networks.values() for layer in _all_layers(network.model))
    if low := sorted({each.compute_dtype for each in (policy, *layers)} & {"float16", "bfloat16"}):
        title += (
            f"\nThe step ran in float32, so rounding and overflow in {low[0]} were not checked."
        )
    keras.config.set_dtype_policy("float32")
    try:
        return audit.report(title)
    finally:
        keras.config.set_dtype_policy(policy)


def _shape(name: str, value: Any, example: str) -> tuple[int, ...]:
    sizes: Any = [value] if name != "data_shape" and isinstance(value, numbers.Integral) else value
    if (
        not isinstance(sizes, Sequence | tf.TensorShape)
        or not (len(sizes) or name == "label_shape")
        or not all(isinstance(size, numbers.Integral) and int(size) > 0 for size in sizes)
    ):
        raise ValueError(
            f"{name}={value!r} is not allowed; give it for one example, without the batch axis, "
            f"such as {example}."
        )
    if math.prod(map(int, sizes)) > _MAX_EXAMPLE_SIZE:
        raise ValueError(
            f"{name}={value} is past the limit of {_MAX_EXAMPLE_SIZE:,} values; a smaller shape of "
            "the same rank gives the same verdict."
        )
    return tuple(map(int, sizes))


def _check_numbers(gp_weight: Any, clip_value: Any) -> None:
    if not isinstance(gp_weight, numbers.Real) or not 0 <= float(gp_weight) < math.inf:
        raise ValueError(f"gp_weight={gp_weight!r} is not allowed; use a number, 0 or more.")
    if clip_value is not None and not (
        isinstance(clip_value, numbers.Real) and 0 < float(clip_value) < math.inf
    ):
        raise ValueError(f"clip_value={clip_value!r} is not allowed; use a number above 0.")
