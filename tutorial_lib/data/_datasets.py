"""A finite tf.data.Dataset, of examples or of batches, as one array."""

from typing import Any

import numpy as np

from tutorial_lib.data._limits import check_size

MAX_UNCOUNTED = 1_000_000  # examples of a Dataset that does not know its length
_VALUES_IN_A_CHUNK = 2**20


def read(dataset: Any) -> np.ndarray:
    import tensorflow as tf  # `load` needs it for nothing else

    if not isinstance(dataset.element_spec, tf.TensorSpec):
        raise ValueError(
            "Each element of this Dataset has several parts. The Trainer takes no labels: pass "
            "the examples alone, such as dataset.map(lambda x, y: x)."
        )
    length = int(dataset.cardinality())  # negative if it is not known
    if length == tf.data.INFINITE_CARDINALITY:
        raise ValueError("This Dataset never ends; pass it before .repeat(), or use .take(n).")
    if _is_a_batch(dataset.element_spec.shape):
        dataset = dataset.unbatch()
    try:
        return _joined(dataset, length)
    except tf.errors.InvalidArgumentError as error:
        if "batch" in error.message:
            raise ValueError("This Dataset's examples differ in shape; resize them.") from error
        raise ValueError(f"Cannot read this Dataset: {error.message[:300]}.") from error


def _is_a_batch(shape: Any) -> bool:
    """Whether an element of this shape must be several examples."""
    if shape.rank in (None, 0):
        return False
    first, *rest = shape.as_list()
    only_the_first_axis_is_open = first is None and None not in rest
    has_too_many_channels = shape.rank == 3 and rest[-1] is not None and rest[-1] > 4
    return bool(only_the_first_axis_is_open or has_too_many_channels or shape.rank == 4)


def _joined(dataset: Any, length: int) -> np.ndarray:
    first = next(iter(dataset), None)
    if first is None:
        return np.empty(0)
    check_size((max(length, 1), *first.shape))
    chunks, count = [], 0
    examples_in_a_chunk = max(1, _VALUES_IN_A_CHUNK // first.shape.num_elements())
    for chunk in dataset.batch(examples_in_a_chunk):
        chunks.append(chunk.numpy())
        count += len(chunk)
        check_size((count, *first.shape))
        if length < 0 and count > MAX_UNCOUNTED:
            raise ValueError(
                "This Dataset has no known length, and the limit for one like it is "
                f"{MAX_UNCOUNTED:,} examples; use .take(n), or pass an array."
            )
    return np.concatenate(chunks)
