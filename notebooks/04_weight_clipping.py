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
# # 04 · Clip the weights, or penalise the slope?
#
# The first WGAN limited its critic's slope in the simplest way there is: after every update, it clipped
# each weight to $[-c, c]$. After this lesson you can do that correctly under a strategy, show what it
# does to a critic, and judge the claim that the gradient penalty "suits TPUs better".
#
# Allow 25 minutes; the cells compute for two or three. The saved outputs come from a CPU.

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
import itertools
import time

import keras
import numpy as np

from tutorial_lib import data, exercises, faults, plots, quality, source, steps, widgets
from tutorial_lib.config import Config
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

STYLES = {"clipping": plots.WRONG[0], "penalty": plots.RIGHT}

# %% [markdown]
# ## What a clipped critic sees
#
# This is a smaller version of Figure 1a of Gulrajani and others, on their three data sets: the ring, a
# grid of 25 clusters, and a spiral called the Swiss roll. The generator is held still, and makes the real
# data plus unit Gaussian noise. A good critic should score the data's own clusters and curves above the
# blur around them. Green is a high score.
#
# Our critics have 64 units a layer where the paper's have 512, and higher rates to match a shorter run.
# At that size even a penalised critic sees the grid as a blob, so there both methods get twice the width
# and batch, and a longer run.
#
# To put a number on each picture, we nudge real points by about 0.2, and count how often the score drops.
# A critic that has no peak or ridge on the data gets about half.

# %%
still = Config(
    global_batch_size=128,
    generator_rate_factor=0,
    schedule="cosine",
    steps=60,
    critic_steps=40,
    log_every=100,
)
METHODS = {
    "clipping": {
        "constraint": "clip",
        "clip_value": 0.01,
        "optimizer": "rmsprop",
        "learning_rate": 5e-4,
    },
    "penalty": {"gp_weight": 0.1, "learning_rate": 0.01, "beta_1": 0.9, "beta_2": 0.99},
}
BUDGETS = {
    "8gaussians": {},
    "25gaussians": {"width": 128, "global_batch_size": 256, "steps": 100},
    "swissroll": {},
}


def critic_trainer(name):
    real = data.load(name)

    def blurred(noise):
        """The first number picks a real point, and the other two are added to it."""
        rows = tf.cast(tf.abs(noise[:, 0]) * 1e6, tf.int32) % len(real)
        return tf.gather(real, rows) + noise[:, 1:]

    def generator():
        # The Dense layer changes nothing. It is there because a generator needs some weights.
        return keras.Sequential(
            [
                keras.Input((3,)),
                keras.layers.Lambda(blurred),
                keras.layers.Dense(2, kernel_initializer="identity"),
            ]
        )

    return Trainer(cpu_strategy(1), still, real, generator=generator)


fig, grid = plots.figure(
    "Clipped critics see only a blob; penalised critics follow the data more closely",
    3,
    2,
    height=3,
    sharex=True,
    sharey=True,
)
leads = []
for seed, (column, (name, budget)) in enumerate(zip(grid.T, BUDGETS.items(), strict=True)):
    trainer, drops = critic_trainer(name), {}
    real = trainer.data[:4000]
    nudged = real + np.random.default_rng(0).normal(0, 0.15, real.shape)
    for axes, (method, settings) in zip(column, METHODS.items(), strict=True):
        trainer.reset(still.replace(seed=seed, **settings, **budget))
        trainer.run(progress=False)
        drops[method] = np.mean(trainer.critic(real) > trainer.critic(nudged))
        plots.surface(axes, trainer.critic, limit=2.5, levels=24)
        axes.scatter(*real[:500].T, s=1, color="black")
        axes.set_title(
            f"{name}, {method}\nscore drops on {drops[method]:.0%} of nudges", fontsize=10
        )
    leads.append(drops["penalty"] - drops["clipping"])
widgets.show(fig)
assert leads[0] > 0.25 and np.allclose(leads[1:], 0.1, atol=0.05), leads

# %% [markdown]
# On the ring the difference is plain. On the grid and the roll the penalty leads by only about ten
# points, and on the roll its ridge follows the inner turn alone.
#
# **Predict.** The clipped critics used $c = 0.01$. Would a much larger $c$ solve the problem?
#
# <details><summary>Answer</summary>
#
# It helps a shallow critic, as the race below shows. But $c$ is multiplied in once for each layer, so in
# a deep critic a small change in $c$ is a huge change in the gradient.
#
# </details>
#
# ## Clipping under a strategy
#
# Clipping needs no communication. The optimizer has already made the replicas' weights equal, and the
# same clip keeps them equal. Two details matter: clip *after* the update, and clip the biases too, as the
# original does.

# %%
source.show(steps.update_and_clip)
source.diff(steps.update_and_clip, faults.clip_before_update)

