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
# # 00 · What runs where?
#
# A TPU does not run your training step once. It runs one copy on each core, and each copy sees only
# part of the batch. After this lesson you can say what each copy sees, what the copies share, and why
# that changes how a WGAN-GP loss has to be written. You will also have trained one.
#
# You need to know Keras and what a GAN is. Allow 20 minutes; the cells compute for about one.
#
# The saved outputs in these lessons come from a CPU. None of them has been run on a TPU. The cell
# below finds out what you have, and tells you.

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

from tutorial_lib import data, exercises, losses, plots, quality, source, widgets
from tutorial_lib.config import Config
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

four = cpu_strategy(4)  # must come before the first tensor: it splits the CPU into devices

# %% [markdown]
# ## One batch, four means
#
# A **strategy** decides where a function runs. This one runs it on four **replicas**: four copies of
# the computation, each on its own device. Here the devices are logical CPUs, slices of your own
# processor. They bring no speed, but they divide the work as TPU cores do.
#
# We hand the strategy one batch of eight numbers, and ask for the mean. `experimental_distribute_dataset`
# deals the batch out, `run` calls a function once on each replica, and `experimental_local_results`
# lists what each replica holds.

# %%
batch = tf.constant([1.0, 2, 3, 4, 5, 6, 7, 8])
dataset = tf.data.Dataset.from_tensor_slices(batch).batch(8)
shards = next(iter(four.experimental_distribute_dataset(dataset)))

means = four.experimental_local_results(four.run(tf.reduce_mean, (shards,)))
for replica, shard in enumerate(four.experimental_local_results(shards)):
    print(f"replica {replica} sees {shard.numpy()}, and its mean is {means[replica]}")
assert np.allclose(means, [1.5, 3.5, 5.5, 7.5])

# %% [markdown]
# The mean of the batch is 4.5, and no replica got it. The strategy cut the **global batch** into
# **shards**, and `tf.reduce_mean` saw one shard at a time. Every line of a training step works this way.
#
# Weights are not dealt out. A variable made inside `strategy.scope()` is **mirrored**: every replica
# gets an equal copy.
#
# **Predict.** Each replica computes a gradient from its own shard, so the four gradients differ. After
# one optimizer step, do the four copies of the weights differ too?
#
# <details><summary>Answer</summary>
#
# No. Before it updates anything, the optimizer **sums** the four gradients and gives the same sum to
# every replica. Equal weights and an equal update leave equal weights.
#
# </details>
#
# ## Replicas, shards and the all-reduce
#
# Summing a value over all replicas and handing the result back to each is called an **all-reduce**.
# The **host** is the ordinary Python process that feeds the replicas and reads their results.

# %%
widgets.show(plots.replica_diagram(replicas=4, global_batch_size=8))

# %% [markdown]
# The lessons use three letters throughout: $N$ replicas, a global batch of $B$ examples, and shards of
# $b = B/N$ examples.
#
# The all-reduce is a sum, not a mean. So if the loss you want is the mean of $B$ per-example losses
# $\ell_i$, each replica must compute its *share* of that mean, and the shares must add up:
#
# $$\frac{1}{B}\sum_{i=1}^{B} \ell_i \;=\; \sum_{\text{replicas}} \Big(\frac{1}{B} \sum_{i \in \text{shard}} \ell_i\Big)$$
#
# By hand: replica 0 holds 1 and 2, so its share is 3/8. The others have 7/8, 11/8 and 15/8. Together
# that is 36/8 = 4.5. Here is the library's function for a share, and the same sum done by the strategy.

# %%
source.show(losses.global_mean)

# %%
shares = four.run(losses.global_mean, (shards, 8))
total = four.reduce("SUM", shares, axis=None)
print("shares:", np.array(four.experimental_local_results(shares)), " sum:", total.numpy())
assert total == 4.5

