"""Arrays as people hold them in memory, brought to one layout."""

import math
from typing import Any

import numpy as np

from tutorial_lib.data import _datasets, _pixels
from tutorial_lib.data._limits import check_size
from tutorial_lib.data._scaled import Scaled, was_loaded

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def standardise(source: Any, value_range: Any) -> np.ndarray:
    """Checked float32 data: vectors as they are, images as `Scaled` [n, h, w, c] in [-1, 1]."""
    given = _as_array(source)
    if given.dtype.kind not in "biuf" or given.ndim == 0:
        raise ValueError(
            f"Data must be an array of real numbers [examples, ...], a name or a path; got "
            f"{type(source).__name__} with dtype {given.dtype} and shape {given.shape}. A table "
            "of mixed types needs .astype(float)."
        )
    if given.size == 0:
        raise ValueError(f"The data is empty (shape {given.shape}); give at least one example.")
    check_size(given.shape)
    array = _with_standard_axes(given)
    low, high = float(array.min()), float(array.max())
    if math.isnan(low) or max(-low, high) > _LARGEST_FLOAT32:
        raise ValueError(
            "The data holds NaN, infinite values or values too large for float32; drop or fill "
            "those examples. np.isfinite(data) finds them."
        )

    are_images = array.ndim == 4
    if value_range is not None:
        ends = _pixels.checked_range(value_range, low, high, are_images=are_images)
    elif not are_images:
        ends = -1, 1  # which changes nothing
    elif was_loaded(source):
        return array.astype(np.float32, copy=False).view(Scaled)
    else:
        _refuse_what_may_be_series(given)
        ends = _pixels.usual_range(array, low, high)
    result = np.array(array, dtype=np.float32, order="C")
    _pixels.scale(result, *ends)
    return result.view(Scaled) if are_images else result


def _as_array(source: Any) -> np.ndarray:
    if isinstance(source, list | tuple):
        return _stacked(source)
    if hasattr(source, "as_numpy_iterator"):
        return _datasets.read(source)
    if hasattr(source, "toarray"):  # a sparse matrix
        check_size(source.shape)
        return np.asarray(source.toarray())
    _refuse_masked(source)
    return np.asarray(source)


def _stacked(examples: list[Any] | tuple[Any, ...]) -> np.ndarray:
    for example in examples:
        _refuse_masked(example)
    if examples and hasattr(examples[0], "shape"):  # refuse a huge list before it is copied
        check_size((len(examples) * math.prod(examples[0].shape),))
    try:
        return np.asarray(examples)
    except ValueError as error:
        lengths = [len(part) for part in examples if hasattr(part, "__len__")]
        if len(lengths) == 2 and lengths[0] == lengths[1]:
            raise ValueError(
                "This looks like (examples, labels). The Trainer takes no labels: pass the "
                "examples alone, such as x_train, the first of the pair."
            ) from error
        raise ValueError("The examples differ in shape; make them all one size.") from error


def _refuse_masked(array: Any) -> None:
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise ValueError(
            "The data has masked values, which cannot be trained on; drop those examples, or "
            "fill them with data.filled(value)."
        )


def _with_standard_axes(array: np.ndarray) -> np.ndarray:
    shape = array.shape
    if array.ndim > 4:
        raise ValueError(f"Data of shape {shape} is neither vectors nor images; flatten it.")
    may_be_one_colour_image = array.ndim == 3 and shape[1] > 4 and shape[2] <= 4
    if may_be_one_colour_image:
        raise ValueError(
            f"Shape {shape} is ambiguous: one colour image, or {shape[0]} very narrow grey ones? "
            "Give [examples, height, width, channels], or flatten each example to a vector. If "
            "it is a batched Dataset, unbatch() it."
        )
    if array.ndim == 4 and shape[3] > 4:
        raise ValueError(
            f"Shape {shape} would have {shape[3]} channels, and the limit is 4. If channels come "
            "first, use data.transpose(0, 2, 3, 1)."
        )
    return array[..., None] if array.ndim in (1, 3) else array


def _refuse_what_may_be_series(array: np.ndarray) -> None:
    """Three axes are grey images if they are square, or bytes in a picture's proportions."""
    if array.ndim != 3:
        return
    short, long = sorted(array.shape[1:])
    if short == long or (array.dtype == np.uint8 and long <= 2 * short):
        return
    raise ValueError(
        f"Shape {array.shape} is ambiguous. For grey images, give data[..., None] or a "
        "value_range. For time series or other vectors, which keep their values, give "
        "data.reshape(len(data), -1). For a batched Dataset, unbatch() it."
    )
