"""Measures of sample quality that do not depend on the critic."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.metrics.pairwise import euclidean_distances, polynomial_kernel
from sklearn.neural_network import MLPClassifier
from sklearn.utils import gen_batches

from tutorial_lib.data._scaled import was_loaded

__all__ = [
    "wasserstein",
    "wasserstein_floor",
    "Coverage",
    "mode_coverage",
    "nearest",
    "frechet",
    "kid",
    "precision_recall",
    "ImageJudge",
]

_MAX_POINTS = 4_000  # the exact matching takes time in the cube of this
_MAX_EXAMPLES, _MAX_FEATURES = 10_000, 2_048  # in a set of features
_ROWS = 500  # of a matrix of all pairs, held at one time
_MOST_RUINED_PASSING = 0.8  # see docs/measurements.md


def wasserstein(first: ArrayLike, second: ArrayLike) -> float:
    """Exact Wasserstein-1 between equal-sized samples: the best pairing's mean distance."""
    a, b = _in_one_unit(first, second)
    if a.shape != b.shape:
        raise ValueError(
            f"The samples must have one shape, not {a.shape} and {b.shape}; cut both to one length."
        )
    if len(a) > _MAX_POINTS:
        raise ValueError(f"{len(a):,} points is past the limit of {_MAX_POINTS:,}; use fewer.")
    distances = cdist(a, b)
    return float(distances[linear_sum_assignment(distances)].mean())


def wasserstein_floor(real: ArrayLike, n: int, *, repeats: int = 5) -> float:
    """What a perfect generator would score: the mean distance between two real samples of `n`."""
    points = _points(real)
    if not 0 < 2 * n <= len(points) or repeats < 1:
        raise ValueError(
            f"Use n from 1 to {len(points) // 2}, half the data, and 1 repeat or more."
        )
    rng = np.random.default_rng(0)
    pairs = (points[rng.choice(len(points), (2, n), replace=False)] for _ in range(repeats))
    return float(np.mean([wasserstein(*pair) for pair in pairs]))


@dataclasses.dataclass(frozen=True)
class Coverage:
    """How samples fall on known modes."""

    modes: int  # modes that hold their fair part of the samples
    on_target: float  # share of the samples near any mode
    shares: tuple[float, ...]  # share of the samples near each mode


def mode_coverage(samples: ArrayLike, centres: ArrayLike, *, radius: float = 0.15) -> Coverage:
    """A mode is found if it has 40% of an even share within `radius`: 5% for one mode of eight."""
    distances = cdist(_points(samples), _points(centres))
    count = distances.shape[1]
    near = distances.argmin(axis=1)[distances.min(axis=1) <= radius]
    shares = np.bincount(near, minlength=count) / len(distances)
    return Coverage(
        int((shares >= 0.4 / count).sum()), len(near) / len(distances), tuple(shares.tolist())
    )


