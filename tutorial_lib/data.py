"""Training data as one float32 array: vectors [n, features] or images [n, h, w, channels]."""

import os
from typing import Any

import numpy as np

from tutorial_lib import _arrays

__all__ = ["centres", "load"]

_TOY_EXAMPLES = 20_000


def load(source: Any, *, value_range: tuple[float, float] | None = None) -> np.ndarray:
    """Data from a built-in name, an array, or a .npy or .npz file.

    Vectors keep their values. Images gain a channel axis if they lack one and are scaled to
    [-1, 1]. `value_range` gives the values of black and white where the data leaves them unclear.
    """
    if isinstance(source, str) and source in _BUILT_IN:
        source = _BUILT_IN[source]()
    elif isinstance(source, str | os.PathLike):
        source = _arrays.read(source, known_names=list(_BUILT_IN))
    return _arrays.standardise(source, value_range)


def centres(name: str) -> np.ndarray:
    """The modes of 8gaussians or 25gaussians: [modes, 2]."""
    if name == "8gaussians":
        angles = np.arange(8) * np.pi / 4
        return 2 * np.stack([np.cos(angles), np.sin(angles)], axis=1) / 1.414
    if name == "25gaussians":
        return np.mgrid[-4:5:2, -4:5:2].reshape(2, -1).T / 2.828
    raise ValueError(f"{name!r} has no centres; use 8gaussians or 25gaussians.")


# The three toy sets have the sizes and scales that Gulrajani et al. (2017) used.
def _gaussians(name: str, spread: float) -> np.ndarray:
    means = np.resize(centres(name), (_TOY_EXAMPLES, 2))
    rng = np.random.RandomState(0)  # NumPy never changes this stream, so old runs can resume
    return rng.permutation(rng.normal(means, spread))


def _swissroll() -> np.ndarray:
    from sklearn.datasets import make_swiss_roll

    return make_swiss_roll(_TOY_EXAMPLES, noise=0.25, random_state=0)[0][:, [0, 2]] / 7.5


def _digits() -> np.ndarray:
    from sklearn.datasets import load_digits

    return load_digits().images / 16


_BUILT_IN = {
    "8gaussians": lambda: _gaussians("8gaussians", 0.02 / 1.414),
    "25gaussians": lambda: _gaussians("25gaussians", 0.05 / 2.828),
    "swissroll": _swissroll,
    "digits": _digits,
}
