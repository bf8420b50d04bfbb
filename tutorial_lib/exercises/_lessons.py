"""The exercises that need one device. Inputs are uneven, so that nothing passes by symmetry."""

from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.exercises._case import Answer, Case, text


def _shard(answer: Answer) -> Iterator[Case]:
    batch = np.array([7.0, 1, 8, 2, 9, 3, 5, 4, 6, 0, 11, 13])
    for replica, replicas in ((1, 3), (0, 4), (3, 4), (0, 1)):
        shards = np.split(batch, replicas)
        yield Case(
            f"replica {replica} of {replicas} and the batch {text(batch)}",
            answer(batch, replica, replicas),
            shards[replica],
            {
                "a shard is a block of neighbouring rows.": batch[replica::replicas],
                "replicas are numbered from 0.": shards[replica - 1],
            },
        )


def _distance_on_a_line(answer: Answer) -> Iterator[Case]:
    for fake, real in (([4.0, 0, 9], [5.0, 7, 3]), ([1.0, -3, 2, 8], [10.5, 3, -1, 12])):
        moves, apart = np.sort(real) - np.sort(fake), np.abs(np.subtract.outer(real, fake))
        yield Case(
            f"fakes at {fake} and real points at {real}",
            answer(np.array(fake), np.array(real)),
            np.abs(moves).mean(),
            {
                "sort both piles before you pair them.": np.abs(np.subtract(real, fake)).mean(),
                "a move to the left costs as much as one to the right.": moves.mean(),
                "W is the mean length of a move, not the total.": np.abs(moves).sum(),
                "each real point takes exactly one fake.": apart.min(axis=0).mean(),
            },
        )


def _one_sided_penalty(answer: Answer) -> Iterator[Case]:
    # The critic a·‖x‖²/2 has gradient a·x, so its slope at x is a·‖x‖.
    points = np.random.default_rng(0).normal(size=(3, 2, 4, 2)).astype(np.float32)
    points *= np.array([0.05, 0.4, 0.9], np.float32).reshape(3, 1, 1, 1)
    slopes = 1.5 * np.linalg.norm(points.reshape(3, -1), axis=1)
    by_pixel, by_column = (1.5 * np.linalg.norm(points, axis=axis) for axis in (3, 1))
    steepness, excess = tf.Variable(1.5), np.maximum(slopes - 1, 0)

    def critic(x: tf.Tensor, training: bool = True) -> tf.Tensor:
        return steepness * tf.reduce_sum(x**2, [1, 2, 3])[:, None] / 2

    def penalties_and_gradient(x: np.ndarray) -> tuple[tf.Tensor, tf.Tensor | None]:
        with tf.GradientTape() as tape:
            values = answer(critic, tf.convert_to_tensor(x))
        return values, tape.gradient(values, steepness) if tf.is_tensor(values) else None

    values, gradient = penalties_and_gradient(points)
    axes = "take one norm for each example, over every axis but the first"
    yield Case(
        f"three images at which the critic's slopes are {text(slopes)}",
        values,
        excess**2,
        {
            "these are the excesses; the penalty is their square.": excess,
            "a slope below 1 costs nothing.": (slopes - 1) ** 2,
            "return one number for each example, not their mean.": np.mean(excess**2),
            "take the root, subtract 1, and square last.": np.maximum(slopes**2 - 1, 0),
            "take the root of the summed squares.": np.maximum(slopes**2 - 1, 0) ** 2,
            f"{axes}.": np.maximum(by_pixel - 1, 0) ** 2,
            f"{axes}, not just axis 1.": np.maximum(by_column - 1, 0) ** 2,
            f"{axes}, not one a pixel.": np.maximum(by_pixel.mean((1, 2)) - 1, 0) ** 2,
        },
    )
    yield Case(
        "the gradient of those penalties' sum with respect to the critic's weight",
        gradient,
        np.sum(2 * excess * slopes / 1.5),
        {"NumPy or stop_gradient hides the penalty from the outer tape.": None},
    )
    yield Case(
        "the same gradient where the critic is flat, compiled by XLA as on a TPU",
        tf.function(penalties_and_gradient, jit_compile=True)(0 * points)[1],
        0,
        {"the root's derivative is infinite at 0, so add 1e-12 under it.": np.nan},
    )


def _clipping(answer: Answer) -> Iterator[Case]:
    layer, optimizer = keras.layers.Dense(2), keras.optimizers.SGD(0.1)
    critic = keras.Sequential([keras.Input((1,)), layer])
    layer.set_weights([np.array([[0.25, -0.1]]), np.array([-0.9, 0.3])])
    optimizer.build(critic.trainable_variables)
    gradients = [tf.constant([[-1.0, 0.5]]), tf.constant([-2.0, 4.0])]
    tf.function(answer, autograph=False)(critic, optimizer, gradients, 0.2)
    yield Case(
        "kernel [0.25, -0.1], bias [-0.9, 0.3], gradients [-1, 0.5] and [-2, 4], SGD at "
        "0.1, clip 0.2",
        np.concatenate([weight.ravel() for weight in layer.get_weights()]),
        [0.2, -0.15, -0.2, -0.1],
        {
            "no weight was clipped: assign the clipped value back.": [0.35, -0.15, -0.7, -0.1],
            "clip after the update, not before it.": [0.3, -0.15, 0, -0.2],
            "clip the bias too.": [0.2, -0.15, -0.7, -0.1],
            "clip the weights, not the gradients.": [0.27, -0.12, -0.88, 0.28],
            "the gradients were never applied.": [0.2, -0.1, -0.2, 0.2],
        },
    )


def _critic_monitor(answer: Answer) -> Iterator[Case]:
    gaps, slopes = np.array([[3, 1, 8], [1.5, 2.5, 5]], np.float32)
    given, terms = answer(tf.constant(gaps), tf.constant(slopes), 12), [gaps, slopes, slopes**2]
    yield Case(
        f"gaps {gaps}, slopes {slopes} and a global batch of 12, [gap, slope, slope_square]",
        given and [given.get(name, np.nan) for name in ("gap", "slope", "slope_square")],
        [1, 0.75, 33.5 / 12],
        {
            "divide by the global batch size, not by the shard's.": [4, 3, 33.5 / 3],
            "square each slope before you sum: squares of shares do not add up.": [1, 0.75, 0.5625],
            "square each slope first, and then take the sum.": [1, 0.75, 6.75],
            "each share is one number, so sum over the shard.": np.divide(terms, 12),
        },
    )


def _copied_share(answer: Answer) -> Iterator[Case]:
    real = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 3, 0, 4]], float).reshape(3, 2, 2, 1)
    samples = [[0, 3, 0, 4], [0.5, 0, 0, 0], [0, 0.45, 0.6, 0], [0, 0.6, 0.6, 0], [4, 0, 0, 0]]
    yield Case(
        "five samples that lie 0, 0.5, 0.75, 0.85 and 3 from the nearest real one; the limit 0.8",
        answer(np.array(samples).reshape(5, 2, 2, 1), real, 0.8),
        0.6,
        {"return the share, not the count.": 3, "do not square; count each sample once.": 0.8},
    )


EXERCISES = {
    check.__name__[1:]: check
    for check in (
        _shard,
        _distance_on_a_line,
        _one_sided_penalty,
        _clipping,
        _critic_monitor,
        _copied_share,
    )
}
