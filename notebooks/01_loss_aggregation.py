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
# # 01 · What should each replica divide by?
#
# `tf.reduce_mean(losses)` is right on one device and wrong on eight. After this lesson you can scale a
# loss for any number of replicas, log it correctly, and tell which scaling mistakes change training and
# which ones Adam hides.
#
# Allow 25 minutes; the cells compute for about one. As in [lesson 00](00_what_runs_where.ipynb), $N$
# replicas share a global batch of $B$ examples, $b = B/N$ each. The saved outputs come from a CPU.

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

from tutorial_lib import exercises, faults, losses, plots, source, widgets
from tutorial_lib.config import Config
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

# %% [markdown]
# ## The same code, eight times the step
#
# Take a model with one weight $w$, and give example $x_i$ the loss $w\,x_i$. The gradient of the mean
# loss is then just the mean of $x$. One SGD step with a rate of 1, from $w = 0$, shows the gradient that
# the optimizer really applied.


# %%
def shards_of(strategy, x):
    dataset = tf.data.Dataset.from_tensor_slices(np.float32(x)).batch(len(x))
    return next(iter(strategy.experimental_distribute_dataset(dataset)))


def applied_gradient(reduce, replicas, x, adjust=tf.identity, **optimizer_settings):
    """reduce(per-example losses, global batch size) gives the loss on one replica."""
    strategy = cpu_strategy(replicas)
    with strategy.scope():
        w = keras.Variable(0.0)
        optimizer = keras.optimizers.SGD(1.0, **optimizer_settings)
        optimizer.build([w])

    def step(shard):
        with tf.GradientTape() as tape:
            loss = reduce(w * shard, len(x))
        (gradient,) = tape.gradient(loss, [w])
        optimizer.apply([adjust(gradient)], [w])

    strategy.run(step, (shards_of(strategy, x),))
    return -float(w.numpy())


x = [1, 2, 3, 4, 5, 6, 7, 8]
on_one, on_eight = (applied_gradient(lambda v, _: tf.reduce_mean(v), n, x) for n in (1, 8))
print(f"with tf.reduce_mean: {on_one} on one replica, {on_eight} on eight")
assert (on_one, on_eight) == (4.5, 36)

# %% [markdown]
# **Predict.** A colleague keeps the `reduce_mean`, and divides it by the global batch size as well.
# Is the gradient right on eight replicas with $B = 8$? With $B = 840$?
#
# <details><summary>Answer</summary>
#
# Right for $B = 8$, by luck: each shard holds one example, so its mean is its sum. For $B = 840$ it is
# 105 times too small. Test with more than one example on each replica.
#
# </details>
#
# ## Gradients are summed
#
# A Keras optimizer adds up the replicas' gradients. If each replica divides the sum of its per-example
# losses $\ell_i$ by some number $d$, the applied gradient is
#
# $$\sum_\text{replicas} \nabla \Big(\frac{1}{d}\sum_{i \in \text{shard}} \ell_i\Big) = \frac{B}{d}\;\nabla\Big(\frac{1}{B}\sum_{i=1}^{B} \ell_i\Big),$$
#
# which is $B/d$ times the one you want. So $d$ must be $B$. A shard's mean has $d = b$, and is $N$ times
# too large. The mean divided by $B$ has $d = bB$, and is $b$ times too small.
#
# By hand, with shards (1, 2) and (3, 4) and a true gradient of 2.5: the sums over $B$ give 3/4 + 7/4 = 2.5.
# The means give 1.5 + 3.5 = 5. The means over $B$ give 5/4.
#
# Here is the right reduction, and the two wrong ones as changes to it.

# %%
source.show(losses.global_mean)
source.diff(losses.global_mean, faults.replica_mean)
source.diff(losses.global_mean, faults.mean_divided_again)

# %% [markdown]
# Now we measure all three on one to eight replicas. $B = 840$ divides by each of those.

# %%
REDUCTIONS = {
    "sum / B": losses.global_mean,
    "mean": faults.replica_mean,
    "mean / B": faults.mean_divided_again,
}
STYLES = dict(zip(REDUCTIONS, [plots.RIGHT, *plots.WRONG], strict=False))
x840, counts = np.linspace(0, 1, 840) ** 2, np.arange(1, 9)

