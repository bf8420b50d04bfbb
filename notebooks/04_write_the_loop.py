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
# # 04 · Can I write the loop from an empty cell?
#
# So far the library has run the loop for you. In this lesson you write one yourself, in seven small parts
# that are each checked at once. At the end you have a file of plain TensorFlow that passes an audit, trains,
# and resumes after it has been stopped.
#
# This is the longest lesson. Allow two hours, or two sittings with a break after part 4; the cells compute for about a minute. If you skip a part, or it is not right yet, the lesson
# says so and goes on with the solution. The saved outputs come from a CPU, with every part skipped.

# %% cellView="form" jupyter={"source_hidden": true} tags=["setup"]
# @title Set up: find the lessons' library and the TPU
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

LIBRARY = ""  # the project's address, if `make colab REPO=owner/name` has written it here
ROUTE = "auto"  # to the TPU; or "tensorflow", "jax", "cpu"


def _library(mark="tutorial_lib/serves/lessons-0.4.txt"):  # an older library lacks this file
    newest_first = sorted(Path.cwd().iterdir(), key=lambda path: -path.lstat().st_mtime)
    for place in [*map(Path, sys.path), Path.cwd(), *Path.cwd().parents, *newest_first]:
        if os.path.isfile(place / mark):
            return place.absolute()
        if place.suffix.lower() in (".zip", ".whl") and zipfile.is_zipfile(place):
            for name in sorted(zipfile.ZipFile(place).namelist(), key=len):
                if name.endswith(mark):  # Python imports from a ZIP as it is
                    return place.absolute() / name.removesuffix(mark)
    return None


if LIBRARY and not _library():
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", LIBRARY]
    subprocess.check_call([*pip, "--target", folder := tempfile.mkdtemp()])
    sys.path.insert(0, folder)
if not _library() and "google.colab" in sys.modules and "KAGGLE_KERNEL_RUN_TYPE" not in os.environ:
    from google.colab import files

    print('Pick the newest ZIP file of this project, as from GitHub\'s "Download ZIP".')
    files.upload()
if not (home := _library()):
    raise ModuleNotFoundError(
        f"tutorial_lib is missing, too old or cut off. Put the project's newest ZIP file in {Path.cwd()}, or open a notebook that `make colab` wrote."
    )
if str(home) not in sys.path:
    sys.path.insert(0, str(home))

from tutorial_lib import bootstrap

if Path(bootstrap.__file__).parents[2] != home:
    raise RuntimeError("Another tutorial_lib is loaded. Restart the session, and run all.")
bootstrap.setup(require_tpu=False, route=ROUTE)  # True: stop with an error if no TPU works
with bootstrap.quiet():
    import tensorflow as tf

# %%
import keras
import numpy as np

from tutorial_lib import data, exercises, plots, source, standalone, widgets
from tutorial_lib.audit import audit_step
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.standalone import draw, make_network, restore_newest  # noqa: F401

LATENT_DIM, GP_WEIGHT, CRITIC_STEPS = 12, 2.0, 3
GLOBAL_BATCH_SIZE, CPU_REPLICAS = 64, 2

two = cpu_strategy(2)
digits = data.load("digits")  # 1,797 images of shape (8, 8, 1), from -1 to 1

# %% [markdown]
# ## The whole algorithm, on one device
#
# We will train on small pictures of handwritten digits. Both networks come from this function. Its layers have regularisers, so that we have to deal with those too.

# %%
source.show(standalone.make_network)

# %% [markdown]
# Here is all of WGAN-GP, for one device. It joins the two losses of lesson 01 to the penalty of lesson 03. `tf.function` **traces** the step: it runs the Python once, records the operations
# as a graph, and from then on runs only the graph.

# %%
generator, critic = make_network((LATENT_DIM,), (8, 8, 1), "tanh"), make_network((8, 8, 1), (1,))
generator_adam, critic_adam = (keras.optimizers.Adam(1e-3, 0.0, 0.9) for _ in range(2))


