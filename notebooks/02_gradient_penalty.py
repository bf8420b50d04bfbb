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
# # 02 · What does the gradient penalty really do?
#
# The penalty is five lines of code, and each can be wrong without raising an error. After this lesson
# you can write it, check it by hand and by finite differences, recognise the classic mistakes, and say
# what slope a trained critic should have.
#
# Allow 25 minutes; the cells compute for about one. [Lesson 00](00_what_runs_where.ipynb) defines the
# critic $f$, its slope and the gap. The saved outputs come from a CPU.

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
import keras
import numpy as np

from tutorial_lib import exercises, faults, losses, plots, source, steps, widgets
from tutorial_lib.config import Config
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

# %% [markdown]
# ## A slope that should be 1
#
# The penalty $\lambda\,(\text{slope} - 1)^2$ pulls the critic's slope towards 1. Let us check that, in
# a case with a known answer. The real data is a round cloud. The generator is held still, and makes the
# same cloud moved sideways, so the Wasserstein distance $W$ is exactly the length of the move. The `cosine`
# schedule lowers the learning rate smoothly over the run.

# %%
cloud = np.random.default_rng(0).normal(0, 0.3, size=(10_000, 2))
config = Config(
    learning_rate=0.003,
    schedule="cosine",
    generator_rate_factor=0,
    steps=40,
    critic_steps=25,
    log_every=2,
)


def moved_cloud():
    scale = keras.initializers.Identity(0.3)
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, kernel_initializer=scale)])


def train_critic(trainer, distance, gp_weight, seed=0):
    """Take 1,000 critic steps. Returns the final slope and gap."""
    trainer.reset(config.replace(gp_weight=gp_weight, seed=seed))
    trainer.generator.layers[0].bias.assign([distance, 0])
    history = trainer.run(progress=False)
    return history["slope_mean"][-4:].mean(), history["gap"][-4:].mean()


trainer = Trainer(cpu_strategy(1), config, cloud, generator=moved_cloud)
slope, gap = train_critic(trainer, distance=2, gp_weight=1)
print(f"W = 2, λ = 1: the slope is {slope:.2f} and the gap is {gap:.2f}")
assert np.isclose(slope, 2, rtol=0.05) and np.isclose(gap, 4, rtol=0.05)

# %% [markdown]
# The slope is 2, and the gap is twice the true distance.
#
# **Predict.** Is this a bug, too little training, or the right answer?
#
# <details><summary>Answer</summary>
#
# The right answer. A penalty is a price, not a wall, and here a steeper critic is worth its price. We
# will work out the exact slope once we have checked that there is no bug.
#
# </details>
#
# ## Build it, one piece at a time
#
# **1. Pick the points.** We cannot limit the slope everywhere, so we limit it where the fakes have to
# travel: on the segments from fake to real examples. Each pair gets one `mix`, uniform between 0 and 1.

# %%
source.show(losses.interpolate)

# %% [markdown]
# **2. Measure the slope there.** That takes a gradient with respect to the critic's *input*, which is
# the job of one `GradientTape`, the *inner* tape. **3. Take one norm for each example,** over every axis but the first.

# %%
source.show(losses.slopes_at, losses.example_norms)

# %% [markdown]
# **4. Put a price on it.** The WGAN-GP paper's penalty is two-sided. Two variants are also right: the one-sided
# penalty lets slopes below 1 go free, and the zero-centred one pulls the slope towards 0.
#
# **5. Differentiate the price** with respect to the critic's *weights*. That is a gradient of a
# gradient, so the inner tape's work has to happen inside a second, *outer* tape. `gan` holds the networks
# and the settings.

# %%
source.show(losses.penalties, steps._penalised)

# %% [markdown]
# ## Check it three ways
#
# **By hand.** A linear critic $f(x) = w \cdot x$ has slope $\lVert w \rVert$ everywhere. For $w = (3, 4)$
# the slope is 5 and the penalty is $(5 - 1)^2 = 16$. Its gradient is
#
# $$\nabla_w \big(\lVert w\rVert - 1\big)^2 = 2\,\big(\lVert w\rVert - 1\big)\,\frac{w}{\lVert w\rVert} = 8 \cdot (0.6,\ 0.8) = (4.8,\ 6.4).$$


# %%
def linear_critic(weights):
    """f(x) = the sum of weights * x, for examples with the shape of `weights`."""
    score = keras.layers.Dense(1, use_bias=False)
    critic = keras.Sequential([keras.Input(np.shape(weights)), keras.layers.Flatten(), score])
    score.kernel.assign(np.reshape(weights, (-1, 1)))
    return critic


