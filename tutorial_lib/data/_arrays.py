"""Reading arrays as people have them, and bringing them to one layout and range."""

import math
import warnings
import weakref
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

MAX_VALUES = 2**30  # 4 GiB as float32
MAX_SIDE = 256

# What standardise() returned. A bright image in [-1, 1] looks just like one in [0, 1], so
# without this, passing load()'s result to a Trainer could scale it a second time.
_finished: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a data set that is past the limits, from its shape alone."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"Data of shape {shape} needs {math.prod(shape) * 4 / 2**30:.1f} GiB as float32, and "
            "the limit is 4 GiB; use fewer or smaller examples."
        )
    if len(shape) > 2 and max(shape[1:]) > MAX_SIDE:
        raise ValueError(
            f"Images of shape {shape[1:]} are past the limit of {MAX_SIDE} pixels a side; "
            "shrink them first."
        )


def read(path: Path, known_names: list[str]) -> np.ndarray:
    """The array in a .npy or .npz file. Its size is checked first, and nothing is unpickled."""
    if not path.is_file():
        raise ValueError(
            f"Unknown data {str(path)!r}: no such file or folder. Give a path that exists, or "
            f"one of {', '.join(known_names)}."
        )
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(
            f"{path} is not a .npy or .npz file; use numpy.save, or give a folder of images."
        )
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return _read_npy(file)
        with zipfile.ZipFile(path) as archive, archive.open(_member(archive)) as member:
            return _read_npy(member)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"Cannot use {path}: {str(error).rstrip('.')}. The file should hold one numeric "
            "array, saved with numpy.save or numpy.savez."
        ) from error


def _member(archive: zipfile.ZipFile) -> str:
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    usual = [name for name in names if name.lower() in ("x", "x_train", "images", "data")]
    chosen = names if len(names) == 1 else usual
    if len(chosen) != 1:
        raise ValueError(
            f"it holds the arrays {names}; name the one to train on x, x_train, images or data"
        )
    return chosen[0] + ".npy"


def _read_npy(file: Any) -> np.ndarray:
    npy = np.lib.format
    first_version = npy.read_magic(file) == (1, 0)
    header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype} values, not numbers, and nothing is ever unpickled")
    check_size(shape)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def standardise(source: Any, value_range: tuple[float, float] | None) -> np.ndarray:
    """A checked float32 copy: vectors as they are, images as [n, h, w, c] in [-1, 1]."""
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise ValueError("The examples differ in shape; make them all one size.") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise ValueError(
            f"Data must be an array of real numbers [examples, ...], a name or a path; got "
            f"{type(source).__name__} with dtype {array.dtype} and shape {array.shape}."
        )
    if array.size == 0:
        raise ValueError(f"The data is empty (shape {array.shape}); give at least one example.")
    check_size(array.shape)
    finished = any(_finished.get(id(a)) is a for a in (array, array.base) if a is not None)
    array = _with_standard_axes(array)
    low, high = float(array.min()), float(array.max())
    if not max(-low, high) <= float(np.finfo(np.float32).max):
        raise ValueError(
            "The data holds NaN, infinite values or values too large for float32; drop or fill "
            "those examples. np.isfinite(data) finds them."
        )
    if finished and value_range is None and array.dtype == np.float32:
        return array
    if value_range is None and array.ndim == 4:
        value_range = _pixel_range(array, low, high)
    elif (
        value_range is not None
        and not value_range[0] <= low <= high <= value_range[1] > value_range[0]
    ):
        raise ValueError(
            f"value_range={value_range} does not hold the data, which runs from {low:g} to "
            f"{high:g}; give (black, white) with black below white."
        )
    result = np.array(array, dtype=np.float32, order="C")
    if value_range is not None:
        result -= (value_range[0] + value_range[1]) / 2
        result /= (value_range[1] - value_range[0]) / 2
    _finished[id(result)] = result
    return result


def _with_standard_axes(array: np.ndarray) -> np.ndarray:
    shape = array.shape
    if array.ndim > 4:
        raise ValueError(f"Data of shape {shape} is neither vectors nor images; flatten it.")
    if array.ndim == 3 and shape[2] <= 4 < shape[1]:
        raise ValueError(
            f"Shape {shape} is ambiguous: one colour image, or {shape[0]} very narrow grey ones? "
            "Give [examples, height, width, channels], or flatten each example to a vector."
        )
    if array.ndim == 4 and shape[3] > 4:
        raise ValueError(
            f"Shape {shape} would have {shape[3]} channels, and the limit is 4. If channels come "
            "first, use data.transpose(0, 2, 3, 1)."
        )
    return array[..., None] if array.ndim in (1, 3) else array


def _pixel_range(images: np.ndarray, low: float, high: float) -> tuple[float, float] | None:
    """The values of black and white, or None to leave the images as they are."""
    slack = 1e-3  # resizing and rounding leave values just outside a range
    if low >= -slack and high <= 1 + slack:
        return 0, 1
    if low < 0:
        if max(-low, high) > 1 + slack:
            warnings.warn(
                f"These images run from {low:.3g} to {high:.3g}, which is no usual pixel range, "
                "so they are left unscaled. load(data, value_range=(black, white)) scales them.",
                stacklevel=4,
            )
        return None
    if images.dtype == np.uint8 or 240 <= high <= 255:
        return 0, 255
    if images.dtype == np.uint16 and high >= 2**14:  # less could be a 10- to 14-bit sensor
        return 0, 65535
    raise ValueError(
        f"The pixel range is ambiguous: these {images.dtype} images run from {low:g} to {high:g}. "
        "Say which values are black and white, as in load(data, value_range=(0, 255)), or "
        "scale them to [-1, 1]."
    )