fig, axes = plots.figure("Only sum / B gives the true gradient on every replica count")
for (name, reduce), expected in zip(REDUCTIONS.items(), [1, counts, counts / 840], strict=True):
    multiples = [applied_gradient(reduce, n, x840) / x840.mean() for n in counts]
    assert np.allclose(multiples, expected, rtol=1e-4)
    axes.plot(counts, multiples, marker="o", label=name, **STYLES[name])
axes.set(xlabel="replicas, N", ylabel="applied gradient / true gradient", yscale="log")
axes.legend()
widgets.show(fig)

# %% [markdown]
# ## "Multiply by `num_replicas_in_sync` before updating the metric"
#
# `strategy.num_replicas_in_sync` is $N$. You will meet this line in TPU examples:
# `metric.update_state(loss * strategy.num_replicas_in_sync)`. It has nothing to do with the gradient. A `Mean` metric *averages* what the replicas give it, and the
# average of $N$ shares is $1/N$ of their sum. Multiplying by $N$ undoes that.
#
# So the line is right in exactly one case: the loss is already a share, and it goes to a metric that
# averages. The table gives each way of logging as a multiple of the true loss, for $N = 4$ and $B = 8$.


# %%
def logged(reduce):
    strategy = cpu_strategy(4)
    with strategy.scope():
        times_n, as_it_is = keras.metrics.Mean(), keras.metrics.Mean()

    def step(shard):
        loss = reduce(shard, len(x))
        times_n.update_state(loss * strategy.num_replicas_in_sync)
        as_it_is.update_state(loss)
        return loss

    summed = strategy.reduce("SUM", strategy.run(step, (shards_of(strategy, x),)), axis=None)
    return np.array([times_n.result(), as_it_is.result(), summed]) / np.mean(x)


table = {name: logged(reduce) for name, reduce in REDUCTIONS.items()}
print(f"{'loss':10}{'Mean of loss * N':>18}{'Mean of loss':>18}{'SUM of loss':>18}")
for name, row in table.items():
    print(f"{name:10}" + "".join(f"{value:18g}" for value in row))
assert np.allclose(list(table.values()), [[1, 1 / 4, 1], [4, 1, 4], [1 / 2, 1 / 8, 1 / 2]])

# %% [markdown]
# The second row is the dangerous one. A shard's mean, fed to a `Mean` metric, logs exactly the right
# number while the gradient is four times too large. A right-looking log does not prove a right gradient.
# The `Trainer` uses the last column: steps return shares, and it sums them.
#
# ## Why you may never have noticed
#
# Adam and RMSprop divide each gradient by a running estimate of its own size. Multiply every gradient
# by eight, and the factor cancels. Below, one weight is fitted to data whose mean is 1, with the loss
# $(w - x_i)^2/2$.

# %%
OPTIMIZERS = {
    "sgd": keras.optimizers.SGD,
    "adam": keras.optimizers.Adam,
    "rmsprop": keras.optimizers.RMSprop,
}


def path_of_w(replicas, reduction, optimizer):
    strategy = cpu_strategy(replicas)
    shards = shards_of(strategy, np.linspace(0, 2, 840))
    with strategy.scope():
        w = keras.Variable(0.0)
        updater = OPTIMIZERS[optimizer](0.22 if optimizer == "sgd" else 0.05)
        updater.build([w])

    def step(shard):
        with tf.GradientTape() as tape:
            loss = REDUCTIONS[reduction]((w - shard) ** 2 / 2, 840)
        updater.apply(tape.gradient(loss, [w]), [w])

    @tf.function
    def advance():
        strategy.run(step, (shards,))
        return tf.identity(w.value)

    return np.array([0.0] + [advance() for _ in range(25)])


def compare(replicas=8, reduction="mean", optimizer="sgd"):
    true, yours = path_of_w(1, "sum / B", optimizer), path_of_w(replicas, reduction, optimizer)
    fig, axes = plots.figure(
        f"{optimizer}: w strays up to {np.abs(yours - true).max():.3f} from its true path",
        height=2.8,
    )
    axes.plot(true, linewidth=5, alpha=0.25, color="black", label="true path")
    axes.plot(yours, label=f"{reduction}, N = {replicas}", **STYLES[reduction])
    axes.set(xlabel="step", ylabel="w", ylim=(-0.1, 2))
    axes.legend(loc="upper right")
    return fig


