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
# # 05 · Is it getting better, and what should I change?
#
# A WGAN's loss is said to track sample quality. That is roughly true within one run, once the critic has
# caught up. Between runs with different settings it is false.
# After this lesson you can watch a run as it trains, tune λ and the learning rate without fooling
# yourself, carry the settings from one replica to eight, and decide when to stop.
#
# Allow 30 minutes; the cells compute for two or three. [Lesson 03](03_instability.ipynb) explains the
# dashboard. The saved outputs come from a CPU.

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
import numpy as np

from tutorial_lib import data, exercises, plots, quality, source, widgets
from tutorial_lib.config import Config
from tutorial_lib.diagnostics import diagnose
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

ring = data.load("8gaussians")
base = Config.for_data("8gaussians").replace(steps=400, log_every=50)
trainer = Trainer(cpu_strategy(1), base, ring)

# %% [markdown]
# ## The smaller gap belongs to the worse run
#
# Two runs differ only in λ. For each we print the final gap, and the exact distance $W$ between 1,000
# samples and 1,000 real points.


# %%
def distance(trainer):
    return quality.wasserstein(trainer.sample(1000), ring[:1000])


def final_distance(**changes):
    trainer.reset(base.replace(**changes))
    trainer.run(progress=False)
    return distance(trainer)


for seed in range(3):
    runs = {
        weight: (final_distance(gp_weight=weight, seed=seed), trainer.history["gap"][-1])
        for weight in (0.02, 10)
    }
    print(
        f"seed {seed}:  "
        + "    ".join(
            f"λ = {weight:g}: gap {gap:5.2f}, W {w:.2f}" for weight, (w, gap) in runs.items()
        )
    )
    assert runs[10][1] < runs[0.02][1] and runs[10][0] > runs[0.02][0]

# %% [markdown]
# **Predict.** A tuning tool picks the run whose critic loss is nearest zero. Which way will it push λ?
#
# <details><summary>Answer</summary>
#
# Up. A large λ holds the slope down and makes the critic slow to learn, so the gap shrinks though the
# samples are no better. A critic that has fallen behind the generator can even report a gap below zero.
#
# </details>
#
# ## A judge that is not a player
#
# By lesson 02, a well-trained critic's gap is about
#
# $$\text{gap} = W\,\Big(1 + \frac{W}{2\lambda}\Big).$$
#
# At $W = 0.3$ that is 2.55 for $\lambda = 0.02$, and 0.30 for $\lambda = 10$, for the very same samples.
# A critic that lags reports less still. So the gap is a ruler whose length depends on the thing you are tuning.
#
# For small data we can compute $W$ exactly. Pair each sample with one real point so that the total
# distance is least. For samples at 0 and 3 and real points at 1 and 5, the best pairs are (0, 1) and
# (3, 5), and $W = 1.5$. Two sets of real points are some distance apart too, by chance. The average of
# that distance is the **floor**: a perfect generator scores about that, a little above or below.

# %%
source.show(quality.wasserstein)
floor = quality.wasserstein_floor(ring, 1000)
print(f"floor for 1,000 points of the ring: {floor:.2f}")
assert quality.wasserstein([0, 3], [1, 5]) == 1.5

# %% [markdown]
# ## Watch it train
#
# The dashboard is redrawn as the run goes on, with any findings in its title. It runs on your best
# device, at a constant rate so that the sliders are the only thing that changes.

# %%
live = Trainer(best_strategy(), base.replace(schedule="constant", log_every=10), ring)
exact = {}


def watch(
    gp_weight=0.1, learning_rate=0.003, critic_steps=5, global_batch_size=128, button="Reset"
):
    live.adjust(
        gp_weight=gp_weight,
        learning_rate=learning_rate,
        critic_steps=critic_steps,
        global_batch_size=global_batch_size,
    )
    if button == "Reset":
        live.reset()
        exact.clear()
    for part, count in enumerate((20, 80, 100, 100, 100, 100), start=1):
        history = live.run(count, progress=False)
        if part == 1:  # a quick first picture, while the exact W is worked out
            yield plots.dashboard(
                f"Step {live.step}", history, ring, live.sample(500), critic=live.critic
            )
        exact[live.step] = distance(live)
        findings = ", ".join(finding.name for finding in diagnose(history)) or "none"
        title = f"Step {live.step}: W = {exact[live.step]:.2f} (floor {floor:.2f}). Findings: {findings}"
        yield part / 6
        yield plots.dashboard(
            title, history, ring, live.sample(500), critic=live.critic, distances=exact
        )