# %% [markdown]
# ## WGAN-GP in brief
#
# The **Wasserstein distance** $W$ between real and fake data is how far, on average, the fake points
# must move to lie where the real ones are, if you move them as cheaply as you can.
#
# A WGAN estimates it with a **critic** $f$, a network that gives each example a score. The score is any
# real number, not a probability. The critic tries to widen the **gap**: the mean score of real examples
# less the mean score of fakes. It could widen the gap for ever just by multiplying its scores, so its
# **slope** $\lVert\nabla_x f\rVert$ has to be limited. If the slope is at most 1 everywhere, the widest
# possible gap is $W$.
#
# WGAN-GP limits the slope with a **gradient penalty** of weight $\lambda$, taken at points $\hat x$
# picked at random between a real and a fake example:
#
# $$L_\text{critic} = \operatorname{mean}\Big[\,\lambda\,\big(\lVert\nabla f(\hat x)\rVert - 1\big)^2 - \big(f(\text{real}) - f(\text{fake})\big)\Big]
# \qquad L_\text{generator} = \operatorname{mean}\big[-f(\text{fake})\big]$$
#
# The penalty pulls towards 1 from both sides, because the best such critic has a slope of exactly 1 all
# the way from a fake point to the place where it should move.
#
# The critic takes several steps, five by default, for each step of the generator. When these lessons
# count steps, they count the generator's. In code, $\lambda$ is `gp_weight`, and both means are
# `global_mean`:

# %%
source.show(losses.critic_loss, losses.generator_loss)

# %% [markdown]
# ## One replica or eight, the same training
#
# If the shares are right, the number of replicas should change nothing but the speed. That is easy to
# test. The library's training loop, `Trainer`, draws each global batch from the seed and the step
# number, and only then cuts it into shards, so one replica and eight see the same numbers. A `Config`
# holds its settings; the default $\lambda$ is 10, as in the WGAN-GP paper.
#
# We take three steps with plain SGD, on a ring of eight small clusters, and compare how far every
# weight of both networks moved. Most of the wait is TensorFlow **tracing** the step: running the Python
# once for each replica to record it as a graph.


# %%
def movement(replicas):
    """How far each weight moves in three SGD steps."""
    config = Config(optimizer="sgd", learning_rate=0.01)
    trainer = Trainer(cpu_strategy(replicas), config, "8gaussians")
    weights = trainer.generator.weights + trainer.critic.weights
    before = np.concatenate([np.ravel(w) for w in weights])
    trainer.run(3, progress=False)
    return np.concatenate([np.ravel(w) for w in weights]) - before


on_one, on_eight = movement(1), movement(8)
difference = np.linalg.norm(on_eight - on_one) / np.linalg.norm(on_one)
print(f"{on_one.size:,} weights; the two movements differ by {difference:.0e} of their size")
assert difference < 1e-3

# %% [markdown]
# What is left is rounding: float32 sums depend slightly on their order. Over hundreds of steps a GAN
# magnifies such differences, so compare a few steps exactly, and long runs by their quality.
#
# ## A first run, on your best device
#
# `best_strategy()` gives a `tf.distribute.TPUStrategy` if a TPU works, and otherwise a `MirroredStrategy`
# over your GPUs or CPU replicas. The training code is the same for all three.
#
# `Config.for_data` has settings tuned for one data set. For the ring they are $\lambda = 0.1$, $B = 128$,
# and a learning rate that falls over the run. Watch the blue points find the ring.

# %%
ring = data.load("8gaussians")
trainer = Trainer(best_strategy(), Config.for_data("8gaussians"), ring)


