"""Training steps in many styles, each with the one check that it should fail, or None."""

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib import faults, steps

LATENT, SHAPE, WEIGHT = 6, (4, 5, 3), 10.0


def axes(x):
    return list(range(1, x.shape.rank))


def per_example(x):
    return [tf.shape(x)[0]] + [1] * (x.shape.rank - 1)


def replicas():
    return tf.distribute.get_replica_context().num_replicas_in_sync


def norms(g):
    return tf.sqrt(tf.reduce_sum(g**2, axes(g)) + 1e-12)


def share(values, size):
    return tf.reduce_sum(values) / size


def mean(values, _):
    return tf.reduce_mean(values)


def input_gradient(critic, points, output=lambda scores: scores):
    with tf.GradientTape() as tape:
        tape.watch(points)
        scores = output(critic(points, training=True))
    return tape.gradient(scores, points)


def weight_gradient(critic, points):
    with tf.GradientTape() as tape:
        score = tf.reduce_mean(critic(points))
    return tf.concat(tape.gradient(score, critic.trainable_weights), 0)[None]


def apply(optimizer, gradients, weights):
    optimizer.apply_gradients(zip(gradients, weights, strict=True))


def plain(
    *,
    reduce=share,
    reduce_penalty=None,
    reduce_generator=None,
    noise=lambda shape: tf.random.normal(shape),
    mix=lambda x: tf.random.uniform(per_example(x)),
    between=lambda real, fake, t: t * real + (1 - t) * fake,
    gradient=input_gradient,
    norm=norms,
    price=lambda slopes: (slopes - 1) ** 2,
    gap=lambda real, fake: fake - real,
    generator_sign=-1,
    weight=WEIGHT,
    update=apply,
    update_generator=apply,
    critic_steps=1,
    wrap=lambda step: step,
):
    def make_step(generator, critic, generator_optimizer, critic_optimizer, size):
        def step(real):
            shape = [tf.shape(real)[0], LATENT]
            for _ in range(critic_steps):
                with tf.GradientTape() as tape:
                    fake = generator(noise(shape), training=True)
                    gaps = gap(critic(real)[:, 0], critic(fake)[:, 0])
                    prices = price(norm(gradient(critic, between(real, fake, mix(real)))))
                    loss = reduce(gaps, size) + weight * (reduce_penalty or reduce)(prices, size)
                weights = critic.trainable_weights
                update(critic_optimizer, tape.gradient(loss, weights), weights)
            with tf.GradientTape() as tape:
                scores = critic(generator(noise(shape)))[:, 0]
                generator_loss = (reduce_generator or reduce)(generator_sign * scores, size)
            weights = generator.trainable_weights
            update_generator(generator_optimizer, tape.gradient(generator_loss, weights), weights)
            return loss

        return wrap(step)

    return make_step


class PerExample(keras.losses.Loss):
    def call(self, _, values):
        return values


class Wgan(keras.Model):
    """One critic pass over real, fake and mixed rows; metrics; a dict for a result."""

    def __init__(self, generator, critic, optimizers, seeds=None):
        super().__init__()
        self.generator, self.critic, self.optimizers, self.seeds = (
            generator,
            critic,
            optimizers,
            seeds,
        )
        self.tracker = keras.metrics.Mean()

    def train_step(self, real):
        if isinstance(real, tuple):
            real = real[0]
        shape = (keras.ops.shape(real)[0], self.generator.input_shape[-1])

        def noise():
            return (
                keras.random.normal(shape, seed=self.seeds)
                if self.seeds
                else tf.random.normal(shape)
            )

        for _ in range(3):
            fake = self.generator(noise())
            batch = tf.concat(
                [real, fake, real + tf.random.uniform(per_example(real)) * (fake - real)], 0
            )
            with tf.GradientTape() as tape:
                scores = self.critic(batch)
                on_real, on_fake, _ = tf.split(scores[:, 0], 3)
                slopes = norms(tf.split(tf.gradients(scores, batch)[0], 3)[2])
                values = on_fake - on_real + WEIGHT * (slopes - 1) ** 2
                loss = PerExample()(values, values)
            self.optimizers[1].apply(
                tape.gradient(loss, self.critic.trainable_weights), self.critic.trainable_weights
            )
            self.tracker.update_state(loss * replicas())
        with tf.GradientTape() as tape:
            loss = -tf.nn.compute_average_loss(self.critic(self.generator(noise()))[:, 0])
        self.optimizers[0].apply(
            tape.gradient(loss, self.generator.trainable_weights), self.generator.trainable_weights
        )
        return {"critic_loss": self.tracker.result()}


