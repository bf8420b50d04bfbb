import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from tests.helpers import VECTORS
from tools import judge_table
from tutorial_lib import quality
from tutorial_lib.data import centres, labels, load
from tutorial_lib.training._sample_check import SampleCheck


@given(st.lists(st.floats(-5, 5), min_size=3, max_size=3))
def test_a_moved_copy_is_at_the_length_of_the_move(move):
    shuffled = np.random.default_rng(0).permutation(VECTORS[:40])
    assert quality.wasserstein(VECTORS[:40], shuffled + move) == pytest.approx(
        np.linalg.norm(move), abs=1e-9
    )


@given(st.integers(1, 5), st.sampled_from([0, 1e-3, 1, 1e6]), st.floats(-3, 3))
def test_the_distance_is_that_of_the_best_of_all_pairings(count, scale, move):
    real, fake = VECTORS[:count], VECTORS[-count:] * scale + move
    costs = [np.linalg.norm(fake - order, axis=1).mean() for order in itertools.permutations(real)]
    assert quality.wasserstein(fake, real) == pytest.approx(min(costs), rel=1e-9)


@given(st.floats(0, 3), st.floats(-2, 2))
def test_the_historys_bound_stays_below_the_exact_distance(scale, move):
    ring = load("8gaussians")
    fake = ring[:256] * scale + move
    assert (
        SampleCheck(ring[:256])(fake)["distance_bound"]
        <= quality.wasserstein(fake, ring[:256]) + 1e-6
    )


def test_two_modes_of_eight_are_a_quarter_as_diverse():
    two = np.repeat(centres("8gaussians")[[0, 4]], 128, axis=0)
    assert SampleCheck(load("8gaussians"))(two)["diversity"] == pytest.approx(0.25, rel=0.02)


def test_the_floor_is_above_zero_and_falls_with_more_points():
    ring = load("8gaussians")
    assert 0 < quality.wasserstein_floor(ring, 400) < quality.wasserstein_floor(ring, 40)


def test_mode_coverage_by_hand():
    samples = [[0, 0.1]] * 6 + [[1, 0]] * 2 + [[2, 0], [0.5, 0]]
    assert quality.mode_coverage(samples, [[0, 0], [1, 0], [2, 0]]) == quality.Coverage(
        2, 0.9, (0.6, 0.2, 0.1)
    )


@pytest.mark.parametrize(
    ("size", "other", "message"),
    [(5, 6, "one shape"), (4_001, 4_001, "limit"), (0, 0, "non-empty")],
)
def test_wasserstein_refuses_what_it_cannot_do(size, other, message):
    with pytest.raises(ValueError, match=message):
        quality.wasserstein(np.zeros((size, 2)), np.zeros((other, 2)))


def test_frechet_by_hand():
    # Means 0 and 3; standard deviations √2 and 2√2; and a feature that never varies.
    assert quality.frechet([[-1, 5], [1, 5]], [[1, 5], [5, 5]]) == pytest.approx(9 + 2)


def test_nearest_by_hand():
    indices, distances = quality.nearest([[0, 0], [9, 9]], [[3, 4], [9, 8]])
    assert indices.tolist() == [0, 1] and distances == pytest.approx([5, 1])


@pytest.fixture(scope="module")
def judge():
    return quality.ImageJudge(load("digits"), labels("digits"))


def test_the_judge_sees_missing_classes_and_noise(judge):
    digits, classes = load("digits"), labels("digits")
    assert judge.accuracy > 0.9 and judge.class_shares(digits).min() > 0.08
    assert judge.class_shares(digits[classes < 3])[3:].sum() < 0.05
    assert judge.frechet(digits[classes < 3]) > 10 * judge.floor > 0
    assert judge.frechet(np.random.default_rng(0).uniform(-1, 1, digits.shape)) > 10 * judge.floor


def test_the_judge_reads_every_sample_in_any_order(judge):
    digits = np.array(load("digits"))
    score = judge.frechet(digits)
    assert judge.frechet(digits[np.argsort(labels("digits"))]) == score < 2 * judge.floor
    digits[judge.sample_size :] = np.random.default_rng(0).uniform(-1, 1, digits.shape[1:])
    assert judge.frechet(digits) > 10 * score


@pytest.mark.parametrize("white", [1, 16, 255, 65535])
def test_images_in_other_units_are_refused(judge, white):
    digits = load("digits")[:400]
    raw = (digits + 1) / 2 * white
    scores = quality.nearest, quality.wasserstein, quality.kid, quality.precision_recall
    for compare in (*scores, quality.frechet, lambda x, _: judge.frechet(x)):
        with pytest.raises(ValueError, match="different units.*data.load"):
            compare(raw, digits)


