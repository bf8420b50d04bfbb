"""A whole WGAN-GP program for a TPU, in plain TensorFlow. Copy it, and run `python standalone.py`.

It learns scikit-learn's 8 × 8 digits, and writes checkpoints, generator.keras and samples.png to
./standalone_run. Run it again and it resumes. It uses a TPU, or else the GPUs, or else the CPU.

On Colab's TPU, TensorFlow alone sees no chip: run any lesson's set-up cell, and give `train` the
best_strategy() of tutorial_lib.runtime, which goes through JAX. Nothing here has been run on a TPU.
"""

import re
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

LATENT_DIM = 12
GP_WEIGHT = 1.0
CRITIC_STEPS = 3  # for each step of the generator
GLOBAL_BATCH_SIZE = 64  # over all replicas together, so a multiple of their number
CPU_REPLICAS = 2


def make_strategy() -> tf.distribute.Strategy:
    if tf.config.list_physical_devices("TPU"):
        # Any other resolver may wait for ever on a cloud metadata server.
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    gpus, cpus = tf.config.list_logical_devices("GPU"), tf.config.list_logical_devices("CPU")
    way = None if gpus else tf.distribute.ReductionToOneDevice()  # GPUs keep their faster default
    return tf.distribute.MirroredStrategy(gpus or cpus[:CPU_REPLICAS], way)


def make_batches(strategy: tf.distribute.Strategy, images: np.ndarray) -> Any:
    """An endless iterator of global batches, each cut into one shard for each replica."""
    dataset = tf.data.Dataset.from_tensor_slices(images).shuffle(len(images)).repeat()
    dataset = dataset.batch(GLOBAL_BATCH_SIZE, drop_remainder=True)  # a shape that XLA can rely on
    return iter(strategy.experimental_distribute_dataset(dataset))


def make_network(takes: tuple[int, ...], gives: tuple[int, ...], last: Any = None) -> keras.Model:
    decay = keras.regularizers.L2(1e-5)
    hidden = [keras.layers.Dense(128, "relu", kernel_regularizer=decay) for _ in range(2)]
    # Scores and samples stay float32, even under the mixed_bfloat16 policy.
    output = keras.layers.Dense(int(np.prod(gives)), last, dtype="float32")
    end = [output, keras.layers.Reshape(gives, dtype="float32")]
    return keras.Sequential([keras.Input(takes), keras.layers.Flatten(), *hidden, *end])


def draw(update: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Noise [count, LATENT_DIM] and mixes [count], different for each update and each replica."""
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    update, replica = tf.cast(update, tf.int32), tf.cast(replica, tf.int32)
    noise = tf.random.stateless_normal([count, LATENT_DIM], seed=[update, 2 * replica])
    return noise, tf.random.stateless_uniform([count], seed=[update, 2 * replica + 1])


def critic_losses(critic: Any, real: tf.Tensor, fake: tf.Tensor, mix: tf.Tensor) -> tf.Tensor:
    """The critic's loss for each example: [batch]. Call it inside the outer tape."""
    points = fake + tf.reshape(mix, [-1] + [1] * (real.shape.rank - 1)) * (real - fake)
    with tf.GradientTape() as inner_tape:
        inner_tape.watch(points)
        scores = critic(points, training=True)
    squares = tf.square(inner_tape.gradient(scores, points))
    slopes = tf.sqrt(tf.reduce_sum(squares, axis=list(range(1, real.shape.rank))) + 1e-12)
    gaps = critic(real, training=True) - critic(fake, training=True)
    return GP_WEIGHT * tf.square(slopes - 1) - tf.reshape(gaps, [-1])


def make_step(
    generator: keras.Model,
    critic: keras.Model,
    generator_optimizer: keras.Optimizer,
    critic_optimizer: keras.Optimizer,
    global_batch_size: int,
) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    """One replica's step. It takes a shard, and returns this replica's share of each loss."""

    def share(losses: tf.Tensor, model: keras.Model) -> tf.Tensor:
        # The optimizer sums over replicas. So divide by everyone's examples, and take 1/N of the
        # layers' regularisers, which every replica computes in full.
        regularisers = tf.nn.scale_regularization_loss(sum(model.losses, 0.0))
        return tf.reduce_sum(losses) / global_batch_size + regularisers

    def update(optimizer: Any, model: keras.Model, tape: Any, loss: tf.Tensor) -> None:
        gradients = tape.gradient(loss, model.trainable_variables)
        # No weight may change until the loss and every gradient have been computed.
        optimizer.apply(tf.tuple(gradients, control_inputs=[loss]), model.trainable_variables)

    def step(real: tf.Tensor) -> dict[str, tf.Tensor]:
        count = tf.shape(real)[0]
        for _ in range(CRITIC_STEPS):  # the same real examples, against new fakes
            noise, mix = draw(2 * critic_optimizer.iterations, count)
            fake = generator(noise, training=True)
            with tf.GradientTape() as tape:
                critic_loss = share(critic_losses(critic, real, fake, mix), critic)
            update(critic_optimizer, critic, tape, critic_loss)

        noise, _ = draw(2 * generator_optimizer.iterations + 1, count)
        with tf.GradientTape() as tape:
            scores = critic(generator(noise, training=True), training=True)
            generator_loss = share(-scores, generator)
        update(generator_optimizer, generator, tape, generator_loss)
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}

    return step


