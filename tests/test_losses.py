import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import dense
from tutorial_lib import losses

shapes = st.lists(st.integers(1, 4), min_size=2, max_size=4)


def test_linear_critic_3_4_has_slope_5():
    assert losses.slopes_at(dense([[3], [4]])(), tf.ones((3, 2))).numpy() == pytest.approx([5] * 3)


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [("two_sided", [0.25, 4]), ("one_sided", [0, 4]), ("zero_centred", [0.25, 9])],
)
def test_penalties_at_slopes_of_a_half_and_three(constraint, expected):
    assert losses.penalties(tf.constant([0.5, 3]), constraint).numpy().tolist() == expected


def test_a_flat_critic_has_a_finite_gradient():
    critic = dense([[0], [0]])()
    with tf.GradientTape() as tape:
        penalties = losses.penalties(losses.slopes_at(critic, tf.ones((3, 2))))
    assert np.isfinite(tape.gradient(penalties, critic.trainable_variables)).all()


def test_a_column_is_refused_before_it_can_broadcast():
    with pytest.raises(tf.errors.InvalidArgumentError):
        losses.critic_loss(tf.ones((4, 1)), tf.ones(4), 10.0, 4)


@given(st.lists(st.lists(st.integers(-99, 99), max_size=5), min_size=1).filter(any))
def test_shares_add_up_to_the_mean_however_the_batch_is_cut(shards):
    everything = sum(shards, [])
    shares = [losses.global_mean(np.float32(shard), len(everything)) for shard in shards]
    assert np.sum(shares) == pytest.approx(np.mean(everything), abs=1e-4)


@given(shapes)
def test_norms_and_mixes_are_per_example_at_any_rank(shape):
    rng = np.random.default_rng(0)
    real, fake = np.float32(rng.normal(size=(2, *shape)))
    mix = np.float32(rng.uniform(size=shape[0]))
    points = losses.interpolate(tf.constant(real), tf.constant(fake), mix)
    lengths = np.linalg.norm((real - fake).reshape(shape[0], -1), axis=1)
    np.testing.assert_allclose(losses.example_norms(points - fake), mix * lengths, atol=1e-5)
    np.testing.assert_allclose(losses.example_norms(points - real), (1 - mix) * lengths, atol=1e-5)