@tf.function
def one_device_step(real):
    for _ in range(CRITIC_STEPS):
        fake = generator(tf.random.normal([64, LATENT_DIM]))
        points = fake + tf.random.uniform([64, 1, 1, 1]) * (real - fake)
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner_tape:
                inner_tape.watch(points)
                scores = critic(points)
            gradients = inner_tape.gradient(scores, points)
            slopes = tf.sqrt(tf.reduce_sum(gradients**2, axis=[1, 2, 3]) + 1e-12)
            gap = tf.reduce_mean(critic(real) - critic(fake))
            loss = GP_WEIGHT * tf.reduce_mean((slopes - 1) ** 2) - gap + sum(critic.losses)
        critic_adam.apply(tape.gradient(loss, critic.trainable_weights), critic.trainable_weights)

    with tf.GradientTape() as tape:
        fake = generator(tf.random.normal([64, LATENT_DIM]))
        loss = -tf.reduce_mean(critic(fake)) + sum(generator.losses)
    generator_adam.apply(
        tape.gradient(loss, generator.trainable_weights), generator.trainable_weights
    )
    return gap


gaps = [
    one_device_step(digits[np.random.default_rng(n).integers(1797, size=64)]) for n in range(300)
]
print(
    f"The gap was {np.mean(gaps[:50]):.1f} in the first 50 steps, and {np.mean(gaps[-50:]):.1f} in the last 50."
)


# %% [markdown]
# **Predict.** That step is right on one device. Which of its lines would be wrong inside `strategy.run` on eight replicas?
#
# <details><summary>Answer</summary>
#
# The three `reduce_mean` calls divide by the shard, and both regularisers would count eight times. The number 64 is the global batch, where each replica has only 8 examples.
# The variables were also made outside the strategy's scope, so they are not mirrored.
#
# </details><br>
#
# Now write the program for any number of replicas. `keras`, `tf`, `np` and the constants in capitals are there for you to use. Write in your own style: helpers, classes, imports and constants
# will all go into your file. Leave the last line of each cell in place, because it checks your answer.
#
# ## 1. The strategy
#
# Return a strategy for the machine that you are on. If `tf.config.list_physical_devices("TPU")` finds anything, use the three lines of lesson 00:
#
# ```python
# resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
# tf.tpu.experimental.initialize_tpu_system(resolver)
# strategy = tf.distribute.TPUStrategy(resolver)
# ```
#
# A **resolver** tells TensorFlow where the chips are. Without `tpu="local"` it asks a cloud server, and may wait for ever.
#
# Otherwise return `tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())`. The devices are `tf.config.list_logical_devices("GPU")`, or if there are
# none, the first `CPU_REPLICAS` of the logical devices of kind `"CPU"`. The second argument says how to all-reduce; the default way stops working once a process has made a second strategy.
#
# The check only pretends that there are GPUs or a TPU, and records what you call.


# %% tags=["exercise"]
def make_strategy():
    raise NotImplementedError


make_strategy = exercises.adopt(make_strategy, "make_strategy", globals())


# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def make_strategy():
#     if tf.config.list_physical_devices("TPU"):
#         # Any other resolver may wait for ever on a cloud metadata server.
#         resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
#         tf.tpu.experimental.initialize_tpu_system(resolver)
#         return tf.distribute.TPUStrategy(resolver)
#     gpus, cpus = tf.config.list_logical_devices("GPU"), tf.config.list_logical_devices("CPU")
#     devices = gpus or cpus[:CPU_REPLICAS]
#     return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
# ```
#
# </details>
#
# ## 2. The data
#
# Return an iterator that gives global batches for ever. Make a `tf.data.Dataset` of the images, shuffle it with a buffer as large as the data, repeat it,
# and batch it by `GLOBAL_BATCH_SIZE` with `drop_remainder=True`, which promises the compiler that every batch has the same shape. Then let the strategy deal it out, as in
# [lesson 00](00_what_runs_where.ipynb), and take `iter` of the result.


