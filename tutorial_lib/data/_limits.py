"""How much data `load` takes. Each limit is checked before the data is read."""

import math

MAX_VALUES = 2**30  # 4 GiB as float32
MAX_SIDE = 256


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a data set that is past the limits, from its shape alone."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"This data needs {math.prod(shape) * 4 / 2**30:.1f} GiB as float32, and the limit is "
            "4 GiB; use fewer or smaller examples."
        )
    if len(shape) > 2 and max(shape[1:]) > MAX_SIDE:
        raise ValueError(
            f"Images of shape {shape[1:]} are past the limit of {MAX_SIDE} pixels a side; "
            "shrink them first. If they are not images, use data.reshape(len(data), -1)."
        )
