"""Checks for the lessons' exercises. Inputs are uneven, so that nothing passes by symmetry."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

__all__ = ["check"]


class _Case(NamedTuple):
    what: str
    actual: Any
    expected: Any
    hint: str


_Answer = Callable[..., Any]


def check(name: str, answer: _Answer) -> bool:
    """Try `answer` on the exercise called `name`, print the verdict, and say if it passed."""
    if name not in _EXERCISES:
        raise ValueError(f"Unknown exercise {name!r}; use one of {', '.join(_EXERCISES)}.")
    try:
        for case in _EXERCISES[name](answer):
            if not _matches(case.actual, case.expected):
                print(f"Not yet. For {case.what}:")
                print(f"  expected {_text(case.expected)}\n  actual   {_text(case.actual)}")
                print(f"  Hint: {case.hint}")
                return False
    except NotImplementedError:
        print("Exercise not attempted. Fill in the function above and run the cell again.")
        return False
    except Exception as error:  # a slip in an exercise must not stop "Run all"
        print(f"Not yet. Your function raised {type(error).__name__}: {error}")
        return False
    print("Correct.")
    return True


def _matches(actual: Any, expected: Any) -> bool:
    if actual is None or np.shape(actual) != np.shape(expected):
        return False
    return bool(np.allclose(actual, expected, rtol=1e-4, atol=1e-5))


def _text(value: Any) -> str:
    return (
        "None"
        if value is None
        else np.array2string(np.asarray(value), precision=4).replace("\n", "")
    )


def _shard(answer: _Answer) -> Iterator[_Case]:
    batch = np.array([7.0, 1, 8, 2, 9, 3, 5, 4, 6, 0, 11, 13])
    for replica, replicas in ((1, 3), (0, 4), (3, 4), (0, 1)):
        yield _Case(
            f"replica {replica} of {replicas} and the batch {_text(batch)}",
            answer(batch, replica, replicas),
            np.split(batch, replicas)[replica],
            "a shard is len(batch) // replicas neighbouring rows, and replica 0 gets the first.",
        )


def _padded_share(answer: _Answer) -> Iterator[_Case]:
    for values, mask, share in (
        ([2, 5, 11], [1, 1, 1], 18 / 5),
        ([3, 7, 40], [1, 1, 0], 2),
        ([9, 6, 4], [0, 0, 0], 0),
    ):
        yield _Case(
            f"values {values}, mask {mask} and 5 real examples over all replicas",
            answer(tf.constant(values, tf.float32), tf.constant(mask, tf.float32), 5.0),
            share,
            "padding adds nothing to the sum, and every replica divides by the same number.",
        )


def _one_sided_penalty(answer: _Answer) -> Iterator[_Case]:
    # The critic a·‖x‖²/2 has gradient a·x, so its slope at x is a·‖x‖.
    points = np.random.default_rng(0).normal(size=(3, 2, 4, 2)).astype(np.float32)
    points *= np.array([0.05, 0.4, 0.9], np.float32).reshape(3, 1, 1, 1)
    lengths = np.linalg.norm(points.reshape(3, -1), axis=1)
    excess = np.maximum(1.5 * lengths - 1, 0)
    steepness = tf.Variable(1.5)

    def critic(x: tf.Tensor, training: bool = True) -> tf.Tensor:
        return steepness * tf.reduce_sum(x**2, [1, 2, 3])[:, None] / 2

    with tf.GradientTape() as tape:
        values = answer(critic, tf.constant(points))
    yield _Case(
        f"three images at which the critic's slopes are {_text(1.5 * lengths)}",
        values,
        excess**2,
        "take one norm for each example, over every other axis, and ignore slopes below 1.",
    )
    yield _Case(
        "the gradient of the summed penalties with respect to the critic's weight",
        tape.gradient(values, steepness) if tf.is_tensor(values) else None,
        np.sum(2 * excess * lengths),
        "stay in TensorFlow: .numpy() or stop_gradient hides the penalty from the outer tape.",
    )


def _weight_in_force(answer: _Answer) -> Iterator[_Case]:
    for distance, weight in ((3.0, 0.5), (0.7, 10.0), (5.0, 0.2)):
        slope = 1 + distance / (2 * weight)
        yield _Case(
            f"a gap of {slope * distance:g} and a slope of {slope:g}",
            answer(slope * distance, slope),
            weight,
            "the gap is not W: it is slope * W. Find W first, then solve the slope's "
            "formula for λ.",
        )


def _clipping(answer: _Answer) -> Iterator[_Case]:
    layer = keras.layers.Dense(2)
    critic = keras.Sequential([keras.Input((1,)), layer])
    layer.set_weights([np.array([[0.25, -0.1]]), np.array([-0.9, 0.3])])
    gradients = [tf.constant([[-1.0, 0.5]]), tf.constant([-2.0, 4.0])]
    answer(critic, keras.optimizers.SGD(0.1), gradients, 0.2)
    yield _Case(
        "kernel [0.25, -0.1], bias [-0.9, 0.3], gradients [-1, 0.5] and [-2, 4], SGD at "
        "0.1, clip 0.2",
        np.concatenate([weight.ravel() for weight in layer.get_weights()]),
        [0.2, -0.15, -0.2, -0.1],
        "update first, then assign the clipped value back to every weight, the bias too.",
    )


def _stopping(answer: _Answer) -> Iterator[_Case]:
    for distances, patience, stop in (
        ([0.9, 0.5, 0.6, 0.4, 0.45, 0.41, 0.2], 2, 5),
        ([0.9, 0.3, 0.6, 0.5, 0.4, 0.35, 0.1], 3, 4),
        ([0.9, 0.7, 0.8, 0.5], 2, 3),
    ):
        yield _Case(
            f"distances {distances} and patience {patience}",
            answer(distances, patience),
            stop,
            "count checks since the best so far, not since the one before.",
        )


def _fresh_noise(answer: _Answer) -> Iterator[_Case]:
    def draw(step: int, replica: int) -> np.ndarray:
        return np.asarray(answer(tf.constant(step), tf.constant(replica), (50, 8)))

    draws = np.array([draw(step, replica) for step in range(12) for replica in range(8)])
    yield _Case("the noise's shape", draws.shape[1:], (50, 8), "use the shape that you are given.")
    yield _Case(
        "the mean and standard deviation, to one decimal",
        np.round([draws.mean(), draws.std()], 1),
        [0, 1],
        "draw from a standard normal distribution.",
    )
    yield _Case(
        "the number of different draws in 12 steps on 8 replicas",
        len(np.unique(draws, axis=0)),
        96,
        "step + replica is the same for (1, 0) and (0, 1). A stateless seed holds two numbers.",
    )
    yield _Case(
        "the largest change when step 0 on replica 0 is drawn again",
        np.abs(draw(0, 0) - draws[0]).max(),
        0,
        "use tf.random.stateless_normal, whose result depends on its seed alone.",
    )


def _pixels(answer: _Answer) -> Iterator[_Case]:
    samples = np.array([-1, -0.5, 0.004, 0.999, 1, 1.02, -1.3], np.float32).reshape(1, 1, 7, 1)
    pixels = np.asarray(answer(samples.copy()))
    yield _Case(
        f"samples {_text(samples.ravel())}",
        pixels.ravel(),
        [0, 64, 128, 255, 255, 255, 0],
        "scale to 0..255, round, and clip before the cast: uint8 wraps 258 round to 2.",
    )
    yield _Case("bytes in each pixel", pixels.itemsize, 1, "end with .astype(np.uint8).")


_EXERCISES = {
    "pixels": _pixels,
    "weight_in_force": _weight_in_force,
    "clipping": _clipping,
    "stopping": _stopping,
    "fresh_noise": _fresh_noise,
    "shard": _shard,
    "padded_share": _padded_share,
    "one_sided_penalty": _one_sided_penalty,
}
