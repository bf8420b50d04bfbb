"""A folder of pictures, as people really have them, to one array."""

import contextlib
import numbers
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from tutorial_lib.data._arrays import MAX_SIDE, check_size
from tutorial_lib.data._scaled import guessed, scale

MAX_PIXELS = 80_000_000  # in one file
_DEFAULT_SIDE = 64
# Such a file is an error if it cannot be read. HEIC needs a plug-in, so it is then named.
_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
}
_NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only recognises these
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_RUN_FILES = ("checkpoints", "config.json", "history.csv", "generator.keras")
_GREY_MODES = ("1", "L", "LA", "I", "F")
_ORIENTATION = 0x0112


def read_folder(folder: Path, size: Any, value_range: Any) -> np.ndarray:
    """[n, height, width, channels] in [-1, 1], with one channel if no picture has any colour."""
    is_picture = {path: named_as_an_image(path) or _opens(path) for path in files(folder)}
    paths = [path for path, picture in is_picture.items() if picture]
    if not paths:
        raise ValueError(
            f"{folder} holds no images; put PNG, JPEG or similar files in it, or in folders "
            "inside it."
        )
    pixels, deep = read(paths, size)
    if others := [path.name for path, picture in is_picture.items() if not picture]:
        warnings.warn(
            f"Read {len(paths):,} picture(s) from {folder}, and passed over {len(others):,} other "
            f"file(s), such as {', '.join(others[:3])}.",
            stacklevel=3,
        )
    images = pixels.astype(np.float32, copy=False)
    any_deep = deep.any()
    in_own_units = deep | ~any_deep  # the pictures that value_range is about
    low = float(images.min(axis=(1, 2, 3))[in_own_units].min())
    high = float(images.max(axis=(1, 2, 3))[in_own_units].max())
    if value_range is None:
        value_range = _deep_range(low, high) if any_deep else (0, 255)
    for image, own_units in zip(images, in_own_units, strict=True):
        if own_units:
            scale(image, value_range, low, high)
        else:  # bytes among deeper pictures
            scale(image, (0, 255), 0, 255)
    return images