widgets.show(watch())
assert exact[500] < exact[20] / 2 and diagnose(live.history) == []

# %% [markdown]
# **Continue** takes 500 more steps from where the run stands, with the sliders' new values. **Reset**
# starts again. A new batch size has to be traced once, so expect a pause.
#
# - Raise λ to 10 and continue. The gap drops at once. Did $W$?
# - Reset with one critic step and a rate of 0.03. Does a finding appear? Can you rescue the run without a reset?

# %%
panel = widgets.Panel(
    watch,
    buttons=["Continue", "Reset"],
    gp_weight=[0.01, 0.03, 0.1, 0.3, 1, 10],
    learning_rate=[0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03],
    critic_steps=[1, 2, 3, 5, 8],
    global_batch_size=[32, 64, 128, 256],
)
panel

# %% [markdown]
# ## A sweep, and a check on the sweep
#
# Sliders give you a feel for the settings. To choose, try a grid, with more than one seed in each cell.
# Steps of about three to ten times are fine enough.

# %%
weights, rates = [0.01, 0.1, 1, 10], [0.002, 0.008, 0.032, 0.128]
sweep = np.array(
    [
        [
            np.mean([final_distance(gp_weight=w, learning_rate=r, seed=s) for s in (0, 1)])
            for r in rates
        ]
        for w in weights
    ]
)
row, column = np.unravel_index(sweep.argmin(), sweep.shape)
chosen = {"gp_weight": weights[row], "learning_rate": rates[column]}

fig, axes = plots.figure(
    f"After 400 steps on the ring, λ = {weights[row]:g} and a rate of {rates[column]:g} do best"
)
image = axes.imshow(sweep, cmap="Blues", vmin=0, vmax=2, aspect="auto", origin="lower")
for (y, x), value in np.ndenumerate(sweep):
    axes.text(
        x,
        y,
        f"{value:.2f}",
        ha="center",
        va="center",
        color="white" if value > 1.2 else "black",
        weight="bold" if (y, x) == (row, column) else None,
    )
axes.set(
    xticks=range(4),
    xticklabels=rates,
    yticks=range(4),
    yticklabels=weights,
    xlabel="learning rate",
    ylabel="λ",
)
fig.colorbar(image, label="exact W, mean of two seeds", extend="max")
widgets.show(fig)

# %% [markdown]
# The best of sixteen noisy numbers is partly the luckiest. So run the winner on a seed that had no say in
# choosing it. Beside it we run the WGAN-GP paper's settings, which were meant for far more than 400 steps.

# %%
fresh, default = (
    final_distance(seed=2, **chosen),
    final_distance(seed=2, gp_weight=10, learning_rate=1e-4),
)
print(f"Recommended: {chosen}")
print(
    f"W = {sweep.min():.2f} in the sweep and {fresh:.2f} on a fresh seed; λ = 10 at 1e-4 gives {default:.2f}"
)
assert fresh < np.median(sweep) and fresh < default / 2

# %% [markdown]
# The recommendation holds for this data and this budget. Look at its neighbours in the map before you
# trust it with a long run: if the next rate up fails badly, take the next one down, and lose a little
# speed for some safety. If its neighbours score about the same, trust the region and not the cell. If it
# lies at the edge of the grid, widen the grid.
#
# λ has the units of $W$: the slope depends on $W/\lambda$.
# The paper's 10 was chosen for images, which lie tens of units apart; the ring is three units wide.
#
# ## From one replica to eight
#
# You have two choices. **Keep the global batch**, and each replica gets an eighth of it. Then change
# nothing else: [lesson 00](00_what_runs_where.ipynb) showed that the updates are the same. Or **keep
# the shard**, so that each core has enough work, and the global batch grows eightfold. That is a
# different run. Since the replica count itself makes no difference, we can study it on one replica.

# %%
plans = {
    "B = 32, 800 steps": {"global_batch_size": 32, "steps": 800},
    "B = 256, 800 steps": {"global_batch_size": 256, "steps": 800},
    "B = 256, 100 steps (same examples)": {"global_batch_size": 256, "steps": 100},
    "the same, at 8 times the rate": {
        "global_batch_size": 256,
        "steps": 100,
        "learning_rate": 8 * base.learning_rate,
    },
}
outcome = {
    name: [final_distance(seed=seed, **changes) for seed in range(3)]
    for name, changes in plans.items()
}
for name, values in outcome.items():
    print(f"{name:36} W = {np.mean(values):.2f}   three seeds: {np.round(values, 2)}")
