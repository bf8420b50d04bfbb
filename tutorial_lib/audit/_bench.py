"""A bench that runs the reader's step on the probes, and reads back what it did."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.audit import _probes, _shapes
from tutorial_lib.audit._errors import blaming_the_step
from tutorial_lib.runtime import cpu_strategy

RATE = 2.0**-30
TOLERANCE = 0.02  # far above rounding, and far below any mistake of scale
NETWORKS = ("generator", "critic")


def close(value: Any, truth: Any, tolerance: float = TOLERANCE) -> bool:
    return bool(np.linalg.norm(value - truth) <= tolerance * np.linalg.norm(truth))


@dataclasses.dataclass(frozen=True)
class Trial:
    """What the step did."""

    generator: np.ndarray  # the gradient on the fake example, for each round of updates
    critic: np.ndarray  # the gradient on w, likewise
    results: Any
    records: list[tuple[str, int, np.ndarray]]  # (what, replica, values), in order

    def seen(self, what: str) -> list[tuple[int, np.ndarray]]:
        return [(replica, values) for name, replica, values in self.records if name == what]

    def updates(self, network: str) -> np.ndarray:
        """Each gradient that the optimizer got, summed over replicas: [updates, along | across]."""
        seen = self.seen(f"{network} update")
        by_replica = [[v for r, v in seen if r == replica] for replica in {r for r, _ in seen}]
        return np.sum(by_replica, axis=0) if seen else np.zeros((0, 2))


class Bench:
    """The reader's step, built once on the probes. Trials change variables, so it traces once.

    The global batch has `parts` parts, each as large as a shard: by default, one for each replica.
    """

    def __init__(
        self, strategy: tf.distribute.Strategy, subject: _shapes.Subject, parts: int = 0
    ) -> None:
        self.strategy, self.replicas = strategy, strategy.num_replicas_in_sync
        self.parts, self.shard = parts or self.replicas, subject.shard
        self.subject, self.size = subject, math.prod(subject.shape)
        # The step's habits, which `_habits` measures.
        self.scale, self.shift = 1.0, 0.0  # the critic sees scale · real + shift
        self.period = 1  # calls until the step does the same again
        self.rounds = dict.fromkeys(NETWORKS, 1.0)  # each network's updates in a period
        self.knobs: dict[str, float] = dict(_probes.KNOBS)  # unless a trial turns them

        rng = np.random.default_rng(0)
        # Unit vectors with uneven entries, so that no wrong norm agrees with the right one.
        uneven = rng.uniform(0.2, 1, (2, self.size)) * rng.choice([-1, 1], (2, self.size))
        self.along, self.across = uneven / np.linalg.norm(uneven, axis=1, keepdims=True)
        self.watched = np.sort(rng.permutation(self.size)[:64])  # coordinates that are recorded
        self.recording = not isinstance(strategy, tf.distribute.TPUStrategy)
        self._records: list[tuple[str, int, np.ndarray]] = []
        self._calls = 0
        self.variables: list[Any] = []
        self.needs_a_static_size = False

        with strategy.scope(), tf.variable_creator_scope(self._keep_variable):
            self.generator = _probes.Generator(
                subject.latent_shape, subject.shape, self.size, name="generator"
            )
            self.critic = _probes.Critic(
                subject.shape, subject.score_shape, self.size, name="critic"
            )
            self.probes = self.generator, self.critic
            self.models = [
                _probes.as_model(probe, subject, norms)
                for probe, norms in zip(self.probes, ((), subject.clipped_norms), strict=True)
            ]
            self._weights = [model.trainable_variables for model in self.models]
            self._optimizers = [_probes.Optimizer(RATE) for _ in self.probes]
            for i, (probe, optimizer) in enumerate(zip(self.probes, self._optimizers, strict=True)):
                optimizer.build(self._weights[i])
                probe.record = functools.partial(self._note, probe.name)
                optimizer.record = functools.partial(self._note, f"{probe.name} update")
            self.made, self._owners = _shapes.make(
                subject, *self.models, *self._optimizers, self.shard * self.parts
            )
        self.step = _shapes.adapt(self.made, subject, strategy)
        self._assign = tf.function(self._assign_all, autograph=False)
        # A step that calls strategy.run may count its calls in Python, so it is not traced here.
        self.run = self.step if subject.calls_run or not self.recording else self._traced()
        self._at_the_start = [variable.numpy() for variable in self.variables]

    def _traced(self) -> Any:
        """For shards of any size if the step allows it, as without drop_remainder."""
        batches = tf.data.Dataset.from_tensor_slices(self.batch(0.0)).batch(self.shard * self.parts)
        spec = self.strategy.experimental_distribute_dataset(batches).element_spec
        try:
            return tf.function(self.step).get_concrete_function(spec)
        except Exception:  # a trial will meet the error again, unless it was about the size
            self.needs_a_static_size = True
            return tf.function(self.step)

    def on_one_replica(self) -> "Bench":
        """The same step, on the same global batch."""
        alone = Bench(cpu_strategy(1), self.subject, self.parts)
        alone.scale, alone.shift = self.scale, self.shift
        alone.knobs = dict(self.knobs)
        return alone

    def restart(self, *, after: int = 0) -> None:
        """Put back the metrics and all else that make_step created. Counters start at `after`."""
        if rest := -self._calls % self.period:  # a count that Python keeps cannot be put back
            self.trial(1, rates=(0, 0), calls=rest)
        for variable, value in zip(self.variables, self._at_the_start, strict=False):
            is_a_counter = np.ndim(value) == 0 and variable.dtype.is_integer
            variable.assign(value + after if is_a_counter and after else value)

    def batch(self, real: Any) -> Any:
        """A global batch, in the step's own units. `real` is one example, or one a part."""
        rows = np.broadcast_to((real - self.shift) / self.scale, (self.parts, self.size))
        examples = np.repeat(np.float32(rows), self.shard, axis=0).reshape(-1, *self.subject.shape)
        if (shape := self.subject.label_shape) is None:
            return examples
        classes, size = np.arange(len(examples), dtype=np.int32) % 2, math.prod(shape)
        labels = classes if size == 1 else np.eye(2, size, dtype=np.float32)[classes]
        return examples, labels.reshape(-1, *shape)

    def shards(self, batch: Any, size: int = 0) -> Any:
        size = size or self.shard * self.parts // self.replicas

        def one(context: Any) -> Any:
            start = context.replica_id_in_sync_group * size
            return tf.nest.map_structure(lambda x: tf.constant(x[start : start + size]), batch)

        if self.replicas == 1:  # a distributed dataset would not wrap it either
            return one(tf.distribute.experimental.ValueContext())
        return self.strategy.experimental_distribute_values_from_function(one)

    def prepare(
        self,
        slope: float,
        *,
        fake: Any = 0.0,
        rates: tuple[float, float] = (RATE, RATE),
        start: float = 0.0,
        held: float = 0.0,
        first_alone: bool = False,
        **knobs: float,
    ) -> None:
        """Set w = slope · along. `rates` are the generator's and the critic's.

        `start` is added to each of the critic's weights. `held` moves that much of `across` from
        each probe's fixed part into its kernel, which changes no output. With `first_alone`, the
        other replicas' gradients are zero.
        """
        kernel, turned = held * self.across, self.knobs | knobs
        fixed = fake - kernel, slope * self.along - kernel
        undamped = np.divide(rates, turned["gain"])
        values = fixed, kernel, list(turned.values()), (0, start), undamped
        self._assign(*(np.array(value, np.float32) for value in values))
        if first_alone:
            muted = list((turned | {"gain": 0}).values())
            for probe in self.probes:
                for copy in self.strategy.experimental_local_results(probe.knobs.value)[1:]:
                    copy.assign(muted)

    def _assign_all(self, fixed: Any, kernel: Any, knobs: Any, starts: Any, rates: Any) -> None:
        for i, (probe, optimizer) in enumerate(zip(self.probes, self._optimizers, strict=True)):
            probe.fixed.assign(fixed[i])
            probe.knobs.assign(knobs)
            for weight in self._weights[i]:
                offset = kernel if weight is probe.kernel else tf.zeros(weight.shape)
                weight.assign(offset + starts[i])
            optimizer.learning_rate.assign(rates[i])

    def trial(self, slope: float, *, real: Any = 0.0, calls: int = 0, **settings: Any) -> Trial:
        """Call the step for one period, unless `calls` is given. The settings are `prepare`'s."""
        self.prepare(slope, **settings)
        self._records, shards = [], self.shards(self.batch(real))
        with blaming_the_step():
            for _ in range(calls or self.period):
                results = self.run(shards)
                self._calls += 1
        generator, critic = (
            -probe.kernel.numpy().astype(float) / (rate or 1) / self.rounds[probe.name]
            for probe, rate in zip(self.probes, settings.get("rates", (RATE, RATE)), strict=True)
        )
        return Trial(generator, critic, results, self._records)

    def uneven_shards(self) -> np.ndarray:
        """A very different multiple for each part, with a mean of 1: [parts, 1]."""
        sizes = np.arange(1, self.parts + 1)[:, None] ** 2 + 0.3
        return sizes / sizes.mean()

    def name_factor(self, factor: float) -> str:
        n, b = self.replicas, self.shard
        names = {"b": b, "1/b": 1 / b, "B": n * b, "1/B": 1 / (n * b)}
        names |= {"N²": n * n, "N": n, "1/N": 1 / n}
        return next(
            (name for name, value in names.items() if value != 1 and close(factor, value)), ""
        )

    @property
    def model(self) -> keras.Model | None:
        return self.made if isinstance(self.made, keras.Model) else None

    def _keep_variable(self, create: Any, **settings: Any) -> Any:
        self.variables.append(variable := create(**settings))
        return variable

    @tf.autograph.experimental.do_not_convert
    def _note(self, what: str, values: tf.Tensor) -> None:
        def keep(replica: np.ndarray, values: np.ndarray) -> None:
            if what.endswith("update"):
                values = np.array([values @ self.along, values @ self.across])
            kept = values[:, self.watched] if what == "critic" else values.copy()
            self._records.append((what, int(replica), kept))

        context = tf.distribute.get_replica_context()
        if self.recording and context is not None:
            tf.numpy_function(
                keep, [context.replica_id_in_sync_group, tf.stop_gradient(values)], []
            )