def make_loop(strategy: tf.distribute.Strategy, step: Callable[..., Any]) -> Callable[..., None]:
    """loop(batches, steps) takes many steps in one call. `steps` is a tensor."""

    @tf.function
    def loop(batches: Any, steps: tf.Tensor) -> None:
        for _ in tf.range(steps):
            strategy.run(step, (next(batches),))

    return loop


def with_metrics(step: Callable[..., Any], means: dict[str, Any]) -> Callable[..., None]:
    """A step that also feeds each loss to the keras.metrics.Mean of the same name."""

    def logged_step(real: tf.Tensor) -> None:
        replicas = tf.distribute.get_replica_context().num_replicas_in_sync
        for name, share in step(real).items():
            means[name].update_state(share * replicas)  # a Mean averages, where shares must add up

    return logged_step


def plain_name(folder: str) -> str:
    """TensorFlow reads [ ] * ? in a checkpoint's path as a pattern, so link to such a folder."""
    if not re.search(r"[\[\]*?]", folder):
        return folder
    link = Path(tempfile.mkdtemp(), "run")
    link.symlink_to(Path(folder).resolve())
    return str(link)


def is_whole(path: str) -> bool:
    try:
        reader = tf.train.load_checkpoint(path)
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)  # this checks its checksum
    except Exception:  # a damaged file can raise almost any error
        return False
    return True


def restore_newest(checkpoint: tf.train.Checkpoint, folder: str) -> None:
    """Restore the newest whole checkpoint in `folder`. An empty folder restores nothing."""
    tf.io.gfile.makedirs(folder)
    place = plain_name(folder)
    files = "\n".join(tf.io.gfile.listdir(place))
    numbers = sorted({int(number) for number in re.findall(r"(?m)^ckpt-(\d+)\.", files)})
    for number in reversed(numbers):
        if not is_whole(f"{place}/ckpt-{number}"):
            print(f"ckpt-{number} is half-written or damaged, so it is passed over.")
            continue
        try:
            checkpoint.restore(f"{place}/ckpt-{number}").assert_existing_objects_matched()
        except (AssertionError, ValueError) as error:
            raise ValueError(f"ckpt-{number} is another program's; use a new folder.") from error
        return
    # A save that was killed leaves its _temp folder. If that was the first, nothing is lost.
    if any(f"ckpt-{number}_temp" not in files for number in numbers):
        raise ValueError("Every checkpoint is damaged; restore a copy, or use a new folder.")


def resume(folder: str, networks: list[Any], optimizers: list[Any]) -> tf.train.CheckpointManager:
    """Restore the newest checkpoint in `folder`, if there is one. Call it in the scope."""
    for network, optimizer in zip(networks, optimizers, strict=True):
        optimizer.build(network.trainable_variables)  # state made later can differ by replica
    checkpoint = tf.train.Checkpoint(networks=networks, optimizers=optimizers)
    restore_newest(checkpoint, folder)
    return tf.train.CheckpointManager(checkpoint, folder, max_to_keep=3)


