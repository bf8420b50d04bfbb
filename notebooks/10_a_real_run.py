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
# # 10 · How do I train a real one?
#
# Lesson 04's program is right, but a real project wants more: data that streams from files, class labels, augmentation, an averaged generator, and the scores that papers report.
# We add those one at a time, and ask of each what changes when there are several replicas. After this lesson you have a program to start real work from.
#
# Allow 140 minutes; on two CPU cores the cells compute for three to five minutes. The saved outputs come from a CPU.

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


def _library(mark="tutorial_lib/serves/lessons-0.5.txt"):  # an older library lacks this file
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

# %% tags=["program"]
import itertools
import zlib

import keras
import numpy as np
from keras import layers
from PIL import Image, ImageOps

from tutorial_lib import data, plots, quality, source, widgets
from tutorial_lib.audit import audit_step
from tutorial_lib.runtime import best_strategy, cpu_strategy
from tutorial_lib.standalone import make_loop, plain_name, restore_newest, with_metrics

strategy = best_strategy()
device = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type

MY_FOLDER = None  # or a folder with one sub-folder of pictures for each class
RUNS = Path(os.environ.get("TUTORIAL_RUNS", "runs"))  # on Colab, use a folder on Drive
LATENT_DIM, GP_WEIGHT, CRITIC_STEPS = 32, 10.0, 2
SHORT, LONG = (16, 32, 2e-3, 1500), (32, 64, 7e-4, 4000)
WIDTH, GLOBAL_BATCH_SIZE, LEARNING_RATE, STEPS = SHORT if device == "CPU" else LONG

# %% [markdown]
# ## A layer that is not as random as it looks
#
# Before we build anything, here is the kind of surprise to look out for. We make Keras's own `Dropout` in the scope, and give four replicas a row of ones each.

# %%
four = cpu_strategy(4)


def masks_of(make_layer):
    with four.scope():
        layer = make_layer(0.5)
    kept = four.run(lambda: layer(tf.ones(16), training=True) > 0)
    return np.array(four.experimental_local_results(kept), int)


print(masks_of(layers.Dropout))


# %% [markdown]
# **Predict.** Why did all four replicas drop the same units?
#
# <details><summary>Answer</summary>
#
# The layer keeps its seed in a variable, and a variable that is made in the scope is mirrored. Every replica starts from the same seed, and advances it in the same way.
#
# </details><br>
#
# `tf.nn.dropout` with no seed keeps no variable, and draws afresh on each replica. Do not call `tf.random.set_seed` or `keras.utils.set_random_seed` in this program, because a global seed can make the replicas' draws equal again.


# %% tags=["program"]
class ReplicaDropout(layers.Layer):
    def __init__(self, rate, **options):
        super().__init__(**options)
        self.rate = rate

    def call(self, x, training=False):
        return tf.nn.dropout(x, self.rate) if training and self.rate else x


# %%
print(masks_of(ReplicaDropout))


# %% [markdown]
# ## 1. Data that streams from files
#
# A TPU can use pictures faster than the host can open and resize them. So we do that work once, and write the results into a few **TFRecord** files, TensorFlow's format for a long list of examples.
# The writer takes one example at a time, so the data never has to fit in memory.


# %% tags=["program"]
def write_records(examples, folder, files=8):
    """Takes pairs of uint8 pixels and a class number. Returns a checksum of them all."""
    writers, checksum = [tf.io.TFRecordWriter(f"{folder}/{n}.tfrecord") for n in range(files)], 0
    for writer, (pixels, label) in zip(itertools.cycle(writers), examples):
        example = tf.train.Example()
        example.features.feature["pixels"].bytes_list.value.append(pixels.tobytes())
        example.features.feature["label"].int64_list.value.append(label)
        record = example.SerializeToString(deterministic=True)
        writer.write(record)
        checksum = zlib.crc32(record, checksum)
    for writer in writers:
        writer.close()
    return checksum


# %% [markdown]
# The examples are Fashion-MNIST, or the digits if it cannot be fetched. If you set `MY_FOLDER` above, they are your own pictures, cropped and resized to 32 × 32 in colour. The folded cell reads those in a random order,
# because the shuffle below mixes only a few thousand examples at a time. Files that were sorted by class would give batches of one class.


