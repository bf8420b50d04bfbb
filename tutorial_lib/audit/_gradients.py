"""The size and sign of the applied gradients, and whether replicas apply the same ones."""

import dataclasses

import numpy as np
import tensorflow as tf

from tutorial_lib.audit._bench import NETWORKS, RATE, Bench, close
from tutorial_lib.audit._errors import GLOBALS, HIDDEN, LEARNT, STOPS, UNFIT, StepError
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

FIXES = {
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
_UNKNOWN = (
    "The audit cannot tell the cause: the factor is none that replicas or batches give. Each loss "
    "should be its per-example terms, summed, and divided once by the global batch size."
)
_LEAK_FIX = (
    "One network's loss reaches the other. Give the critic's weights the gradient of the critic's "
    "loss alone, and the generator's that of the generator's loss alone."
)


@dataclasses.dataclass(frozen=True)
class Terms:
    """The applied loss is real · mean f(real) + fake · mean f(fake). Right: -1, +1, and -1."""

    real: float
    fake: float
    generator: float  # the weight of mean f(fake) in the generator's loss
    linear: bool  # whether those weights stay the same whatever the scores are
    opposed: bool  # whether one network's updates push fake scores both ways


def in_sync(bench: Bench) -> Check:
    if bench.replicas == 1:
        return Check("in_sync", NOT_CHECKED, "there is only one replica")
    bench.trial(2, real=bench.uneven_shards() * bench.across, rates=(0.01, 0.01))
    apart = {}
    for variable in bench.variables:
        if variable.synchronization != tf.VariableSynchronization.ON_READ:  # as a metric's are
            copies = [copy.numpy() for copy in bench.strategy.experimental_local_results(variable)]
            if (distance := np.ptp(np.array(copies, float), axis=0).max()) > 0:
                apart[variable.name.removesuffix(":0")] = distance
    if not apart:
        return Check("in_sync", PASS, "every variable is equal on all replicas after a step")
    measured = f"{', '.join(apart)} differ between replicas by up to {max(apart.values()):.2g}"
    fix = "Update weights through the optimizer, or all-reduce a value before you assign it."
    return Check("in_sync", FAIL, measured, "0", fix, severity=LEARNT)


def require_updates(bench: Bench) -> None:
    slow, still = (bench.trial(2, real=bench.across, rates=(r, r), bounded=1) for r in (RATE, 0))
    idle = [name for name in NETWORKS if not getattr(slow, name).any()]
    if len(idle) == 2:
        raise StepError("the step updates nothing that make_step is given", GLOBALS, UNFIT)
    if idle and len(slow.updates(idle[0])):
        raise StepError(f"the {idle[0]}'s gradients add up to nothing", _LEAK_FIX, LEARNT)
    if idle:
        fix = f"Apply the {idle[0]}'s gradients, with the optimizer that make_step is given."
        raise StepError(f"the step never updates the {idle[0]}", fix, LEARNT)
    for name in NETWORKS:
        if getattr(still, name).any():
            problem = f"the {name}'s update ignores the optimizer that make_step is given"
            raise StepError(problem, GLOBALS, UNFIT)


def measure_terms(bench: Bench) -> Terms | None:
    """None if the gradients are not finite."""
    slope = 1e-4  # so gentle that the scores, and with them any penalty, ignore the data

    def weights(offset: float) -> tuple[np.ndarray, bool]:
        rest = bench.trial(slope, offset=offset)
        real = bench.trial(slope, offset=offset, real=bench.uneven_shards() * bench.across)
        fake = bench.trial(slope, offset=offset, fake=bench.across)
        in_critic = [(trial.critic - rest.critic) @ bench.across for trial in (real, fake)]
        pushes = [rest.updates("generator")[:, 0]]
        if len(fake.updates("critic")) == len(rest.updates("critic")):
            pushes.append((fake.updates("critic") - rest.updates("critic"))[:, 1])
        opposed = any(min(p.max(), -p.min()) > 1e-3 * np.ptp(p) for p in pushes if len(p))
        return np.array([*in_critic, rest.generator @ bench.along / slope]), opposed

    # A loss that takes the scores for probabilities has a gradient only between 0 and 1.
    (at_zero, opposed), (between, _), (raised, _) = weights(0), weights(0.5), weights(2)
    if not np.isfinite(at_zero).all() and not np.isfinite(between).all():
        return None
    real, fake, generator = at_zero.tolist()
    # A relativistic loss ignores a shift of every score, so raise the real ones alone as well.
    far = 2 / slope
    apart = (bench.trial(slope, real=far * bench.along).critic - bench.trial(slope).critic) / far
    others = between, raised, np.array([apart @ bench.along, fake, generator])
    linear = np.isfinite(at_zero).all() and all(close(other, at_zero) for other in others)
    return Terms(real, fake, generator, bool(linear), opposed)


def loss_scale(bench: Bench, terms: Terms, *, penalty_keeps_pace: bool) -> Check:
    expected = "1 times the gradient of the global mean"

    def failure(measured: str, fix: str, severity: str = LEARNT) -> Check:
        return Check("loss_scale", FAIL, measured, expected, fix, severity=severity)

    sizes = {"critic": abs(terms.fake)}
    if not (even := close(abs(terms.real), abs(terms.fake))):
        sizes = {"critic, real term": abs(terms.real), "critic, fake term": abs(terms.fake)}
    sizes["generator"] = abs(terms.generator)
    names = {part: bench.name_factor(size) for part, size in sizes.items()}
    measured = "; ".join(
        f"{part}: {size:.3g} times" + (f" ({names[part]})" if names[part] else "")
        for part, size in sizes.items()
    )
    wrong = [part for part, size in sizes.items() if not close(size, 1)]
    if not wrong:
        return Check("loss_scale", PASS, measured, expected)
    if terms.opposed:
        return failure(measured, _LEAK_FIX)
    if abs(terms.fake) < 1e-3 * abs(terms.real):
        cause = "Either the fake scores are cut off from the critic's tape, or the generator's loss"
        return failure(measured, f"{cause} reaches the critic and cancels them.")
    scaled = any("dynamic_scale" in variable.name for variable in bench.variables)
    if scaled and not names[wrong[0]]:
        return failure(
            measured,
            "A LossScaleOptimizer divides gradients by its scale. Inside the tape, call "
            "optimizer.scale_loss(loss) once, and differentiate its result.",
        )
    severity = HIDDEN if even and penalty_keeps_pace else LEARNT
    return failure(measured, FIXES.get(names[wrong[0]], _UNKNOWN), severity)


def regularisers(bench: Bench, networks: list[str]) -> tuple[list[str], list[str]]:
    """Problems and notes. The probes' regulariser has a gradient of 1 on every weight."""
    problems, notes = [], []
    on, off = bench.trial(1e-4, regulariser=1), bench.trial(1e-4)
    for name in networks:
        times = np.mean(getattr(on, name) - getattr(off, name))
        if factor := bench.name_factor(times):
            problems.append(f"the {name}'s regularisers count {times:.3g} times ({factor})")
        elif abs(times) < 1e-4:
            notes.append(
                f"The {name} has regularisers, and the step ignores them. To use them, add "
                f"tf.nn.scale_regularization_loss(sum({name}.losses, 0.0)) to its loss."
            )
        elif not close(times, 1):
            notes.append(f"The {name}'s regularisers count {times:.3g} times in each update.")
    return problems, notes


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
    expected = "the generator moves fake scores the way the critic moves real ones"
    fix = "Use fake - real scores for the critic's loss, and -fake scores for the generator's."
    return Check("sign", FAIL, measured, expected, fix, severity=LEARNT)


def finite(bench: Bench, *, on_ordinary_inputs: bool) -> Check:
    measured = "non-finite gradients on ordinary inputs"
    fix = "Look for a division by zero, or a root or logarithm of a negative number."
    if on_ordinary_inputs:
        flat = bench.trial(0)
        if np.isfinite([flat.critic, flat.generator]).all():
            return Check("finite", PASS, "finite gradients where the critic is flat")
        measured = "NaN where the critic is flat"
        fix = "Put an epsilon inside the root: tf.sqrt(squares + 1e-12)."
    return Check("finite", FAIL, measured, "finite gradients", fix, severity=STOPS)
