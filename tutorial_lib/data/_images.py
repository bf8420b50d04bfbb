"""A folder of pictures, as people really have them, to one uint8 array."""

import contextlib
import numbers
import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm.auto import tqdm

from tutorial_lib.data._arrays import MAX_SIDE, check_size

MAX_PIXELS = 80_000_000  # in one file
_DEFAULT_SIDE = 64
# HEIC is listed though Pillow needs a plug-in for it: better named as unreadable than left out.
_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
}
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_GREY_MODES = ("1", "L", "LA", "I", "F")
_ORIENTATION = 0x0112


def read_folder(folder: Path, size: int | tuple[int, int] | None) -> np.ndarray:
    """[n, height, width, channels], with one channel if no picture has any colour."""
    asked = None if size is None else _as_shape(size)
    paths = sorted(_find(folder, set()), key=lambda p: unicodedata.normalize("NFC", p.as_posix()))
    if not paths:
        raise ValueError(
            f"{folder} holds no images; put PNG, JPEG or similar files in it, or in folders "
            "inside it."
        )
    if asked:
        check_size((len(paths), *asked, 1))
    shapes, greys = zip(*map(_header, paths), strict=True)
    shape = (len(paths), *(asked or _sensible_shape(shapes)), 1 if all(greys) else 3)
    check_size(shape)
    images, coloured = np.empty(shape, np.uint8), False
    for index, path in enumerate(tqdm(paths, "Reading", unit="image", delay=2)):
        pixels = _pixels(path, shape[1], shape[2])
        coloured = coloured or np.ptp(pixels, axis=2).max() > 2  # JPEG tints grey a little
        images[index] = pixels[..., : shape[3]]
    return images if coloured else images[..., :1]


def _as_shape(size: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(
        isinstance(s, numbers.Integral) and 1 <= s <= MAX_SIDE for s in sides
    ):
        raise ValueError(
            f"size={size!r} is not allowed; use a side, or (height, width), from 1 to {MAX_SIDE}."
        )
    return sides[0], sides[1]


def _find(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # links may form a loop
        return
    seen.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda e: (e.is_symlink(), e.name)):
        if entry.name.startswith(".") or entry.name in _CLUTTER:
            continue
        if entry.is_dir():
            yield from _find(Path(entry), seen)
        elif Path(entry).suffix.lower() in _SUFFIXES:
            yield Path(entry)


def _sensible_shape(shapes: tuple[tuple[int, int], ...]) -> tuple[int, int]:
    """Small pictures of one size keep it. Others become squares that need little enlarging."""
    if len(set(shapes)) == 1 and max(shapes[0]) <= _DEFAULT_SIDE:
        return shapes[0]
    side = min(_DEFAULT_SIDE, int(np.median(np.min(shapes, axis=1))))
    return side, side


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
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


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """(height, width) when upright, and whether it is stored as grey."""
    with _opened(path) as image:
        # Pillow has already allowed for a TIFF's orientation.
        on_its_side = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        width, height = image.size
        return (width, height) if on_its_side else (height, width), image.mode.split(";")[
            0
        ] in _GREY_MODES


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
    """Pillow's own conversion would clip 16-bit grey at 255, which leaves it nearly all white."""
    if image.mode[0] not in "IF":
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its range is ambiguous: {values.min():g} to {values.max():g}")
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