# %%
ring, CLIP = data.load("8gaussians"), METHODS["clipping"]
for fault in (None, "clip_before_update", "clip_kernels_only"):
    parts = faults.keywords(fault) if fault else {}
    trainer = Trainer(cpu_strategy(2), Config(**CLIP).replace(learning_rate=0.01), ring, **parts)
    drift = trainer.run(10, progress=False)["weight_drift"][0]
    largest = max(np.abs(w).max() for w in trainer.critic.get_weights())
    print(f"{fault or 'right':20} largest weight {largest:.3f}, drift between replicas {drift:g}")
    assert drift == 0 and (largest > 0.0101) == bool(fault)

# %% [markdown]
# ## Why depth makes it worse
#
# Training pushes clipped weights to $\pm c$. A gradient passing back through a layer of $n$ such units,
# half of them switched off, grows by a factor of at most about $cn/2$. Through several layers that is
#
# $$\Big(\frac{c\,n}{2}\Big)^\text{layers}.$$
#
# With $n = 64$, eleven such layers lie between the first and the last of twelve. So $c = 0.1$ allows
# $3.2^{11} \approx 4 \times 10^{5}$, and $c = 0.01$ no more than $0.32^{11} \approx 4 \times 10^{-6}$. Here is our
# version of the paper's Figure 1b, on the Swiss roll: the size of the score's gradient at each layer of a
# 12-layer critic, and where the weights end up.

# %%
roll = critic_trainer("swissroll")


def train_deep(depth, seed=0, **settings):
    """Returns the gradient's norm at each hidden layer, first to last, and all the weights."""
    roll.reset(still.replace(depth=depth, seed=seed, steps=10, **settings))
    roll.run(progress=False)
    with tf.GradientTape() as tape:
        activations = [tf.constant(roll.sample(256))]
        for layer in roll.critic.layers:
            activations.append(layer(activations[-1]))
    gradients = tape.gradient(activations[-1], activations[1:-1])
    norms = np.array([np.linalg.norm(np.float64(g), axis=1).mean() for g in gradients])
    return norms, np.concatenate([w.ravel() for w in roll.critic.get_weights()])


def draw_depth(clip_values, depth, gp_weight):
    fig, (left, middle, right) = plots.figure(
        "Under clipping, c sets how fast gradients grow or fade with depth", 3
    )
    layers = np.arange(1, depth + 1)
    for number, (clip_value, style) in enumerate(zip(clip_values, plots.WRONG, strict=False)):
        norms, weights = train_deep(
            depth, **CLIP | {"clip_value": clip_value, "learning_rate": clip_value / 20}
        )
        left.plot(layers, norms, marker=".", label=f"clip {clip_value:g}", **style)
        if number == 0:
            middle.hist(weights, 41, color=style["color"])
            middle.set(title=f"clip {clip_value:g}", xlabel="weight", ylabel="count")
    norms, weights = train_deep(depth, gp_weight=gp_weight, learning_rate=1e-3)
    left.plot(layers, norms, marker=".", label=f"penalty, λ = {gp_weight:g}", **plots.RIGHT)
    left.set(
        xlabel="layer (1 is next to the input)",
        ylabel="gradient norm",
        yscale="log",
        xticks=layers[1::2],
    )
    left.legend(fontsize="small")
    right.hist(weights, 41, color=plots.RIGHT["color"])
    right.set(title="penalty", xlabel="weight")
    right.sharey(middle)
    return fig


widgets.show(draw_depth([0.1, 0.01, 0.001], depth=12, gp_weight=0.1))

# %%
growth = {}
for c, seed in itertools.product((0.1, 0.01, 0.001), (0, 1)):
    norms, weights = train_deep(12, seed, **CLIP | {"clip_value": c, "learning_rate": c / 20})
    growth.setdefault(f"clip {c}", []).append(norms[0] / norms[-1])
    assert np.mean(np.abs(weights) > 0.95 * c) > 0.2  # an even spread would put 5% there
for seed in (0, 1):
    norms, _ = train_deep(12, seed, gp_weight=0.1, learning_rate=1e-3)
    growth.setdefault("penalty", []).append(norms[0] / norms[-1])
for name, factors in growth.items():
    print(
        f"{name:11} first layer's gradient / last layer's, two seeds: {factors[0]:.0e}, {factors[1]:.0e}"
    )
assert min(growth["clip 0.1"]) > 1e3 and max(growth["clip 0.01"] + growth["clip 0.001"]) < 1e-3
assert all(0.01 < factor < 100 for factor in growth["penalty"])

