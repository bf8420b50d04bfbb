# ---
# jupyter:
#   accelerator: TPU
#   colab:
#     gpuType: V5E1
#     runtime_attributes:
#       runtime_version: '2026.07'
#   jupytext:
#     cell_metadata_filter: tags,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: accelerator,colab,kernelspec,jupytext,-jupytext.text_representation.jupytext_version
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 06 · Is my own step right?
#
# So far you have checked our code. This lesson is about yours. After it you can hand a WGAN-GP training
# step to an audit, learn in seconds whether it will be right on several replicas, mend what it finds, and
# keep the audit as a test.
#
# Allow 25 minutes; the cells compute for two or three. The audit runs on CPU replicas wherever you are, and
# the saved outputs come from a CPU.

# %% tags=["setup"]
import importlib.util
import subprocess
import sys
import tempfile

LIBRARY = ""  # where pip can fetch tutorial_lib, if it is not installed
if not importlib.util.find_spec("tutorial_lib"):
    if not LIBRARY:
        raise ModuleNotFoundError(
            "tutorial_lib is missing. In the project's folder, `make lessons` opens the lessons "
            "locally, `make colab` writes notebooks to upload, and `make colab REPO=owner/name` "
            "makes them fetch the library from GitHub."
        )
    folder = tempfile.mkdtemp()
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder]
    subprocess.run([*pip, LIBRARY], check=True)
    sys.path.insert(0, folder)

from tutorial_lib import bootstrap

bootstrap.setup(require_tpu=False)  # True: stop with an error if no TPU works
with bootstrap.quiet():
    import tensorflow as tf

# %%
import functools

import keras
import numpy as np

from tutorial_lib import data, exercises, faults, losses, plots, quality, source, widgets
from tutorial_lib.audit import audit_step
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.validation import validate

digits = data.load("digits")
SHAPE, LATENT_DIM, B = (8, 8, 1), 12, 64

# %% [markdown]
# ## A step that trains happily
#
# Here is a WGAN-GP in the usual Keras style, written for one device. It has three mistakes. Read it
# before you go on.


# %%
class WGAN(keras.Model):
    def __init__(self, generator, critic, generator_optimizer, critic_optimizer, global_batch_size):
        super().__init__()
        self.generator, self.generator_optimizer = generator, generator_optimizer
        self.critic, self.critic_optimizer = critic, critic_optimizer
        self.global_batch_size = global_batch_size
        self.seeds = keras.random.SeedGenerator(42)

    def noise(self, count):
        return keras.random.normal((count, LATENT_DIM), seed=self.seeds)

    def norms(self, gradients):
        return tf.sqrt(tf.reduce_sum(gradients**2, axis=1) + 1e-12)

    def average(self, values):
        return tf.reduce_mean(values)

    def train_step(self, real):
        count = tf.shape(real)[0]
        fake = self.generator(self.noise(count), training=True)
        points = fake + tf.random.uniform((count, 1, 1, 1)) * (real - fake)
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(points)
                scores = self.critic(points, training=True)
            penalty = self.average((self.norms(inner.gradient(scores, points)) - 1) ** 2)
            critic_loss = self.average(self.critic(fake) - self.critic(real)) + 1.0 * penalty
        weights = self.critic.trainable_weights
        self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)

        with tf.GradientTape() as tape:
            generator_loss = -self.average(self.critic(self.generator(self.noise(count))))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(generator_loss, weights), weights)
        return {"critic_loss": critic_loss}


# %% [markdown]
# We train it on the 8 × 8 digits, on one replica, with a small loop of our own.


# %%
def mlp(inputs, outputs, last=None):
    hidden = [keras.layers.Dense(128, "relu") for _ in range(2)]
    end = [keras.layers.Dense(int(np.prod(outputs)), last), keras.layers.Reshape(outputs)]
    return keras.Sequential([keras.Input(inputs), keras.layers.Flatten(), *hidden, *end])