def penalty_and_gradient(critic, points, global_batch_size, **pieces):
    with tf.GradientTape() as outer_tape:
        slopes = losses.slopes_at(critic, points, **pieces)
        penalty = losses.global_mean(losses.penalties(slopes), global_batch_size)
    return penalty, outer_tape.gradient(penalty, critic.trainable_variables[0].value)


points = tf.random.stateless_normal([16, 2], seed=[0, 0])
penalty, gradient = penalty_and_gradient(linear_critic([3.0, 4.0]), points, 16)
print(f"penalty {penalty:.1f}, gradient {np.ravel(gradient)}")
assert np.isclose(penalty, 16) and np.allclose(np.ravel(gradient), [4.8, 6.4])

# %% [markdown]
# **By finite differences.** For a real network, nudge one weight up and down and see how the penalty
# changes. This needs no second derivative from TensorFlow, so it checks the outer tape. Use a smooth
# activation: a ReLU's slope jumps when a nudge switches a unit on.
#
# **Across replicas.** Each example's penalty depends on that example alone, so the replicas' gradients
# must add up to the one-device gradient.


# %%
def smooth_critic():
    return keras.Sequential([
        keras.Input((2,)),
        keras.layers.Dense(4, "tanh", kernel_initializer=keras.initializers.RandomNormal(0, 1, seed=1)),
        keras.layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(0, 1, seed=2)),
    ])  # fmt: skip


critic = smooth_critic()
kernel, start, nudge = critic.weights[0], critic.weights[0].numpy(), 0.01
_, by_tape = penalty_and_gradient(critic, points, 16)
by_nudging = np.zeros_like(start)
for index in np.ndindex(start.shape):
    for sign in (1, -1):
        nudged = start.copy()
        nudged[index] += sign * nudge
        kernel.assign(nudged)
        by_nudging[index] += sign * penalty_and_gradient(critic, points, 16)[0] / (2 * nudge)


def relative_error(value, truth):
    return np.linalg.norm(value - truth) / np.linalg.norm(truth)


print(f"finite differences: off by {relative_error(by_nudging, by_tape):.0e}")
assert relative_error(by_nudging, by_tape) < 0.01


def summed_gradient(replicas, build):
    strategy = cpu_strategy(replicas)
    with strategy.scope():
        critic = build()
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: tf.split(points, replicas)[context.replica_id_in_sync_group]
    )
    _, gradients = strategy.run(lambda shard: penalty_and_gradient(critic, shard, 16), (shards,))
    return strategy.reduce("SUM", gradients, axis=None)


for replicas in (2, 4, 8):
    error = relative_error(summed_gradient(replicas, smooth_critic), by_tape)
    print(f"{replicas} replicas: off by {error:.0e}")
    assert error < 1e-5

# %% [markdown]
# ## Five classic mistakes
#
# Most of these are equally wrong on one replica and on eight, so comparing replica counts misses them.
#
# ### The norm runs over the wrong axes
#
# `axis=-1` is right for vectors. For images it measures each pixel's own gradient. Leaving `axis` out
# measures the whole shard at once, so the answer depends on the shard's size, and therefore on $N$.
# This critic reads 4 × 4 images, and its true slope is exactly 1.

# %%
source.diff(losses.example_norms, faults.norm_over_channels)
source.diff(losses.example_norms, faults.one_norm_for_the_batch)

# %%
image_critic = linear_critic(np.full((4, 4, 1), 0.25))
expected = {
    losses.example_norms: [1, 1],
    faults.norm_over_channels: [0.25, 0.25],
    faults.one_norm_for_the_batch: [8, 2],
}
for norms, slopes in expected.items():
    measured = [
        float(losses.slopes_at(image_critic, tf.ones((b, 4, 4, 1)), norms)[0]) for b in (64, 4)
    ]
    print(
        f"{norms.__name__:24} slope {measured[0]:4g} on a shard of 64, {measured[1]:4g} on a shard of 4"
    )
    assert np.allclose(measured, slopes)

# %% [markdown]
# ### No epsilon under the root
#
# Where the critic is flat, the square root's derivative is infinite, and infinity times zero is NaN.
# One example at which every ReLU is off is enough, and the all-reduce hands its NaN to every replica.

# %%
flat = linear_critic([0.0, 0.0])
_, safe = penalty_and_gradient(flat, points, 16)
_, unsafe = penalty_and_gradient(flat, points, 16, norms=faults.bare_square_root)
print("gradient with epsilon:", np.ravel(safe), " without:", np.ravel(unsafe))
assert np.isfinite(safe).all() and np.isnan(unsafe).all()

# %% [markdown]
# ### The mix has the wrong shape or distribution
#
# A mix for each pixel fills a box instead of a segment. A normal mix overshoots the ends. Either way the
# slope is limited in places other than the ones you meant. Here is one pair of examples, mixed 300 times.