# %% tags=["exercise"]
def make_batches(strategy, images):
    raise NotImplementedError


make_batches = exercises.adopt(make_batches, "make_batches", globals())


# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def make_batches(strategy, images):
#     dataset = tf.data.Dataset.from_tensor_slices(images).shuffle(len(images)).repeat()
#     dataset = dataset.batch(GLOBAL_BATCH_SIZE, drop_remainder=True)  # a shape that XLA can rely on
#     return iter(strategy.experimental_distribute_dataset(dataset))
# ```
#
# </details>
#
# ## 3. The critic's loss
#
# Return one loss for each example, of shape `[batch]`: `GP_WEIGHT` times the two-sided penalty of
# [lesson 03](03_gradient_penalty.ipynb), less the gap between that example's real and fake score.
#
# `mix` has shape `[batch]`, and a mix of 0 is the fake. `real` and `fake` may be vectors or images, so use
# `real.shape.rank` to reshape the mix and to list the norm's axes. `critic(x, training=True)` has shape `[batch, 1]`.


# %% tags=["exercise"]
def critic_losses(critic, real, fake, mix):
    raise NotImplementedError


critic_losses = exercises.adopt(critic_losses, "critic_losses", globals())

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def critic_losses(critic, real, fake, mix):
#     points = fake + tf.reshape(mix, [-1] + [1] * (real.shape.rank - 1)) * (real - fake)
#     with tf.GradientTape() as inner_tape:
#         inner_tape.watch(points)
#         scores = critic(points, training=True)
#     squares = tf.square(inner_tape.gradient(scores, points))
#     slopes = tf.sqrt(tf.reduce_sum(squares, axis=list(range(1, real.shape.rank))) + 1e-12)
#     gaps = critic(real, training=True) - critic(fake, training=True)
#     return GP_WEIGHT * tf.square(slopes - 1) - tf.reshape(gaps, [-1])
# ```
#
# </details>
#
# ## 4. The step
#
# Each replica needs noise of its own, and new noise for every update. A **stateless** random op has no hidden counter:
# its result depends on its seed alone. So we put the update's number and the replica's into the seed. This helper is yours to call.

# %%
source.show(standalone.draw)


# %% [markdown]
# Return a function `step(real)`, which runs on one replica's shard of `count = tf.shape(real)[0]` examples.
#
# 1. `CRITIC_STEPS` times over, in a Python loop, draw noise and mixes, make fakes, and update the critic by your
#    `critic_losses`. Call `draw(2 * critic_optimizer.iterations, count)` each time. To keep the program short, all of the critic's updates in one step use the same real examples.
# 2. Draw once more, with `2 * generator_optimizer.iterations + 1`, and update the generator. The critic takes the even numbers and the
#    generator the odd, so they never get the same draw. The generator's loss for each example is minus the score.
# 3. Return `{"critic_loss": ..., "generator_loss": ...}`, with the last of the critic's losses.
#
# Each loss is a replica's share, as in [lesson 02](02_loss_aggregation.ipynb), and includes the share of that network's regularisers, which
# are in `model.losses`. Divide by the argument `global_batch_size`, not by the constant, because the check uses other batch sizes. Leave `tf.function` off the step; the loop of part 5 will trace it. The check runs your step on two replicas, and takes about ten seconds.


# %% tags=["exercise"]
def make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size):
    raise NotImplementedError


make_step = exercises.adopt(make_step, "make_step", globals())


# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def make_step(generator, critic, generator_optimizer, critic_optimizer, global_batch_size):
#     def share(losses, model):
#         # The optimizer sums over replicas. So divide by everyone's examples, and take 1/N of the
#         # layers' regularisers, which every replica computes in full.
#         regularisers = tf.nn.scale_regularization_loss(sum(model.losses, 0.0))
#         return tf.reduce_sum(losses) / global_batch_size + regularisers
#
#     def update(optimizer, model, tape, loss):
#         gradients = tape.gradient(loss, model.trainable_variables)
#         # No weight may change until the loss and every gradient have been computed.
#         optimizer.apply(tf.tuple(gradients, control_inputs=[loss]), model.trainable_variables)
#
#     def step(real):
#         count = tf.shape(real)[0]
#         for _ in range(CRITIC_STEPS):  # the same real examples, against new fakes
#             noise, mix = draw(2 * critic_optimizer.iterations, count)
#             fake = generator(noise, training=True)
#             with tf.GradientTape() as tape:
#                 critic_loss = share(critic_losses(critic, real, fake, mix), critic)
#             update(critic_optimizer, critic, tape, critic_loss)
#
#         noise, _ = draw(2 * generator_optimizer.iterations + 1, count)
#         with tf.GradientTape() as tape:
#             scores = critic(generator(noise, training=True), training=True)
#             generator_loss = share(-scores, generator)
#         update(generator_optimizer, generator, tape, generator_loss)
#         return {"critic_loss": critic_loss, "generator_loss": generator_loss}
#
#     return step
# ```
#
# `tf.tuple` holds the gradients back until all of them, and the loss, have been computed. Without it, TensorFlow may now and then update a
# weight before the logged loss has read it. Training works either way, but without it the logged loss can vary slightly even when every seed is fixed.
#
# </details>
#
# ## 5. The loop
#
# Return a `tf.function` called `loop(batches, steps)`, which takes `steps` batches from the iterator and gives each to
# `strategy.run(step, ...)`. Each call from Python has a price, so one call should take many steps. `steps` is a tensor, so count with `tf.range`. The loop has to go around `run`, not inside the
# step: `MirroredStrategy` cannot all-reduce from within a `tf.range` loop. The Python loop of part 4 is allowed, because tracing unrolls it into three copies of the update.


# %% tags=["exercise"]
def make_loop(strategy, step):
    raise NotImplementedError


make_loop = exercises.adopt(make_loop, "make_loop", globals())


# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def make_loop(strategy, step):
#     @tf.function
#     def loop(batches, steps):
#         for _ in tf.range(steps):
#             strategy.run(step, (next(batches),))
#
#     return loop
# ```
#
# </details>
#
# ## 6. The metrics
#
# The loop returns nothing, so the losses have to be collected on the way. `means` maps each loss's name to a
# `keras.metrics.Mean`. Return a new step that calls `step(real)` and feeds each share to its metric, so that `result()`
# is the loss of the whole batch. `tf.distribute.get_replica_context().num_replicas_in_sync` is $N$. Read it inside the new step, because only inside `strategy.run` does the context know of the other replicas.


# %% tags=["exercise"]
def with_metrics(step, means):
    raise NotImplementedError


with_metrics = exercises.adopt(with_metrics, "with_metrics", globals())

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def with_metrics(step, means):
#     def logged_step(real):
#         replicas = tf.distribute.get_replica_context().num_replicas_in_sync
#         for name, share in step(real).items():
#             means[name].update_state(share * replicas)  # a Mean averages, where shares must add up
#
#     return logged_step
# ```
#
# </details>
#
# ## 7. The checkpoint
#
# The usual way to resume is `checkpoint.restore(manager.latest_checkpoint)`. That trusts a small file named `checkpoint`, and if you copy a
# run without that file, training silently starts again. This helper looks at the saved files themselves. A process that is killed while it saves
# leaves half a checkpoint, so `is_whole` reads each one through, and the helper takes the newest that is whole. TensorFlow reads `[ ] * ?` in a path as a pattern, so `plain_name` gives such a folder a second name without them.

# %%
source.show(standalone.restore_newest, standalone.is_whole)


# %% [markdown]
# `networks` and `optimizers` are two lists, in matching order. First `build` each optimizer for its network's
# `trainable_variables`, because restoring into an unbuilt optimizer can leave the replicas with different state. Put both lists
# in a `tf.train.Checkpoint`, as keyword arguments with any names, and pass it to `restore_newest`. Return a
# `tf.train.CheckpointManager(checkpoint, folder, max_to_keep=3)`, which the program will use to save.


