import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from tutorial_lib.data import centres, load

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 6, 5), dtype=np.uint8)
SCALED = (PIXELS / 127.5 - 1)[..., None]


@pytest.mark.parametrize(
    ("name", "spread"), [("8gaussians", 0.02 / 1.414), ("25gaussians", 0.05 / 2.828)]
)
def test_gaussians_have_the_papers_spread_and_even_modes(name, spread):
    distances = cdist(load(name), centres(name))
    assert np.sqrt(np.mean(distances.min(axis=1) ** 2) / 2) == pytest.approx(spread, rel=0.02)
    assert np.ptp(np.bincount(distances.argmin(axis=1))) == 0


def test_built_in_sets_have_their_shapes_and_ranges():
    assert np.linalg.norm(centres("8gaussians"), axis=1) == pytest.approx(2 / 1.414)
    roll, digits = load("swissroll"), load("digits")
    assert roll.shape[1:] == (2,) and 1.8 < np.abs(roll).max() < 2.1
    assert (digits.shape, digits.dtype, digits.min(), digits.max()) == (
        (1797, 8, 8, 1),
        "float32",
        -1,
        1,
    )


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS[..., None],
        PIXELS / 255,
        SCALED,
        PIXELS.astype(float),
        PIXELS.tolist(),
        PIXELS.astype(np.uint16) * 257,
    ],
)
def test_the_same_images_in_any_usual_range_load_the_same(images):
    np.testing.assert_allclose(load(images), SCALED, atol=1e-6)


@given(arrays(np.uint8, (3, 5, 5)))
def test_loading_twice_changes_nothing(images):
    once = load(images)
    np.testing.assert_allclose(once[..., 0], images / 127.5 - 1, atol=1e-6)
    np.testing.assert_array_equal(load(once), once)
    np.testing.assert_array_equal(load(once[1:]), once[1:])


def test_vectors_keep_their_values_and_the_input_is_untouched():
    assert load([[1, 200], [3, 4]]).tolist() == [[1, 200], [3, 4]]
    assert load([1, 2, 3]).shape == (3, 1)
    images = np.float32(PIXELS / 255)
    load(images)
    assert images.min() >= 0


def test_an_unclear_range_is_asked_for():
    with pytest.raises(ValueError, match="ambiguous.*value_range"):
        load(PIXELS / 16)
    np.testing.assert_allclose(load(PIXELS / 16, value_range=(0, 255 / 16)), SCALED, atol=1e-6)
    with pytest.raises(ValueError, match="does not hold"):
        load(PIXELS, value_range=(0, 1))
    with pytest.warns(UserWarning, match="left unscaled"):
        np.testing.assert_allclose(load(SCALED * 3), SCALED * 3, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("8gausians", "Unknown data.*8gaussians"),
        (np.zeros((0, 2)), "empty"),
        ([[1, np.nan]], "NaN"),
        ([[1, np.inf]], "infinite"),
        ([[1, 1e60]], "too large"),
        ([[1, 2], [3]], "differ in shape"),
        ([["a"]], "real numbers"),
        (None, "real numbers"),
        (np.zeros((4, 3, 8, 8)), "transpose"),
        (np.zeros((28, 28, 3)), "ambiguous"),
        (np.zeros((2, 300, 300)), "256 pixels"),
        (np.broadcast_to(np.uint8(0), (2**21, 28, 28)), "4 GiB"),
    ],
)
def test_bad_data_is_refused_with_the_cause(source, message):
    with pytest.raises(ValueError, match=message):
        load(source)


def test_npy_and_npz_files(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(PIXELS))
    np.savez_compressed(tmp_path / "one.npz", PIXELS)
    np.savez(tmp_path / "keras.npz", x_train=PIXELS, y_train=np.arange(10), x_test=PIXELS[:2])
    for name in ("a.npy", "one.npz", "keras.npz"):
        np.testing.assert_allclose(load(tmp_path / name), SCALED, atol=1e-6)


def test_bad_files_are_named_and_never_unpickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "two.npz", a=PIXELS, b=PIXELS)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "text.npz").write_text("not a zip")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 28, 28)}
    )
    (tmp_path / "huge.npy").write_bytes(header.getvalue())
    causes = {
        "objects.npy": "unpickled",
        "two.npz": "'a', 'b'",
        "empty.npy": "",
        "text.npz": "",
        "huge.npy": "4 GiB",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            load(tmp_path / name)