# %% [markdown]
# The shape is the paper's: clipped gradients explode or vanish, penalised ones hold, and clipped weights
# pile up at the two ends. $c = 0.1$ comes near its bound, and the smaller values fall far below theirs.
# Which clip value explodes depends on the width, so only the shape carries over.
#
# ## Explore
#
# - Find the clip value that keeps a 12-layer critic level. How far can you move it before it tilts?
# - Now move λ across its whole range. How much does the penalty's line care?


# %%
def explore(clip_value=0.1, depth=12, gp_weight=0.1):
    return draw_depth([clip_value], depth, gp_weight)


panel = widgets.Panel(
    explore,
    buttons=["Train"],
    clip_value=[0.001, 0.01, 0.03, 0.05, 0.07, 0.1, 0.3],
    depth=[2, 4, 8, 12],
    gp_weight=[0.01, 0.1, 1, 10],
)
panel

# %% [markdown]
# ## A fair race
#
# So far clipping has had the first WGAN's $c$, which is no fair test. Now both methods train a whole
# GAN on the ring, with the same three-layer networks, and both with Adam. Each tries six settings, briefly
# and on two seeds, and then runs its best on three new seeds. The judge is the exact $W$, as in lesson 03.
# The dotted line is the **floor**: what other real points score.
#
# Clipping tries lower rates than the penalty does, and six settings are a small search. Read the result
# as what a little tuning gives, and not as either method's best.

# %%
base = Config.for_data("8gaussians").replace(log_every=100)
racer = Trainer(cpu_strategy(1), base, ring)
tries = {
    "clipping": [
        {"constraint": "clip", "clip_value": c, "learning_rate": rate}
        for c in (0.01, 0.1, 1.0)
        for rate in (0.001, 0.004)
    ],
    "penalty": [
        {"gp_weight": weight, "learning_rate": rate}
        for weight in (0.1, 1.0, 10.0)
        for rate in (0.004, 0.016)
    ],
}


def race(settings, seed, laps, lap_steps):
    """[laps, (step, seconds, W)]. Measuring W is not timed."""
    racer.reset(base.replace(seed=seed, steps=laps * lap_steps, **settings))
    seconds, rows = 0, []
    for _ in range(laps):
        started = time.perf_counter()
        racer.run(lap_steps, progress=False)
        seconds += time.perf_counter() - started
        rows.append((racer.step, seconds, quality.wasserstein(racer.sample(1000), ring[:1000])))
    return np.array(rows)


best, trials = {}, {}
for method, candidates in tries.items():
    trials[method] = [
        np.mean([race(settings, seed, 1, 500)[-1, 2] for seed in (0, 1)]) for settings in candidates
    ]
    best[method] = candidates[np.argmin(trials[method])]
    for settings, distance in zip(candidates, trials[method], strict=True):
        print(f"W = {distance:4.2f}  {settings}{'  <- best' if settings is best[method] else ''}")
assert min(trials["clipping"][:2]) > 1.5 * min(trials["clipping"])  # the first two have c = 0.01

# %%
results = {}
fig, (by_step, by_time) = plots.figure("", 2, sharey=True)
for method, settings in best.items():
    results[method] = np.array([race(settings, seed, 5, 200) for seed in (2, 3, 4)])
    for number, run in enumerate(results[method]):
        by_step.plot(run[:, 0], run[:, 2], label=None if number else method, **STYLES[method])
        by_time.plot(run[:, 1], run[:, 2], **STYLES[method])
floor = quality.wasserstein_floor(ring, 1000)
for axes, label in ((by_step, "step"), (by_time, "seconds on this machine")):
    axes.axhline(floor, label="real against real", **plots.REFERENCE)
    axes.set(xlabel=label, ylim=(0, None))
by_step.set_ylabel("exact W")
fig.legend(*by_step.get_legend_handles_labels(), loc="outside lower center", ncols=3)
final = {method: runs[:, -1, 2] for method, runs in results.items()}
ranges = [f"{w.min():.2f} to {w.max():.2f} with {method}" for method, w in final.items()]
fig.suptitle("After tuning, W ends at " + " and ".join(ranges), fontweight="bold", fontsize=11)
widgets.show(fig)
assert final["penalty"].max() < 0.2 and np.median(final["clipping"]) < 0.3

# %% [markdown]
# The penalty comes close to the dotted line on every seed. Clipping does badly at $c = 0.01$, as Gulrajani and others
# found, but tuned it learns the ring too. On a small problem with a shallow critic it is a real rival. Its cost
# is the one you saw above: a good $c$ has to be found again for every width and depth, and in a deep
# critic there is little room for error.
#
# ## Does the penalty suit TPUs better?
#
# It is sometimes said that clipping goes wrong across replicas, and that the penalty is the method made
# for TPUs. That is two claims, and we can test both. First: does either depend on the number of replicas?