def check_data(folder: str, images: np.ndarray, is_resumed: bool) -> None:
    """Refuse to go on with other images than the run had. Their order does not matter."""
    checksum = sum(zlib.crc32(image.tobytes()) for image in np.asarray(images))
    record, path = f"{images.shape} {checksum}", f"{folder}/data.txt"
    if not is_resumed or not tf.io.gfile.exists(path):
        tf.io.write_file(path, record)
    elif tf.io.read_file(path).numpy().decode() != record:
        raise ValueError(f"This run had other images. Use a new folder, or to go on delete {path}.")


def train(strategy: Any, images: np.ndarray, folder: str, steps: int) -> keras.Model:
    """Train on float32 images in [-1, 1] until step `steps`, and return the generator."""
    if np.abs(images).max() > 2:
        raise ValueError("The generator ends in tanh, so scale the images to [-1, 1] first.")
    try:
        with filelock.FileLock(f"{folder}/.lock", timeout=0):  # a killed process frees it
            return train_alone(strategy, images, str(folder), steps)
    except filelock.Timeout:
        raise RuntimeError(f"Another process is training in {folder}; stop it first.") from None


def train_alone(strategy: Any, images: np.ndarray, folder: str, steps: int) -> keras.Model:
    with strategy.scope():
        names = strategy.extended.worker_devices if tf.distribute.has_strategy() else None
        kind = tf.DeviceSpec.from_string(names[0] if names else tf.zeros(1).device).device_type
        print(f"{type(strategy).__name__}, {strategy.num_replicas_in_sync} {kind} replica(s).")
        generator = make_network((LATENT_DIM,), images.shape[1:], "tanh")
        critic = make_network(images.shape[1:], (1,))
        optimizers = [keras.optimizers.Adam(1e-3, beta_1=0.0, beta_2=0.9) for _ in range(2)]
        means = {name: keras.metrics.Mean() for name in ("critic_loss", "generator_loss")}
        manager = resume(plain_name(folder), [generator, critic], optimizers)
    step = make_step(generator, critic, optimizers[0], optimizers[1], GLOBAL_BATCH_SIZE)
    loop, batches = make_loop(strategy, with_metrics(step, means)), make_batches(strategy, images)

    done = int(optimizers[0].iterations.numpy())
    check_data(folder, images, is_resumed=done > 0)
    print(f"Resuming from step {done}." if done else "Starting from step 0.")
    while done < steps:
        loop(batches, tf.constant(min(500, steps - done)))
        done = int(optimizers[0].iterations.numpy())
        numbers = [*generator.weights, *critic.weights, *(m.result() for m in means.values())]
        if not all(np.isfinite(number).all() for number in numbers):  # before a save replaces one
            raise FloatingPointError(f"NaN or infinity by step {done}. Check the data and rates.")
        manager.save(done)
        print(f"step {done}:", *(f"{n} {m.result():.3f}" for n, m in means.items()), flush=True)
        for mean in means.values():
            mean.reset_state()
    generator.save(f"{folder}/partial.keras")  # a failure here leaves the last export whole
    tf.io.gfile.rename(f"{folder}/partial.keras", f"{folder}/generator.keras", overwrite=True)
    return generator


def main() -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]  # it can be split only before the first tensor
    logical_cpus = [tf.config.LogicalDeviceConfiguration()] * CPU_REPLICAS
    tf.config.set_logical_device_configuration(cpu, logical_cpus)
    images = (load_digits().images[..., None] / 8 - 1).astype(np.float32)
    generator = train(make_strategy(), images, "standalone_run", steps=6000)
    samples = generator(tf.random.normal([64, LATENT_DIM])).numpy()
    sheet = samples.reshape(8, 8, 8, 8).swapaxes(1, 2).reshape(64, 64, 1).repeat(6, 0).repeat(6, 1)
    tf.io.write_file("standalone_run/samples.png", tf.io.encode_png(np.uint8(sheet * 127 + 128)))


if __name__ == "__main__":
    main()