def read(paths: list[Path], size: Any, *, full_depth: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The pictures in their own units, and which of them have more than 8 bits."""
    asked = None if size is None else _as_shape(size)
    if asked:
        check_size((len(paths), *asked, 1))
    shapes, greys, depths = zip(*map(_header, paths), strict=True)
    shape = (len(paths), *(asked or _sensible_shape(shapes)), 1 if all(greys) else 3)
    check_size(shape)
    deep = np.array(depths) & full_depth
    images, coloured = np.empty(shape, np.float32 if deep.any() else np.uint8), False
    for index, path in enumerate(tqdm(paths, "Reading", unit="image", delay=2)):
        pixels = (_deep_pixels if deep[index] else _pixels)(path, shape[1], shape[2])
        coloured = coloured or np.ptp(pixels, axis=2).max() > 2  # JPEG tints grey a little
        images[index] = pixels[..., : shape[3]]
    return images if coloured else images[..., :1], deep


def files(folder: Path, *, skip_runs: bool = True) -> list[Path]:
    found = _find(folder, set(), skip_runs)
    return sorted(found, key=lambda path: unicodedata.normalize("NFC", path.as_posix()))


def named_as_an_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _deep_range(low: float, high: float) -> tuple[float, float]:
    """A file does not say how many of its 16 bits the camera used, so take the fewest that fit."""
    white = next((w for w in (1, 255, 1023, 4095, 16383, 65535) if low >= 0 and high <= w), None)
    if white is None:
        raise ValueError(
            f"The pixel range is ambiguous: these pictures run from {low:g} to {high:g}. Say which "
            "values are black and white, with value_range=(black, white)."
        )
    if white not in (1, 65535):
        guessed(low, high, white)
    return 0, white


def _as_shape(size: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(
        isinstance(s, numbers.Integral) and 1 <= s <= MAX_SIDE for s in sides
    ):
        raise ValueError(
            f"size={size!r} is not allowed; use a side, or (height, width), from 1 to {MAX_SIDE}."
        )
    return sides[0], sides[1]


def _find(folder: Path, seen: set[Path], skip_runs: bool) -> Iterator[Path]:
    if folder.resolve() in seen:  # links may form a loop
        return
    seen.add(folder.resolve())
    is_a_run = skip_runs and any(folder.glob("checkpoints/step-*.npz"))
    ours = (*_RUN_FILES, "samples.npy", "samples.png") if is_a_run else ()
    for entry in sorted(os.scandir(folder), key=lambda e: (e.is_symlink(), e.name)):
        if entry.name.startswith(".") or entry.name in _CLUTTER + ours:
            continue
        if entry.is_dir():
            yield from _find(Path(entry), seen, skip_runs)
        elif entry.is_file() or named_as_an_image(Path(entry)):
            yield Path(entry)


def _opens(path: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return image.format not in _NOT_PICTURES
    except Image.DecompressionBombError:
        return True
    except Exception:  # each decoder has its own errors
        return False


def _sensible_shape(shapes: tuple[tuple[int, int], ...]) -> tuple[int, int]:
    """Small pictures of one size keep it. Others become squares that need little enlarging."""
    if len(set(shapes)) == 1 and max(shapes[0]) <= _DEFAULT_SIDE:
        return shapes[0]
    side = min(_DEFAULT_SIDE, int(np.median(np.min(shapes, axis=1))))
    return side, side


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # odd metadata; and we have our own limit on size
            # Given a path, Pillow maps a rotated TIFF into memory with its sides swapped.
            with path.open("rb") as file, Image.open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        raise ValueError(
            f"{path} is past the limit of {MAX_PIXELS:,} pixels; shrink it or move it out."
        ) from None
    except Exception as error:  # each decoder has its own errors
        raise ValueError(
            f"Cannot read the image {path} ({error}); save it again as PNG, or move it out."
        ) from error


def _header(path: Path) -> tuple[tuple[int, int], bool, bool]:
    """(height, width) when upright; whether it is stored as grey; and with more than 8 bits."""
    with _opened(path) as image:
        deep = image.mode[0] in "IF" or bool(re.search(r"'RGBA?;16[BLN]'", str(image.tile)))
        # Pillow has already allowed for a TIFF's orientation.
        on_its_side = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        shape = image.size if on_its_side else image.size[::-1]
        return shape, image.mode.split(";")[0] in _GREY_MODES, deep


def _deep_pixels(path: Path, height: int, width: int) -> np.ndarray:
    """As `_pixels`, but in float32, and in the file's own units."""
    with _opened(path) as image:
        image.load()
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image), np.float32))
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinite values")
    if values.shape[2] > 1:
        values = 256 * values + _low_bytes(path)
        opacity = values[..., 3:] / 65535 if values.shape[2] == 4 else 1
        values = values[..., :3] * opacity + 65535 * (1 - opacity)
    planes = [
        ImageOps.fit(Image.fromarray(plane), (width, height), Image.Resampling.BICUBIC)
        for plane in values.astype(np.float32).transpose(2, 0, 1)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=2).clip(
        values.min(), values.max()
    )


def _low_bytes(path: Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. In the other byte order, it is the low."""
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

    def swapped(args: Any) -> Any:
        if isinstance(args, tuple):
            return swapped(args[0]), *args[1:]
        return args[:-1] + other[args[-1]]

    with _opened(path) as image:
        image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
        image.load()
        return np.asarray(ImageOps.exif_transpose(image))


def _pixels(path: Path, height: int, width: int) -> np.ndarray:
    """Upright, on white, cropped about its centre and resized: [height, width, 3]."""
    with _opened(path) as opened:
        opened.load()
        image = _eight_bit(ImageOps.exif_transpose(opened))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return np.asarray(
            ImageOps.fit(image.convert("RGB"), (width, height), Image.Resampling.BICUBIC)
        )


def _eight_bit(image: Image.Image) -> Image.Image:
    """Only `_earlier` cuts deep pictures to bytes."""
    if image.mode[0] not in "IF":
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its range is ambiguous: {values.min():g} to {values.max():g}")
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
