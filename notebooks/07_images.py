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
# # 07 · Does it work on images?
#
# The same `Trainer`, with convolutional networks, on pictures of clothes. After this lesson you can train
# on your own images, judge the result without asking the critic, and carry on where you were when Colab
# drops the connection.
#
# Allow 30 minutes; on two CPU cores the cells compute for about four. With an accelerator the run is
# five times as long in steps. The saved outputs come from a CPU.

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
import os
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from tutorial_lib import data, exercises, losses, plots, quality, source, widgets
from tutorial_lib.checkpoints import train_in_folder
from tutorial_lib.config import Config
from tutorial_lib.diagnostics import diagnose
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.training import Trainer

strategy = best_strategy()
on_cpu = "CPU" in strategy.extended.worker_devices[0]
try:
    name, images = "fashion_mnist", data.load("fashion_mnist")
except FileNotFoundError as error:
    print(f"FASHION-MNIST IS NOT IN USE. {error}\nThe lesson goes on with the 8 × 8 digits.")
    name, images = "digits", data.load("digits")
print(f"{name}: {images.shape}, from {images.min()} to {images.max()}")

# %% [markdown]
# ## Blur beats the real thing
#
# On the ring, the exact Wasserstein distance was our judge. Try it on images: take two sets of real
# pictures, and blur one of them.

# %%
first, second = images[:350], images[350:700]
blurred = gaussian_filter(images[:2000], sigma=(0, 0.6, 0.6, 0))
sharp_w, blurred_w = quality.wasserstein(first, second), quality.wasserstein(blurred[:350], second)
print(f"W from real images: {sharp_w:.2f} for other real images, {blurred_w:.2f} for blurred ones")
assert blurred_w < sharp_w

# %% [markdown]
# **Predict.** Why would blurred pictures be *closer* to real ones than real ones are?
#
# <details><summary>Answer</summary>
#
# A few hundred points leave a space of hundreds of pixels almost empty, so no picture has a close partner. Its
# fine detail never matches its partner's, and removing the detail removes part of the mismatch.
#
# </details><br>
#
# So we need another judge. The usual one passes real and fake images through a classifier, fits a Gaussian
# to each set of hidden features, and takes the **Fréchet distance** between the two. With one feature,
# of mean $\mu$ and standard deviation $\sigma$, it is
#
# $$d^2 = (\mu_\text{real} - \mu_\text{fake})^2 + (\sigma_\text{real} - \sigma_\text{fake})^2,$$
#
# and it is $d^2$ that people report. With equal means, a real $\sigma$ of 2 and a fake $\sigma$ of 1 score 1,
# so too little variety is punished. We use a small classifier, trained here in a few seconds. **This is
# not FID**, the Fréchet Inception distance, which uses the Inception network. The numbers cannot be
# compared with published ones.

# %%
source.show(quality.frechet)
judge = quality.ImageJudge(images, data.labels(name))
sharp_score, blurred_score = judge.frechet(images), judge.frechet(blurred)
print(f"classifier accuracy {judge.accuracy:.0%}; floor, from other real images: {judge.floor:.2f}")
print(
    f"Fréchet distance {sharp_score:.2f} for the sharp images, {blurred_score:.2f} for the blurred"
)
assert judge.accuracy > 0.8 and blurred_score > sharp_score

# %% [markdown]
# This judge prefers the sharp images. They score near its floor, which varies a little with the draw.
#
# ## Train, lose the connection, carry on
#
# The networks are now convolutional, and the settings tuned for Fashion-MNIST are λ = 10 and two critic steps.
#
# `train_in_folder` trains to `config.steps`, and saves both networks, both optimizers and the history every
# 250 steps, and when you press stop. So a lost runtime costs 250 steps at most. If the folder already holds
# the run, it resumes. To show that, we interrupt it as the stop button would, and throw the trainer away.
#
# Colab's own disk is wiped when the runtime ends. To keep a run, mount your Drive with
# `from google.colab import drive; drive.mount("/content/drive")`, and set `RUNS` to
# `Path("/content/drive/MyDrive/runs")`. After a disconnect, run the notebook again. (We have not been able to
# try this in Colab.)

