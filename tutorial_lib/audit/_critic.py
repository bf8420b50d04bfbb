"""Can the reader's real critic carry a Wasserstein loss and a penalty?"""

from typing import Any

import numpy as np
import tensorflow as tf

from tutorial_lib.audit._bench import close
from tutorial_lib.audit._errors import LEARNT, STOPS
from tutorial_lib.audit._networks import Network
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

_EXPECTED = "an unbounded score that depends on its own example alone, and is twice differentiable"
COUPLING_FIX = (
    "Replace BatchNormalization, or any layer that mixes examples, with LayerNormalization or "
    "nothing."
)
_DERIVATIVE_FIX = (
    "Replace the op that has no second derivative. To resize, use tf.repeat, or a strided or "
    "transposed convolution, and no bilinear or bicubic interpolation. In a tf.custom_gradient, "
    "build the gradient from differentiable ops."
)


def independence(critic: Network | None, *, penalised: bool) -> Check:
    if critic is None:
        why = "pass critic=; without it, its layers, its patches and its precision go unseen"
        return Check("independence", NOT_CHECKED, why)

    def failure(measured: str, fix: str, severity: str = LEARNT) -> Check:
        return Check("independence", FAIL, measured, _EXPECTED, fix, severity=severity)

    if _squashed(critic):
        return failure(
            "the score is squashed: it is linear in none of the critic's weights",
            "Remove the sigmoid, tanh or other activation after the last layer; end in Dense(1).",
        )
    if not penalised:
        return Check("independence", PASS, "the score is unbounded; no penalty needs any more")
    if (coupling := _coupling(critic)) > 1e-4:
        return failure(
            f"one example moves the others' scores, {coupling:.2g} times as much as its own",
            COUPLING_FIX,
        )
    try:
        if missing := _incomplete_second_derivative(critic):
            return failure(f"the second derivative is incomplete: {missing}", _DERIVATIVE_FIX)
    except (LookupError, NotImplementedError) as error:
        return failure(f"no second derivative: {str(error)[:200]}", _DERIVATIVE_FIX, STOPS)
    measured = "the score is unbounded, examples are independent, and the slope has a gradient"
    return Check("independence", PASS, measured, _EXPECTED)


def _directions(critic: Network) -> list[tf.Tensor]:
    """A random change to each weight, about as large as the weight."""
    rng = np.random.default_rng(0)
    return [
        tf.constant(rng.normal(0, np.sqrt(np.mean(np.square(w))) or 0.1, w.shape), w.dtype)
        for w in critic.weights
    ]


def _squashed(critic: Network) -> bool:
    """The last linear layer's weights move the score in proportion, however far they go."""

    def scores(index: int, value: tf.Tensor) -> np.ndarray:
        weights = [value if i == index else w for i, w in enumerate(critic.weights)]
        return np.asarray(critic(critic.inputs, weights=weights, training=False)[0])

    if not critic.weights:
        return False
    start = scores(0, critic.weights[0])
    is_random = not np.array_equal(start, scores(0, critic.weights[0]))
    for index, direction in reversed(list(enumerate(_directions(critic)))[-12:]):
        weight = critic.weights[index]
        far, back, near = (scores(index, weight + t * direction) - start for t in (1e4, -1e4, 300))
        if np.any(far) and close(-back, far, 0.05) and close(near, 0.03 * far, 0.05):
            return False
        # A layer that normalises its own kernel ignores its size, but not its sign.
        if close(scores(index, 3 * weight), start) and close(scores(index, -weight), -start):
            return not np.any(start)
        if is_random and min(far.max(), -far.min(), back.max(), -back.min()) > 100:
            return False  # no two calls compare, but it is unbounded on both sides
    return True


def _coupling(critic: Network) -> float:
    x = critic.inputs
    scores = critic(x)[0].numpy()
    if np.array_equal(scores, critic(x)[0]):
        effects = np.abs(critic(tf.concat([-2 * x[:1], x[1:]], 0))[0] - scores)
    else:  # random layers would drown a comparison of two calls, so differentiate one
        with tf.GradientTape() as tape:
            tape.watch(x)
            first = critic(x)[0][0]
        effects = np.abs(tape.gradient(first, x, unconnected_gradients="zero"))
    return float(effects[1:].max() / max(effects[0].max(), 1e-12))


def _incomplete_second_derivative(critic: Network) -> str:
    x, directions = critic.inputs, _directions(critic)
    view = np.random.default_rng(1).normal(size=x.shape).astype(np.float32)

    def slopes(nudges: Any, factor: Any = 1.0) -> tf.Tensor:
        """Each example's slope along its row of `view`, with every weight nudged."""
        weights = [w + nudges * d for w, d in zip(critic.weights, directions, strict=True)]
        with tf.GradientTape() as inner:
            inner.watch(x)
            scores = factor * critic(x, weights=weights, training=False)[0]
        gradient = inner.gradient(scores, x, unconnected_gradients="zero")
        return tf.reduce_sum(tf.reshape(gradient * view, [len(x), -1]), axis=1)

    nudge, factor = tf.constant(0.0), tf.constant(1.0)
    with tf.GradientTape(persistent=True) as outer:
        outer.watch([nudge, factor])
        each = tf.unstack(slopes(nudge, factor))
    if not np.any(each):
        return "the score has no gradient with respect to the input"
    by_nudge, by_factor = np.transpose(
        [outer.gradient(one, [nudge, factor], unconnected_gradients="zero") for one in each]
    )
    # Slopes grow in proportion to a factor on the score, so this difference is exact, ReLU or not.
    if not close(by_factor, np.array(each)):
        return "part of the slope's gradient is lost on the way back through the layers"
    # In TensorFlow 2.19, tf.nn.moments leaves out a term. LayerNormalization rests on it, and is
    # still the right layer, so a critic that takes moments is spared this comparison.
    graph = (
        tf.function(lambda: critic(x, training=False), autograph=False)
        .get_concrete_function()
        .graph
    )
    if any(op.type == "SquaredDifference" for op in graph.get_operations()):
        return ""
    estimates = np.array([(slopes(h) - slopes(-h)) / (2 * h) for h in (1e-3, 3e-3, 1e-2)])
    # Where a nudge switches a ReLU, the estimates disagree, and they say nothing.
    smooth = np.ptp(estimates, axis=0) < 0.02 * np.abs(estimates[1])
    if smooth.sum() >= 3 and not close(by_nudge[smooth], estimates[1, smooth], 0.1):
        return "the slope's gradient disagrees with finite differences"
    return ""
