# ---
# jupyter:
#   accelerator: TPU
#   colab:
#     gpuType: V5E1
#   jupytext:
#     cell_metadata_filter: tags,cellView,jupyter,-all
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
# # 11 · What do I divide by in JAX, Keras 3 and PyTorch?
#
# This course's rule is to divide each replica's sum by the global batch size. That rule belongs to TensorFlow. Carry it to PyTorch and your gradient is $N$ times too small, while in JAX a plain mean is usually right.
# After this lesson you can work out the right divisor in any framework, and train a WGAN-GP on a TPU with Keras 3 and JAX.
#
# **This notebook needs nothing installed or uploaded.** It uses only what Colab's TPU runtime comes with, and no TensorFlow. It builds on [lesson 02](02_loss_aggregation.ipynb) and [lesson 03](03_gradient_penalty.ipynb), and borrows a few ideas from lessons 04 and 05. You do not need to know JAX.
# Allow 90 minutes; the cells compute for a minute or two. The saved outputs come from a CPU.

# %%
import os
import sys

# Both are read once, on import. If you have imported Keras or JAX already, restart the session.
os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
sys.modules.setdefault("tensorflow", None)  # otherwise Keras loads it, if it is installed

import ipywidgets
import jax
import jax.numpy as jnp
import keras
import matplotlib.pyplot as plt
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

cpus = jax.devices("cpu")
if keras.backend.backend() != "jax" or len(cpus) != 8:
    raise RuntimeError(
        "Keras or JAX was imported before this cell. Restart the session, and run all."
    )
best = cpus[:2] if jax.default_backend() == "cpu" else jax.devices()
print(f"We compare on {len(cpus)} CPU devices, and train on {len(best)} × {best[0].device_kind}.")

# %% [markdown]
# ## The loss, in JAX
#
# JAX has no tapes. `jax.grad(f)` is a new function that returns the gradient of `f`, and `jax.vmap(f)` is a new function that applies `f` to each example of a batch. So we can write the loss for *one* example.
#
# The penalty needs the critic's gradient with respect to its input, which is argument 1. When we later take `jax.grad` of this loss with respect to the weights, that is a gradient of a gradient, with nothing more to arrange.

# %%
B, rng = 64, np.random.default_rng(0)
weights = np.float32(rng.normal(size=(3, 8)))
batch = tuple(np.float32(rng.uniform(size=shape)) for shape in ((B, 2), (B, 2), B))


def critic(weights, x):
    return jnp.tanh(x @ weights[:2]) @ weights[2]


def example_loss(weights, real, fake, mix):
    gradient = jax.grad(critic, argnums=1)(weights, fake + mix * (real - fake))
    slope = jnp.sqrt(jnp.sum(gradient**2) + 1e-12)
    return critic(weights, fake) - critic(weights, real) + 10 * (slope - 1) ** 2


losses = jax.vmap(example_loss, in_axes=(None, 0, 0, 0))  # one set of weights, a batch of the rest

# %% [markdown]
# ## One mean, eight devices
#
# A **mesh** is JAX's list of devices, with a name for it. `P("batch")` cuts an array's first axis over the mesh, as a strategy cuts shards, and `P()` gives every device a copy. `jax.jit` compiles a function, much as `tf.function` does.
#
# We take a plain mean, which in lesson 02 made the gradient $N$ times too large. `jax.grad` differentiates with respect to the first argument, so as a decorator it turns this function from the loss into its gradient.


# %%
def deal_out(devices):
    mesh = Mesh(np.array(cpus[:devices]), ["batch"])
    copies, shards = NamedSharding(mesh, P()), NamedSharding(mesh, P("batch"))
    return mesh, jax.device_put(weights, copies), jax.device_put(batch, shards)


@jax.jit
@jax.grad
def mean_gradient(weights, batch):
    print(f"the step sees {len(batch[0])} examples")  # Python runs only while JAX traces
    return jnp.mean(losses(weights, *batch))


def times_the_truth(gradient):
    return np.linalg.norm(gradient) / np.linalg.norm(truth)


truth = np.asarray(mean_gradient(*deal_out(1)[1:]))
_, copies, shards = deal_out(8)
print(f"each device holds {len(shards[0].addressable_shards[0].data)} examples")
print(
    f"on 8 devices the gradient is {times_the_truth(mean_gradient(copies, shards)):.3f} times that on one"
)