widgets.show(compare(optimizer="sgd"))
widgets.show(compare(optimizer="adam"))
stray = {o: np.abs(path_of_w(8, "mean", o) - path_of_w(1, "sum / B", o)).max() for o in OPTIMIZERS}
assert stray["sgd"] > 1 and stray["adam"] < 0.01 and stray["rmsprop"] < 0.01

# %% [markdown]
# So this mistake does not make Adam diverge. It waits until you switch to SGD, clip gradients, or add
# a term that is scaled differently.
#
# ## Explore
#
# - Keep `mean` and `sgd`, and raise the replicas from 1. At which count does $w$ first overshoot?
# - Choose `mean / B`. What does SGD do? What does Adam do?

# %%
panel = widgets.Panel(compare, replicas=range(1, 9), reduction=REDUCTIONS, optimizer=OPTIMIZERS)
panel

# %% [markdown]
# ## The mistake that Adam cannot hide
#
# The critic's loss has two terms. Suppose you scale the gap with care, and then add a penalty from a
# helper that ends in `reduce_mean`, as many do.

# %%
source.diff(losses.critic_loss, faults.mean_penalty)

# %% [markdown]
# Summed over the replicas, the gap counts once and the penalty $N$ times. That is no longer a multiple
# of the right loss. It is the right loss with $\lambda$ replaced by $N\lambda$, and no optimizer can undo it.
#
# To see it, we hold the generator still (`generator_rate_factor=0`) and train only the critic, with Adam.
# The faulty loss with
# $\lambda = 0.1$ on four replicas should behave like the right loss with $\lambda = 0.4$.

# %%
config = Config(
    gp_weight=0.1, learning_rate=0.002, generator_rate_factor=0, steps=200, log_every=10
)
right = Trainer(cpu_strategy(1), config, "8gaussians")
wrong = Trainer(cpu_strategy(4), config, "8gaussians", **faults.keywords("mean_penalty"))
runs = [
    ("right, λ = 0.1", right, 0.1, plots.RIGHT),
    ("right, λ = 0.4", right, 0.4, {"color": "#BBBBBB", "linewidth": 5}),
    ("mean penalty, λ = 0.1, N = 4", wrong, 0.1, plots.WRONG[0]),
]

fig, axes = plots.figure("On four replicas, a mean penalty turns λ = 0.1 into λ = 0.4")
for seed in range(3):
    final = []
    for label, trainer, gp_weight, style in runs:
        trainer.reset(config.replace(seed=seed, gp_weight=gp_weight))
        history = trainer.run(progress=False)
        axes.plot(history["step"], history["gap"], label=label if seed == 0 else None, **style)
        final.append(history["gap"][-5:].mean())
    assert np.isclose(final[2], final[1], rtol=0.03) and final[0] > 2 * final[2]
axes.set(xlabel="step (three seeds each)", ylabel="gap", ylim=0)
axes.legend(loc="center right")
widgets.show(fig)

# %% [markdown]
# (With so small a $\lambda$ the slope is far above 1, so the gap is far above $W$. Lesson 02 says by how much.)
#
# The cure is a habit: keep every term as one number per example, add the terms, and reduce once.
#
# ## The last batch of an epoch
#
# A data set rarely divides by $B$, so its last batch is short and its shards are unequal. "Mean, then
# divide by $N$" equals sum / $B$ only on equal shards. So does `tf.nn.compute_average_loss` when you
# leave out `global_batch_size`, because it takes $B$ to be $N$ times its own shard.

# %%
last = [1, 2, 3, 4, 5, 6, 28]  # the mean is 7
print(
    "shards:",
    *(
        s.numpy()
        for s in cpu_strategy(4).experimental_local_results(shards_of(cpu_strategy(4), last))
    ),
)
uneven = {
    "sum / examples in this batch": losses.global_mean,
    "mean / N": lambda v, _: tf.reduce_mean(v) / 4,
    "compute_average_loss(v)": lambda v, _: tf.nn.compute_average_loss(v),
    "sum / the usual B of 8": lambda v, _: losses.global_mean(v, 8),
}
results = [applied_gradient(reduce, 4, last) for reduce in uneven.values()]
for name, result in zip(uneven, results, strict=True):
    print(f"{name:30}{result:7.3f}")
assert np.allclose(results, [7, 9.625, 9.625, 7 * 7 / 8])