# %%
RUNS = Path(os.environ.get("TUTORIAL_RUNS", "runs"))
config = Config.for_data(name).replace(
    steps=2000 if on_cpu else 10_000, precision="float32" if on_cpu else "mixed_bfloat16"
)
folder = RUNS / f"{name}-{config.precision}"  # delete this folder to start again


def interrupt_at_step_100(trainer):
    if trainer.step >= 100:
        raise KeyboardInterrupt


try:
    train_in_folder(
        Trainer(strategy, config, images), folder, progress=False, on_row=interrupt_at_step_100
    )
except KeyboardInterrupt:
    print("The trainer is gone; only the folder is left.")

# %%
live = widgets.Live()


def show_samples(trainer):
    if trainer.step % 100 == 0:
        fig, (left, right) = plots.figure(f"After {trainer.step:,} steps", 2, height=4.6)
        for axes, title, pictures in (
            (left, "real", trainer.data[:64]),
            (right, "fake", trainer.sample(64)),
        ):
            plots.grid(axes, pictures, columns=8)
            axes.set_title(title)
        live.show(fig)


trainer = Trainer(strategy, config, images)
train_in_folder(trainer, folder, progress=False, on_row=show_samples)
show_samples(trainer)
assert (
    trainer.history["step"].tolist() == sorted({*trainer.history["step"]})
    and trainer.step >= config.steps
)

# %% [markdown]
# Nothing random had to be saved. Each batch comes from the seed and the step number, so the resumed run
# sees exactly the batches that an undisturbed one would have. Here is a short check, which also resumes
# on a different number of CPU replicas.

# %%
short = config.replace(
    steps=4, optimizer="sgd", learning_rate=0.001, precision="float32", schedule="constant"
)
calm, resumed = (Trainer(cpu_strategy(n), short, images[:256]) for n in (1, 2))
untrained = calm.sample(8)
calm.run(progress=False)
with tempfile.TemporaryDirectory() as scratch:
    halted = Trainer(cpu_strategy(1), short.replace(steps=2), images[:256])
    train_in_folder(halted, scratch, progress=False)
    train_in_folder(resumed, scratch, progress=False)
moved, apart = (np.linalg.norm(other - calm.sample(8)) for other in (untrained, resumed.sample(8)))
print(f"training moved the samples by {moved:.1e}; the two runs differ by {apart:.1e}")
assert apart < moved / 100

# %% [markdown]
# ## Is it any good?
#
# First the run's own measurements, then the judge's. Nobody told the generator about the ten classes. If
# it has learnt the data, it makes all of them.

# %%
samples = trainer.sample(2000)
shares, score = judge.class_shares(samples), judge.frechet(samples)
findings = diagnose(trainer.history)
print(findings)

fig, (left, right) = plots.figure(
    f"Every class is made, the rarest {shares.min():.0%} of the time; Fréchet distance {score:.1f}, floor {judge.floor:.2f}",
    2,
    height=3.4,
)
left.plot(trainer.history["step"], trainer.history["gap"], label="gap", **plots.RIGHT)
left.plot(
    trainer.history["step"],
    trainer.history["held_out_gap"],
    label="held-out gap",
    **plots.REFERENCE,
)
left.set(xlabel="step", ylabel="gap", ylim=(0, None))
left.legend()
right.bar(range(10), shares, color=plots.RIGHT["color"])
right.axhline(0.1, label="the data's share", **plots.REFERENCE)
if name == "fashion_mnist":
    garments = "T-shirt trousers pullover dress coat sandal shirt sneaker bag boot"
    right.set_xticks(range(10), garments.split(), rotation=45, ha="right")