# %% [markdown]
# **Predict.** Each device holds only 8 examples, and we never asked for an all-reduce. How can the gradient be right?
#
# <details><summary>Answer</summary>
#
# The function is not run once for each device. It is written for the whole batch, and the compiler divides the work and adds whatever communication it needs.
#
# </details><br>
#
# JAX calls this the **global view**. `jnp.mean` is the mean of all 64 examples, wherever they lie. We can find the all-reduce in the compiled program. On one device there is none.

# %%
all_reduces = {}
for devices in (1, 8):
    program = mean_gradient.lower(*deal_out(devices)[1:]).compile().as_text()
    all_reduces[devices] = [line for line in program.splitlines() if " all-reduce(" in line]
    print(f"{devices} device(s): {len(all_reduces[devices])} all-reduce")
print(all_reduces[8][0].strip()[:110], "...")

# %% [markdown]
# ## Three conventions, one rule
#
# `jax.shard_map` gives the other view, which you know from `strategy.run`: the function sees one shard, and you write the communication yourself. With it we can copy the other frameworks.
# TensorFlow's optimizers **sum** the replicas' gradients, which in JAX is `psum`. PyTorch's `DistributedDataParallel`, or DDP, **averages** them, which is `pmean`.

# %%
DIVIDE = {
    "mean": lambda values, n: jnp.mean(values),
    "sum / B": lambda values, n: jnp.sum(values) / B,
    "mean / N": lambda values, n: jnp.mean(values) / n,
}
COMBINE = {"global view": None, "psum, as TensorFlow": jax.lax.psum, "pmean, as DDP": jax.lax.pmean}


def gradient(convention, rule, devices, check_vma=False):
    mesh, copies, shards = deal_out(devices)
    own = jax.grad(lambda weights, batch: DIVIDE[rule](losses(weights, *batch), devices))
    if convention == "global view":
        return np.asarray(jax.jit(own)(copies, shards))

    def on_each_device(weights, shard):
        return COMBINE[convention](own(weights, shard), "batch")

    specs = {"in_specs": (P(), P("batch")), "out_specs": P()}
    step = jax.shard_map(on_each_device, mesh=mesh, **specs, check_vma=check_vma)
    return np.asarray(jax.jit(step)(copies, shards))


# %% [markdown]
# Each number below is the gradient's size, as a multiple of the true one. Find the entries that are not 1.

# %%
sizes = {}
for devices in (1, 8):
    print(f"\n{devices} device(s)".ljust(23), *(f"{rule:>9}" for rule in DIVIDE))
    for convention in COMBINE:
        sizes[devices, convention] = [
            times_the_truth(gradient(convention, r, devices)) for r in DIVIDE
        ]
        print(f"{convention:22}", *(f"{size:9.3f}" for size in sizes[devices, convention]))

# %% [markdown]
# On one device every entry is right, so a test there tells you nothing. On eight, no column is right in every row. What carries over is the question that lesson 02 asked: **after the devices' results are combined, has each example counted exactly $1/B$?**
#
# $$\text{an example's weight} = \frac{1}{\text{your divisor}} \times \begin{cases} 1 & \text{if the gradients are summed} \\ 1/N & \text{if they are averaged} \end{cases}$$
#
# The global view counts as summed. Its mean divides by $B$, whereas a shard's mean divides by $b = B/N$.
#
# By hand, for DDP on 8 devices with $B = 64$: dividing by 64 gives each example a weight of $1/512$, and a shard's mean gives $1/8 \times 1/8 = 1/64$.
#
# There is a trap in `shard_map` itself. We passed `check_vma=False`, which makes it do only what we wrote. By default it knows that the weights are the same on every device, and `jax.grad` sums their gradient over the devices for you. Our own `psum` of the gradient would then be a second sum, so with the default you leave it out.

# %%
twice = times_the_truth(gradient("psum, as TensorFlow", "sum / B", 8, check_vma=True))
print(f"With the default and a psum of our own, the gradient is {twice:.3f} times the true one.")

# %% [markdown]
# ## A key for each device
#
# All of JAX's random draws are stateless, and their seed is called a **key**. In the global view, one key draws the whole batch. Inside `shard_map`, one key gives every device the same numbers, which is lesson 05's shared noise.
# `fold_in` makes a new key from the old one and the device's number.