# %%
real, fake = tf.tile([[1.0, 1.0]], [300, 1]), tf.zeros((300, 2))
mix = tf.random.stateless_uniform([300], seed=[0, 1])
fig, row = plots.figure(
    "Points stay on the segment only with one uniform mix per example",
    columns=3,
    sharex=True,
    sharey=True,
)
on_segment = []
for axes, interpolate, style in zip(
    row,
    [losses.interpolate, faults.mix_per_pixel, faults.normal_mix],
    [plots.RIGHT, *plots.WRONG],
    strict=False,
):
    x1, x2 = interpolate(real, fake, mix).numpy().T
    on_segment.append(np.mean((x1 == x2) & (x1 >= 0) & (x1 <= 1)))
    axes.scatter(x1, x2, s=6, color=style["color"])
    for name, place in (("fake", 0), ("real", 1)):
        axes.plot(place, place, "ko")
        axes.annotate(name, (place, place), (8, -12), textcoords="offset points")
    axes.set(
        title=interpolate.__name__, xlabel="$x_1$", xlim=(-1.5, 2), ylim=(-1.5, 2), aspect="equal"
    )
row[0].set_ylabel("$x_2$")
widgets.show(fig)
assert on_segment[0] == 1 and on_segment[1] < 0.05 and on_segment[2] < 0.5

# %% [markdown]
# ### The penalty is detached
#
# Compute the slopes before the outer tape opens, or pass them through NumPy, and the penalty becomes a
# constant. It still appears in the logged loss, but it no longer pushes on the weights. The slope
# below levels off only because the learning rate falls to almost nothing.

# %%
source.diff(losses.slopes_at, faults.detached_penalty)

# %%
detached = Trainer(
    cpu_strategy(1), config, cloud, generator=moved_cloud, **faults.keywords("detached_penalty")
)
fig, axes = plots.figure("With a detached penalty, nothing holds the slope down")
for seed in range(3):
    final = []
    for label, run, style in (
        ("right", trainer, plots.RIGHT),
        ("detached", detached, plots.WRONG[0]),
    ):
        final.append(train_critic(run, distance=2, gp_weight=10, seed=seed)[0])
        axes.plot(
            run.history["step"] * 25,
            run.history["slope_mean"],
            label=label if seed == 0 else None,
            **style,
        )
    assert final[0] < 1.2 and final[1] > 1000
axes.set(xlabel="critic step (three seeds each)", ylabel="mean slope", yscale="log")
axes.legend()
widgets.show(fig)

# %% [markdown]
# ### BatchNorm in the critic
#
# The inner tape returns each example's own gradient only if no score depends on another example.
# BatchNorm breaks that: change one example, and every score moves. It also takes its statistics from
# the shard, so the gradient changes with the number of replicas. LayerNorm has neither problem.


# %%
def critic_with(normalisation):
    hidden, score = smooth_critic().layers
    tanh = keras.layers.Activation("tanh")
    return keras.Sequential([keras.Input((2,)), hidden, normalisation(), tanh, score])


one_changed = tf.concat([points[:1] + 3, points[1:]], axis=0)
for normalisation, coupled in (
    (keras.layers.BatchNormalization, True),
    (keras.layers.LayerNormalization, False),
):
    critic = critic_with(normalisation)
    others_moved = np.abs(losses.scores(critic, one_changed) - losses.scores(critic, points))[
        1:
    ].max()
    on_four, on_one = (
        summed_gradient(n, lambda kind=normalisation: critic_with(kind)) for n in (4, 1)
    )
    assert np.linalg.norm(on_one) > 0.01  # a real gradient, and not rounding errors
    error = relative_error(on_four, on_one)
    print(
        f"{normalisation.__name__}: other scores move by {others_moved:.2f}; 4 replicas differ from 1 by {error:.0%}"
    )
    assert (
        (others_moved > 0.01 and error > 0.01)
        if coupled
        else (others_moved < 1e-5 and error < 1e-4)
    )

# %% [markdown]
# ## The slope of a trained critic
#
# The code is right, so why was the slope 2? Take the ideal critic, with slope 1 and gap $W$, and multiply
# it by $k$. Its gap becomes $kW$ and its slope $k$, so its loss is $\lambda (k-1)^2 - kW$. That is least at
#
# $$k = 1 + \frac{W}{2\lambda}.$$
#
# For $W = 2$ and $\lambda = 1$ this gives $k = 2$ and a gap of 4, as we measured. The formula is exact
# for a moved copy of a distribution, and an approximation otherwise. It does not hold for the zero-centred penalty.