def train(model_class, replicas, steps):
    strategy = cpu_strategy(replicas)
    with strategy.scope():
        networks = mlp((LATENT_DIM,), SHAPE, "tanh"), mlp(SHAPE, (1,))
        optimizers = [keras.optimizers.Adam(1e-3, 0.0, 0.9) for _ in networks]
        for optimizer, network in zip(optimizers, networks, strict=True):
            optimizer.build(network.trainable_weights)
        model = model_class(*networks, *optimizers, B)
    dataset = (
        tf.data.Dataset.from_tensor_slices(digits)
        .shuffle(len(digits))
        .repeat()
        .batch(B, drop_remainder=True)
    )

    @tf.function
    def run(batches):
        for _ in tf.range(steps):
            strategy.run(model.train_step, (next(batches),))

    run(iter(strategy.experimental_distribute_dataset(dataset)))
    return model


noise = np.random.default_rng(0).normal(size=(500, LATENT_DIM))
fake = train(WGAN, replicas=1, steps=4000).generator(noise).numpy()
fig, (left, right) = plots.figure(
    "On one replica, the faulty step still learns digit-like shapes", 2
)
for axes, title, images in ((left, "real", digits), (right, "fake", fake)):
    plots.samples(axes, digits, images)
    axes.set_title(title)
widgets.show(fig)
assert quality.wasserstein(fake, digits[:500]) < 0.7 * quality.wasserstein(0 * fake, digits[:500])

# %% [markdown]
# **Predict.** Which three lines are wrong? Which of the three would a comparison of one replica with
# eight miss?
#
# <details><summary>Answer</summary>
#
# `average` divides by the shard, not the global batch. `norms` sums over one axis of an image, not all
# three. `noise` uses a seed that is *mirrored*: every replica holds an equal copy, and so draws the same numbers.
#
# The comparison would miss `norms`, which is equally wrong on any number of replicas. The other two do
# no harm until there is a second replica.
#
# </details>
#
# ## Ask the audit
#
# `audit_step` takes a function that builds your step from two networks, two optimizers and the global
# batch size. It does not read your code. It picks its own batch size, passes in simple networks of its own,
# the *probes*, runs the step, and compares what happens with arithmetic.
#
# Its critic is linear, $f(x) = w \cdot x$, because then the right gradient is known whatever the mix:
#
# $$\nabla_w L = (\text{mean fake} - \text{mean real}) + 2\lambda\,\big(\lVert w\rVert - 1\big)\frac{w}{\lVert w\rVert}$$
#
# Make the fakes equal the real data and only the penalty is left. With $\lVert w\rVert = 2$ and
# $\lambda = 1$, the gradient must have length 2. If it has length 8 on four replicas, something counts four times.


# %%
def audit(model_class, replicas=4):
    def make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size):
        return model_class(
            generator, critic, generator_optimizer, critic_optimizer, global_batch_size
        ).train_step

    return audit_step(
        make_step, data_shape=SHAPE, latent_dim=LATENT_DIM, gp_weight=1.0, replicas=replicas
    )


report = audit(WGAN)
assert report.failed == ["loss_scale", "penalty", "noise"]
report

# %% [markdown]
# ## Mend them one at a time
#
# You met all three in lessons 01 to 03. Here are the library's lines for the scale and the norm:

# %%
source.show(losses.global_mean, losses.example_norms)


# %%
class ScaleMended(WGAN):
    def average(self, values):
        return tf.reduce_sum(values) / self.global_batch_size


class NormMended(ScaleMended):
    def norms(self, gradients):
        return losses.example_norms(gradients)


class AllMended(NormMended):
    def noise(self, count):
        return tf.random.normal((count, LATENT_DIM))


for model_class, still_failing in (
    (ScaleMended, ["penalty", "noise"]),
    (NormMended, ["noise"]),
    (AllMended, []),
):
    failed = audit(model_class).failed
    print(f"{model_class.__name__:12} fails: {', '.join(failed) or 'nothing'}")
    assert failed == still_failing
assert WGAN.norms(None, tf.ones((1, *SHAPE))).shape == (1, 8, 1)

