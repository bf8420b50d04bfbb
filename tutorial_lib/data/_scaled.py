"""The type by which `load` knows its own images, so that it never scales them again."""

from typing import Any

import numpy as np


class Scaled(np.ndarray):
    """Images that `load` has scaled. Bright ones in [-1, 1] look just like raw ones in [0, 1].

    Copies, slices and shuffles are still `Scaled`. The results of arithmetic are plain arrays.
    """

    is_intact = True  # False once other values have been written into it

    def __array_finalize__(self, source: Any) -> None:  # NumPy calls it for each copy or slice
        self.is_intact = getattr(source, "is_intact", True)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, Scaled) and np.ndim(value) > 0:
            _note_a_write(self)
        super().__setitem__(key, value)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if "out" in options:  # as in `images += 1`
            for target in options["out"]:
                _note_a_write(target)
            options["out"] = _plain(options["out"])
        return getattr(ufunc, method)(*_plain(inputs), **options)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def was_loaded(images: Any) -> bool:
    """Whether these came from `load`, and still hold what it put in them."""
    if not isinstance(images, Scaled) or not images.is_intact or images.dtype.kind != "f":
        return False
    # Some writes, such as np.copyto's, go unseen. But `load` never gives values like raw bytes.
    return bool(images.min() < 0 or images.max() <= 1.5)


def _note_a_write(array: Any) -> None:
    while isinstance(array, Scaled):  # a write to a slice also changes the array that it is of
        array.is_intact = False
        array = array.base


def _plain(arrays: Any) -> tuple[Any, ...]:
    return tuple(np.asarray(array) if isinstance(array, Scaled) else array for array in arrays)