right.set(xlabel="class, by the judge", ylabel="share of samples", xticks=range(10), ylim=(0, 0.25))
right.legend()
widgets.show(fig)
assert findings == [] and shares.min() >= 0.03
at_the_start = judge.frechet(Trainer(strategy, config, images).sample(2000))
assert judge.floor < score < at_the_start / 10

# %% [markdown]
# Every class appears and most samples are recognisable, but the judge puts them far above its floor. A
# longer run comes closer; `docs/measurements.md` in the project has one.
#
# A generator that copied its training set would pass both tests perfectly. So find each sample's nearest
# training image. Copies would lie much closer to theirs than real images do to one another.

# %%
nearest, distances = quality.nearest(samples[:300], images[300:])
_, between_real = quality.nearest(images[:300], images[300:])
closest = np.argsort(distances)[:12]

fig, axes = plots.figure(
    "The closest samples (top) are not copies of their nearest real images (bottom)", height=1.9
)
fig.set_figwidth(9)
plots.grid(axes, np.concatenate([samples[closest], images[300:][nearest[closest]]]), columns=12)
widgets.show(fig)
print(
    f"median distance to the nearest real image: {np.median(distances):.1f} from a sample, {np.median(between_real):.1f} from another real image"
)
assert (
    np.median(distances) > 0.8 * np.median(between_real)
    and distances.min() > 0.5 * between_real.min()
)

# %% [markdown]
# Plain shapes do resemble their neighbours, as real ones resemble each other. What settles it is the
# distance: a typical sample is no nearer to the training set than a real image is.
#
# ## Export
#
# The folder holds `generator.keras`. It is made of standard layers, so plain Keras loads it on a machine
# that has never seen this library.

# %%
generator = keras.models.load_model(folder / "generator.keras")
noise = np.random.default_rng(0).normal(size=(4, config.latent_dim))
assert np.allclose(generator(noise), trainer.generator(noise), atol=0.05)
print(*sorted(path.name for path in folder.glob("[!.]*")))

# %% [markdown]
# ## Explore
#
# Walk from one noise vector to another. A generator that had memorised would jump between pictures; one
# that has learnt changes them bit by bit. We walk along an arc, because the middle of a straight line is
# shorter than any noise that the generator was trained on.
#
# - Find a walk between two quite different things. What lies half-way?
# - Set `scale` to 0.3, then to 2. What do you trade for cleaner pictures?


# %%
def pictures_along(start, end, scale):
    """[3 walks, 12 stops, height, width, channels]"""
    a, b = (
        np.random.default_rng([which, seed]).normal(size=(3, 1, config.latent_dim))
        for which, seed in enumerate((start, end))
    )
    angles = np.linspace(0, np.pi / 2, 12)[:, None]
    path = scale * (np.cos(angles) * a + np.sin(angles) * b)
    return generator(path.reshape(36, -1)).numpy().reshape(3, 12, *images.shape[1:])


def walk(start=0, end=1, scale=1.0):
    fig, axes = plots.figure(
        "Three walks: small steps in the noise make small changes in the picture", height=2.7
    )
    fig.set_figwidth(9)
    plots.grid(axes, np.concatenate(pictures_along(start, end, scale)), columns=12)
    return fig


widgets.show(walk())
stops = pictures_along(0, 1, 1.0).reshape(3, 12, -1)
strides = np.linalg.norm(np.diff(stops, axis=1), axis=2)
assert (strides.max(axis=1) < strides.sum(axis=1) / 3).all()  # no one stride is a jump

# %%
panel = widgets.Panel(walk, start=range(20), end=range(20), scale=[0.3, 0.6, 1.0, 1.5, 2.0])
panel

# %% [markdown]
# ## Your own images
#
# Set `MY_FOLDER` to a folder of pictures. Sub-folders, mixed sizes and formats are fine: each picture is
# turned upright, cropped about its centre and resized. A few thousand is a reasonable start. Left as it
# is, the cell tries the same code for ten steps on a folder that it makes.
#
# `ImageJudge` needs class labels. Without them you still have `diagnose`, the held-out gap, `quality.nearest`
# and your eyes.

