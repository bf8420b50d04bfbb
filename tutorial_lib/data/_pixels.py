"""Bringing images to [-1, 1], exactly once."""

import math
import numbers
from typing import Any

import numpy as np

_ROUNDING = 1e-3  # how far rounding leaves a value outside its range
_OVERSHOOT = 0.25  # how far bicubic resizing may leave one, as a share of the range
_NEAR_BLACK = 0.02  # images in [0, 1] that never reach it may be bright ones in [-1, 1]
DIM_BYTE = 16  # bytes that stay within it have some other white, as the digits and masks do
BRIGHT_16_BITS = 2**14  # 16-bit values that stay under it may be from a 10- to 14-bit sensor


def usual_range(images: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The values of black and white in images that run from `low` to `high`, or an error."""
    if low >= -1 - _ROUNDING and high <= 1 + _ROUNDING:
        is_signed = low < -_OVERSHOOT or _are_scaled_bytes(images)
        if is_signed and images.dtype.kind == "f":
            return -1, 1
        if -_ROUNDING <= low <= _NEAR_BLACK:
            return 0, 1
    if images.dtype == np.uint8 and high > DIM_BYTE:
        return 0, 255
    if low >= 0 and 240 <= high <= 255:  # bytes that are held in another type
        return 0, 255
    if images.dtype == np.uint16 and high >= BRIGHT_16_BITS:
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
        "--value-range. If they are scaled already, give value_range=(-1, 1). If these are "
        "not images, use data.reshape(len(data), -1)."
    )


def checked_range(
    value_range: Any, low: float, high: float, *, are_images: bool = True
) -> tuple[float, float]:
    """The reader's (black, white), if it fits data that runs from `low` to `high`."""
    ends = tuple(value_range) if np.ndim(value_range) == 1 else ()
    if len(ends) != 2 or not all(isinstance(x, numbers.Real) and math.isfinite(x) for x in ends):
        raise ValueError(f"value_range={value_range!r} is not allowed; give (black, white).")
    black, white = map(float, ends)  # NumPy's own integers would overflow
    if (black, white) == (-1, 1) and low < 0:  # standardised values may go far beyond ±1
        return black, white
    margin = _OVERSHOOT * (white - black) if are_images else 0
    holds_the_data = black < white and black - margin <= low and high <= white + margin
    data_is_scaled = low < high <= 1 + _OVERSHOOT
    range_is_for_integers = black == 0 and white >= DIM_BYTE
    if not holds_the_data or (are_images and data_is_scaled and range_is_for_integers):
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
