"""The loop computes the same thing on any number of replicas, and that thing is the right one."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import IMAGES, SMALL, VECTORS, dense, flat_weights
from tutorial_lib import steps
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import Trainer

SGD = SMALL.replace(optimizer="sgd")


def three_steps(replicas, config, data):
    trainer = Trainer(cpu_strategy(replicas), config, data)
    networks = trainer.generator, trainer.critic
    before = [flat_weights(network) for network in networks]
    history = trainer.run(3)
    return [
        flat_weights(network) - start for network, start in zip(networks, before, strict=True)
    ], history


@pytest.mark.parametrize(
    ("config", "data", "counts"),
    [
        (SGD, VECTORS, (2, 4, 8)),
        pytest.param(SGD, IMAGES, (2, 4, 8), marks=pytest.mark.slow),
        (SGD.replace(constraint="clip", clip_value=0.3), VECTORS, (4,)),
        (SMALL.replace(constraint="one_sided", optimizer="rmsprop"), VECTORS, (2,)),
        (SMALL.replace(constraint="zero_centred", global_batch_size=18), VECTORS, (3,)),
    ],
    ids=["vectors", "images", "clip", "rmsprop", "adam"],
)
def test_three_steps_move_both_networks_as_on_one_replica(config, data, counts):
    expected, expected_history = three_steps(1, config, data)
    for replicas in counts:
        moves, history = three_steps(replicas, config, data)
        for move, truth in zip(moves, expected, strict=True):
            assert np.linalg.norm(move - truth) < 1e-3 * np.linalg.norm(truth)
        for name, column in expected_history.items():
            np.testing.assert_allclose(history[name], column, rtol=1e-3, atol=1e-5, err_msg=name)
        assert history["weight_drift"] == 0


@pytest.mark.parametrize("replicas", [1, 4])
def test_losses_updates_and_measurements_match_numpy(replicas):
    w, real, fake, rate, weight = (
        np.array([3.0, 4]),
        np.array([1.0, 2]),
        np.array([-1, 0.5]),
        0.01,
        2,
    )
    config = SGD.replace(
        critic_steps=1, gp_weight=weight, learning_rate=rate, generator_rate_factor=3
    )
    trainer = Trainer(
        cpu_strategy(replicas),
        config,
        [real] * 40,
        generator=dense(np.zeros((5, 2)), fake),
        critic=dense(w[:, None]),
    )
    row = {name: column[0] for name, column in trainer.run(1).items()}

    def gradient(w, fake):
        return fake - real + 2 * weight * (np.linalg.norm(w) - 1) * w / np.linalg.norm(w)

    new_w = w - rate * gradient(w, fake)
    np.testing.assert_allclose(flat_weights(trainer.critic), new_w, rtol=1e-5)
    np.testing.assert_allclose(trainer.generator.weights[1], fake + 3 * rate * new_w, rtol=1e-5)
    expected = {
        "gap": 12,
        "penalty": 16,
        "critic_loss": 2 * 16 - 12,
        "generator_loss": -new_w @ fake,
        "slope_mean": np.linalg.norm(new_w),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)

    trainer.reset(config.replace(generator_rate_factor=0))  # the fakes stay known
    row = {name: column[0] for name, column in trainer.run(1).items()}
    assert row["held_out_gap"] == pytest.approx(new_w @ (real - fake), rel=1e-5)
    assert row["critic_gradient_norm"] == pytest.approx(
        np.linalg.norm(gradient(new_w, fake)), rel=1e-5
    )
    assert row["slope_std"] == pytest.approx(0, abs=0.01)


def test_each_critic_step_and_replica_gets_fresh_data_and_none_that_is_held_out():
    seen = []

    def critic_step(gan, real, noise, mix):
        batch = tf.concat([real, noise[:, :1], mix[:, None]], axis=1)
        tf.numpy_function(lambda b: seen.append(b.copy()), [batch], [])
        return steps.critic_step(gan, real, noise, mix)

    config = SMALL.replace(critic_steps=3, held_out_share=0.5)
    trainer = Trainer(
        cpu_strategy(2), config, np.arange(1_000), critic_step=critic_step, check=False
    )
    trainer.run(2)
    assert np.shape(seen) == (2 * 3 * 2, 8, 3)
    for column in range(3):
        assert len({shard[:, column].tobytes() for shard in seen}) == 12
    assert not np.isin(np.array(seen)[..., 0], trainer._held_out_rows).any()
