"""Do the reader's real networks take statistics of a shard, as BatchNorm does by default?"""

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.audit._bench import NETWORKS, Bench
from tutorial_lib.audit._errors import LEARNT
from tutorial_lib.audit._networks import Network
from tutorial_lib.models import _all_layers
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check
from tutorial_lib.runtime import cpu_strategy

_EXAMPLES = 16
_EXPECTED = "the same output for an example, however the batch is cut into shards"
_FIX = (
    "Use BatchNormalization(synchronized=True), or LayerNormalization. In a layer of your own, "
    "all-reduce the statistics."
)


def batch_statistics(
    bench: Bench, networks: dict[str, Network], excused: tuple[str, ...] = ()
) -> Check:
    if bench.replicas == 1:
        return Check("batch_statistics", NOT_CHECKED, "there is only one replica")
    problems = [
        f"the {probe.name} {problem}"
        for probe in bench.probes
        if probe.name in networks and probe.name not in excused
        if (problem := _problem(networks[probe.name], probe.ran_in_training_mode))
    ]
    if problems:
        measured = "; ".join(problems)
        return Check("batch_statistics", FAIL, measured, _EXPECTED, _FIX, severity=LEARNT)
    if missing := [f"{name}=" for name in NETWORKS if name not in networks]:
        return Check("batch_statistics", NOT_CHECKED, f"pass {' and '.join(missing)}")
    if excused:
        return Check("batch_statistics", NOT_CHECKED, "see independence")
    return Check("batch_statistics", PASS, "no layer takes statistics of a shard", _EXPECTED)


def _problem(network: Network, training: bool) -> str:
    by_shard = [
        layer.name
        for layer in _all_layers(network.model)
        if isinstance(layer, keras.layers.BatchNormalization)
        if training and layer.trainable and not layer.synchronized
    ]
    if by_shard:
        return f"has BatchNorm that takes each shard's own statistics ({', '.join(by_shard[:3])})"
    # In training mode, a synchronised BatchNorm reaches every example, and would hide such a layer.
    mode = training and not network.is_synchronised
    if _reach(network, 1, mode) > _EXAMPLES // 2 >= _reach(network, 2, mode):
        return "has a layer that mixes all the examples of a shard, and none from other shards"
    return ""


def _reach(network: Network, replicas: int, training: bool) -> int:
    """On how many of a batch's examples the first one's output depends.

    A layer that works on groups of a fixed size reaches as far on two replicas as on one.
    """
    strategy, rng = cpu_strategy(replicas), np.random.default_rng(0)
    shards = tf.constant(
        rng.uniform(-1, 1, (replicas, _EXAMPLES // replicas, *network.inputs.shape[1:])), tf.float32
    )

    def effects() -> tf.Tensor:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        shard = shards[replica]
        with tf.GradientTape() as tape:
            tape.watch(shard)
            first = network(shard, training=training)[0][0]
            value = tf.where(tf.equal(replica, 0), tf.reduce_sum(tf.sin(first)), 0.0)
        gradients = tape.gradient(value, shard, unconnected_gradients="zero")
        return tf.reduce_max(tf.abs(tf.reshape(gradients, [shard.shape[0], -1])), axis=1)

    results = tf.function(lambda: strategy.run(effects), autograph=False)()
    sizes = np.concatenate(strategy.experimental_local_results(results))
    return int(np.sum(sizes > 1e-6 * sizes.max()))