# %% cellView="form" jupyter={"source_hidden": true} tags=["program"]
# @title Read a folder with one sub-folder for each class
def pictures_in(folder, size=(32, 32)):
    """Returns the classes' names, and an iterator of (pixels, class number)."""
    folder = Path(folder).expanduser()
    inside = (path.relative_to(folder) for path in folder.glob("*/**/*") if path.is_file())
    paths = sorted(
        path
        for path in inside
        if not any(part.startswith((".", "__MACOSX")) for part in path.parts)
        and path.suffix.lower() not in (".txt", ".csv", ".json", ".xml", ".db", ".ini")
    )
    names = sorted({path.parts[0] for path in paths})
    if len(names) < 2 or len(paths) < 100:
        raise ValueError(
            f"{folder} has {len(paths)} pictures in {len(names)} sub-folders. "
            "Give it a sub-folder for each of two or more classes, and 100 pictures or more."
        )

    def read(path):
        try:
            with Image.open(folder / path) as picture:
                if picture.mode.startswith(("I", "F")):
                    raise OSError("it has more than 8 bits for each pixel")
                upright = ImageOps.exif_transpose(picture).convert("RGBA")
        except OSError as error:
            fix = "Move it away, or save it as an 8-bit PNG or JPEG."
            raise ValueError(f"{folder / path} cannot be read: {error}. {fix}") from None
        on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        return np.asarray(ImageOps.fit(on_white.convert("RGB"), size)), names.index(path.parts[0])

    return names, (read(paths[n]) for n in np.random.default_rng(0).permutation(len(paths)))


def built_in(name):
    pixels = np.uint8(np.rint((data.load(name) + 1) * 127.5))
    clothes = "T-shirt trousers pullover dress coat sandal shirt sneaker bag boot"
    names = list("0123456789") if name == "digits" else clothes.split()
    return names, zip(pixels, data.labels(name), strict=True)


# %% tags=["program"]
try:
    NAMES, examples = pictures_in(MY_FOLDER) if MY_FOLDER else built_in("fashion_mnist")
except FileNotFoundError as error:
    print(f"FASHION-MNIST IS NOT IN USE. {error}\nThe lesson goes on with the 8 × 8 digits.")
    NAMES, examples = built_in("digits")

first, records = next(examples), tempfile.TemporaryDirectory()
SHAPE, CLASSES = first[0].shape, len(NAMES)
checksum = write_records(itertools.chain([first], examples), records.name)
print(f"Wrote pictures of shape {SHAPE}, in {CLASSES} classes.")


# %% [markdown]
# The reader takes examples from all the files in turn, shuffles them, and decodes a whole batch at once. `prefetch` lets the host prepare the next batch while the device trains.
#
# **Across replicas,** nothing changes on one machine: the strategy cuts the pictures and their labels at the same rows. With several machines, TensorFlow deals the *files* out among them, so write at least as many files as you have machines.


# %% tags=["program"]
def decode(batch):
    kinds = {"pixels": tf.string, "label": tf.int64}
    parts = tf.io.parse_example(batch, {n: tf.io.FixedLenFeature([], k) for n, k in kinds.items()})
    pixels = tf.reshape(tf.io.decode_raw(parts["pixels"], tf.uint8), [batch.shape[0] or -1, *SHAPE])
    return tf.cast(pixels, tf.float32) / 127.5 - 1, tf.one_hot(parts["label"], CLASSES)


def read_records():
    files = tf.data.Dataset.list_files(f"{records.name}/*.tfrecord", shuffle=False)
    return files.interleave(tf.data.TFRecordDataset, cycle_length=8)


def make_batches(strategy):
    dataset = read_records().shuffle(10_000).repeat().batch(GLOBAL_BATCH_SIZE, drop_remainder=True)
    return iter(strategy.experimental_distribute_dataset(dataset.map(decode).prefetch(2)))


# %% [markdown]
# ## 2. Networks that take a label
#
# In a **conditional** GAN you ask the generator for a class, and the critic judges a picture *as an example of that class*. Our generator gets the label as a one-hot vector beside its noise. Our critic has one score for each class, and the label picks one of them.
#
# The hidden layers compute in bfloat16 if the device has it, as in [lesson 09](09_images.ipynb). The picture and the score stay float32, and so the gap and the penalty do too.
#
# **Across replicas,** the generator's BatchNorm needs `synchronized=True`, or each replica would normalise by its own shard, as [lesson 05](05_instability.ipynb) showed. The critic has no BatchNorm, because the penalty needs each score to depend on one picture alone.

# %% tags=["program"]
gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
has_bfloat16 = device == "TPU" or (
    device == "GPU" and all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in gpus)
)
PRECISION = "mixed_bfloat16" if has_bfloat16 else "float32"