def with_generator_object(*arguments, **options):
    rng = tf.random.Generator.from_seed(3)
    return plain(noise=rng.normal, mix=lambda x: rng.uniform(per_example(x)), **options)(*arguments)


def stateless(*, by_step, by_replica):
    def make_step(generator, critic, generator_optimizer, *rest):
        def noise(shape):
            replica = tf.cast(
                tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64
            )
            return tf.random.stateless_normal(
                shape, [by_step * calls.read_value(), by_replica * replica]
            )

        calls = tf.Variable(0, dtype=tf.int64)
        inner = plain(noise=noise)(generator, critic, generator_optimizer, *rest)
        return lambda real: (inner(real), calls.assign_add(1))[0]

    return make_step


def by_hand(reduce_gradients):
    def update(optimizer, gradients, weights):
        for weight, gradient in zip(weights, reduce_gradients(gradients), strict=True):
            weight.assign_sub(optimizer.learning_rate * gradient)

    return update


def summed(gradients):
    return tf.distribute.get_replica_context().all_reduce("SUM", gradients)


def half_detached(generator, critic, generator_optimizer, critic_optimizer, size):
    """The critic sees the points before the outer tape opens; only gradient() is inside it."""

    def step(real):
        fake = generator(tf.random.normal([len(real), LATENT]))
        points = fake + tf.random.uniform(per_example(real)) * (real - fake)
        with tf.GradientTape() as inner:
            inner.watch(points)
            scores = critic(points)
        with tf.GradientTape(persistent=True) as tape:
            penalties = (norms(inner.gradient(scores, points)) - 1) ** 2
            loss = share(critic(fake)[:, 0] - critic(real)[:, 0] + WEIGHT * penalties, size)
            generator_loss = -share(critic(generator(tf.random.normal([len(real), LATENT]))), size)
        for optimizer, model, value in (
            (critic_optimizer, critic, loss),
            (generator_optimizer, generator, generator_loss),
        ):
            apply(optimizer, tape.gradient(value, model.trainable_weights), model.trainable_weights)

    return step


def library(fault=None, constraint="two_sided"):
    """The library's own steps, with one of its faults or none."""
    parts = {"critic_step": steps.critic_step, "generator_step": steps.generator_step}
    parts |= faults.keywords(fault) if fault else {}

    def make_step(*arguments):
        gan = steps.GAN(*arguments, constraint, tf.Variable(WEIGHT), tf.Variable(0.01))

        def step(real):
            noise = tf.random.normal([2, len(real), LATENT])
            parts["critic_step"](gan, real, noise[0], tf.random.uniform([len(real)]))
            parts["generator_step"](gan, noise[1])

        return step

    return make_step


FAULTS = {
    "replica_mean": "loss_scale",
    "mean_divided_again": "loss_scale",
    "mean_penalty": "penalty",
    "detached_penalty": "penalty",
    "one_norm_for_the_batch": "penalty",
    "norm_over_channels": "penalty",
    "bare_square_root": "finite",
    "mix_per_pixel": "interpolation",
    "normal_mix": "interpolation",
    "local_update": "in_sync",
    "shared_noise": "noise",
    "clip_before_update": "penalty",
    "clip_kernels_only": "penalty",
}
uniform, RNG = tf.random.uniform, np.random.default_rng(0)

# name: (factory, words that the report must have)
RIGHT = {
    "plain": (plain(), "two-sided, effective λ = 10"),
    "library": (library(), "two-sided"),
    "mix_swapped": (plain(between=lambda real, fake, t: real + t * (fake - real)), ""),
    "both_signs_flipped": (plain(gap=lambda real, fake: real - fake, generator_sign=1), ""),
    "mean_over_n": (plain(reduce=lambda v, _: tf.reduce_mean(v) / replicas()), ""),
    "compute_average_loss": (
        plain(reduce=lambda v, size: tf.nn.compute_average_loss(v, global_batch_size=size)),
        "",
    ),
    "keras_model": (lambda g, c, go, co, _: Wgan(g, c, (go, co)).train_step, "3 critic update"),
    "generator_object": (with_generator_object, ""),
    "stateless": (stateless(by_step=1, by_replica=1), ""),
    "five_critic_steps": (plain(critic_steps=5), "5 critic update"),
    "tf_function": (plain(wrap=tf.function), ""),
    "one_sided": (plain(price=lambda s: tf.maximum(s - 1, 0.0) ** 2), "one-sided"),
    "zero_centred": (plain(price=tf.square), "zero-centred"),
    "zero_centred_on_real": (plain(price=tf.square, between=lambda real, *_: real), "themselves"),
    "drift_term": (plain(gap=lambda real, fake: fake - real + 1e-3 * real**2), ""),
    "summed_scores": (plain(gradient=lambda c, p: input_gradient(c, p, tf.reduce_sum)), ""),
    "all_reduce_by_hand": (
        plain(update=by_hand(summed), update_generator=by_hand(summed), critic_steps=2),
        "",
    ),
}

