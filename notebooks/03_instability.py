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
# # 03 · Why did this run fail?
#
# A WGAN-GP run can go wrong because of how it is distributed, because of the number format, or because
# two networks playing a game need not settle at all. After this lesson you can read a run's
# measurements, say which of the three it is, and choose the next experiment.
#
# Allow 30 minutes; the cells compute for about two. It builds on the slope formula of
# [lesson 02](02_gradient_penalty.ipynb). The saved outputs come from a CPU.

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

from tutorial_lib import (
    data,
    diagnostics,
    exercises,
    faults,
    plots,
    quality,
    source,
    steps,
    widgets,
)
from tutorial_lib.config import Config
from tutorial_lib.diagnostics import diagnose
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

ring = data.load("8gaussians")
config = Config.for_data("8gaussians").replace(steps=400, log_every=10)

# %% [markdown]
# ## A loss that only looks unstable
#
# We train on four replicas, and log one extra number: the critic's loss as replica 0 sees it, on its own
# shard. That is what you get if you print from inside the step, or read just the first replica's result.
# After 400 steps we all but stop the learning, and watch 150 single batches go by.


# %%
def also_log_replica_0(gan, real, noise, mix):
    shares = steps.critic_step(gan, real, noise, mix)
    context = tf.distribute.get_replica_context()
    own_mean = shares["critic_loss"] * context.num_replicas_in_sync
    return shares | {"replica_0": tf.where(context.replica_id_in_sync_group == 0, own_mean, 0.0)}


four = Trainer(cpu_strategy(4), config, ring, critic_step=also_log_replica_0)
healthy, healthy_samples = dict(four.run(progress=False)), four.sample(1000)
four.adjust(learning_rate=1e-9, critic_steps=1, log_every=1)
history = four.run(150, progress=False)
own, whole = history["replica_0"][-150:], history["critic_loss"][-150:]

fig, axes = plots.figure(
    f"With nothing changing, one replica's loss swings {own.std() / whole.std():.1f} times as widely"
)
axes.plot(own, label="replica 0's shard", linewidth=1, **plots.WRONG[0])
axes.plot(whole, label="the global batch", **plots.RIGHT)
axes.set(xlabel="batch", ylabel="critic loss")
axes.legend(ncols=2)
widgets.show(fig)
assert 1.5 < own.std() / whole.std() < 2.7 and abs(own.mean() - whole.mean()) < own.std() / 2

# %% [markdown]
# **Predict.** You move to eight replicas and keep the global batch. Does training get noisier?
#
# <details><summary>Answer</summary>
#
# No. The update uses the whole batch, as before. Only replica 0's view of it gets noisier.
#
# </details><br>
#
# If one example's loss has a standard deviation of $\sigma$, a mean of $n$ of them has $\sigma/\sqrt{n}$.
# A shard has $N$ times fewer examples than the batch, so
#
# $$\frac{\text{noise in one replica's loss}}{\text{noise in the global loss}} = \frac{\sigma/\sqrt{b}}{\sigma/\sqrt{B}} = \sqrt{N},$$
#
# which is 2 here, and 150 batches gave about that. One replica can also mislead outright: if your data is sorted by class, its shard is
# not a fair sample at all. Before you diagnose anything, make sure that you log the sum of the shares.
#
# ## What a healthy run looks like
#
# Here are the first 400 steps of that run. Every line is a column of `trainer.history`.

# %%
widgets.show(
    plots.dashboard(
        "A healthy run: the distance and the slope both fall",
        healthy,
        ring,
        healthy_samples,
    )
)
print(diagnose(healthy))
assert diagnose(healthy) == []
assert (
    healthy["gap"][-1] < healthy["gap"].max() / 2
    and 1 < healthy["slope_mean"][-1] < healthy["slope_mean"].max()
)