def learn_the_ring(steps=4000, learning_rate=0.005, critic_steps=5, seed=0):
    trainer.reset(
        trainer.config.replace(
            steps=steps, learning_rate=learning_rate, critic_steps=critic_steps, seed=seed
        )
    )
    while trainer.step < steps:
        history = trainer.run(steps // 10, progress=False)
        fake = trainer.sample(2000)
        found = quality.mode_coverage(fake, data.centres("8gaussians"))
        title = f"Step {trainer.step:,}: {found.modes} of 8 clusters found, {found.on_target:.0%} of samples on a cluster"
        fig, (left, right) = plots.figure(title, columns=2)
        plots.samples(left, ring, fake)
        right.plot(history["step"], history["gap"], **plots.RIGHT)
        right.axhline(0, **plots.REFERENCE)
        right.set(xlabel="step", ylabel="gap: real score less fake score", xlim=(0, steps))
        yield trainer.step / steps
        yield fig


widgets.show(learn_the_ring())
first_history, first_samples = trainer.history, trainer.sample(2000)

# %% [markdown]
# A sample counts as on a cluster if it lies within 0.15 of the centre, and a cluster counts as found if
# it has at least 5% of the samples. The few points between clusters will never quite go: the generator
# is a continuous function, so it cannot jump from one cluster to the next.
#
# The gap falls as the fakes improve. The critic's loss is the weighted penalty less the gap, so a negative
# critic loss that rises towards zero is what a healthy run looks like.

# %%
found = quality.mode_coverage(first_samples, data.centres("8gaussians"))
gap, critic_loss = first_history["gap"], first_history["critic_loss"]
print(f"gap: {gap[:8].mean():.3f} in the first 200 steps, {gap[-8:].mean():.3f} in the last 200")
print(f"critic loss: {critic_loss[:8].mean():.3f}, then {critic_loss[-8:].mean():.3f}")
assert found.modes == 8 and found.on_target >= 0.9
assert gap[-8:].mean() < gap[:8].mean() / 2 and critic_loss[:8].mean() < 0

# %% [markdown]
# ## Explore
#
# The panel calls the function above. Training starts when you press the button; the stop button in
# the notebook's toolbar interrupts it.
#
# - Set `steps` to 500. What comes first: the shape of the ring, or the separate clusters?
# - Set `critic_steps` to 1. Each step is quicker. Are the samples as good, and does the gap still tell you?

# %%
panel = widgets.Panel(
    learn_the_ring,
    buttons=["Train"],
    steps=[500, 1000, 2000, 4000],
    learning_rate=[0.0002, 0.001, 0.005, 0.02],
    critic_steps=[1, 2, 3, 5],
    seed=range(10),
)
panel

# %% [markdown]
# ## Exercise
#
# Do the strategy's first job yourself. Given a global batch, return the shard that one replica sees.
# The batch always divides evenly.


# %% tags=["exercise"]
def my_shard(global_batch, replica, replicas):
    raise NotImplementedError


passed = exercises.check("shard", my_shard)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_shard(global_batch, replica, replicas):
#     b = len(global_batch) // replicas
#     return global_batch[replica * b : (replica + 1) * b]
# ```
#
# </details>
#
# ## On a TPU
#
# The saved ring was trained on two CPU replicas. Your own run uses a TPU if the set-up cell found one
# that works. What follows is documented or expected; we have not measured it on a TPU.
#
# - **Colab's TPU has one replica; Kaggle's has eight.** With $N = 1$ a shard is the whole batch, so a
#   wrong loss looks right until the code moves to a larger machine. That is why the lessons compare
#   replica counts on logical CPUs, whatever else you have.
# - **The step is compiled.** It must run inside a `tf.function`, and each new shape is compiled again.
#   The `Trainer` keeps every batch the same size.
# - **Matrix products use bfloat16 by default,** a format with two to three significant digits. Expect
#   a TPU to agree with a CPU to about a percent, not to a millionth.
# - **This model is probably too small to gain.** Starting a step on a TPU can take longer than doing it here.
#
# ## Checklist for your own code
#
# - Create the strategy first. Build models and optimizers inside `strategy.scope()`.
# - Call the batch size `global_batch_size`, and make it a multiple of the number of replicas.
# - Inside the step, read every `reduce_mean` as "the mean of this shard", and ask if you meant that.
# - Compare a few SGD steps on one replica and on eight before you trust a long run. Give both the same
#   examples and noise: draw them for the global batch, then cut them into shards.
#
# **References.** Arjovsky, Chintala and Bottou, *Wasserstein GAN* (arXiv 1701.07875). Gulrajani and
# others, *Improved Training of Wasserstein GANs* (arXiv 1704.00028), the source of the penalty and the ring.
#
# **Next:** [01 · What should each replica divide by?](01_loss_aggregation.ipynb)
