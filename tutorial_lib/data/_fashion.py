"""Fashion-MNIST's training set: Xiao, Rasul and Vollgraf, Zalando Research, 2017. MIT licence."""

import gzip
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from tutorial_lib.data._limits import check_size

_DEBIAN = Path("/usr/share/datasets/fashion-mnist")
_FILES = {"images": "train-images-idx3-ubyte", "labels": "train-labels-idx1-ubyte"}


def fetch(part: str) -> np.ndarray:
    """The "images" or the "labels": from FASHION_MNIST_DIR, else Debian's copy, else Keras's."""
    if named := os.environ.get("FASHION_MNIST_DIR"):
        if path := find(Path(named).expanduser(), part):
            return read(path)
        raise FileNotFoundError(
            f"FASHION_MNIST_DIR={named} holds no {_FILES[part]}.gz; correct it or unset it."
        )
    if path := find(_DEBIAN, part):
        return read(path)
    from keras.datasets import fashion_mnist

    try:
        images, labels = fashion_mnist.load_data()[0]
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise FileNotFoundError(
            "There is no local copy of Fashion-MNIST, and Keras could not download one. Go online, "
            "install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR to a folder that "
            f"holds {_FILES['images']}.gz."
        ) from error
    return np.asarray(images if part == "images" else labels)


def find(folder: Path, part: str) -> Path | None:
    # Browsers unpack the .gz, and some unpackers put a dot before "idx".
    name = _FILES[part]
    paths = (folder / n for n in (f"{name}.gz", name, name.replace("-idx", ".idx")))
    return next((path for path in paths if path.is_file()), None)


def read(path: Path) -> np.ndarray:
    """An IDX file of bytes, gzipped or not."""
    with path.open("rb") as raw:
        packed = raw.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if packed else path.open("rb") as file:
            zero, kind, rank = struct.unpack(">HBB", file.read(4))
            if (zero, kind) != (0, 8):
                raise ValueError("it is not an IDX file of bytes")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            check_size(shape)
            return np.frombuffer(file.read(int(np.prod(shape)) + 1), np.uint8).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"Cannot read {path} ({error}); download it again.") from error
