"""A folder of pictures, as people really have them, to one array."""

import numbers
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from tutorial_lib.data import _picture, _pixels
from tutorial_lib.data._limits import MAX_SIDE, check_size
from tutorial_lib.data._scaled import Scaled

_DEFAULT_SIDE = 64
_CLUTTER = ["__MACOSX", "@eaDir", "$RECYCLE.BIN"]
_RUN_FILES = [
    "checkpoints",
    "config.json",
    "history.csv",
    "generator.keras",
    "samples.npy",
    "samples.png",
]


def read(folder: Path, size: Any, value_range: Any) -> np.ndarray:
    """[n, height, width, channels] in [-1, 1], with one channel if no picture has any colour."""
    paths = _pictures_in(folder)
    if size is not None:
        check_size((len(paths), *_as_sides(size), 1))
    headers = [_picture.header(path) for path in paths]
    height, width = _default_sides(headers) if size is None else _as_sides(size)
    channels = 1 if all(header.is_grey for header in headers) else 3
    check_size((len(paths), height, width, channels))

    images = np.empty((len(paths), height, width, channels), np.float32)
    has_colour = False
    for index, path in enumerate(tqdm(paths, "Reading", unit="image", delay=2)):
        pixels = _picture.pixels(path, headers[index], height, width)
        has_colour = has_colour or np.ptp(pixels, axis=2).max() > 2  # JPEG tints grey a little
        images[index] = pixels[..., :channels]
    if not has_colour:
        images = np.ascontiguousarray(images[..., :1])
    _scale(images, np.array([header.is_deep for header in headers]), value_range)
    return images.view(Scaled)


def _scale(images: np.ndarray, deep: np.ndarray, value_range: Any) -> None:
    """`value_range` is for the pictures of more than 8 bits, or for all if there are none."""
    in_question = deep if deep.any() else np.ones_like(deep)
    low = float(images.min(axis=(1, 2, 3))[in_question].min())
    high = float(images.max(axis=(1, 2, 3))[in_question].max())
    if value_range is None:
        ends = _usual_range(low, high, is_deep=bool(deep.any()))
    else:
        ends = _pixels.checked_range(value_range, low, high)
    for image, is_in_question in zip(images, in_question, strict=True):
        black, white = ends if is_in_question else (0, 255)
        _pixels.scale(image, black, white)


def _usual_range(low: float, high: float, *, is_deep: bool) -> tuple[float, float]:
    """A file does not say how many of its bits are in use, so dim pictures are in doubt."""
    if not is_deep and high > _pixels.DIM_BYTE:
        return 0, 255
    if low >= 0 and high <= 1:  # floats, or a mask
        return 0, 1
    if low >= 0 and _pixels.BRIGHT_16_BITS <= high <= 65535:
        return 0, 65535
    raise _pixels.ambiguous(low, high)


def _as_sides(size: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    are_allowed = all(isinstance(s, numbers.Integral) and 1 <= s <= MAX_SIDE for s in sides)
    if len(sides) != 2 or not are_allowed:
        raise ValueError(
            f"size={size!r} is not allowed; use a side, or (height, width), from 1 to {MAX_SIDE}."
        )
    return sides[0], sides[1]


def _default_sides(headers: list[_picture.Header]) -> tuple[int, int]:
    """Small pictures of one size keep it. Others become squares that need little enlarging."""
    sides = [header.sides for header in headers]
    if len(set(sides)) == 1 and max(sides[0]) <= _DEFAULT_SIDE:
        return sides[0]
    short_sides = [min(pair) for pair in sides]
    side = min(_DEFAULT_SIDE, int(np.median(short_sides)))
    return side, side


def _pictures_in(folder: Path) -> list[Path]:
    # macOS and Linux store an accent differently, and the order must not depend on that.
    files = sorted(_files(folder, set()), key=lambda p: unicodedata.normalize("NFC", p.as_posix()))
    pictures, others = [], []
    for path in files:
        if _picture.is_one(path):
            pictures.append(path)
        else:
            others.append(path.name)
    if not pictures:
        raise ValueError(
            f"{folder} holds no images; put PNG, JPEG or similar files in it, or in folders "
            "inside it."
        )
    if others:
        print(
            f"Found {len(pictures):,} picture(s) in {folder}, and {len(others):,} other file(s), "
            f"such as {', '.join(others[:3])}."
        )
    return pictures


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Every file in it or below it, except hidden ones and a run's own."""
    if folder.resolve() in seen:  # links may form a loop
        return
    seen.add(folder.resolve())
    is_a_run = any(folder.glob("checkpoints/step-*.npz"))
    skipped = _CLUTTER + _RUN_FILES if is_a_run else _CLUTTER
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name)):
        if path.name.startswith(".") or path.name in skipped:
            continue
        if path.is_dir():
            yield from _files(path, seen)
        elif path.is_file() or _picture.is_named_as_one(path):  # a broken link gets its error
            yield path