# %%
def different_draws(own_key):
    def draw(key):
        key = jax.random.fold_in(key, jax.lax.axis_index("batch")) if own_key else key
        return jax.random.normal(key, (B // 8,))

    everywhere = jax.shard_map(draw, mesh=deal_out(8)[0], in_specs=P(), out_specs=P("batch"))
    return len(np.unique(everywhere(jax.device_put(jax.random.key(0), copies.sharding))))


print(f"one key: {different_draws(False)} different numbers in a batch of {B}")
print(f"a key for each device: {different_draws(True)}")


# %% [markdown]
# ## Explore
#
# The chart sets each entry of the gradient against its true value, so a right gradient lies on the dotted line.


# %% cellView="form" jupyter={"source_hidden": true}
# @title Drawing: a gradient against the true one
def compare(convention="pmean, as DDP", rule="sum / B", devices=8):
    found = gradient(convention, rule, devices)
    fig, axes = plt.subplots(figsize=(6.5, 3.4), layout="constrained")
    axes.axline((0, 0), slope=1, color="#444444", linestyle=":", label="right")
    axes.plot(truth.ravel(), found.ravel(), "o", color="#D55E00", label="found")
    axes.set(xlabel="true gradient", ylabel="gradient found")
    axes.set_ylim(np.array([-1.1, 1.1]) * max(np.abs(found).max(), np.abs(truth).max()))
    axes.legend()
    title = f"{convention}; {rule}; {devices} device(s): {times_the_truth(found):.3g} × the truth"
    fig.suptitle(title, fontweight="bold", fontsize=11)
    plt.close(fig)  # so that it is shown only where we ask
    return fig


compare()

# %%
panel = ipywidgets.interactive(
    compare,
    {"auto_display": True},
    convention=list(COMBINE),
    rule=list(DIVIDE),
    devices=[1, 2, 4, 8],
)
panel


# %% [markdown]
# **Try** the global view with `mean / N`, which was right in TensorFlow. What happens as the devices go from 1 to 8?
#
# <details><summary>Answer</summary>
#
# The gradient shrinks to an eighth. The mean is already over the whole batch, so there is nothing left to divide by.
#
# </details><br>
#
# **Try** `psum` with `mean` on four devices. Do the points leave their straight line?
#
# <details><summary>Answer</summary>
#
# No, the line only grows four times as steep. The direction is right and the size is wrong, which is why Adam hides such a mistake until one term of the loss is scaled differently from the others.
#
# </details>
#
# ## A whole WGAN-GP in Keras 3
#
# On JAX, Keras's counterpart of a strategy is `keras.distribution.DataParallel`. It copies each variable that is made in its scope to every device, and it uses the global view. We give the generator a plain BatchNorm, to see what becomes of it.

# %%
angles = rng.integers(8, size=20_000) * np.pi / 4
ring = np.float32(1.414 * np.stack([np.cos(angles), np.sin(angles)], 1))
ring += np.float32(rng.normal(0, 0.014, ring.shape))


def make_gan(make_optimizer, dropout=0.0):
    keras.utils.set_random_seed(0)

    def network(inputs, extra, outputs):
        first, *rest = (keras.layers.Dense(64, "relu") for _ in range(3))
        layers = [keras.Input((inputs,)), first, extra, *rest, keras.layers.Dense(outputs)]
        model, optimizer = keras.Sequential(layers), make_optimizer()
        optimizer.build(model.trainable_variables)
        return model, optimizer

    generator = network(8, keras.layers.BatchNormalization(momentum=0.9), 2)
    return generator, network(2, keras.layers.Dropout(dropout), 1)


# %% [markdown]
# A compiled JAX function may not change a variable. So the step takes all the values as arguments and returns the new ones, and Keras has a **stateless** version of each call for that purpose.
# Each network has three lists of values: its trainable weights, its other state, and its optimizer's state, or *slots*. The other state holds BatchNorm's statistics and Dropout's seed. If you do not pass on the new one, the statistics never move and the mask never changes.
# We keep the generator's new state only from its own update, and the critic's only from scoring the real and the fake examples. The penalty and the generator's update discard the critic's new seed, so their Dropout mask is used again. That does no harm here.
#
# Three things in the code are new. With `has_aux=True`, a loss returns a second value, which `jax.grad` hands back beside the gradient. `split` makes several new keys from one. And we ask for the noise to be sharded,
# because the compiler divides only the work that is connected to a sharded array. The generator's update uses no real examples, so every device would otherwise compute all of it.


# %%
def make_step(gan, sharding, critic_steps=5, gp_weight=0.1):
    (generator, generator_optimizer), (critic, critic_optimizer) = gan

    def critic_loss(weights, other, real, fake, mix):
        def total_score(x):
            return critic.stateless_call(weights, other, x, training=True)[0].sum()

        gradients = jax.grad(total_score)(fake + mix * (real - fake))
        slopes = jnp.sqrt(jnp.sum(gradients**2, axis=1) + 1e-12)
        real_scores, other = critic.stateless_call(weights, other, real, training=True)
        fake_scores, other = critic.stateless_call(weights, other, fake, training=True)
        gap = jnp.mean(real_scores - fake_scores)  # a plain mean, of the global batch
        return gp_weight * jnp.mean((slopes - 1) ** 2) - gap, (other, gap)

    def generator_loss(weights, other, critic_weights, critic_other, noise):
        fake, other = generator.stateless_call(weights, other, noise, training=True)
        scores, _ = critic.stateless_call(critic_weights, critic_other, fake, training=True)
        return -jnp.mean(scores), other

    def draw_noise(key, count):
        return jax.lax.with_sharding_constraint(jax.random.normal(key, (count, 8)), sharding)

    @jax.jit
    def step(state, real, key):
        (g, g_other, g_slots), (c, c_other, c_slots) = state
        for _ in range(critic_steps):
            key, for_noise, for_mix = jax.random.split(key, 3)
            noise = draw_noise(for_noise, len(real))
            fake, _ = generator.stateless_call(g, g_other, noise, training=True)
            mix = jax.random.uniform(for_mix, (len(real), 1))
            found = jax.grad(critic_loss, has_aux=True)(c, c_other, real, fake, mix)
            gradients, (c_other, gap) = found
            c, c_slots = critic_optimizer.stateless_apply(c_slots, gradients, c)

        noise = draw_noise(key, len(real))
        gradients, g_other = jax.grad(generator_loss, has_aux=True)(g, g_other, c, c_other, noise)
        g, g_slots = generator_optimizer.stateless_apply(g_slots, gradients, g)
        return [[g, g_other, g_slots], [c, c_other, c_slots]], gap

    return step


# %% [markdown]
# The loop deals out each batch, and hands the state from one step to the next. `jax.tree.map` applies a function to every item of nested lists. The step does not change Keras's own variables, so `train` ends by assigning the state back to them. Without that, you would sample from the untrained generator.
#
# We write the loop ourselves because `fit` hands on the state of only one optimizer, and a GAN has two.


# %%
def train(devices, steps, make_optimizer, dropout=0.0, batch_size=128, seed=0):
    distribution = keras.distribution.DataParallel(devices=devices)
    with distribution.scope():
        gan = make_gan(make_optimizer, dropout)
    variables = [[m.trainable_variables, m.non_trainable_variables, o.variables] for m, o in gan]
    state = jax.tree.map(lambda variable: variable.value, variables)
    layout = distribution.get_data_layout((batch_size, 2))
    step = make_step(gan, layout.backend_layout)

    gaps, rows = [], np.random.default_rng(seed).integers(len(ring), size=(steps, batch_size))
    for number in range(steps):
        real = keras.distribution.distribute_tensor(ring[rows[number]], layout)
        state, gap = step(state, real, jax.random.fold_in(jax.random.key(seed), number))
        gaps.append(float(gap))

    jax.tree.map(lambda variable, value: variable.assign(value), variables, state)
    return gan[0][0], gaps


def adam():
    return keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, 15_000), 0.0, 0.9)