# name: (factory, the check that fails, words that it must have)
WRONG = {
    "mean": (plain(reduce=mean), "loss_scale", "critic: 4 times (N)"),
    "mean_over_b": (plain(reduce=lambda v, size: tf.reduce_mean(v) / size), "loss_scale", "(1/b)"),
    "divided_twice": (
        plain(reduce=lambda v, _: PerExample()(v, v) / replicas()),
        "loss_scale",
        "(1/N)",
    ),
    "broadcast": (
        plain(reduce=lambda v, size: share(v[:, None] + 0 * v, size)),
        "loss_scale",
        "(b)",
    ),
    "plain_sum": (plain(reduce=lambda v, _: tf.reduce_sum(v)), "loss_scale", "(B)"),
    "generator_mean": (plain(reduce_generator=mean), "loss_scale", "critic: 1 times; generator: 4"),
    "gap_mean": (
        plain(reduce=mean, reduce_penalty=share, reduce_generator=share),
        "loss_scale",
        "(N)",
    ),
    "summed_twice": (
        plain(update=lambda o, g, w: apply(o, summed(g), w)),
        "loss_scale",
        "critic: 4",
    ),
    "no_fake_term": (
        plain(gap=lambda real, fake: tf.stop_gradient(fake) - real),
        "loss_scale",
        "fake term: 0",
    ),
    "mean_penalty": (plain(reduce_penalty=mean), "penalty", "λ = 40, which is N times"),
    "other_weight": (plain(weight=5), "penalty", "λ = 5"),
    "subtracted": (plain(weight=-WEIGHT), "penalty", "λ = -10"),
    "missing": (plain(gradient=lambda c, p: tf.ones_like(p)), "penalty", "missing"),
    "detached": (plain(norm=lambda g: tf.stop_gradient(norms(g))), "penalty", "detached"),
    "by_the_weights": (
        plain(gradient=weight_gradient, reduce_penalty=lambda v, _: v[0] / replicas()),
        "penalty",
        "by the critic's weights",
    ),
    "half_detached": (half_detached, "penalty", "detached"),
    "axis_1": (
        plain(norm=lambda g: tf.reduce_mean(tf.sqrt(tf.reduce_sum(g**2, 1) + 1e-12), [1, 2])),
        "penalty",
        "wrong axes",
    ),
    "no_channel_axis": (
        plain(norm=lambda g: tf.sqrt(tf.reduce_sum(g**2, [1, 2]) + 1e-12)),
        "penalty",
        "wrong axes",
    ),
    "whole_shard": (
        plain(norm=lambda g: tf.sqrt(tf.reduce_sum(g**2) + 1e-12)),
        "penalty",
        "whole shard",
    ),
    "mean_square": (
        plain(norm=lambda g: tf.sqrt(tf.reduce_mean(g**2, axes(g)) + 1e-12)),
        "penalty",
        "averaged",
    ),
    "no_root": (plain(norm=lambda g: tf.reduce_sum(g**2, axes(g))), "penalty", "square of"),
    "on_sigmoid": (
        plain(gradient=lambda c, p: input_gradient(c, p, tf.sigmoid)),
        "penalty",
        "another output",
    ),
    "on_mean_score": (
        plain(gradient=lambda c, p: input_gradient(c, p, tf.reduce_mean)),
        "penalty",
        "mean score",
    ),
    "generator_sign": (plain(generator_sign=1), "sign", "generator lowers"),
    "critic_sign": (plain(gap=lambda real, fake: real - fake), "sign", "lowers real"),
    "same_sign": (
        plain(gap=lambda real, fake: real + fake),
        "sign",
        "lowers real scores and lowers",
    ),
    "mix_per_pixel": (plain(mix=lambda x: uniform(tf.shape(x))), "interpolation", "pixels"),
    "mix_per_channel": (plain(mix=lambda x: uniform([len(x), 1, 1, 3])), "interpolation", "pixels"),
    "mix_per_batch": (plain(mix=lambda x: uniform([])), "interpolation", "whole batch"),
    "midpoint": (plain(mix=lambda x: 0.5), "interpolation", "whole batch"),
    "normal_mix": (
        plain(mix=lambda x: tf.random.normal(per_example(x))),
        "interpolation",
        "off the segment",
    ),
    "half_range": (
        plain(mix=lambda x: uniform(per_example(x), 0, 0.5)),
        "interpolation",
        "not uniform",
    ),
    "coin_mix": (plain(mix=lambda x: tf.round(uniform(per_example(x)))), "interpolation", "0 or 1"),
    "wrong_way": (
        plain(between=lambda real, fake, t: real + t * (real - fake)),
        "interpolation",
        "off the segment",
    ),
    "no_complement": (
        plain(between=lambda real, fake, t: t * real + t * fake),
        "interpolation",
        "off the segment",
    ),
    "at_real_only": (plain(between=lambda real, *_: real), "interpolation", "never sees"),
    "bare_root": (plain(norm=lambda g: tf.sqrt(tf.reduce_sum(g**2, axes(g)))), "finite", "flat"),
    "op_seed": (
        plain(noise=lambda shape: tf.random.normal(shape, seed=1)),
        "noise",
        "noise across replicas",
    ),
    "mix_seed": (
        plain(mix=lambda x: uniform(per_example(x), seed=1)),
        "noise",
        "mix across replicas",
    ),
    "seed_generator": (
        lambda g, c, go, co, _: Wgan(g, c, (go, co), keras.random.SeedGenerator(1)).train_step,
        "noise",
        "across replicas",
    ),
    "no_step_in_key": (stateless(by_step=0, by_replica=1), "noise", "noise across steps"),
    "numpy_noise": (
        plain(noise=lambda _: np.float32(RNG.normal(size=(30, LATENT)))),
        "noise",
        "across steps",
    ),
    "local_critic": (plain(update=by_hand(list)), "in_sync", "kernel"),
    "local_generator": (plain(update_generator=by_hand(list)), "in_sync", "bias"),
    "calls_python": (
        plain(
            mix=lambda x: tf.reshape(
                tf.numpy_function(np.abs, [uniform([30])], tf.float32), [30, 1, 1, 1]
            )
        ),
        "tpu_trace",
        "PyFunc",
    ),
    "prints": (
        plain(price=lambda s: (tf.print(s[0], output_stream="file:///dev/null"), (s - 1) ** 2)[1]),
        "tpu_trace",
        "on the host",
    ),
    "generator_object_then_python": (
        lambda *arguments: with_generator_object(
            *arguments,
            price=lambda s: (s - tf.reshape(tf.numpy_function(np.abs, [1.0], tf.float32), [])) ** 2,
        ),
        "tpu_trace",
        "PyFunc",
    ),
    "square_of_the_mean": (
        plain(price=lambda s: tf.reduce_mean(s - 1) ** 2 + 0 * s),
        "penalty",
        "pooled",
    ),
    "norm_of_the_mean": (
        plain(norm=lambda g: norms(tf.reduce_mean(g, 0, keepdims=True) + 0 * g)),
        "penalty",
        "pooled",
    ),
    "root_of_the_mean_square": (
        plain(norm=lambda g: tf.sqrt(tf.reduce_mean(norms(g) ** 2)) + 0 * norms(g)),
        "penalty",
        "pooled",
    ),
    "reads_a_value": (plain(price=lambda s: (s.numpy() - 1) ** 2), "runs", "numpy"),
    "unwatched": (plain(gradient=lambda c, p: None), "runs", "None"),
    "global_sized_noise": (plain(noise=lambda _: tf.random.normal([120, LATENT])), "runs", "shard"),
    "other_latent_dim": (
        plain(noise=lambda shape: tf.random.normal([shape[0], 9])),
        "runs",
        "latent_dim=6, but the step's noise has length 9",
    ),
    "updates_nothing": (lambda *_: lambda real: tf.reduce_mean(real), "runs", "updates nothing"),
    "no_generator_update": (
        plain(update_generator=lambda *_: None),
        "runs",
        "never updates the generator",
    ),
    "own_optimizer": (
        lambda g, c, _, __, size: plain()(g, c, built(g), built(c), size),
        "runs",
        "ignores the optimizer",
    ),
    "returns_no_step": (lambda *_: None, "runs", "step(real)"),
    "left_frozen": (
        lambda g, c, *rest: setattr(c, "trainable", False) or plain()(g, c, *rest),
        "runs",
        "trainable = False",
    ),
}


def built(model):
    optimizer = keras.optimizers.Adam(1e-4)
    optimizer.build(model.trainable_variables)
    return optimizer
