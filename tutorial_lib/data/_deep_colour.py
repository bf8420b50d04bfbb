"""Colour pictures of 16 bits, of which Pillow keeps only the high byte of each value.

Until it is loaded, a Pillow image has a list of tiles, each of which says how a part of the file is
to be decoded. A tile's raw mode, such as "RGB;16B", ends in the order of the two bytes. Told the
other order, Pillow keeps the low byte.
"""

import re
import sys
from typing import Any

import numpy as np
from PIL import ImageOps

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_in(image: Any) -> bool:
    """Ask before anything loads the image, as reading a PNG's EXIF does."""
    return bool(re.search(r"'RGBA?;16[BLN]'", str(image.tile)))


def low_bytes(image: Any) -> np.ndarray:
    image.tile = [tile._replace(args=_swapped(tile.args)) for tile in image.tile]
    image.load()
    return np.asarray(ImageOps.exif_transpose(image))


def _swapped(args: Any) -> Any:
    """`args` is a raw mode, or a tuple that starts with one."""
    if isinstance(args, tuple):
        return _swapped(args[0]), *args[1:]
    return args[:-1] + _OTHER_ORDER[args[-1]]