# %% [markdown]
# - **Distance.** After an early swing, the `gap` falls as the generator learns.
#   `distance_bound` is a noisy estimate of a lower bound on $W$, made without the critic. They should fall together.
# - **Slope.** It is well above 1, as $1 + W/(2\lambda)$ says it should be with $\lambda = 0.1$.
# - **Variety.** `diversity` counts how many regions of the data the samples reach, and `sample_spread`
#   is their standard deviation. Both are relative to the data's, so 1 is right.
# - **Gradient norms,** of the losses with respect to the weights, jump about. A steady climb, or a fall
#   to zero, means trouble.
# - **Replicas.** `weight_drift`, the largest difference between the replicas' weights, must be exactly 0.
#   `noise_spread`, the difference between their noise, must not be. (`noise_mean`, not drawn, must
#   change from step to step.)
# - **Clipping.** The first WGAN had no penalty, and clipped every critic weight to a small range instead
#   (lesson 04). Such a run also logs `clipped_share`, the share of weights at that limit.
#
# `diagnose` applies these readings for you, and says which it could not make. It sees only the
# measurements, never the settings.
#
# ## Troubles that come from distribution
#
# These have a signature: the result changes with the number of replicas. So take three SGD steps on one replica and on two,
# and compare. We try the mean penalty of lesson 01, the BatchNorm of lesson 02, and a new one, a
# hand-written update that skips the optimizer and so skips the all-reduce.

# %%
source.diff(steps.update, faults.local_update)


# %%
def three_steps(replicas, **parts):
    trainer = Trainer(
        cpu_strategy(replicas), Config(optimizer="sgd", learning_rate=0.01), ring, **parts
    )
    before = trainer.critic.weights[0].numpy()
    return trainer.run(3, progress=False), trainer.critic.weights[0].numpy() - before


suspects = {
    "the right step": {},
    "mean penalty": faults.keywords("mean_penalty"),
    "BatchNorm critic": {"critic": lambda: faults.batch_norm_critic((2,))},
    "local update": faults.keywords("local_update"),
}
for name, parts in suspects.items():
    (_, on_one), (history, on_two) = three_steps(1, **parts), three_steps(2, **parts)
    difference = np.linalg.norm(on_two - on_one) / np.linalg.norm(on_one)
    print(
        f"{name:18} 2 replicas differ from 1 by {difference:7.2%}; weight_drift {history['weight_drift'][0]:.0e}"
    )
    assert (difference > 1e-3) == bool(parts) and (history["weight_drift"][0] > 0) == (
        name == "local update"
    )

# %% [markdown]
# Only the local update shows in `weight_drift`. The other two keep the replicas in step, and
# quietly train something else. You find them by this comparison, or by the audit of lesson 06.
#
# The fourth trouble is **shared noise**. Give a random op a seed, and each replica's copy of the op
# draws the same numbers. The batch then holds $b$ different fakes instead of $B$. `diagnose` calls
# this `repeated_noise`.

# %%
source.show(faults.shared_noise)
history, _ = three_steps(2, **faults.keywords("shared_noise"))
print(diagnose(history)[0])
assert history["noise_spread"] == 0

# %% [markdown]
# ## Troubles that come from bfloat16
#
# TPUs multiply in bfloat16, which has float32's range but only 8 significant bits. The cells below
# *emulate* that on the CPU by rounding; they are not a TPU's results. Three things in WGAN-GP are small
# differences between larger numbers, and rounding wipes each of them out.


# %%
def bfloat16(x):
    return tf.cast(tf.cast(x, tf.bfloat16), tf.float32)


differences = {
    "gap between two scores": (300.4, 300.0),
    "slope less 1": (1.003, 1.0),
    "weight after an update": (0.5001, 0.5),
}
for name, (a, b) in differences.items():
    print(
        f"{name:24}{a:g} - {b:g} = {a - b:.4g}, but in bfloat16 it is {bfloat16(a) - bfloat16(b):g}"
    )
    assert bfloat16(a) == bfloat16(b)

# %% [markdown]
# So keep the weights, the critic's last layer, the norm and the loss in float32, and use bfloat16 only
# inside the hidden layers. The library's `Config(precision="mixed_bfloat16")` does that. With Keras's
# policy of the same name, you must give the last layer `dtype="float32"` yourself.
#
# With the hidden layers rounded, training goes about as well. The judge is the **exact $W$**: pair 1,000
# samples with 1,000 real points so that the mean distance within a pair is least, and take that mean.


# %%
class RoundingDense(keras.layers.Dense):
    """Rounds its inputs, kernel and outputs, and with them their gradients."""

    def call(self, x):
        return bfloat16(self.activation(bfloat16(x) @ bfloat16(self.kernel) + self.bias))


def trainer_of(layer):
    def network(inputs, outputs):
        hidden = [layer(64, "relu") for _ in range(3)]
        return keras.Sequential([keras.Input((inputs,)), *hidden, keras.layers.Dense(outputs)])

    generator, critic = lambda: network(config.latent_dim, 2), lambda: network(2, 1)
    return Trainer(cpu_strategy(1), config, ring, generator=generator, critic=critic)