small, large, short, hurried = (np.mean(values) for values in outcome.values())
assert large < small and 1.5 * small < hurried < short

# %% [markdown]
# A larger batch for the same number of *steps* does no harm, and here it helps. A larger batch for the same number of
# *examples* is much worse, because the game has had an eighth of its moves, and multiplying the rate by
# eight wins back only part of the loss. So when the batch grows, keep the steps, λ and the critic steps, and sweep
# the rate again. If you count in epochs, multiply them by eight.
#
# ## When to stop
#
# Stop when the independent measure has stopped improving, or has reached its floor. With little data
# there is a second sign. The `Trainer` holds some examples out of training, and measures the gap on those
# too. If the training gap stays high while the held-out gap falls away, the critic is recognising
# particular examples. To see it, we train on the 8 × 8 digits, flattened to vectors, with 900 examples
# and then with 30.
#
# Read the late part of each chart. The held-out gap is measured just after the generator's move, and the
# training gap during the critic's, so the two also differ while the generator is moving fast.

# %%
digits = data.load("digits").reshape(-1, 64)
config = base.replace(gp_weight=1, steps=600, held_out_share=0.5, log_every=20)
fig, row = plots.figure(
    "With 30 examples, the critic's gap does not carry over to new ones", 2, sharey=True
)
parting = {}
for axes, examples in zip(row, (900, 30), strict=True):
    run = Trainer(cpu_strategy(1), config, digits[: 2 * examples])
    for seed in (1, 0):
        run.reset(config.replace(seed=seed))
        history = run.run(progress=False)
        parting.setdefault(examples, []).append(
            np.mean((history["gap"] - history["held_out_gap"])[-10:])
        )
    axes.plot(history["step"], history["gap"], label="training examples", **plots.RIGHT)
    axes.plot(
        history["step"], history["held_out_gap"], label="held-out examples", **plots.REFERENCE
    )
    axes.set(title=f"about {examples} training examples", xlabel="step")
row[0].set_ylabel("gap")
row[0].legend()
widgets.show(fig)
assert min(parting[30]) > 3 * np.abs(parting[900]).max()

# %% [markdown]
# ## Exercise
#
# Write a stopping rule. `distances` holds $W$ at each check. Return the index of the first check at which
# `patience` checks in a row have failed to beat the best so far, or the last index if that never happens.


# %% tags=["exercise"]
def my_stop(distances, patience):
    raise NotImplementedError


passed = exercises.check("stopping", my_stop)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_stop(distances, patience):
#     for index in range(len(distances)):
#         if index - np.argmin(distances[: index + 1]) >= patience:
#             return index
#     return len(distances) - 1
# ```
#
# </details>
#
# ## On a TPU
#
# *This is what we expect of a TPU. The saved output is from CPU replicas.*
#
# A TPU compiles each new trace, which is slow. Here λ, the rate and the critic steps are values that the
# traced program reads, so changing them needs no new trace. A new batch size does. The cell counts the
# traces on your best device.

# %%
here = Trainer(live.strategy, base, ring)
for changes, traces in (
    ({"global_batch_size": 128}, 1),
    ({"gp_weight": 0.3, "learning_rate": 0.001, "critic_steps": 2}, 1),
    ({"global_batch_size": 64}, 2),
    ({"global_batch_size": 128}, 2),
):
    here.adjust(**changes)
    here.run(1, progress=False)
    print(f"{here.trace_count} trace(s) so far, after {changes}")
    assert here.trace_count == traces

# %% [markdown]
# ## Checklist for your own code
#
# - Never rank runs by the critic's loss. Use a measure that does not use the critic, beside its floor.
# - Sweep λ and the rate together, on at least two seeds, and confirm the winner on a new one.
# - More replicas at the same global batch: change nothing. A larger global batch: keep the number of steps.
# - Hold some data out, and watch for the two gaps parting and staying apart.
# - Keep tunable numbers in variables, so that a change does not compile the step again.
#
# **Reference.** Gulrajani and others, *Improved Training of Wasserstein GANs* (arXiv 1704.00028), Figure 5b, on critics that overfit.
#
# **Next:** [06 · Is my own step right?](06_audit_your_step.ipynb)