generator, gaps = train(best, 3000, adam)

# %% cellView="form" jupyter={"source_hidden": true}
# @title Drawing: the samples and the gap
fake = np.asarray(generator(np.float32(rng.normal(size=(2000, 8)))))
on_target = np.mean(np.linalg.norm(fake[:, None] - ring[:200], axis=2).min(axis=1) < 0.15)
fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
fig.suptitle(
    f"Keras 3 on JAX learns the ring: {on_target:.0%} of samples are near a real point",
    fontweight="bold",
)
left.scatter(*ring[:1000].T, s=30, color="#999999", label="real")
left.scatter(*fake.T, s=4, color="#0072B2", linewidths=0, label="fake")
left.set(aspect="equal", xlabel="$x_1$", ylabel="$x_2$")
left.legend(loc="center", fontsize="small")
right.plot(np.arange(50, 3001, 50), np.reshape(gaps, (-1, 50)).mean(axis=1), color="#0072B2")
right.set(xlabel="step", ylabel="gap, mean of 50 steps")
plt.show()

# %% [markdown]
# Now lesson 05's test, with three things that each depend on the number of replicas in TensorFlow: plain BatchNorm, Dropout, and an optimizer that clips its gradients. We take five SGD steps on one device and on eight.


# %%
def after(steps, devices):
    generator, _ = train(devices, steps, lambda: keras.optimizers.SGD(0.01, clipnorm=0.1), 0.3)
    return np.concatenate(generator.get_weights()[:2], axis=None)


