"""Bringing images to [-1, 1], exactly once."""

import math
import numbers
from typing import Any

import numpy as np

_ROUNDING = 1e-3  # how far rounding leaves a value outside its range
_OVERSHOOT = 0.25  # how far bicubic resizing may leave one, as a share of the range


def usual_range(images: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The values of black and white in images that run from `low` to `high`, or an error."""
    within_one = max(-low, high) <= 1 + _ROUNDING
    if within_one and images.dtype.kind == "f" and (low < -_OVERSHOOT or _are_scaled_bytes(images)):
        return -1, 1
    if within_one and -_ROUNDING <= low <= 0.02:  # with no black, they may be bright ones in ±1
        return 0, 1
    if low >= 0 and (240 <= high <= 255 or (images.dtype == np.uint8 and high > 16)):
        return 0, 255
    if images.dtype == np.uint16 and high >= 2**14:  # less could be from a 10- to 14-bit sensor
        return 0, 65535
    raise ambiguous(low, high)


def _are_scaled_bytes(images: np.ndarray) -> bool:
    """Byte k is scaled to (2k - 255) / 255, so all the values are odd numbers of 255ths."""
    stride = max(1, images.size // 10_000)
    levels = np.unique(images.flat[::stride]) * 255.0
    return len(levels) >= 12 and bool(np.allclose(levels % 2, 1, atol=1e-3))


def ambiguous(low: float, high: float) -> ValueError:
    return ValueError(
        f"The pixel range is ambiguous: these images run from {low:g} to {high:g}. Say which "
        "values are black and white, with load(data, value_range=(black, white)) or "
        "--value-range. To keep the values as they are, give value_range=(-1, 1). If these are "
        "not images, use data.reshape(len(data), -1)."
    )


def checked_range(value_range: Any, low: float, high: float) -> tuple[float, float]:
    """The reader's (black, white), if it fits data that runs from `low` to `high`."""
    ends = tuple(value_range) if np.ndim(value_range) == 1 else ()
    if len(ends) != 2 or not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in ends):
        raise ValueError(f"value_range={value_range!r} is not allowed; give (black, white).")
    black, white = map(float, ends)  # NumPy's own integers would overflow
    if (black, white) == (-1, 1) and low < 0:  # such as images with mean 0 and variance 1
        return black, white
    margin = _OVERSHOOT * (white - black)
    holds_it = black < white and black - margin <= low and high <= white + margin
    is_scaled_already = low < high <= 1 + _OVERSHOOT and black == 0 and white >= 16
    if not holds_it or is_scaled_already:
        raise ValueError(
            f"value_range=({black:g}, {white:g}) does not fit the data, which runs from {low:g} to "
            f"{high:g}; give (black, white) in the data's own units, with black below white."
        )
    return black, white


def scale(array: np.ndarray, black: float, white: float) -> None:
    """Map black to -1 and white to 1, in place. What lies beyond them becomes black or white."""
    if (black, white) == (-1, 1):
        return
    if array.min() < black - _ROUNDING or array.max() > white + _ROUNDING:
        array.clip(black, white, out=array)
    array -= (black + white) / 2
    array /= (white - black) / 2


class Scaled(np.ndarray):
    """Images that `load` has scaled. Bright ones in [-1, 1] look just like raw ones in [0, 1].

    Copies, slices and shuffles are still `Scaled`. The results of arithmetic are plain arrays.
    """

    intact = True  # False once other values have been written into it

    def __array_finalize__(self, source: Any) -> None:
        self.intact = getattr(source, "intact", True)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(value, Scaled) and np.ndim(value) > 0:
            self.intact = False
        super().__setitem__(key, value)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        if "out" in options:  # as in `images += 1`
            for target in options["out"]:
                if isinstance(target, Scaled):
                    target.intact = False
            options["out"] = _plain(options["out"])
        return getattr(ufunc, method)(*_plain(inputs), **options)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _plain(arrays: Any) -> tuple[Any, ...]:
    return tuple(np.asarray(array) if isinstance(array, Scaled) else array for array in arrays)
