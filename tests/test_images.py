import gzip
import os
import struct

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, TiffImagePlugin

from tutorial_lib.data import _fashion, _picture, labels, load

Y, X = np.mgrid[:16, :24]
COLOUR = np.uint8(np.stack([X * 10, Y * 15, 250 - X * 5 - Y * 5], axis=-1) // 30 * 30)
GREY = np.uint8(X * 8 + Y * 4)


def load_one(folder, image, name="a.png", size=None, **options):
    image.save(folder / name, **options)
    return (load(folder, size=size)[0] + 1) * 127.5


def turned(pixels, orientation):
    """What a camera stores, and the tag that puts it upright again."""
    stored = {
        3: np.rot90(pixels, 2),
        6: np.rot90(pixels, 1),
        8: np.rot90(pixels, -1),
        2: pixels[:, ::-1],
    }
    exif = Image.Exif()
    exif[0x0112] = orientation
    return Image.fromarray(np.ascontiguousarray(stored[orientation])), exif


@pytest.mark.parametrize(
    ("mode", "name", "options", "tolerance"),
    [
        ("RGB", "Ünï 写真.PNG", {}, 0),
        ("RGB", "a.bmp", {}, 0),
        ("RGB", "a.webp", {"lossless": True}, 0),
        ("RGBA", "a.png", {}, 0),
        ("P", "a.gif", {}, 0),
        ("CMYK", "a.tiff", {}, 0),
        ("CMYK", "a.JPG", {"quality": 100}, 3),
        ("RGB", "a.Jpeg", {"quality": 100, "subsampling": 0}, 4),
    ],
)
def test_a_colour_picture_loads_the_same_however_it_is_saved(
    tmp_path, mode, name, options, tolerance
):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    np.testing.assert_allclose(
        load_one(tmp_path, image, name, **options), COLOUR, atol=tolerance + 1e-3
    )


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "16", "16 png", "float"])
def test_a_grey_picture_loads_the_same_however_it_is_saved(tmp_path, mode):
    deep = {
        "16": np.uint16(GREY) * 257,
        "16 png": np.uint16(GREY) * 257,
        "float": np.float32(GREY / 255),
    }
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(GREY).convert(mode)
    name = "a.tif" if mode in ("CMYK", "16", "float") else "a.png"
    np.testing.assert_allclose(load_one(tmp_path, image, name), GREY[..., None], atol=1e-3)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
def test_exif_rotation_is_undone(tmp_path, name, orientation):
    image, exif = turned(GREY, orientation)
    loaded = load_one(
        tmp_path,
        image,
        name,
        exif=exif,
        **({} if name == "a.tif" else {"quality": 100, "lossless": True}),
    )
    np.testing.assert_allclose(loaded, GREY[..., None], atol=3)


def test_whatever_pillow_opens_is_read_whatever_its_name(tmp_path, recwarn):
    formats = {"a.tga": "TGA", "a.pcx": "PCX", "none": "PNG", "b.png?w=6": "PNG", "c.txt": "BMP"}
    for name, kind in formats.items():
        Image.fromarray(COLOUR).save(tmp_path / name, kind)
    np.testing.assert_allclose((load(tmp_path) + 1) * 127.5, [COLOUR] * 5, atol=1e-3)
    assert not recwarn


RAMP = np.linspace(0, 1, 384).reshape(16, 24)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("white", [255, 1023, 4095, 16383])
def test_deep_pictures_keep_every_level_and_dim_ones_need_their_range(tmp_path, white, name):
    levels = np.uint16(RAMP * white)
    Image.fromarray(levels).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"ambiguous.*0 to {white}.*value_range"):
        load(tmp_path)
    chosen = load(tmp_path, value_range=(0, 2 * white))
    np.testing.assert_allclose(chosen[0, ..., 0], levels / white - 1, atol=1e-6)
    with pytest.raises(ValueError, match=f"runs from 0 to {white}"):
        load(tmp_path, value_range=(0, 16))