# %% [markdown]
# `ScaleMended` is worth a second look. With the wrong axis, `norms` returns eight numbers for each image,
# and a sum counts all of them where the mean did not, so the penalty grew eightfold. Mending one
# mistake changed the size of another, so audit again after every change.
#
# What did each mistake do to training? We train each version twice on four replicas, and measure the size
# of the critic's first gradient, its true slope after training, the different fakes in one batch, and the exact $W$.


# %%
def first_gradient(model_class):
    """How far one SGD step at rate 1 moves a weight whose true gradient is -1.

    The critic reads only the first pixel, so the penalty does not touch the last pixel's weight.
    That pixel is 1 in the real images and 0 in the fakes, so the gap should move its weight by 1.
    """
    strategy, one_pixel = cpu_strategy(4), np.eye(64, 1)
    with strategy.scope():
        score = keras.layers.Dense(1, use_bias=False)
        critic = keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), score])
        generator = keras.Sequential(
            [
                keras.Input((LATENT_DIM,)),
                keras.layers.Dense(64, kernel_initializer="zeros"),
                keras.layers.Reshape(SHAPE),
            ]
        )
        model = model_class(
            generator, critic, keras.optimizers.SGD(1.0), keras.optimizers.SGD(1.0), B
        )
    critic.set_weights([one_pixel])
    strategy.run(model.train_step, (tf.ones((B // 4, *SHAPE)),))
    return float(score.kernel.numpy()[-1, 0])


def measure(model):
    fake = model.generator(noise).numpy()
    mix = np.float32(np.linspace(0, 1, 500))
    slope = np.mean(
        losses.slopes_at(model.critic, losses.interpolate(tf.constant(digits[:500]), fake, mix))
    )
    batch = cpu_strategy(4).gather(cpu_strategy(4).run(model.noise, (B // 4,)), axis=0)
    return slope, len(np.unique(batch, axis=0)), quality.wasserstein(fake, digits[:500])


VERSIONS = [WGAN, ScaleMended, NormMended, AllMended]
sizes = [first_gradient(version) for version in VERSIONS]
slopes, different, distances = np.transpose(
    [[measure(train(v, 4, 1000)) for _ in range(2)] for v in VERSIONS], (2, 0, 1)
)

fig, row = plots.figure("Each mend puts one measurement right", 4, height=2.8, sharey=True)
charts = {
    "gradient / true gradient": np.c_[sizes],
    "the critic's true slope": slopes,
    f"different fakes in {B}": different,
    "exact W, and its floor": distances,
}
for axes, (label, values) in zip(row, charts.items(), strict=True):
    axes.barh(
        [v.__name__ for v in VERSIONS],
        values.mean(axis=1),
        color=[plots.WRONG[0]["color"]] * 3 + [plots.RIGHT["color"]],
    )
    axes.plot(values, range(4), "k.")
    axes.set_xlabel(label)
row[-1].axvline(quality.wasserstein_floor(digits, 500), **plots.REFERENCE)
row[0].invert_yaxis()
widgets.show(fig)
assert np.allclose(sizes, [4, 1, 1, 1], rtol=1e-3)
assert slopes[:2].mean() > 1.5 * slopes[2:].mean()
assert different.tolist() == [[16, 16]] * 3 + [[64, 64]]
assert distances[-1].mean() < 0.9 * distances[0].mean()

# %% [markdown]
# The mean made every gradient four times too large, which Adam hides. The wrong axis held each *column* of
# pixels to a slope of 1, so the true slope was much higher. The shared noise left 16
# different fakes in a batch of 64.
#
# The last chart shows the price: after the same number of steps, the mended version is closer to the
# data. Do not read much into the bars between. Each dot is one run.
# None of the faulty runs crashed or diverged, and that is how such mistakes
# survive: with nothing to compare against, a run that is worse than it should be looks like a run that works.
#
# ## Explore
#
# The panel puts one mistake into the mended step, and audits it.
#
# - Pick `mean` with one replica. Why does the audit pass it?
# - Which mistakes are found even on one replica?

# %%
MISTAKES = {
    "none": {},
    "mean": {"average": WGAN.average},
    "mean / B": {"average": lambda self, values: tf.reduce_mean(values) / self.global_batch_size},
    "norm over one axis": {"norms": WGAN.norms},
    "no epsilon": {"norms": lambda self, gradients: faults.bare_square_root(gradients)},
    "detached penalty": {
        "norms": lambda self, gradients: tf.stop_gradient(losses.example_norms(gradients))
    },
    "shared noise": {"noise": WGAN.noise},
}


@functools.cache
def report_for(mistake, replicas):
    return audit(type("OneMistake", (AllMended,), MISTAKES[mistake]), replicas)


def try_a_mistake(mistake="mean", replicas=4):
    yield report_for(mistake, replicas)


panel = widgets.Panel(try_a_mistake, buttons=["Audit"], mistake=MISTAKES, replicas=[1, 2, 4, 8])
panel

# %% [markdown]
# ## Your own step
#
# Replace the body of `make_step` with your own, and set the shapes and λ to yours. Use the networks and
# optimizers that it is given. The last two arguments are optional, and turn on the two checks that were
# "not checked" above: `critic` is your real critic, which is never changed, and `logged_loss` is how you
# reduce the step's result.


# %%
def make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size):
    return AllMended(
        generator, critic, generator_optimizer, critic_optimizer, global_batch_size
    ).train_step


def audit_mine():
    return audit_step(
        make_step,
        data_shape=SHAPE,
        latent_dim=LATENT_DIM,
        gp_weight=1.0,
        critic=mlp(SHAPE, (1,)),
        logged_loss=lambda strategy, results: strategy.reduce(
            "SUM", results["critic_loss"], axis=None
        ),
    )


audit_mine()

# %% [markdown]
# `report.ok` is `True` when no check failed, so the audit works as a test, and on failure pytest prints
# the report. TensorFlow can split the CPU into replicas only before it makes its first tensor, so call
# `cpu_strategy(8)` at the top of your `conftest.py`. Any count up to eight then works.


# %%
def test_my_step_is_right_on_four_replicas():
    report = audit_mine()
    assert report.ok, report


test_my_step_is_right_on_four_replicas()

# %% [markdown]
# ## Exercise
#
# Unseeded noise is right, but cannot be repeated. Write noise that can: standard normal, different for
# every step and every replica, and the same whenever you ask for that step and replica again. `step` and
# `replica` are integer tensors, as they would be on a TPU.


# %% tags=["exercise"]
def my_noise(step, replica, shape):
    raise NotImplementedError


passed = exercises.check("fresh_noise", my_noise)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_noise(step, replica, shape):
#     return tf.random.stateless_normal(shape, seed=[step, replica], alg="philox")
# ```
#
# Inside a step, `replica` is `tf.distribute.get_replica_context().replica_id_in_sync_group`. Naming the
# algorithm, Philox, stops TensorFlow from choosing a different one for each kind of device.
#
# </details>
#
# ## On a TPU
#
# The audit's `tpu_trace` check traces your step under the real `TPUStrategy`, given a description
# of a TPU in place of a real one. It cannot tell you that a TPU computes the right numbers. `validate` checks this library's
# numbers on whatever device you have, and its first lines say which that was. The saved table is from two
# CPU replicas; we have not run it on a TPU. Paste yours into any bug report.

# %%
validation = validate()
print(validation)
assert validation.ok

# %% [markdown]
# ## Checklist for production
#
# - The audit passes with your real critic and your logging, and runs in your CI.
# - `validate` passes on the machine you will pay for, with the versions you have pinned.
# - A few SGD steps of your real networks agree on one replica and on several, given the same examples,
#   noise and mixes. The audit's probes cannot see inside your networks' layers.
# - The global batch divides by the replica count, and the last batch of an epoch is dropped or masked.
# - The log has the gap, the slope and a measure that does not use the critic, and the run stops on NaN.
# - You have killed a short run and resumed it, before you start a long one.
#
# **Reference.** `docs/audit.md` in the project says what each check does, and what the audit cannot see.
#
# **Next:** [07 · Does it work on images?](07_images.ipynb)
