"""The array in a .npy or .npz file. Its size is checked first, and nothing is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tutorial_lib.data._limits import check_size

_USUAL_NAMES = ("x", "x_train", "images", "data")


def read(path: Path, known_names: list[str]) -> Any:
    if not path.is_file():
        raise ValueError(
            f"Unknown data {str(path)!r}: no such file or folder. Give a path that exists, or "
            f"one of {', '.join(known_names)}."
        )
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ValueError(
            f"{path} is not a .npy or .npz file; use numpy.save, or give a folder of images."
        )
    with path.open("rb") as file:
        try:
            return _read_npy(file) if path.suffix.lower() == ".npy" else _read_npz(file)
        except Exception as error:  # a damaged archive can raise almost any error
            raise ValueError(
                f"Cannot use {path}: {str(error).rstrip('.')}. The file should hold one numeric "
                "array, saved with numpy.save or numpy.savez."
            ) from error


def _read_npz(file: Any) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise ValueError("it is a ZIP file of something else; unpack it, and give the folder")
        if {"format", "shape", "data"} <= set(names):
            from scipy.sparse import load_npz

            check_size(tuple(_read_npy(archive.open("shape.npy")).tolist()))
            file.seek(0)
            return load_npz(file)
        if len(names) == 1:
            return _read_npy(archive.open(f"{names[0]}.npy"))

        chosen = [name for name in names if name.lower() in _USUAL_NAMES]
        if len(chosen) != 1:
            raise ValueError(
                f"it holds the arrays {names}; name the one to train on x, x_train, images or data"
            )
        array = _read_npy(archive.open(f"{chosen[0]}.npy"))
        if array.shape[1:] in ((), (1,)):  # then a y is as likely a coordinate as a label
            raise ValueError(
                f"it holds the arrays {names}, and {chosen[0]} is only one column; save that "
                "alone, or join the columns with np.column_stack"
            )
        return array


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