# %% tags=["exercise"]
def resume(folder, networks, optimizers):
    raise NotImplementedError


resume = exercises.adopt(resume, "resume", globals())

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def resume(folder, networks, optimizers):
#     for network, optimizer in zip(networks, optimizers, strict=True):
#         optimizer.build(network.trainable_variables)  # state made later can differ by replica
#     checkpoint = tf.train.Checkpoint(networks=networks, optimizers=optimizers)
#     restore_newest(checkpoint, folder)
#     return tf.train.CheckpointManager(checkpoint, folder, max_to_keep=3)
# ```
#
# </details>
#
# ## Put it together
#
# What is left is the training itself. `train` takes a lock on a file in the folder, which only one process can hold, so that two runs never save over each other.
# Once it has the folder to itself, it calls `train_alone`. That function builds everything that has variables inside the scope, and then calls your
# parts. It checks for NaN before each save, because the manager keeps only three checkpoints, and broken ones would soon replace the good ones.
# A small helper, `check_data`, saves a checksum of the images in the folder, and refuses to resume if they have changed.

# %%
source.show(standalone.train, standalone.train_alone)

# %% [markdown]
# The next cell writes your parts and these functions into one file, and loads that file. It never overwrites a file, so if you change an answer and run it again, the new program gets a new name.
# The cell tells you which file is the latest, and which parts in it are yours.

# %% cellView="form" jupyter={"source_hidden": true}
# @title Write the program into the folder "runs", and load it
import runpy
import types

runs = Path(os.environ.get("TUTORIAL_RUNS", "runs"))
runs.mkdir(exist_ok=True)
try:
    path = exercises.write_program(runs / "my_wgan_gp.py", globals())
    mine = types.SimpleNamespace(**runpy.run_path(str(path)))
except Exception as error:
    print(f"Your program does not load: {error!r}. The lesson goes on with the solution.")
    path = exercises.write_program(runs / "solution.py", {"GP_WEIGHT": GP_WEIGHT})
    mine = types.SimpleNamespace(**runpy.run_path(str(path)))

# %% [markdown]
# First the audit. It runs your step on four replicas, with networks whose right gradients are known, and compares.
# [Lesson 08](08_audit_your_step.ipynb) explains it.

# %%
report = audit_step(mine.make_step, (8, 8, 1), LATENT_DIM, GP_WEIGHT, replicas=4)
for check in report.checks:
    print(f"{check.name:15}{check.status}")

# %% [markdown]
# `independence` needs your real critic and `logged_loss` needs your logging, so they were not checked here. `tpu_trace` only traces the step under `TPUStrategy`; it uses no TPU.
#
# Now we train, and for that we need a strategy. Your `make_strategy` is written for a TPU VM, which is a rented cloud machine with TPU chips. There you can install a TensorFlow that is built for them.
# Colab does not come with such a TensorFlow, so there `make_strategy` may settle for the CPU.
# We therefore use the library's `best_strategy()`, which on Colab is meant to reach the chip through JAX. We have not run this in Colab or on a TPU, only
# with a CPU in the chip's place. Your other six parts need no change for it, and the first lines of the output say which device you got.
#
# We train for 100 steps, throw everything away, and call `train` again on the same folder. It should go on from step 100.

# %%
strategy = best_strategy()
with tempfile.TemporaryDirectory() as run:
    early = mine.train(strategy, digits, run, steps=100)
    generator = mine.train(strategy, digits, run, steps=2100)

# %% cellView="form" jupyter={"source_hidden": true}
# @title Drawing: real digits, and the samples before and after the resume
noise = np.random.default_rng(0).normal(size=(500, LATENT_DIM))
fig, row = plots.figure("The run went on improving after it resumed", 3)
sets = {"real": digits, "step 100": early(noise).numpy(), "step 2,100": generator(noise).numpy()}
for axes, (title, images) in zip(row, sets.items(), strict=True):
    plots.grid(axes, images[:25], columns=5)
    axes.set_title(title)