def test_other_units_are_seen_in_dull_flattened_or_overshooting_images():
    dull = np.uint8(np.random.default_rng(0).integers(90, 170, (50, 8, 8, 1)))
    flat = dull.reshape(50, 64)
    for scaled, raw in ((load(dull), dull / 255), (4 * load(dull), dull), (flat / 128 - 1, flat)):
        with pytest.raises(ValueError, match="different units"):
            quality.wasserstein(scaled, raw)


def test_bright_data_that_was_loaded_is_never_taken_for_raw():
    bright = load(np.uint8(np.random.default_rng(0).integers(135, 256, (50, 8, 8, 1))))
    assert quality.wasserstein(bright - 0.7, bright) == pytest.approx(0.7 * 8)


def test_a_failed_generators_pictures_are_scored_and_not_taken_for_other_units(judge):
    digits = load("digits")[:400]
    for failed in (digits / 100, np.ones_like(digits), -np.ones_like(digits)):
        assert judge.frechet(failed) > 10 * judge.floor


@pytest.mark.parametrize("seed", range(3))
def test_a_judge_that_cannot_tell_ruined_pictures_refuses_to_score(seed):
    images, classes = judge_table.shapes(300, np.random.default_rng(seed))
    with pytest.raises(ValueError, match="cannot tell good images from ruined.*more images"):
        quality.ImageJudge(images, classes)


@given(st.integers(4, 30), st.integers(4, 30), st.sampled_from([0, 1e6]), st.integers(1, 9))
def test_scores_taken_in_pieces_equal_the_definitions_even_with_ties(first, second, move, rows):
    a, b = np.round(VECTORS[:first]), np.round(VECTORS[-second:])

    def covered(points, by):
        return np.mean((cdist(points, by) <= np.sort(cdist(by, by))[:, 3]).any(axis=1))

    def kernel(x, y):
        values = (x @ y.T / 3 + 1) ** 3
        return values[~np.eye(len(x), dtype=bool)].mean() if x is y else values.mean()

    with mock.patch.object(quality, "_ROWS", rows):
        assert quality.precision_recall(a + move, b + move) == (covered(a, b), covered(b, a))
        assert quality.kid(a, b) == pytest.approx(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b))


def test_the_kernel_distance_worked_by_hand():
    # Within the sets the kernels are (0·1 + 1)³ and (2·3 + 1)³. Between them: 1, 1, 27 and 64.
    assert quality.kid([[0], [1]], [[2], [3]]) == pytest.approx(1 + 343 - 2 * 93 / 4)
    # With two features the product is halved: 1 and 27 within; 1, 1, 8 and 27 between.
    assert quality.kid([[0, 0], [1, 1]], [[2, 0], [2, 2]]) == pytest.approx(1 + 27 - 2 * 37 / 4)


def test_the_kernel_distance_is_zero_on_average_for_one_source_even_in_small_sets():
    values = [quality.kid(*np.random.default_rng(s).normal(size=(2, 5, 3))) for s in range(400)]
    assert abs(np.mean(values)) < 3 * np.std(values) / 20 and min(values) < 0


def test_precision_and_recall_worked_by_hand():
    # The real points' radii are 1, 1, 1 and 8, so they cover -1 to 18. The samples' are 0.25, 0.25
    # and 49.25, so they cover 0.25 and up.
    real, samples = [[0], [1], [2], [10]], [[0.5], [0.75], [50]]
    assert quality.precision_recall(samples, real, k=1) == pytest.approx((2 / 3, 3 / 4))
    assert quality.precision_recall([[0.5]] * 4, real) == (1, 0)  # collapsed onto one good point


@given(st.integers(4, 40), st.integers(4, 40), st.floats(-2, 2))
def test_swapping_or_reordering_the_sets_changes_no_score(first, second, move):
    a, b = VECTORS[:first], VECTORS[-second:] + move
    assert quality.kid(a, b) == pytest.approx(quality.kid(b[::-1], a))
    assert quality.precision_recall(a, b) == quality.precision_recall(b[::-1], a)[::-1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: quality.kid(VECTORS[:1], VECTORS), "2 to 10,000 examples"),
        (lambda: quality.kid(np.zeros((10_001, 3)), VECTORS), "2 to 10,000 examples"),
        (lambda: quality.kid(VECTORS[:, :2], VECTORS), "same features"),
        (lambda: quality.precision_recall(VECTORS[:3], VECTORS), "4 to 10,000 examples"),
        (lambda: quality.precision_recall(VECTORS, VECTORS, k=0), "whole number"),
    ],
)
def test_sets_of_features_that_cannot_be_scored_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_the_judges_features_and_classes_are_those_behind_its_scores():
    digits, classes = load("digits"), labels("digits")
    judge = quality.ImageJudge(digits, classes + 10)
    assert np.mean(judge.predict(digits) == classes + 10) > 0.95
    some = -digits[: judge.sample_size]
    by_hand = quality.frechet(judge.features(some), judge.features(judge._real))
    assert judge.features(some).shape == (359, 64)
    assert judge.frechet(some) == pytest.approx(by_hand, rel=1e-4)
