"""Training data as one float32 array: vectors [n, features] or images [n, h, w, channels]."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tutorial_lib.data import _arrays, _fashion, _files, _folder

__all__ = ["centres", "labels", "load"]

_TOY_EXAMPLES = 20_000


def load(
    source: Any,
    *,
    size: int | tuple[int, int] | None = None,
    value_range: tuple[float, float] | None = None,
) -> np.ndarray:
    """Data from a built-in name, an array, a finite Dataset, a .npy or .npz file, or a folder.

    Vectors keep their values. Images gain a channel axis if they lack one and are scaled to
    [-1, 1]. `size` is the side, or (height, width), that a folder's images are fitted to.
    `value_range` gives the values of black and white, in the source's own units. Without it,
    images are refused if their values leave any doubt of that.
    """
    if isinstance(source, str) and source in _BUILT_IN:
        if source == "digits" and value_range is None:
            value_range = 0, 16
        source = _BUILT_IN[source]()
    elif isinstance(source, str | os.PathLike):
        if not os.fspath(source):  # Path would take it for the working folder
            raise ValueError("Unknown data '': give a name, or the path of a file or a folder.")
        path = Path(source).expanduser()
        if not path.is_dir():
            source = _files.read(path, known_names=list(_BUILT_IN))
        elif packed := _fashion.find(path, "images"):
            source = _fashion.read(packed)
        else:
            return _folder.read(path, size, value_range)
    if size is not None:
        raise ValueError("size applies only to a folder of images; resize other data yourself.")
    return _arrays.standardise(source, value_range)


def labels(name: str) -> np.ndarray:
    """The class, 0 to 9, of each image of digits or fashion_mnist. Training does not use them."""
    if name == "fashion_mnist":
        return _fashion.fetch("labels")
    if name == "digits":
        from sklearn.datasets import load_digits

        return np.asarray(load_digits().target)
    raise ValueError(f"{name!r} has no labels; use digits or fashion_mnist.")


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

    return np.asarray(load_digits().images)


_BUILT_IN = {
    "8gaussians": lambda: _gaussians("8gaussians", 0.02 / 1.414),
    "25gaussians": lambda: _gaussians("25gaussians", 0.05 / 2.828),
    "swissroll": _swissroll,
    "digits": _digits,
    "fashion_mnist": lambda: _fashion.fetch("images"),
}