widgets.show(fig)

# %% [markdown]
# To keep your program, open the file browser at the left of Colab or JupyterLab, and download the file that was named above from the folder `runs`.
# It needs TensorFlow, scikit-learn, filelock, and whatever you imported yourself. Run with `python`, it trains for 6,000 steps, and saves the generator as `standalone_run/generator.keras`.
#
# ## Explore
#
# The panel runs your program for 500 steps on CPU replicas. Its title is the last line that your program printed.

# %% cellView="form" jupyter={"source_hidden": true}
# @title Drawing: run the program with other constants
import contextlib
import io


def run_my_program(replicas=1, gp_weight=2):
    program = runpy.run_path(str(path))
    program["train"].__globals__["GP_WEIGHT"] = gp_weight
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()) as printed:
        trained = program["train"](cpu_strategy(replicas), digits, run, steps=500)
    last_line = printed.getvalue().splitlines()[-1]
    fig, axes = plots.figure(f"{replicas} replica(s), λ = {gp_weight:g}\n{last_line}", height=2.6)
    plots.grid(axes, trained(noise).numpy()[:30], columns=10)
    return fig


widgets.show(run_my_program())

# %%
panel = widgets.Panel(run_my_program, buttons=["Train"], replicas=[1, 2, 4], gp_weight=[0, 2, 10])
panel

# %% [markdown]
# **Try** four replicas. Is the critic's loss about the same as on one?
#
# <details><summary>Answer</summary>
#
# Yes. The two runs have other weights and other noise, so they differ a little. Forgetting to multiply by $N$ in the metrics would have made this loss a quarter as large.
# Equal losses do not prove that the gradients are right, as lesson 02 showed; the audit checks those.
#
# </details><br>
#
# **Try** λ = 0. What happens to the critic's loss?
#
# <details><summary>Answer</summary>
#
# It falls far below zero, to many times its usual size. With no penalty, nothing stops the critic from widening its gap by growing steeper.
#
# </details>
#
# ## The library's version, beside yours
#
# The `Trainer` of the other lessons runs the same algorithm. Here is its update of the critic. Compare it with your `critic_losses`
# and the first half of your `step`: you should find the outer tape, the penalty inside it, and the update. The division by the global batch size is inside `critic_loss`, which lesson 01 showed.

# %%
from tutorial_lib import loop as library_loop
from tutorial_lib import steps as library_steps

source.show(library_steps.critic_step)

# %% [markdown]
# It takes its `noise` and `mix` as arguments, where your step draws them. It can also clip the weights, for lesson 06, and its keywords let a lesson swap one part for a faulty one.
#
# Here is its `take_steps`. Your `make_loop` has one loop, because the critic's updates are inside your step. The library has two: an outer loop over the steps, and an inner one over the critic's updates.

# %%
source.show(library_loop.take_steps)