start, on_one, on_eight = after(0, cpus[:1]), after(5, cpus[:1]), after(5, cpus)
difference = np.linalg.norm(on_eight - on_one) / np.linalg.norm(on_one - start)
print(f"The first layer's two movements differ by {difference:.0e} of their size.")

# %% [markdown]
# Only rounding is left. In the global view there is one program for one batch, so BatchNorm, Dropout and clipping act as they do on one device. The batch size must still be a multiple of the number of devices, or dealing it out raises an error.
#
# ## Exercise
#
# A short last batch can be padded to full size. In TensorFlow, a replica's share is then the sum of its unpadded losses, divided by the number of unpadded examples on all the replicas. Write the loss for DDP, which *averages* what the devices return. `values` and `mask` are NumPy arrays for one device's shard, and the mask is 1 for an example that counts and 0 for padding.
# `unpadded` is the number that count, on all `devices` together. The average of your results must be the mean over those examples.


# %% cellView="form" jupyter={"source_hidden": true} tags=["harness"]
# @title The check
def check_ddp_loss(answer):
    values = np.array([[2.0, 5, 11], [3, 7, 40], [9, 6, 4], [1, 8, 8]])
    masks = np.array([[1, 1, 1], [1, 1, 0], [0, 0, 0], [0, 0, 0]])
    try:
        with np.errstate(all="ignore"):
            found = np.array(
                [answer(*shard, 5, 4) for shard in zip(values, masks, strict=True)], float
            )
    except NotImplementedError:
        return print("Exercise not attempted. Fill in the function above and run the cell again.")
    except Exception as error:
        return print(f"Not yet. Your function raised {type(error).__name__}: {error}")
    if found.shape == (4,) and np.allclose(found, [14.4, 8, 0, 0]):
        return print("Correct.")
    print(
        f"Not yet. The values that count are 2, 5, 11, 3 and 7, so the average must be 5.6. We got {found}."
    )
    if np.isclose(found.sum(), 5.6):
        print("Hint: those add up to 5.6, but DDP will divide their sum by the number of devices.")
    else:
        print("Hint: these shards are not equally full. Start from the sum of values * mask.")
    return None


# %% tags=["exercise"]
ddp_loss = None  # forget any earlier answer


def ddp_loss(values, mask, unpadded, devices):
    raise NotImplementedError


check_ddp_loss(ddp_loss)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def ddp_loss(values, mask, unpadded, devices):
#     return devices * np.sum(values * mask) / unpadded
# ```
#
# This is TensorFlow's share, times the $N$ that the average will take away. It equals the shard's mean only when all the shards are equally full.
#
# </details>
#
# ## On a TPU
#
# *We have run this notebook only on CPU devices, with Colab's versions of JAX and Keras and with newer ones.*
#
# On a TPU runtime, `best` is the list of the chip's cores, and the ring trains there. The comparisons stay on the eight CPU devices, because Colab's TPU has one core.
# `float(gap)` makes the host wait for every step. In a long run, read the log only now and then, or put many steps into one call with `jax.lax.scan`.
#
# **References.** JAX's guide *Manual parallelism with shard_map*, and PyTorch's design note *Distributed Data Parallel*.
#
# ## The whole course in one table
#
# The project's tests check every entry of this table on CPUs. `make test-torch` checks the last column, with two DDP processes.
#
# | | TensorFlow, `tf.distribute` | JAX under `jit`, and Keras 3 on it | PyTorch, DDP |
# |---|---|---|---|
# | The step sees | One shard | The global batch | One shard |
# | The optimizer | Sums the replicas' gradients | Gets the whole batch's gradient | Gets the average, which `backward` made |
# | Divide the sum by | $B$, the global batch size | $B$, so take a plain mean | $b$, the shard's size, so take a plain mean |
# | Log | The sum of the replicas' losses | The loss as it is | The average of the processes' losses |
# | BatchNorm uses | One shard, unless `synchronized=True` | The global batch | One shard, unless you use `SyncBatchNorm`, which does not run on a CPU |
# | Dropout's masks | Are the same on every replica with Keras's layer | Differ for every example | Are the same in every process that has the same seed |
# | Gradient clipping acts | On each replica, before the sum, with Keras's `clipnorm` | On the whole gradient | On the whole gradient, if you clip after `backward` |
