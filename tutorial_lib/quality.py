"""Measures of sample quality that do not depend on the critic."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

__all__ = ["Coverage", "mode_coverage", "wasserstein", "wasserstein_floor"]

_MAX_POINTS = 4_000  # the exact matching takes time in the cube of this


def wasserstein(first: ArrayLike, second: ArrayLike) -> float:
    """Exact Wasserstein-1 between equal-sized samples: the best pairing's mean distance."""
    a, b = _points(first), _points(second)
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


def _points(sample: ArrayLike) -> np.ndarray:
    points = np.asarray(sample)
    if points.ndim == 0 or points.size == 0 or not np.isfinite(points).all():
        raise ValueError("A sample must be a non-empty array [examples, ...] of finite numbers.")
    return points.reshape(len(points), -1)