# %% [markdown]
# The library makes three choices that your program does not need to.
#
# - **It draws all the random numbers on the host,** for the global batch, and then cuts them into shards. One replica and eight then see the same
#   numbers, so the lessons can compare them step by step. Your program draws on each replica, as most programs do. Its gradients have the right scale on any
#   number of replicas, but it sees other noise for each replica count, so its runs agree only on average.
# - **It counts the critic's updates with a tensor,** outside `strategy.run`. A slider can then change their number without a new trace, and each update gets fresh real examples.
# - **It logs every replica's share of every update,** where your metrics keep one mean. Lesson 05 uses the differences between the shares to find faults.
#
# ## On a TPU
#
# *The solution's loop, without its data pipeline, has been traced under `TPUStrategy`. The whole solution has been trained through JAX's runtime, with a CPU device standing in for the chip. None of it has been run on a TPU.*
#
# Through JAX's runtime, each `strategy.run` starts the compiled program once, which is called a **launch**. It sends the batch to the chip, and brings the new weights and optimizer state back to the host, where
# TensorFlow keeps its variables. That copying takes time in every step, so on this route the loop of part 5 saves less. The library's `Trainer` keeps the weights on the chip and takes many steps in one
# launch, so it is the better choice for a long run, though it cannot train a GAN that takes class labels. It takes your own networks, as in `Trainer(strategy, config, data, critic=make_critic)`, and
# steps of your own if they have the arguments of the library's `critic_step` and `generator_step`.
#
# Both `TPUStrategy` and the route through JAX trace the step once for all replicas, so the replica's number is a tensor there, and never a Python `int`.
#
# ## Checklist for your own code
#
# - There is one resolver, with `tpu="local"`, and it is passed to both `initialize_tpu_system` and `TPUStrategy`.
# - Networks, optimizers and metrics are built in the scope, and the optimizers are built before a restore.
# - Every batch has the same shape, and every number that changes between calls is a tensor.
# - The seed of each draw holds the update's number and the replica's.
# - The loop is inside a `tf.function`, and goes around `strategy.run`.
# - The checkpoint holds the optimizers, and with them the step. This one does not hold the place in the data, so a resumed run shuffles afresh.
#
# **Reference.** TensorFlow's [`TPUStrategy`](https://tensorflow.org/api_docs/python/tf/distribute/TPUStrategy) page.
#
# **Next:** [05 · Why did this run fail?](05_instability.ipynb)
#
# ## Going further
#
# ### Why `steps` is a tensor
#
# We borrow the finished program's loop, and time four calls with plain Python numbers, and then two with tensors.

# %%
import time

with two.scope():
    networks = make_network((LATENT_DIM,), (8, 8, 1), "tanh"), make_network((8, 8, 1), (1,))
    optimizers = keras.optimizers.Adam(), keras.optimizers.Adam()
timed_loop = standalone.make_loop(two, standalone.make_step(*networks, *optimizers, 64))
timed_batches = standalone.make_batches(two, digits)

for count in (2, 2, 3, 3, tf.constant(2), tf.constant(3)):
    started = time.perf_counter()
    timed_loop(timed_batches, count)
    print(
        f"{count} steps, as {'a tensor' if tf.is_tensor(count) else 'a number'}, took {time.perf_counter() - started:.3f} s"
    )

# %% [markdown]
# The first call was slow because TensorFlow had to trace the loop. The third was slow because a `tf.function` keeps one trace for each combination of Python arguments, so 3 needs another trace than 2.
# A tensor counts only by its shape and type. So the first tensor needed one more trace, and the second reused it, although its value differs.
#
# ### Why every batch has the same shape
#
# On a TPU your code goes through three stages. TensorFlow **traces** the Python into a graph. XLA **compiles**
# the graph into a program for the chip. The host then **launches** that program, as often as you ask.
#
# XLA plans every buffer in advance, so it needs **static shapes**: sizes that are known before the program runs.
# XLA can compile for a CPU too, which lets us look. Find the batch size in the compiled program's signature, and
# see what a batch of 99 costs. A compiled function has to run on the device that holds its weights, so we name that device.
# Otherwise TensorFlow would choose a GPU, if you have one.

# %%
score = tf.function(lambda images: networks[1](images), jit_compile=True)
with tf.device(two.extended.worker_devices[0]):
    for size in (100, 100, 99, 99):
        started = time.perf_counter()
        score(digits[:size])
        print(f"a batch of {size} took {time.perf_counter() - started:.3f} s")
    program = score.experimental_get_compiler_ir(digits[:100])(stage="hlo")
signature = next(line for line in program.splitlines() if line.startswith("ENTRY"))
print(signature[signature.index("(") :][:60], "...")

# %% [markdown]
# Each new shape is traced and compiled again. For a whole training step that takes seconds at least, so a loop should
# keep to one shape.