# %%
MY_FOLDER = None  # for example "/content/drive/MyDrive/my_pictures"

with tempfile.TemporaryDirectory() as scratch:
    if MY_FOLDER is None:
        for number, picture in enumerate(images[:40, :, :, 0]):
            Image.fromarray(np.uint8((picture + 1) * 127.5)).resize((40 + number, 60)).save(
                f"{scratch}/{number}.png"
            )
    mine = data.load(MY_FOLDER or scratch, size=32)
    my_trainer = Trainer(strategy, config.replace(steps=config.steps if MY_FOLDER else 10), mine)
    my_run = RUNS / Path(MY_FOLDER).name if MY_FOLDER else Path(scratch, "run")
    live = widgets.Live()
    train_in_folder(my_trainer, my_run, progress=False, on_row=show_samples if MY_FOLDER else None)
print(f"{mine.shape}: trained for {my_trainer.step} steps")

# %% [markdown]
# ## Exercise
#
# To save samples as image files you need bytes. Turn samples that run from about -1 to 1 into `uint8`
# pixels from 0 to 255, rounded to the nearest. Some values may lie a little outside the range.


# %% tags=["exercise"]
def my_pixels(samples):
    raise NotImplementedError


passed = exercises.check("pixels", my_pixels)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def my_pixels(samples):
#     return np.clip(np.round((samples + 1) * 127.5), 0, 255).astype(np.uint8)
# ```
#
# </details>
#
# ## On a TPU
#
# *This is what we expect of a TPU. The saved output is from CPU replicas.*
#
# On an accelerator, the run above uses **mixed bfloat16**: the hidden layers compute in bfloat16, while
# the weights, the scores and the penalty stay in float32, for the reasons of [lesson 03](03_instability.ipynb).
# Most CPUs are slower that way, so on a CPU it uses float32. This cell puts the trained weights into a mixed
# critic, on whatever device you have, and compares its slopes with a float32 critic's.

# %%
points = losses.interpolate(
    tf.constant(images[:64]), samples[:64], np.linspace(0, 1, 64, dtype=np.float32)
)
slopes = {}
for precision in ("float32", "mixed_bfloat16"):
    other = Trainer(strategy, config.replace(precision=precision), images[:256])
    other.critic.set_weights(trainer.critic.get_weights())
    slopes[precision] = losses.slopes_at(other.critic, points)
    print(
        f"{precision:15} hidden layers in {other.critic.layers[0].compute_dtype}, slopes in {slopes[precision].dtype.name}, mean slope {np.mean(slopes[precision]):.3f}"
    )
assert slopes["mixed_bfloat16"].dtype == tf.float32
assert np.isclose(np.mean(slopes["mixed_bfloat16"]), np.mean(slopes["float32"]), rtol=0.02)
assert np.isfinite(other.run(5, progress=False)["penalty"]).all()

# %% [markdown]
# Since a run can resume on another number of replicas, it should be able to start on Colab's one core and
# finish on Kaggle's eight; we have tried that only between CPU replicas. From a terminal,
# `python -m tutorial_lib train --data FOLDER --out RUN` trains, resumes and exports.
#
# ## Checklist for your own code
#
# - Real images and the generator's output have the same range, here -1 to 1.
# - Judge with features, not pixels, beside the real-against-real floor. Check coverage, and check for copies.
# - Save the optimizers and the step as well as the weights, somewhere that outlives the machine.
# - Write a checkpoint under another name and then rename it, and keep the one before.
# - In mixed precision, the critic's last layer and the penalty are float32.
#
# **Data.** Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT
# licence. The digits are E. Alpaydin and C. Kaynak's, from the UCI repository, as shipped with scikit-learn.
#
# That is the end of the course. Take the audit of [lesson 06](06_audit_your_step.ipynb) to your own step.
