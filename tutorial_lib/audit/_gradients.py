"""The size and sign of the applied gradients, and whether replicas apply the same ones."""

import dataclasses

import numpy as np
import tensorflow as tf

from tutorial_lib.audit._probes import RATE, Bench, StepError, close
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

_FIXES = {
    "N": (
        "Divide each replica's sum by the global batch size. Do not take a shard's mean, and do "
        "not all-reduce gradients that the optimizer will sum again."
    ),
    "1/N": (
        "Divide by the replica count only once: sum / B, compute_average_loss and Keras Loss "
        "objects have each done so already."
    ),
    "1/b": "Divide the sum by the global batch size, not the mean.",
    "b": (
        "Look for a [b, 1] tensor added to a [b] one, which broadcasts to [b, b], or a sum "
        "divided by N alone."
    ),
    "B": "Divide the sum by the global batch size.",
}
_GENERAL_FIX = "Sum the per-example terms, and divide once by the global batch size."


@dataclasses.dataclass(frozen=True)
class Terms:
    """The applied loss is real · mean f(real) + fake · mean f(fake). Right: -1, +1, and -1."""

    real: float
    fake: float
    generator: float  # the weight of mean f(fake) in the generator's loss
    linear: bool  # whether those weights stay the same when every score is raised


def in_sync(bench: Bench) -> Check:
    if bench.replicas == 1:
        return Check("in_sync", NOT_CHECKED, "there is only one replica")
    bench.trial(2, real=bench.uneven_shards() * bench.across, rate=0.01)
    apart = {}
    for variable in bench.variables:
        if variable.synchronization != tf.VariableSynchronization.ON_READ:  # as a metric's are
            copies = [copy.numpy() for copy in bench.strategy.experimental_local_results(variable)]
            if (distance := np.ptp(np.array(copies, float), axis=0).max()) > 0:
                apart[variable.name.removesuffix(":0")] = distance
    if not apart:
        return Check("in_sync", PASS, "every variable is equal on all replicas after a step")
    return Check(
        "in_sync",
        FAIL,
        f"{', '.join(apart)} differ between replicas by up to {max(apart.values()):.2g}",
        "0",
        "Update weights through the optimizer, or all-reduce a value before you assign it.",
    )


def require_updates(bench: Bench) -> None:
    slow, fast = (bench.trial(2, real=bench.across, rate=rate) for rate in (RATE, 4 * RATE))
    if idle := [name for name in ("critic", "generator") if not getattr(slow, name).any()]:
        raise StepError(
            "the step updates nothing"
            if len(idle) == 2
            else f"the step never updates the {idle[0]}",
            "Apply gradients to the networks that make_step is given, with the optimizers "
            "it is given.",
        )
    for name in ("critic", "generator"):
        if close(4 * getattr(fast, name), getattr(slow, name)):
            raise StepError(
                f"the {name}'s update ignores the optimizer that make_step is given",
                "Use that optimizer: the audit reads gradients through it.",
            )


def measure_terms(bench: Bench) -> Terms | None:
    """None if the gradients are not finite."""
    slope = 1e-4  # so gentle that the scores, and with them any penalty, ignore the data

    def weights(offset: float) -> np.ndarray:
        rest = bench.trial(slope, offset=offset)
        real = bench.trial(slope, offset=offset, real=bench.uneven_shards() * bench.across)
        fake = bench.trial(slope, offset=offset, fake=bench.across)
        in_critic = [(trial.critic - rest.critic) @ bench.across for trial in (real, fake)]
        return np.array([*in_critic, rest.generator @ bench.along / slope])

    at_zero, raised = weights(0), weights(2)
    if not np.isfinite(at_zero).all():
        return None
    real, fake, generator = at_zero.tolist()
    return Terms(real, fake, generator, linear=close(raised, at_zero))


def loss_scale(bench: Bench, terms: Terms) -> Check:
    expected = "1 times the gradient of the global mean"
    if not terms.linear:
        return Check(
            "loss_scale",
            FAIL,
            "the gradient changes when every score is raised by 2",
            expected,
            "Use the raw scores: a Wasserstein loss has no sigmoid, logarithm or hinge.",
        )
    sizes = {"critic": abs(terms.fake)}
    if not close(abs(terms.real), abs(terms.fake)):
        sizes = {"critic, real term": abs(terms.real), "critic, fake term": abs(terms.fake)}
    sizes["generator"] = abs(terms.generator)
    names = {part: bench.name_factor(size) for part, size in sizes.items()}
    measured = "; ".join(
        f"{part}: {size:.3g} times" + (f" ({names[part]})" if names[part] else "")
        for part, size in sizes.items()
    )
    if wrong := [part for part, size in sizes.items() if not close(size, 1)]:
        return Check(
            "loss_scale", FAIL, measured, expected, _FIXES.get(names[wrong[0]], _GENERAL_FIX)
        )
    return Check("loss_scale", PASS, measured, expected)


def sign(terms: Terms) -> Check:
    weights = np.array([terms.real, terms.fake, terms.generator])
    if np.abs(weights).min() < 1e-4:
        return Check("sign", NOT_CHECKED, "a term is missing from a loss; see loss_scale")
    real, fake, generator = ("lowers" if weight > 0 else "raises" for weight in weights)
    measured = (
        f"the critic {real} real scores and {fake} fake ones; the generator {generator} fake ones"
    )
    if real != fake != generator:
        return Check("sign", PASS, measured)
    return Check(
        "sign",
        FAIL,
        measured,
        "the generator moves fake scores the way the critic moves real ones",
        "Use fake - real scores for the critic's loss, and -fake scores for the generator's.",
    )


def finite(bench: Bench, terms: Terms | None) -> Check:
    if terms is None:
        return Check(
            "finite",
            FAIL,
            "non-finite gradients on ordinary inputs",
            "finite gradients",
            "Look for a division by zero, or a root or logarithm of a negative number.",
        )
    flat = bench.trial(0)
    if np.isfinite([flat.critic, flat.generator]).all():
        return Check("finite", PASS, "finite gradients where the critic is flat")
    return Check(
        "finite",
        FAIL,
        "NaN where the critic is flat",
        "finite gradients",
        "Put an epsilon inside the root: tf.sqrt(squares + 1e-12).",
    )