def nearest(samples: ArrayLike, real: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, the index of the nearest real example and the distance to it."""
    indices, distances = pairwise_distances_argmin_min(*_in_one_unit(samples, real))
    return indices, distances


def frechet(first: ArrayLike, second: ArrayLike) -> float:
    """The squared Fréchet distance between Gaussians fitted to two samples, as FID reports it."""
    a, b = _feature_sets(first, second, fewest=2, most=None)
    spread_a, spread_b = (np.atleast_2d(np.cov(x, rowvar=False)) for x in (a, b))
    # The formula needs the trace of this product's square root, which is the sum of the roots of
    # its eigenvalues. A matrix root can fail when a feature is constant, such as a dead ReLU's.
    overlap = np.sqrt(np.linalg.eigvals(spread_a @ spread_b).real.clip(0)).sum()
    apart = np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2)
    return max(0.0, float(apart + np.trace(spread_a + spread_b) - 2 * overlap))


def kid(first: ArrayLike, second: ArrayLike) -> float:
    """The unbiased squared MMD of two sets of features, with the kernel (x·y/d + 1)³."""
    a, b = _feature_sets(first, second, fewest=2)

    def total(x: np.ndarray, y: np.ndarray) -> float:
        """The kernel's sum over all pairs, a few rows at a time to save memory."""
        return sum(polynomial_kernel(x[rows], y).sum() for rows in gen_batches(len(x), _ROWS))

    def within(x: np.ndarray) -> float:
        # Pairing a point with itself would make even two samples of one source look different.
        with_itself = np.sum((np.mean(x * x, axis=1) + 1) ** 3)
        return (total(x, x) - with_itself) / (len(x) * (len(x) - 1))

    return float(within(a) + within(b) - 2 * total(a, b) / (len(a) * len(b)))


def precision_recall(samples: ArrayLike, real: ArrayLike, k: int = 3) -> tuple[float, float]:
    """The share of samples near a real example, and the share of real examples near a sample.

    A point is near an example if it is no farther from it than its own k-th neighbour is.
    """
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k={k!r} is not allowed; use a whole number, 1 or more.")
    a, b = _feature_sets(samples, real, fewest=k + 1)

    # scikit-learn expands |x - y|², so its rounding grows with the distance from the origin.
    centre = b.mean(axis=0)
    a -= centre
    b -= centre
    return _share_covered(a, b, k), _share_covered(b, a, k)


def _share_covered(points: np.ndarray, examples: np.ndarray, k: int) -> float:
    """Every distance here is squared."""
    lengths = np.einsum("nd,nd->n", examples, examples)

    def distances(rows: np.ndarray) -> np.ndarray:
        return np.asarray(euclidean_distances(rows, examples, Y_norm_squared=lengths, squared=True))

    radii = np.empty(len(examples))
    for rows in gen_batches(len(examples), _ROWS):
        radii[rows] = np.partition(distances(examples[rows]), k)[:, k]  # place 0 is itself
    radii += 1e-12 * (radii + lengths)  # so that rounding never decides a tie
    covered = np.empty(len(points), bool)
    for rows in gen_batches(len(points), _ROWS):
        covered[rows] = (distances(points[rows]) <= radii).any(axis=1)
    return float(covered.mean())


class ImageJudge:
    """A small classifier, trained here on real images, that judges samples.

    Its Fréchet distance is not FID, which uses Inception's features: compare it only with
    `floor`, and with other runs judged by the same data and the same number of samples.

    A judge that cannot tell real images from ruined ones raises ValueError as it is made.
    """

    def __init__(self, images: ArrayLike, labels: ArrayLike) -> None:
        points, classes = _points(images), np.asarray(labels)
        if classes.shape != (len(points),) or len(points) < 50:
            raise ValueError("Give 50 or more images, and one label for each.")
        order = np.random.default_rng(0).permutation(len(points))
        self.sample_size = min(2_000, len(points) // 5)  # how many `frechet` compares at a time
        reference, other, fit = np.split(order, [self.sample_size, 2 * self.sample_size])
        fit = fit[:20_000]
        epochs = min(200, 200_000 // len(fit))
        self._classifier = MLPClassifier((64,), max_iter=epochs, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a fixed budget is the intent
            self._classifier.fit(points[fit], classes[fit])
        self._real = np.asanyarray(images)[reference]  # of the same type, so still known as loaded
        self._reference = self._features(points[reference])
        self.accuracy = float(self._classifier.score(points[other], classes[other]))
        self.floor = self.frechet(np.asanyarray(images)[other])  # real against real

        # Dealing each pixel out among the images at random leaves only a noisy average of them.
        ruined = np.random.default_rng(0).permuted(points[other], axis=0)
        self._ruined_passing, _ = precision_recall(self._features(ruined), self._reference)
        if self._ruined_passing >= _MOST_RUINED_PASSING:
            raise ValueError(
                "This judge cannot tell good images from ruined ones: it takes "
                f"{self._ruined_passing:.0%} of images with scrambled pixels for real, so its "
                "scores would mislead. Give it more images, or use a pretrained network's features."
            )

    def features(self, images: ArrayLike) -> np.ndarray:
        """The classifier's hidden layer: [images, 64]."""
        return self._features(_in_one_unit(images, self._real)[0])

    def predict(self, images: ArrayLike) -> np.ndarray:
        """The class that the classifier gives each image."""
        return np.asarray(self._classifier.predict(_in_one_unit(images, self._real)[0]))

    def class_shares(self, samples: ArrayLike) -> np.ndarray:
        """The share of the samples that the classifier puts in each class."""
        return np.mean(self.predict(samples)[:, None] == self._classifier.classes_, axis=0)

    def frechet(self, samples: ArrayLike) -> float:
        """Fréchet distance from real images, in the classifier's 64 hidden features.

        The distance depends on the number of samples. So a larger set is dealt out at random into
        sets of `sample_size`, as the floor has, and their distances are averaged.
        """
        points, _ = _in_one_unit(samples, self._real)
        if len(points) < self.sample_size:
            raise ValueError(f"Give {self.sample_size:,} samples or more, as the floor has.")
        by_content = sorted(range(len(points)), key=lambda row: points[row].tobytes())
        shuffled = np.random.default_rng(0).permutation(by_content)
        sets = np.resize(shuffled, (-(-len(points) // self.sample_size), self.sample_size))
        return float(np.mean([frechet(self._features(points[s]), self._reference) for s in sets]))

    def _features(self, points: np.ndarray) -> np.ndarray:
        return np.maximum(points @ self._classifier.coefs_[0] + self._classifier.intercepts_[0], 0)


def _feature_sets(*sets: ArrayLike, fewest: int, most: int | None = _MAX_EXAMPLES) -> Any:
    a, b = _in_one_unit(*sets)
    fits = all(fewest <= len(points) <= (most or np.inf) for points in (a, b))
    if not fits or not a.shape[1] == b.shape[1] <= _MAX_FEATURES:
        count = f"{fewest} to {most:,}" if most else f"{fewest} or more"
        raise ValueError(
            f"Give two samples of {count} examples with the same features, {_MAX_FEATURES:,} "
            f"at most; got {a.shape} and {b.shape}."
        )
    return a.astype(float), b.astype(float)


def _in_one_unit(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both as points. Images in two of the usual pixel ranges are refused."""
    a, b = _points(first), _points(second)
    has_image_axes = max(np.ndim(first), np.ndim(second)) > 2
    # Features from a ReLU are never negative, so wide rows that are may be flattened images.
    may_be_flattened = a.shape[1] >= 64 and min(a.min(), b.min()) < 0
    if has_image_axes or may_be_flattened:
        for given, points, others in ((first, a, b), (second, b, a)):
            if not was_loaded(given) and _is_raw_beside(points, others):
                raise ValueError(
                    f"One set runs from {points.min():.3g} to {points.max():.3g}, and the other "
                    f"from {others.min():.3g} to {others.max():.3g}, so they seem to be in "
                    "different units. A Trainer's images are in [-1, 1]. Pass the former "
                    "through data.load, with value_range=(-1, 1) if it is scaled already."
                )
    return a, b


def _is_raw_beside(points: np.ndarray, others: np.ndarray) -> bool:
    """Whether `points` count up from 0 for black, while `others` have been scaled further."""
    low, high = float(points.min()), float(points.max())
    if low < 0 or high - low < 0.25:  # a failed generator's pictures may be all white
        return False
    others_low, others_high = float(others.min()), float(others.max())
    if high > 10:
        return high > 8 * others_high
    if others_low < -0.5:
        return high > 0.5 and others_high < 2
    return bool(np.allclose([2 * low - 1, 2 * high - 1], [others_low, others_high], atol=0.05))


def _points(sample: ArrayLike) -> np.ndarray:
    points = np.asarray(sample)
    if points.ndim == 0 or points.size == 0 or not np.isfinite(points).all():
        raise ValueError("A sample must be a non-empty array [examples, ...] of finite numbers.")
    return points.reshape(len(points), -1)