def test_deep_colour_keeps_every_level_beside_a_picture_of_bytes(tmp_path):
    levels = np.uint16(np.stack([RAMP, 1 - RAMP, RAMP**2], axis=-1) * 4095)
    (tmp_path / "a.png").write_bytes(tf.io.encode_png(levels).numpy())
    Image.fromarray(COLOUR).save(tmp_path / "b.png")
    expected = [levels / 2047.5 - 1, COLOUR / 127.5 - 1]
    np.testing.assert_allclose(load(tmp_path, value_range=(0, 4095)), expected, atol=1e-6)


def write_deep_tiff(path, values, *, photometric, planar):
    """An uncompressed 16-bit TIFF, which Pillow cannot write in colour."""
    height, width, samples = values.shape
    strips = values.transpose(2, 0, 1) if planar else values[None]
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    tags.update({256: width, 257: height, 258: (16,) * samples, 259: 1, 262: photometric})
    tags.update({277: samples, 278: height, 284: 2 if planar else 1})
    tags[279] = (2 * strips[0].size,) * len(strips)
    tags[273] = tuple(2 * strips[0].size * n for n in range(len(strips)))  # from the tags' end
    path.write_bytes(b"II*\0\x08\0\0\0" + tags.tobytes(8) + strips.astype("<u2").tobytes())


@pytest.mark.parametrize(
    ("samples", "photometric", "planar", "refusal"),
    [(3, 2, False, ""), (1, 1, False, ""), (3, 2, True, "planes"), (1, 0, False, "white as 0")],
)
def test_a_deep_tiff_is_read_exactly_or_refused(tmp_path, samples, photometric, planar, refusal):
    values = np.random.default_rng(0).integers(0, 65536, (8, 12, samples))
    write_deep_tiff(tmp_path / "a.tif", values, photometric=photometric, planar=planar)
    if refusal:
        with pytest.raises(ValueError, match=f"a.tif.*{refusal}.*PNG"):
            load(tmp_path)
    else:
        np.testing.assert_allclose(load(tmp_path)[0], values / 32767.5 - 1, atol=1e-6)


def test_no_page_is_dropped_and_a_phones_second_image_is_no_page(tmp_path):
    def load_two(name, **options):
        first, second = Image.fromarray(GREY), Image.fromarray(255 - GREY)
        return load_one(tmp_path, first, name, save_all=True, append_images=[second], **options)

    np.testing.assert_allclose(load_two("a.jpg", format="MPO", quality=99), GREY[..., None], atol=3)
    with pytest.raises(ValueError, match="b.tif.*2 pages"):
        load_two("b.tif")


def test_a_mask_loads_as_it_does_from_an_array_and_other_dim_bytes_are_refused(tmp_path):
    mask = np.uint8(GREY > 100)
    np.testing.assert_array_equal(load_one(tmp_path, Image.fromarray(mask))[..., 0], 255 * mask)
    with pytest.raises(ValueError, match="ambiguous.*0 to 9"):
        load_one(tmp_path, Image.fromarray(9 * mask))


def test_transparent_parts_are_white(tmp_path):
    assert (load_one(tmp_path, Image.new("RGBA", (8, 8), (255, 0, 0, 0))) == 255).all()


def test_sub_folders_mixed_sizes_and_clutter(tmp_path, capsys):
    for folder in ("b/deep", "__MACOSX", ".ipynb_checkpoints"):
        (tmp_path / folder).mkdir(parents=True)
    Image.new("L", (200, 100), 51).save(tmp_path / "a.png")
    Image.new("RGB", (90, 300), (255, 0, 0)).save(tmp_path / "b/deep/c.PNG")
    for clutter in (
        ".DS_Store",
        "._a.png",
        "Thumbs.db",
        "labels.csv",
        "__MACOSX/a.png",
        ".ipynb_checkpoints/a.png",
    ):
        (tmp_path / clutter).write_bytes(b"\0\5\x16\7")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    images = load(tmp_path)
    assert "2 other file(s), such as Thumbs.db, labels.csv" in capsys.readouterr().out
    assert images.shape == (2, 64, 64, 3)
    np.testing.assert_allclose(images[:, 0, 0], [[-0.6] * 3, [1, -1, -1]], atol=1e-6)
    assert load(str(tmp_path), size=(12, 20)).shape == (2, 12, 20, 3)