distances = {}
for precision, layer in (("bfloat16", RoundingDense), ("float32", keras.layers.Dense)):
    one = trainer_of(layer)
    for seed in range(3):
        one.reset(config.replace(seed=seed))
        assert diagnose(one.run(progress=False)) == []
        distances.setdefault(precision, []).append(
            quality.wasserstein(one.sample(1000), ring[:1000])
        )
    print(
        f"{precision:9} W between samples and data, three seeds: {np.round(distances[precision], 2)}"
    )
assert np.mean(distances["bfloat16"]) < 1.5 * np.mean(distances["float32"])

# %% [markdown]
# ## Troubles that come from the game
#
# Some runs never settle though nothing is wrong with the code. The smallest example is the **Dirac-GAN**
# of Mescheder and others. The data is one point at 0. The generator is one point at $\theta$. The critic
# is a line, $f(x) = \psi x$, so its slope is $|\psi|$. The goal is $\theta = 0$.
#
# The two-sided penalty insists on a slope of 1 even when the fake is already in the right place. So the
# critic always pushes, and the generator always overshoots. We use Mescheder's settings,
# in which the third panel has the ordinary GAN's loss as well as a different penalty.


# %%
def dirac(constraint, critic_steps):
    theta, psi, path = 1.0, 1.0, []
    for _ in range(500):
        # Here the critic lowers real scores and raises fake ones; flipping both signs is allowed.
        pull = 1 / (1 + np.exp(-psi * theta)) if constraint == "zero-centred" else 1
        theta -= 0.2 * pull * psi
        for _ in range(critic_steps):
            if constraint == "clipping":
                psi = np.clip(psi + 0.2 * theta, -1, 1)
            elif constraint == "two-sided":
                psi += 0.2 * (theta - 0.7 * (abs(psi) - 1) * np.sign(psi))
            else:  # the paper pairs this penalty with the ordinary GAN's logistic loss
                psi += 0.2 * (theta / (1 + np.exp(psi * theta)) - 0.3 * psi)
        path.append((theta, psi))
    return np.array(path)


fig, row = plots.figure(
    "Clipping and the two-sided penalty circle for ever; a zero-centred one settles",
    3,
    sharex=True,
    sharey=True,
)
lasting = {"two-sided": (1.286, 0.720), "clipping": (1.000, 0.447), "zero-centred": (0, 0)}
for axes, (constraint, expected) in zip(row, lasting.items(), strict=True):
    for critic_steps, style, amplitude in zip(
        (1, 5),
        (plots.RIGHT, {"color": "#009E73", "marker": ".", "markersize": 3}),
        expected,
        strict=True,
    ):
        path = dirac(constraint, critic_steps)
        swing = np.abs(path[-100:, 0]).max()
        axes.plot(
            *path.T, linewidth=1, label=f"{critic_steps} critic step(s): ±{swing:.2f}", **style
        )
        assert abs(swing - amplitude) < 0.02, (constraint, critic_steps, swing)
    axes.set(title=constraint, xlabel="generator θ", ylim=(-3.2, 2.4))
    axes.legend(fontsize="small", loc="lower center", title="lasting swing of θ")
row[0].set_ylabel("critic ψ")
widgets.show(fig)

# %% [markdown]
# This is the behaviour the paper reports. More critic steps shrink the circle but do not close it. In
# practice people let the learning rate fall, as the tuned settings here do.
#
# ## Mystery runs
#
# These are the findings that `diagnose` can make.
#
# | Finding | What you see |
# |---|---|
# | `non_finite` | A NaN or an infinity |
# | `replica_drift` | The replicas' weights differ |
# | `repeated_noise` | The replicas, or the steps, share their noise |
# | `unconstrained_critic` | A slope that nothing holds down |
# | `saturated_clipping` | Most of the critic's weights are at the clip |
# | `weak_critic` | A small or negative gap, while the samples are plainly far away |
# | `diverging` | A gap or a distance that keeps growing, or swings ever wider |
# | `mode_collapse` | Too little variety |
#
# Each case below is a real run on the ring, on two replicas. One is healthy. Skip past the table of cases, which gives the
# answers away, and read the dashboard first. The last lines check, on two seeds, that `diagnose` solves them all.

# %%
CASES = {
    1: ("unconstrained_critic", {"gp_weight": 0}, None),
    2: ("mode_collapse", {"generator_rate_factor": 100, "schedule": "constant"}, None),
    3: ("healthy", {"gp_weight": 0.02}, None),
    4: (
        "saturated_clipping",
        {"constraint": "clip", "clip_value": 0.003, "learning_rate": 0.001},
        None,
    ),
    5: ("repeated_noise", {}, "shared_noise"),
    6: ("weak_critic", {"learning_rate": 1e-6, "generator_rate_factor": 1000}, None),
    7: ("replica_drift", {}, "local_update"),
}


