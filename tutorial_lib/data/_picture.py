"""One picture file, read by Pillow: upright, on white, cropped about its centre and resized."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tutorial_lib.data import _deep_colour

MAX_PIXELS = 80_000_000
# A file with such a name is an error if it cannot be read. HEIC, for one, needs a plug-in.
_SUFFIX = re.compile(r"\.(png|jpe?g|jpe|jfif|jp2|bmp|gif|tiff?|webp|avif|p[pgbn]m|hei[cf])", re.I)
_NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only recognises these
_GREY_MODES = ("1", "L", "LA", "I", "F")
_TAGS = ExifTags.Base


class Header(NamedTuple):
    sides: tuple[int, int]  # (height, width), when it is upright
    is_grey: bool
    is_deep: bool  # it has more than 8 bits for each value


def is_named_as_one(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix))


def is_one(path: Path) -> bool:
    if is_named_as_one(path):
        return True
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return image.format not in _NOT_PICTURES
    except Image.DecompressionBombError:
        return True
    except Exception:  # each decoder has its own errors
        return False


def header(path: Path) -> Header:
    with _opened(path) as image:
        sides = image.height, image.width
        is_deep = image.mode.startswith(("I", "F")) or _deep_colour.is_in(image)
        if image.format == "TIFF":  # Pillow has already allowed for its orientation
            _check_tiff(image)
        elif image.getexif().get(_TAGS.Orientation) in (5, 6, 7, 8):  # it is stored on its side
            sides = image.width, image.height
        return Header(sides, image.mode.split(";")[0] in _GREY_MODES, is_deep)


def pixels(path: Path, header: Header, height: int, width: int) -> np.ndarray:
    """[height, width, 1 or 3], in the file's own units."""
    with _opened(path) as opened:
        opened.load()
        image = ImageOps.exif_transpose(opened)
        if header.is_deep:
            return _deep_pixels(path, image, height, width)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return _fitted(image.convert("RGB"), height, width)


def _fitted(image: Image.Image, height: int, width: int) -> np.ndarray:
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Whatever goes wrong inside the block becomes an error that names the file."""
    try:
        # Pillow warns of odd metadata, and of a size for which we have our own limit. Given a
        # path and not a file, it maps a rotated TIFF into memory with its sides swapped.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
            Image.open(file) as image,
        ):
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


def _check_tiff(image: Any) -> None:
    """Refuse what Pillow would read only in part, or wrongly."""
    tags = image.tag_v2
    if image.n_frames > 1:
        raise ValueError(f"it has {image.n_frames} pages, and each needs a file of its own")
    if max(tags.get(_TAGS.BitsPerSample, [1])) <= 8:
        return
    if tags.get(_TAGS.PlanarConfiguration) == 2 and tags.get(_TAGS.SamplesPerPixel, 1) > 1:
        raise ValueError("it has more than 8 bits, and stores its colours as separate planes")
    if tags.get(_TAGS.PhotometricInterpretation) == 0:
        raise ValueError("it has more than 8 bits, and stores white as 0")


def _deep_pixels(path: Path, upright: Image.Image, height: int, width: int) -> np.ndarray:
    values: np.ndarray = np.atleast_3d(np.asarray(upright, np.float32))
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinite values")
    if values.shape[2] > 1:
        with _opened(path) as again:
            values = 256 * values + _deep_colour.low_bytes(again)
    if values.shape[2] == 4:
        opacity = values[..., 3:] / 65535
        values = values[..., :3] * opacity + 65535 * (1 - opacity)
    planes = [Image.fromarray(plane) for plane in values.transpose(2, 0, 1)]
    fitted = np.stack([_fitted(plane, height, width) for plane in planes], axis=2)
    return fitted.clip(values.min(), values.max())