def test_pictures_are_cropped_about_their_centre_not_squeezed(tmp_path):
    wide = np.zeros((20, 60), np.uint8)
    wide[:, 15:45] = 255
    assert (load_one(tmp_path, Image.fromarray(wide), size=10) == 255).all()


def test_bad_folders_are_explained(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="holds no images"):
        load(tmp_path)
    Image.fromarray(COLOUR).save(tmp_path / "good.png")
    for size in (0, 257, 8.5, (8, 8, 3)):
        with pytest.raises(ValueError, match="from 1 to 256"):
            load(tmp_path, size=size)
    with pytest.raises(ValueError, match="only to a folder"):
        load("digits", size=8)
    for content in (b"", b"<html>", (tmp_path / "good.png").read_bytes()[:80]):
        (tmp_path / "bad.png").write_bytes(content)
        with pytest.raises(ValueError, match="Cannot read the image.*bad.png"):
            load(tmp_path)


def test_limits_are_applied_before_any_picture_is_decoded(tmp_path, monkeypatch):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    monkeypatch.setattr(_picture, "pixels", lambda *_: pytest.fail("decoded"))
    monkeypatch.setattr("tutorial_lib.data._limits.MAX_VALUES", 1_000)
    with pytest.raises(ValueError, match="4 GiB"):
        load(tmp_path)
    monkeypatch.setattr(_picture, "MAX_PIXELS", 100)
    with pytest.raises(ValueError, match="a.png is past the limit"):
        load(tmp_path)


CLOTHES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), dtype=np.uint8)


@pytest.fixture
def no_fashion(tmp_path, monkeypatch):
    def offline():
        raise Exception("URL fetch failure")

    monkeypatch.delenv("FASHION_MNIST_DIR", raising=False)
    monkeypatch.setattr(_fashion, "_DEBIAN", tmp_path / "none")
    monkeypatch.setattr(keras.datasets.fashion_mnist, "load_data", offline)


def test_a_fixtures_change_to_the_environment_reaches_the_test(no_fashion):
    assert "FASHION_MNIST_DIR" not in os.environ


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), ("", bytes), (".gz", bytes)])
def test_fashion_mnist_from_a_folder_the_reader_names(
    no_fashion, tmp_path, monkeypatch, suffix, pack
):
    images = tmp_path / f"train-images-idx3-ubyte{suffix}"
    images.write_bytes(pack(struct.pack(">4I", 0x803, 5, 28, 28) + CLOTHES.tobytes()))
    (tmp_path / f"train-labels-idx1-ubyte{suffix}").write_bytes(
        pack(struct.pack(">2I", 0x801, 2) + b"\3\7")
    )
    np.testing.assert_array_equal(load(tmp_path), load(CLOTHES))
    monkeypatch.setenv("FASHION_MNIST_DIR", str(tmp_path))
    np.testing.assert_array_equal(load("fashion_mnist"), load(CLOTHES))
    assert labels("fashion_mnist").tolist() == [3, 7]
    images.write_bytes(images.read_bytes()[:500])
    with pytest.raises(ValueError, match="download it again"):
        load("fashion_mnist")


def test_fashion_mnist_falls_back_to_keras_and_then_says_what_to_do(no_fashion, monkeypatch):
    with pytest.raises(FileNotFoundError, match="no local copy.*FASHION_MNIST_DIR"):
        load("fashion_mnist")
    monkeypatch.setattr(
        keras.datasets.fashion_mnist, "load_data", lambda: ((CLOTHES, np.arange(5)), None)
    )
    np.testing.assert_array_equal(load("fashion_mnist"), load(CLOTHES))