@functools.cache
def trainer_with(fault):
    return Trainer(cpu_strategy(2), config, ring, **(faults.keywords(fault) if fault else {}))


@functools.cache
def run_case(case, seed):
    _, changes, fault = CASES[case]
    trainer = trainer_with(fault)
    trainer.reset(config.replace(seed=seed, steps=300, **changes))
    return dict(trainer.run(progress=False)), trainer.sample(1000)


def mystery(case=1, diagnosis="healthy", button="Show"):
    history, fake = run_case(case, 0)
    title = f"Case {case}: what is wrong, if anything?"
    if button == "Check" and diagnosis == CASES[case][0]:
        evidence = [finding.evidence for finding in diagnose(history)]
        title = f"Right: {diagnosis}.\n{evidence[0] if evidence else 'A small λ means a steep slope, and that is fine.'}"
    elif button == "Check":
        also = diagnosis in [finding.name for finding in diagnose(history)]
        title = (
            f"{diagnosis} is there, but as an effect. What caused it?"
            if also
            else f"Not {diagnosis}. Compare each chart with the healthy run's."
        )
    return plots.dashboard(title, history, ring, fake)


widgets.show(mystery(case=1))
for case, (answer, _, _) in CASES.items():
    for seed in (0, 1):
        names = [finding.name for finding in diagnose(run_case(case, seed)[0])] or ["healthy"]
        assert names[0] == answer, (case, seed, names)

# %% [markdown]
# Pick a case and press **Show**. Choose a diagnosis and press **Check**. Read the numbers on the axes, too.
#
# - Several cases end with collapsed samples. Which chart tells their causes apart?
# - Some broken runs still make a good ring. What gives them away?

# %%
panel = widgets.Panel(
    mystery, buttons=["Show", "Check"], case=CASES, diagnosis=["healthy", *diagnostics.NAMES]
)
panel

# %% [markdown]
# `diagnose` also reads a log from your own loop. Give it the columns that you have, and it lists what it
# would need for the rest.

# %%
history, _ = run_case(1, 0)
findings = diagnose({"d_loss": history["critic_loss"], "gp": history["penalty"]})
print(findings)
assert findings[0].name == "unconstrained_critic" and "mode_collapse" in findings.unchecked

# %% [markdown]
# ## Exercise
#
# A colleague sets $\lambda = 10$, and you suspect a mean penalty. From a well-trained critic's gap and
# slope, work out the $\lambda$ that is really in force. Recall that slope $= 1 + W/(2\lambda)$.


# %% tags=["exercise"]
def my_weight(gap, slope):
    raise NotImplementedError


passed = exercises.check("weight_in_force", my_weight)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_weight(gap, slope):
#     distance = gap / slope
#     return distance / (2 * (slope - 1))
# ```
#
# </details>
#
# ## On a TPU
#
# *This is what we expect of a TPU. The saved output is from CPU replicas.*
#
# The same measurements are taken on the replicas, whatever they are, and only a few numbers come back to
# the host. On a one-replica TPU, drift and shared noise cannot happen, and so cannot be seen. bfloat16
# can, since it is the default for matrix products. Here is the healthy run on your best device.

# %%
here = Trainer(best_strategy(), config, ring)
findings = diagnose(here.run(progress=False))
print(findings)
assert findings == []

# %% [markdown]
# ## Checklist for your own code
#
# - Log the global loss, the gap, the slope, and one measure that does not use the critic.
# - Does the result change with the number of replicas? Then it is distribution: look at scaling, noise, BatchNorm and updates.
# - Does it go away in float32 on a CPU? Then it is precision: keep weights, scores, norms and losses in float32.
# - Neither? Check the penalty as in lesson 02. Then suspect the game or the settings: lower the rate, add critic steps, change λ.
# - A slope near $1 + W/(2\lambda)$, a negative critic loss and a wandering generator loss are not faults.
# - Mend the first finding first. Collapse is usually the effect of something else.
#
# **Reference.** Mescheder, Geiger and Nowozin, *Which Training Methods for GANs do actually Converge?* (arXiv 1801.04406).
#
# **Next:** [04 · Clip the weights, or penalise the slope?](04_weight_clipping.ipynb)