def make_generator(dtype=PRECISION, synchronized=True):
    def normalise(x):
        x = layers.BatchNormalization(momentum=0.9, synchronized=synchronized, dtype=dtype)(x)
        return layers.ReLU(dtype=dtype)(x)

    noise, label = keras.Input((LATENT_DIM,)), keras.Input((CLASSES,))
    start = (SHAPE[0] // 4, SHAPE[1] // 4, 2 * WIDTH)
    x = layers.Dense(int(np.prod(start)), dtype=dtype)(layers.Concatenate()([noise, label]))
    x = normalise(layers.Reshape(start, dtype=dtype)(x))
    x = normalise(layers.Conv2DTranspose(WIDTH, 4, 2, "same", use_bias=False, dtype=dtype)(x))
    picture = layers.Conv2DTranspose(SHAPE[2], 4, 2, "same", activation="tanh", dtype="float32")(x)
    return keras.Model([noise, label], picture)


def make_critic(dtype=PRECISION, dropout=0.1):
    picture, label = keras.Input(SHAPE), keras.Input((CLASSES,))
    x = layers.Conv2D(WIDTH, 4, 2, "same", activation="relu", dtype=dtype)(picture)
    x = layers.Conv2D(2 * WIDTH, 4, 2, "same", activation="relu", dtype=dtype)(x)
    x = ReplicaDropout(dropout, dtype=dtype)(layers.Flatten(dtype=dtype)(x))
    scores = layers.Dense(CLASSES, use_bias=False, dtype="float32")(x)
    return keras.Model([picture, label], layers.Dot(axes=1, dtype="float32")([scores, label]))


# %% [markdown]
# **The penalty sees the labels too.** Each fake is made with the label of the real picture beside it. The point between the two then has that label as well, so there is no need to mix labels. The gradient is taken with respect to the pixels only.


# %% tags=["program"]
def critic_losses(critic, real, fake, labels, mix):
    points = fake + tf.reshape(mix, [-1, 1, 1, 1]) * (real - fake)
    with tf.GradientTape() as inner_tape:
        inner_tape.watch(points)
        scores = critic([points, labels], training=True)
    squares = tf.square(inner_tape.gradient(scores, points))
    slopes = tf.sqrt(tf.reduce_sum(squares, axis=[1, 2, 3]) + 1e-12)
    gaps = critic([real, labels], training=True) - critic([fake, labels], training=True)
    return GP_WEIGHT * tf.square(slopes - 1) - gaps[:, 0]


# %% [markdown]
# ## 3. Augmentation, of real and fake alike
#
# With little data a critic can memorise the real pictures, and augmentation makes that harder. But if only the real pictures were shifted, the generator would learn to make shifted pictures. So we shift the fakes too,
# inside the step, where the generator's gradient can pass back through the shift. This is called **differentiable augmentation**. We also leave most pictures as they are, so that the critic can still notice a fake that is off centre.
#
# **Across replicas,** the shifts are random draws like the noise, and must differ between replicas. Here every replica draws the numbers for the whole batch from one seed, and keeps its own rows.
# That costs little, and the draws are then the same on any number of replicas.


# %% tags=["program"]
def draw(sample, update, purpose, count, width):
    """This replica's rows of a draw [global batch, width]. Each update and purpose has its own."""
    context = tf.distribute.get_replica_context()
    seed = [tf.cast(update, tf.int32), purpose]
    everyone = sample([context.num_replicas_in_sync, count, width], seed=seed)
    return tf.gather(everyone, context.replica_id_in_sync_group)


def shift(pictures, chance, uniform):
    """With this chance, move a picture by up to 2 pixels each way. `uniform` is [count, 3]."""
    chosen = tf.cast(uniform[:, :1] < chance, tf.int32)
    moves = chosen * (tf.cast(5 * uniform[:, 1:], tf.int32) - 2)
    for axis in (1, 2):
        size = pictures.shape[axis]
        places = tf.clip_by_value(tf.range(size) + moves[:, axis - 1, None], 0, size - 1)
        picks = tf.one_hot(places, size)  # a product with these is quick, where a gather is not
        pictures = tf.einsum(("bih,bhwc->biwc", "bjw,bhwc->bhjc")[axis - 1], picks, pictures)
    return pictures


# %% [markdown]
# Here is the step. Apart from the labels and the shifts, it is the one that you ported in lesson 04.


# %% tags=["program"]
def make_step(
    generator, critic, generator_optimizer, critic_optimizer, global_batch_size, chance=0.0
):
    normal, uniform = tf.random.stateless_normal, tf.random.stateless_uniform

    def share(losses, model):
        regularisers = tf.nn.scale_regularization_loss(sum(model.losses, 0.0))
        return tf.reduce_sum(losses) / global_batch_size + regularisers

    def update(optimizer, model, tape, loss):
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply(tf.tuple(gradients, control_inputs=[loss]), model.trainable_variables)

    def step(batch):
        (real, labels), count = batch, tf.shape(batch[0])[0]

        def augment(pictures, now, purpose):
            if not chance:
                return pictures
            return shift(pictures, chance, draw(uniform, now, purpose, count, 3))

        for _ in range(CRITIC_STEPS):
            now = tf.convert_to_tensor(critic_optimizer.iterations)
            fake = generator([draw(normal, now, 0, count, LATENT_DIM), labels], training=True)
            pair = augment(real, now, 1), augment(fake, now, 2)
            mix = draw(uniform, now, 3, count, 1)
            with tf.GradientTape() as tape:
                critic_loss = share(critic_losses(critic, *pair, labels, mix), critic)
            update(critic_optimizer, critic, tape, critic_loss)

        now = tf.convert_to_tensor(generator_optimizer.iterations)
        with tf.GradientTape() as tape:
            fake = generator([draw(normal, now, 4, count, LATENT_DIM), labels], training=True)
            scores = critic([augment(fake, now, 5), labels], training=True)
            generator_loss = share(-scores, generator)
        update(generator_optimizer, generator, tape, generator_loss)
        return {"critic_loss": critic_loss}

    return step


# %% [markdown]
# ## Check it before you train it
#
# First the audit of [lesson 08](08_audit_your_step.ipynb), with our real networks. It cannot see the arithmetic through augmentation, so `chance` stays at 0 for it.

# %%
report = audit_step(
    make_step,
    SHAPE,
    LATENT_DIM,
    GP_WEIGHT,
    replicas=2,
    label_shape=(CLASSES,),
    generator=make_generator(),
    critic=make_critic(),
    logged_loss=lambda strategy, results: strategy.reduce("SUM", results["critic_loss"], None),
)
print(f"ok: {report.ok};", ", ".join(f"{check.name} {check.status}" for check in report.checks))

# %% [markdown]
# Then lesson 05's test: two SGD steps on one replica and on eight, from the same weights and the same batch. Augmentation is on, because each picture gets the same shift on any number of replicas. Dropout is off, because its masks would differ between the two runs.


# %% cellView="form" jupyter={"source_hidden": true}
# @title Take two SGD steps on one replica and on eight
start = make_generator().get_weights(), make_critic().get_weights()


def movement(replicas, **options):
    with replicas.scope():
        networks = make_generator("float32", **options), make_critic("float32", dropout=0)
        optimizers = keras.optimizers.SGD(0.01), keras.optimizers.SGD(0.01)
        for network, optimizer, weights in zip(networks, optimizers, start, strict=True):
            network.set_weights(weights)
            optimizer.build(network.trainable_variables)
    batches = read_records().batch(32, drop_remainder=True).map(decode).repeat()
    loop = make_loop(replicas, make_step(*networks, *optimizers, 32, chance=0.5))
    loop(iter(replicas.experimental_distribute_dataset(batches)), tf.constant(2))
    return np.concatenate([np.ravel(w) for w in networks[1].get_weights()]) - np.concatenate(
        [np.ravel(w) for w in start[1]]
    )


on_one, on_eight = movement(cpu_strategy(1)), movement(cpu_strategy(8))
difference = np.linalg.norm(on_eight - on_one) / np.linalg.norm(on_one)
print(f"The critic's two movements differ by {difference:.0e} of their size.")


# %% [markdown]
# ## 4. An averaged generator
#
# A GAN's weights circle round a good point without settling on it, and the middle of the circle is better than any point on it. So we keep a second generator, which is never trained. After each step its weights move a little towards the trained ones:
#
# $$\bar w \leftarrow \beta\,\bar w + (1 - \beta)\,w.$$
#
# This is an **exponential moving average**, or EMA. It remembers about the last $1/(1-\beta)$ steps. We let $\beta$ grow, so that it remembers about the last tenth of the run, up to 1,000 steps. The random first weights are then soon forgotten.
#
# **Across replicas,** it needs no all-reduce. The trained weights are equal on all replicas, so the averages are too. But it is state, so it has to be made in the scope and saved in the checkpoint.


# %% tags=["program"]
def with_average(step, generator, average, optimizer):
    def averaging_step(batch):
        shares = step(batch)
        done = tf.cast(optimizer.iterations, tf.float32)
        beta = tf.minimum(0.999, done / (done + 10))
        # `weights` includes BatchNorm's running statistics, which the average needs too.
        for mean, weight in zip(average.weights, generator.weights, strict=True):
            mean.assign(beta * mean + (1 - beta) * weight)
        return shares

    return averaging_step


# %% [markdown]
# ## Train, stop and resume
#
# `train` is lesson 04's, with the average added. It returns float32 copies of both generators, which belong to no strategy, and it exports the averaged one.
# A run's folder is named after its data, its chance of a shift and the settings at the top, so changing those starts a new run, and a larger `STEPS` trains on.
# If you change anything else, such as a layer or the loss, use a new `RUNS` folder. Otherwise `train` resumes the old run.


# %% tags=["program"]
def folder_for(chance):
    settings = WIDTH, GLOBAL_BATCH_SIZE, LATENT_DIM, GP_WEIGHT, CRITIC_STEPS, LEARNING_RATE, chance
    return RUNS / f"conditional-{zlib.crc32(repr(settings).encode(), checksum):08x}"


def train(strategy, folder, steps, chance):
    with strategy.scope():
        generator, critic, average = make_generator(), make_critic(), make_generator()
        optimizers = [keras.optimizers.Adam(LEARNING_RATE, 0.0, 0.9) for _ in range(2)]
        for network, optimizer in zip((generator, critic), optimizers, strict=True):
            optimizer.build(network.trainable_variables)
        means = {"critic_loss": keras.metrics.Mean()}
        checkpoint = tf.train.Checkpoint(nets=[generator, critic, average], optimizers=optimizers)
        restore_newest(checkpoint, str(folder))
    manager = tf.train.CheckpointManager(checkpoint, plain_name(str(folder)), max_to_keep=3)
    step = make_step(generator, critic, *optimizers, GLOBAL_BATCH_SIZE, chance)
    step = with_metrics(with_average(step, generator, average, optimizers[0]), means)
    loop, batches = make_loop(strategy, step), make_batches(strategy)

    while (done := int(optimizers[0].iterations.numpy())) < steps:
        count = min(500, steps - done)
        loop(batches, tf.constant(count))
        if not all(np.isfinite(weight).all() for weight in average.weights + critic.weights):
            raise FloatingPointError(f"NaN or infinity after step {done}. Try a lower rate.")
        manager.save(done + count)
        print(f"steps {done} to {done + count}: critic's loss {means['critic_loss'].result():.2f}")
        means["critic_loss"].reset_state()

    # Only Keras's TensorFlow backend can load a synchronised BatchNorm, and sampling needs none.
    copies = {name: make_generator("float32", synchronized=False) for name in ("last", "averaged")}
    for copy, network in zip(copies.values(), (generator, average), strict=True):
        copy.set_weights(network.get_weights())
    copies["averaged"].save(folder / "generator.keras")
    return copies


# %% [markdown]
# We make two runs, one without augmentation and one with it. The first stops after 100 steps, and is resumed from its folder.

# %%
train(strategy, folder_for(0), 100, chance=0)
runs = {}
for name, chance in {"plain": 0, "augmented": 0.3}.items():
    print(f"The {name} run:")
    runs[name] = train(strategy, folder_for(chance), STEPS, chance)

# %% [markdown]
# The exported file holds only standard layers, so Keras can load it without this notebook's code, on TensorFlow or on JAX. We ask it for eight pictures of each class.

# %%
exported = keras.models.load_model(folder_for(0) / "generator.keras")
asked = np.tile(np.arange(CLASSES), 8)
noise = np.repeat(np.random.default_rng(0).normal(size=(8, LATENT_DIM)), CLASSES, axis=0)
sheet = exported([noise, np.eye(CLASSES)[asked]]).numpy()

# %% cellView="form" jupyter={"source_hidden": true}
# @title Drawing: the exported generator's pictures
fig, axes = plots.figure(
    f"Each column is one class, and each row one noise ({STEPS:,} steps)", height=5
)
plots.grid(axes, sheet, columns=CLASSES)
widgets.show(fig)

# %% [markdown]
# ## 5. The scores that papers report
#
# All of these compare the *features* of real and fake pictures. Papers take the features from the Inception network. We take them from lesson 09's small judge, so our numbers cannot be compared with theirs.
#
# - The **Fréchet distance** you know. Its value depends on the number of samples.
# - The **kernel distance**, which is called KID with Inception's features, asks whether pictures are more like others of their own set than like those of the other set. For two sets from one source it is 0 on average, whatever their size, so it can be a little below 0.
# - **Precision** is the share of fakes that lie close to some real picture, and measures quality. **Recall** is the share of real pictures that lie close to some fake, and measures variety. To define close, draw a ball round each real picture, just large enough to reach its three nearest real neighbours. A fake is close if it lies in any ball. For recall, draw the balls round the fakes.
# - With labels we can also ask how often the judge sees the **class asked for**.
#
# Here is the kernel distance in code. A *kernel*, in this sense, is a measure of how alike two feature vectors are. The code adds the mean likeness within each set, and subtracts twice the mean likeness between the sets.
# The result is called the squared maximum mean discrepancy, or MMD.

# %%
source.show(quality.kid)

# %% [markdown]
# Now we make the judge, and a function that takes all five scores. The judge first tests itself on ruined pictures, in which each pixel comes from a different real picture. If it takes those for real,
# as it may with a small folder of your own, its scores would mislead, so it refuses. The cell then says why, and the lesson goes on without the charts and scores below.

# %% tags=["program"]
images, one_hot = (part.numpy() for part in decode(next(iter(read_records().batch(60_000)))))
labels = one_hot.argmax(axis=1)
try:
    judge = quality.ImageJudge(images, labels)
except ValueError as reason:
    judge = None
    print(f"THERE ARE NO SCORES. {reason}")


def measure(generator, seed, noise_scale=1.0):
    """Scores for one set of samples. With no generator, they are for other real pictures."""
    rng = np.random.default_rng(seed)
    reference, chosen = rng.choice(len(images), (2, judge.sample_size), replace=False)
    samples = images[chosen]
    if generator:
        noise = noise_scale * rng.normal(size=(len(chosen), LATENT_DIM))
        samples = generator([noise, one_hot[chosen]]).numpy()
    fake, real = judge.features(samples), judge.features(images[reference])
    precision, recall = quality.precision_recall(fake, real)
    return {
        "Fréchet distance": quality.frechet(fake, real),
        "kernel distance": quality.kid(fake, real),
        "precision": precision,
        "recall": recall,
        "class asked for": np.mean(judge.predict(samples) == labels[chosen]),
    }


# %% [markdown]
# A score from one set of samples is partly luck, so we take five sets, and draw their mean and standard deviation. The dotted line is what other real pictures score, and the grey band is its standard deviation.
# Lower is better for the two distances, and higher for the other three. Compare each run's last generator with its average first, and then the two runs with each other.

# %% cellView="form" jupyter={"source_hidden": true}
# @title Score each generator five times, and draw the scores
contenders = {f"{run}, {kind}": model for run in runs for kind, model in runs[run].items()}


def draw_scores(scores):
    title = "The last and the averaged generator, with and without augmentation"
    fig, row = plots.figure(title, 5, height=2.6, sharey=True)
    for axes, what in zip(row, scores["real"][0], strict=True):
        *values, floor = np.array([[each[what] for each in sets] for sets in scores.values()])
        axes.errorbar(np.mean(values, 1), list(contenders), xerr=np.std(values, 1, ddof=1), fmt="o")
        axes.axvline(floor.mean(), **plots.REFERENCE)
        axes.axvspan(*(floor.mean() + np.array([-1, 1]) * floor.std(ddof=1)), color="#DDDDDD")
        axes.set(xlabel=what, ylim=(3.5, -0.5))
    return fig


if judge:
    scores = {
        name: [measure(model, seed) for seed in range(5)]
        for name, model in (contenders | {"real": None}).items()
    }
    widgets.show(draw_scores(scores))

# %% [markdown]
# In the saved run the averaged generator is closer to the real pictures' scores than the last one is, on both distances and on precision, and it cost nothing to train. Its recall can go either way. Augmentation brings no clear gain.
# We would expect little, because the saved run takes fewer pictures than the 60,000 in the data, so the critic has no chance to memorise them. Augmentation is meant for small data sets, where we have not tested it. The judge is itself wrong about one real picture in eight, so that is the level to expect in the last chart.
#
# These error bars show only the luck of the samples. A second training run with the same settings can land well outside them, so train several before you believe a small difference.
#
# ## Explore
#
# Shrinking the noise makes the generator draw more typical pictures. This is known as the **truncation trick**. The panel shows one class from the plain run's averaged generator, and its title scores all the classes.


# %% cellView="form" jupyter={"source_hidden": true}
# @title Drawing: one class, at one scale of the noise
def ask_for(wanted=NAMES[0], noise_scale=1):
    noise = noise_scale * np.random.default_rng(0).normal(size=(30, LATENT_DIM))
    title = f"{wanted}, noise × {noise_scale:g}"
    if judge:
        found = measure(exported, 0, noise_scale)
        title += f": precision {found['precision']:.2f}, recall {found['recall']:.2f}"
    fig, axes = plots.figure(title.replace("$", r"\$"), height=2.4)
    plots.grid(axes, exported([noise, np.eye(CLASSES)[[NAMES.index(wanted)] * 30]]).numpy(), 10)
    return fig


widgets.show(ask_for())

# %%
panel = widgets.Panel(ask_for, wanted=NAMES, noise_scale=[0.25, 0.5, 1, 2])
panel


# %% [markdown]
# **Try** a noise scale of 0.25. What happens to precision and to recall?
#
# <details><summary>Answer</summary>
#
# Precision rises and recall collapses. Each picture is plausible, and they are all much alike. One number, such as the Fréchet distance, could not tell you which of the two had changed.
#
# </details><br>
#
# **Try** a noise scale of 2. Is more variety free?
#
# <details><summary>Answer</summary>
#
# No, precision falls. The generator never met such noise in training, so many of its pictures lie outside the data.
#
# </details>
#
# ## Exercise
#
# Most recent GANs use the **R1 penalty** in place of ours. It is the squared slope at the *real* pictures, with no mixing, no root and no 1 to subtract. Return it for each example of a conditional critic, with shape `[batch]`.


# %% cellView="form" jupyter={"source_hidden": true} tags=["harness"]
# @title The check
def check_r1(answer):
    """For class k, this critic is a[k]·‖x‖²/2, so its squared slope is a[k]²·‖x‖²."""
    a, real = tf.Variable([1.0, 3.0]), tf.reshape([1.0, 2, 0, 2, 0, 1, 1, 0], [2, 2, 2, 1])

    def critic(inputs, training=True):
        return (inputs[1] @ a[:, None]) * tf.reduce_sum(inputs[0] ** 2, [1, 2, 3])[:, None] / 2

    try:
        with tf.GradientTape() as tape:
            values = answer(critic, real, tf.eye(2))
        if np.shape(values) != (2,) or not np.allclose(values, [9, 18]):
            print(f"Not yet. The slopes are 3 and √18, so we expected [9, 18], and got {values}.")
            print("Add the squares over all three axes of each picture, with no factor of ½.")
        elif not tf.is_tensor(values) or tape.gradient(values, a) is None:
            print("Not yet. The values are right, but the outer tape cannot differentiate them.")
        else:
            print("Correct.")
    except NotImplementedError:
        print("Exercise not attempted. Fill in the function above and run the cell again.")
    except Exception as error:
        print(f"Not yet. Your function raised {type(error).__name__}: {str(error)[:200]}")
        print("If the gradient was None, tell the tape to watch `real`.")


# %% tags=["exercise"]
r1_penalties = None  # forget any earlier answer


def r1_penalties(critic, real, labels):
    raise NotImplementedError


check_r1(r1_penalties)

# %% [markdown]
# <details><summary>Solution</summary>
#
# ```python
# def r1_penalties(critic, real, labels):
#     with tf.GradientTape() as inner_tape:
#         inner_tape.watch(real)
#         scores = critic([real, labels], training=True)
#     return tf.reduce_sum(tf.square(inner_tape.gradient(scores, real)), axis=[1, 2, 3])
# ```
#
# It is one more term for each example, so it joins the others before the one division by the global batch size.
#
# </details>
#
# ## On a TPU
#
# *This program has been trained through JAX's runtime, with a CPU device standing in for the chip. It has not been run on a TPU or a GPU.*
#
# On an accelerator the first cell asks for wider networks, a larger batch, a lower rate and more steps. Dropout's masks are the only draw in the step that has no seed of ours, so they rely on the device's own random state. Run lesson 08's `validate()` once, and check that `own_noise` passes.
# Each synchronised BatchNorm adds all-reduces to both the forward and the backward pass, which is the price of results that do not depend on the number of cores.
#
# ## Checklist for your own code
#
# - The critic gets the same labels for the real picture, the fake and the point between them.
# - Every random draw differs between replicas: the noise, the mix, the augmentation and Dropout's masks.
# - The generator's BatchNorm is synchronised, and the critic has none.
# - Real and fake pictures get the same kind of augmentation, inside the step.
# - The averaged generator is in the checkpoint, and it is the one that you export.
# - Each score stands beside that of real pictures, with error bars.
#
# ## Where the penalty stands today
#
# WGAN-GP dates from 2017. Its idea of penalising the critic's gradient has lasted, mostly in other forms.
#
# - **R1 and R2** are the zero-centred penalty of lesson 05, taken at real pictures and at fakes. Mescheder and others showed that they make training converge near a solution, where the two-sided penalty need not. R3GAN (Huang and others, 2025) uses both, and reports better results than StyleGAN2 without that model's special tricks.
# - **Spectral normalisation** (Miyato and others, 2018) divides each layer's weights by their largest singular value. That bounds the slope with no second derivative, so it costs little.
# - The **hinge loss**, which is often paired with it, stops rewarding the critic once a real picture scores above 1 or a fake below −1.
# - **Diffusion models** have taken over much of image generation, but they need many steps for each picture. Adversarial diffusion distillation (Sauer and others, 2023) adds an adversarial loss to bring that down to between one and four.
#
# Each of these losses is a sum of terms for each example, so the rule of lesson 02 holds for them all.
#
# ## What a longer run gives
#
# In the project's folder, `python -m tools.long_run` trains this lesson's program with the `LONG` settings and no augmentation, in about a quarter of an hour on a CPU. Here is what one such run made.
# The judge puts its samples in the class asked for as often as it does real pictures, and [their Fréchet distance](../docs/measurements.md#fashion-mnist) is lower than that of lesson 09's long run.
# The wider networks need the lower rate: with the short run's rate, even 10,000 steps scored worse.

# %% cellView="form" jupyter={"source_hidden": true}
# @title The saved picture
import pkgutil

import IPython.display

alt = "Eight generated pictures for each of the ten classes of Fashion-MNIST, beside real ones"
IPython.display.Image(
    pkgutil.get_data("tutorial_lib", "pictures/conditional.png"), metadata={"alt": alt}
)

# %% [markdown]
# **References.** Zhao and others, *Differentiable Augmentation for Data-Efficient GAN Training* (NeurIPS 2020). Bińkowski and others, *Demystifying MMD GANs* (arXiv 1801.01401). Kynkäänniemi and others, *Improved Precision and Recall Metric for Assessing Generative Models* (arXiv 1904.06991).
# Mescheder, Geiger and Nowozin (arXiv 1801.04406). Huang and others, *The GAN is dead; long live the GAN!* (arXiv 2501.05441). Miyato and others, *Spectral Normalization for Generative Adversarial Networks* (arXiv 1802.05957). Sauer and others, *Adversarial Diffusion Distillation* (arXiv 2311.17042).
# [Lesson 09](09_images.ipynb) credits the data.
#
# **Next:** [11 · What do I divide by in JAX, Keras 3 and PyTorch?](11_other_frameworks.ipynb)
#
# ## Going further
#
# ### A judge for pictures that have no labels
#
# Our judge needs labels to learn from. Without them, take the features from a pretrained network. This cell uses Meta's DINOv2, and is off by default because it downloads about 90 MB.
# To use it, run these two lines in a cell, restart the kernel, and set `USE_DINO = True`.
#
# ```text
# %pip install --no-deps keras-hub==0.32.0
# %pip install "keras<3.16" huggingface_hub kagglehub regex safetensors sentencepiece tokenizers
# ```
#
# Without `--no-deps`, pip may replace your TensorFlow. It will warn that KerasHub's requirements are not met, but the model loads all the same.
# This KerasHub works with Keras 3.13 and 3.15, and cannot be imported with 3.16.

# %%
USE_DINO = False


def dino_features(backbone, pictures):
    colour = np.broadcast_to((pictures + 1) / 2, (*pictures.shape[:3], 3))
    standard = (colour - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]  # as in its own training
    tokens = backbone.predict({"images": tf.image.resize(standard, (112, 112))}, verbose=0)
    return tokens[:, 0]  # the first token describes the whole picture


if USE_DINO:
    import keras_hub

    dino = keras_hub.models.Backbone.from_preset(
        "hf://facebook/dinov2-small", image_shape=(112, 112, 3)
    )
    fakes = exported(
        [np.random.default_rng(0).normal(size=(200, LATENT_DIM)), one_hot[:200]]
    ).numpy()
    fake, real, other = (dino_features(dino, x) for x in (fakes, images[:200], images[200:400]))
    print(f"kernel distance {quality.kid(fake, real):.2f}; floor {quality.kid(other, real):.2f}")