# %% [markdown]
# The example that sits alone on its replica counts double in the middle two. The last row is harmless:
# all examples count equally, and the step is a little shorter. The `Trainer` avoids the question by
# drawing every batch at full size. With `tf.data`, use `drop_remainder=True` and a $B$ that divides by $N$.
#
# ## What Keras 3 does for you, and to you
#
# A Keras 3 `Loss` object already divides by the number of replicas, provided its `call` returns one
# value per example. Divide again, and the gradient is $N$ times too small. Return a scalar from `call`,
# and Keras leaves it alone, so it is $N$ times too large.
#
# `clipnorm` acts on each replica's gradient *before* the sum. The applied gradient can then be $N$
# times your limit.


# %%
class PerExample(keras.losses.Loss):
    def call(self, _, values):
        return values


class Scalar(keras.losses.Loss):
    def call(self, _, values):
        return tf.reduce_mean(values)


with_keras = {
    "Loss, one value per example": lambda v, _: PerExample()(v, v),
    "the same, divided by N again": lambda v, _: PerExample()(v, v) / 4,
    "Loss that returns a scalar": lambda v, _: Scalar()(v, v),
}
multiples = [applied_gradient(reduce, 4, x) / np.mean(x) for reduce in with_keras.values()]
for name, multiple in zip(with_keras, multiples, strict=True):
    print(f"{name:30}{multiple:5g} times the true gradient, on 4 replicas")
assert np.allclose(multiples, [1, 1 / 4, 4])

clipped = [applied_gradient(losses.global_mean, n, x, clipnorm=0.1) for n in (1, 4, 8)]
print("clipnorm=0.1 on 1, 4 and 8 replicas applies", np.round(clipped, 3))
assert np.allclose(clipped, [0.1, 0.4, 0.8])


def clip_the_sum(share):
    context = tf.distribute.get_replica_context()
    return tf.clip_by_norm(context.all_reduce("SUM", share), 0.1) / context.num_replicas_in_sync


clipped = [applied_gradient(losses.global_mean, n, x, adjust=clip_the_sum) for n in (1, 4, 8)]
print("clipping the sum, then dividing by N, applies", np.round(clipped, 3))
assert np.allclose(clipped, 0.1)

# %% [markdown]
# ## Exercise
#
# Another way to handle a short batch is to pad it to full size, and mark the real examples with a
# `mask` of ones and zeros. Write one replica's share of the mean loss. `real_examples` is the number of
# real examples on all replicas together. A replica may hold nothing but padding.


# %% tags=["exercise"]
def my_share(values, mask, real_examples):
    raise NotImplementedError


passed = exercises.check("padded_share", my_share)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_share(values, mask, real_examples):
#     return tf.reduce_sum(values * mask) / real_examples
# ```
#
# </details>
#
# ## On a TPU
#
# *This is what we expect of a TPU. The saved output is from CPU replicas.*
#
# `TPUStrategy` sums gradients too, so the arithmetic above carries over. With one replica, as on Colab's TPU, the
# mean and sum / $B$ are the same number, so there can be no symptom. This cell trains the critic again on your
# best device, and compares it with one CPU replica.

# %%
here = Trainer(best_strategy(), config, "8gaussians")
right.reset(config)
gaps = [trainer.run(progress=False)["gap"][-5:].mean() for trainer in (here, right)]
print(f"final gap: {gaps[0]:.2f} here, {gaps[1]:.2f} on one CPU replica")
assert np.isclose(*gaps, rtol=0.1)

# %% [markdown]
# ## Checklist for your own code
#
# - Every loss term has shape `[batch]` until one final sum, divided by the global batch size.
# - No helper, the penalty above all, takes its own mean.
# - Log shares with a `SUM`, or multiply them by $N$ for a `Mean` metric. Do neither to a shard's mean.
# - Do not rescale what a Keras 3 `Loss` returns, unless its `call` returns a scalar.
# - `clipnorm` clips each share. To clip the true gradient, all-reduce it, clip it, and divide by $N$,
#   because the optimizer will sum it again.
# - Test with SGD, several replicas and more than one example on each. Adam hides a wrong scale.
#
# **Reference.** TensorFlow's [`TPUStrategy`](https://tensorflow.org/api_docs/python/tf/distribute/TPUStrategy) page.
#
# **Next:** [02 · What does the gradient penalty really do?](02_gradient_penalty.ipynb)