# %%
def movement(replicas, settings):
    trainer = Trainer(
        cpu_strategy(replicas),
        Config(**settings).replace(optimizer="sgd", learning_rate=0.01),
        ring,
    )
    before = trainer.critic.weights[2].numpy()
    trainer.run(3, progress=False)
    return trainer.critic.weights[2].numpy() - before


for method, settings in best.items():
    on_one, on_four = movement(1, settings), movement(4, settings)
    difference = np.linalg.norm(on_four - on_one) / np.linalg.norm(on_one)
    print(f"{method}: 4 replicas differ from 1 by {difference:.0e}")
    assert difference < 1e-3

# %% [markdown]
# Neither does. Second: what does a critic step cost? The penalty sends a third batch through the critic,
# goes back to the input, and then differentiates all of that. We count the floating-point operations
# (FLOPs) in the matrix products of one traced critic step.


# %%
def critic_step_flops(constraint):
    generator, critic = (keras.models.clone_model(m) for m in (racer.generator, racer.critic))
    gan = steps.GAN(
        generator,
        critic,
        generator_optimizer=None,
        critic_optimizer=keras.optimizers.SGD(),
        global_batch_size=128,
        constraint=constraint,
        gp_weight=0.1,
        clip_value=0.1,
    )

    def step():
        steps.critic_step(gan, tf.zeros((128, 2)), tf.zeros((128, base.latent_dim)), tf.zeros(128))

    total = 0
    for op in tf.function(step).get_concrete_function().graph.get_operations():
        if op.type == "MatMul":  # [m, k] by [k, n]: a multiply and an add for each of m·k·n terms
            m, n = op.outputs[0].shape
            k = op.inputs[0].shape.num_elements() // m
            total += 2 * m * k * n
    return total


flops = critic_step_flops("two_sided") / critic_step_flops("clip")
seconds = np.median(results["penalty"][:, -1, 1]) / np.median(results["clipping"][:, -1, 1])
print(
    f"penalty / clipping: {flops:.2f} times the FLOPs of a critic step, {seconds:.2f} times the race's time"
)
assert 1.5 < flops < 2.1

# %% [markdown]
# Networks this small spend their time starting operations, not computing, so the clock shows less of a
# difference than the count. The TPU's compiler, which we ran on a CPU, gives a slightly lower ratio. Compiled for a v5e, the kind
# of TPU that these notebooks ask for, the same critic step takes 27.7 million FLOPs with the penalty and
# 15.7 million with clipping, a ratio of 1.77. Both need a single all-reduce. (`make tpu-compile` prints
# these. We have not run or timed either on a TPU.)
#
# So the belief is wrong as stated. A critic step with the penalty needs nearly twice the arithmetic. Choose it
# for the critic it gives you, and because its gradients do not explode or vanish with depth.
#
# ## Exercise
#
# Write one clipped update: apply `gradients` to the critic with `optimizer`, and leave every weight
# within `±clip_value`.


# %% tags=["exercise"]
def my_update(critic, optimizer, gradients, clip_value):
    raise NotImplementedError


passed = exercises.check("clipping", my_update)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_update(critic, optimizer, gradients, clip_value):
#     optimizer.apply(gradients, critic.trainable_variables)
#     for weight in critic.trainable_variables:
#         weight.assign(tf.clip_by_value(weight, -clip_value, clip_value))
# ```
#
# </details>
#
# ## On a TPU
#
# *This is what we expect of a TPU. The saved output is from CPU replicas.*
#
# The clip is part of the compiled step, so it costs no trip to the host. Do not clip with `get_weights`
# and `set_weights` between steps, which would copy the whole critic out and back each time.

# %%
here = Trainer(best_strategy(), base.replace(steps=200, **best["clipping"]), ring)
history = here.run(progress=False)
largest = max(np.abs(w).max() for w in here.critic.get_weights())
print(
    f"largest weight {largest:.2f}; {history['clipped_share'][-1]:.0%} of the weights are at the clip"
)
assert largest <= here.config.clip_value + 1e-6 and history["weight_drift"].max() == 0

# %% [markdown]
# ## Checklist for your own code
#
# - Clip inside the step, after the update, on every critic weight.
# - Tune $c$ again whenever the critic's width or depth changes. 0.01 is not a constant of nature.
# - Log the share of weights at the clip. The critic's slope depends on $c$, so do not compare gaps between values of $c$.
# - Compare methods after tuning each, on several seeds, by a measure that does not use the critic.
#
# **References.** Arjovsky, Chintala and Bottou, *Wasserstein GAN* (arXiv 1701.07875). Gulrajani and
# others, *Improved Training of Wasserstein GANs* (arXiv 1704.00028).
#
# **Next:** [05 · Is it getting better, and what should I change?](05_monitoring_and_tuning.ipynb)
