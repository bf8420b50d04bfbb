"""The compiled part of a run. Cross-replica context: the loops go around `strategy.run`."""

from collections.abc import Callable

import tensorflow as tf

from tutorial_lib import _draws, _monitor
from tutorial_lib._draws import key
from tutorial_lib._sample_check import SampleCheck
from tutorial_lib.steps import GAN

Step = Callable[..., dict[str, tf.Tensor]]


class Loop:
    """Many steps in one call. Whatever can change between calls is an argument or a variable."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        gan: GAN,
        critic_step: Step,
        generator_step: Step,
        step: tf.Variable,
        latent_dim: int,
        data_shape: tuple[int, ...],
    ) -> None:
        self.strategy, self.gan, self.step, self.latent_dim = strategy, gan, step, latent_dim
        self.functions = {
            "critic": critic_step,
            "generator": generator_step,
            "monitor": _monitor.measure,
        }
        self.names: dict[str, list[str]] = {}  # what each function returns, learnt while tracing
        self.trace_count = 0
        # Fixed signatures: a Python number would otherwise cause a trace for each of its values.
        examples, rows = tf.TensorSpec([None, *data_shape]), tf.TensorSpec([None], tf.int32)
        seed, critic_steps = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int32)
        rates = tf.TensorSpec([None, 2])
        self.compiled_train = tf.function(self.train, [examples, rows, seed, critic_steps, rates])
        self.compiled_measure = tf.function(
            self.measure, [examples, rows, rows, seed], autograph=False
        )

    def train(
        self,
        examples: tf.Tensor,
        rows: tf.Tensor,
        seed: tf.Tensor,
        critic_steps: tf.Tensor,
        rates: tf.Tensor,
    ) -> tf.Tensor:
        """A generator step for each row of `rates`. Returns shares: [steps, replicas, names]."""
        self.trace_count += 1  # Python runs only while tracing
        log = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        done, finite = tf.constant(0), tf.constant(True)
        while (done < tf.shape(rates)[0]) & finite:
            self.gan.critic_optimizer.learning_rate.assign(rates[done, 0])
            self.gan.generator_optimizer.learning_rate.assign(rates[done, 1])
            shares = self.one_step(examples, rows, seed, critic_steps)
            self.step.assign_add(1)
            log = log.write(done, shares)
            done, finite = done + 1, tf.reduce_all(tf.math.is_finite(shares))
        return log.stack()

    def one_step(
        self, examples: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor, critic_steps: tf.Tensor
    ) -> tf.Tensor:
        """Critic steps, each on a fresh batch, then a generator step."""
        size, step = self.gan.global_batch_size, self.step.read_value()
        with tf.device("CPU:0"):  # the host draws whole global batches
            chosen = _draws.choose(rows, [critic_steps, size], key(seed, step, _draws.ROWS))
            noise = _draws.normal(
                [critic_steps + 1, size, self.latent_dim], key(seed, step, _draws.NOISE)
            )
            mix = _draws.uniform([critic_steps, size], key(seed, step, _draws.MIX))

        log = tf.TensorArray(tf.float32, size=critic_steps)
        for i in tf.range(critic_steps):
            with tf.device("CPU:0"):
                real = tf.gather(examples, chosen[i])
            log = log.write(i, self.on_replicas("critic", real, noise[i], mix[i]))
        generator_shares = self.on_replicas("generator", noise[-1])
        return tf.concat([tf.reduce_mean(log.stack(), axis=0), generator_shares], axis=1)

    def on_replicas(self, role: str, *batches: tf.Tensor) -> tf.Tensor:
        """Give each replica an equal shard of each batch, and run. Returns [replicas, names]."""
        pieces = [tf.split(batch, self.strategy.num_replicas_in_sync) for batch in batches]
        shards = self.strategy.experimental_distribute_values_from_function(
            lambda context: [piece[context.replica_id_in_sync_group] for piece in pieces]
        )

        def on_one_replica(*shard: tf.Tensor) -> tf.Tensor:
            values = self.functions[role](self.gan, *shard)
            self.names[role] = _names(role, values)
            # One vector leaves the device, instead of a scalar for each name.
            return tf.stack([tf.cast(value, tf.float32) for value in values.values()])

        results = self.strategy.run(on_one_replica, tuple(shards))
        return tf.stack(self.strategy.experimental_local_results(results))

    def measure(
        self, examples: tf.Tensor, rows: tf.Tensor, held_out_rows: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Run the monitor on a batch of its own. Returns [replicas, names], and some samples."""
        size, step = self.gan.global_batch_size, self.step.read_value()
        with tf.device("CPU:0"):
            real, held_out = (
                tf.gather(examples, _draws.choose(r, [size], key(seed, step, _draws.MONITOR_ROWS)))
                for r in (rows, held_out_rows)
            )
            noise = _draws.normal([size, self.latent_dim], key(seed, step, _draws.MONITOR_NOISE))
            mix = _draws.uniform([size], key(seed, step, _draws.MONITOR_MIX))
            fixed = _draws.normal(
                [SampleCheck.SAMPLES, self.latent_dim], key(seed, 0, _draws.SAMPLES)
            )
        samples = tf.cast(self.gan.generator(fixed, training=False), tf.float32)
        return self.on_replicas("monitor", real, held_out, noise, mix), samples


def _names(role: str, values: object) -> list[str]:
    if (
        not isinstance(values, dict)
        or not values
        or any(tf.convert_to_tensor(v).shape.rank for v in values.values())
    ):
        raise TypeError(
            f"{role}_step must return a dict of scalars to log, each this replica's share, "
            f"such as {{'{role}_loss': loss}}; it returned {values!r}."
        )
    return list(values)