# %%
fig, axes = plots.figure("A trained critic's slope follows 1 + W / 2λ")
weights = np.geomspace(0.4, 12)
for distance, marker, line in ((1, "o", ":"), (3, "s", "--")):
    axes.plot(
        weights,
        1 + distance / (2 * weights),
        line,
        color="#444444",
        label=f"formula, W = {distance}",
    )
    measured = []
    for gp_weight in (0.5, 2, 10):
        for seed in range(3):
            slope, gap = train_critic(trainer, distance, gp_weight, seed)
            assert np.isclose(slope, 1 + distance / (2 * gp_weight), rtol=0.05)
            assert np.isclose(gap / slope, distance, rtol=0.05)
            measured.append((gp_weight, slope))
    axes.plot(
        *np.transpose(measured),
        marker,
        color=plots.RIGHT["color"],
        label=f"three seeds, W = {distance}",
    )
axes.set(xlabel="λ", ylabel="mean slope", xscale="log")
axes.legend()
widgets.show(fig)

# %% [markdown]
# So a slope near $1 + W/(2\lambda)$ is no alarm; it falls towards 1 as the fakes get close. The gap overstates $W$, and
# gap / slope is the better estimate. And the slope reveals the $\lambda$ that is really in force, which
# is how you would catch the $N\lambda$ of [lesson 01](01_loss_aggregation.ipynb) in a running job.
#
# ## Explore
#
# - Lower λ to 0.1. The contours crowd together. Does their *direction*, which is what the generator follows, change?
# - Set λ to 10 and the distance to 0.5. How close is the gap to $W$ now?


# %%
def draw_critic(gp_weight=1, distance=2):
    slope, gap = train_critic(trainer, distance, gp_weight)
    formula = 1 + distance / (2 * gp_weight)
    fig, axes = plots.figure(
        f"Slope {slope:.2f} (formula {formula:.2f}); gap {gap:.2f} for W = {distance}", height=4.2
    )
    contours = plots.surface(axes, trainer.critic, limit=4.2, levels=np.arange(-70, 71))
    contours.set_clim(-8, 8)
    plots.samples(axes, cloud, trainer.sample(300), limit=4.2)
    axes.set_title("The critic's score: one band for each unit, green is high", fontsize=10)
    return fig


widgets.show(draw_critic())

# %%
panel = widgets.Panel(
    draw_critic, buttons=["Train"], gp_weight=[0.1, 0.3, 1, 3, 10], distance=[0.5, 1, 2, 3]
)
panel

# %% [markdown]
# ## Exercise
#
# Write the **one-sided** penalty from scratch: for each point, the square of the amount by which its slope
# exceeds 1. `points` has shape `[batch, height, width, channels]`, `critic(points)` has shape `[batch, 1]`,
# and your result should have shape `[batch]`. The check differentiates it too.


# %% tags=["exercise"]
def my_penalties(critic, points):
    raise NotImplementedError


passed = exercises.check("one_sided_penalty", my_penalties)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_penalties(critic, points):
#     with tf.GradientTape() as tape:
#         tape.watch(points)
#         scores = critic(points)
#     gradients = tape.gradient(scores, points)
#     slopes = tf.sqrt(tf.reduce_sum(gradients**2, axis=[1, 2, 3]) + 1e-12)
#     return tf.nn.relu(slopes - 1) ** 2
# ```
#
# </details>
#
# ## On a TPU
#
# *This is what we expect of a TPU. The saved output is from CPU replicas.*
#
# The penalty needs no communication between replicas: both tapes work on the local shard, and only the
# finished gradient is summed. It does need every layer of the critic to have a second derivative that the
# TPU's compiler supports. This cell repeats the opening experiment on your best device.

# %%
here = Trainer(best_strategy(), config, cloud, generator=moved_cloud)
slope, gap = train_critic(here, distance=2, gp_weight=1)
print(f"slope {slope:.2f}, gap {gap:.2f}")
assert np.isclose(slope, 2, rtol=0.1)

# %% [markdown]
# ## Checklist for your own code
#
# - One uniform mix for each example, of shape `[batch, 1, 1, 1]` for images.
# - The inner tape, and its `gradient` call, are inside the outer tape.
# - The norm runs over every axis but the first, with an epsilon under the root.
# - The penalties keep shape `[batch]` until they join the rest of the loss.
# - No BatchNorm in the critic.
# - A linear critic with weights (3, 4) gives a penalty of 16 and a gradient of (4.8, 6.4).
#
# **Reference.** Gulrajani and others, *Improved Training of Wasserstein GANs* (arXiv 1704.00028).
#
# **Next:** [03 · Why did this run fail?](03_instability.ipynb)
