import copy
import io
import zipfile

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from tutorial_lib.data import centres, load

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 6, 6), dtype=np.uint8)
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
    images[0, 0, 0] = max(images[0, 0, 0], 17)  # dimmer bytes are refused
    once = load(images)
    np.testing.assert_allclose(once[..., 0], images / 127.5 - 1, atol=1e-6)
    np.testing.assert_array_equal(load(once), once)
    np.testing.assert_array_equal(load(once[1:]), once[1:])


BRIGHT = np.random.default_rng(0).integers(140, 256, (10, 6, 6), dtype=np.uint8)


def shuffled_in_place(images):
    np.random.default_rng(0).shuffle(images := images.copy())
    return images


KEEP_THE_TYPE = [copy.deepcopy, np.ndarray.copy, shuffled_in_place, lambda x: x[[3, 1], ::2]]
KEEP_THE_TYPE += [lambda x: x.astype(float), lambda x: x.reshape(10, -1).reshape(10, 6, 6, 1)]
LOSE_THE_TYPE = [np.array, np.random.default_rng(0).permutation, lambda x: np.concatenate([x, x])]


@pytest.mark.parametrize("change", [*KEEP_THE_TYPE, *LOSE_THE_TYPE, tf.constant])
def test_bright_bytes_are_scaled_once_however_they_are_copied(change, recwarn):
    changed = change(load(BRIGHT))
    np.testing.assert_array_equal(load(changed), changed)
    assert not recwarn


@pytest.mark.parametrize("change", KEEP_THE_TYPE)
def test_bright_floats_are_scaled_once(change):
    """They reach mid-grey, which becomes 0, so only their type tells them from raw ones."""
    raw = np.linspace(0.5, 0.9, 360).reshape(10, 6, 6, 1)
    changed = change(load(raw, value_range=(0, 1)))
    assert 0 <= changed.min() < changed.max() <= 0.8 + 1e-6
    np.testing.assert_allclose(load(changed), np.array(changed), atol=1e-7)


@pytest.mark.parametrize("change", LOSE_THE_TYPE)
def test_bright_floats_that_have_lost_their_type_are_refused_and_not_scaled_again(change):
    changed = change(load(BRIGHT / 256, value_range=(0, 1)))
    with pytest.raises(ValueError, match=r"ambiguous.*value_range=\(-1, 1\)"):
        load(changed)
    np.testing.assert_array_equal(load(changed, value_range=(-1, 1)), changed)


def test_new_values_are_scaled_again():
    once = load(PIXELS)
    in_place, assigned = once.copy(), np.empty_like(once)
    in_place += 1
    in_place /= 2
    assigned[:] = PIXELS[..., None] / 255
    one_by_one, copied_into = once.copy(), np.empty_like(once)
    for image in one_by_one:
        image += 1
        image /= 2
    np.copyto(copied_into, PIXELS[..., None])
    flat = load(PIXELS.reshape(10, -1))
    for raw in (
        (once + 1) / 2,
        in_place,
        assigned,
        one_by_one,
        copied_into,
        flat.reshape(10, 6, 6, 1),
    ):
        np.testing.assert_allclose(load(raw), SCALED, atol=1e-6)


def test_what_could_be_a_time_series_is_refused_and_either_fix_works():
    series = np.random.default_rng(0).random((100, 24, 6))
    with pytest.raises(ValueError, match=r"ambiguous.*data\[..., None\].*reshape"):
        load(series)
    np.testing.assert_allclose(load(series[..., None])[..., 0], 2 * series - 1, atol=1e-6)
    np.testing.assert_allclose(load(series.reshape(100, -1)).ravel(), series.ravel(), rtol=1e-6)


@given(st.sampled_from([np.uint8, np.int8, np.uint16, np.int16, np.float16]), st.data())
def test_an_arrays_own_extremes_are_a_value_range(dtype, data):
    finite = {"allow_nan": False, "allow_infinity": False} if dtype == np.float16 else None
    images = data.draw(arrays(dtype, (2, 5, 5), elements=finite, unique=True))
    scaled = load(images, value_range=(images.min(), images.max()))
    assert (scaled.min(), scaled.max()) == pytest.approx((-1, 1), abs=1e-5)


@pytest.mark.parametrize("batch", [0, 4, 5])
def test_a_finite_dataset_loads_like_its_array(batch):
    dataset = tf.data.Dataset.from_tensor_slices(PIXELS[..., None]).filter(lambda _: True)
    dataset = dataset.batch(batch, drop_remainder=batch == 5) if batch else dataset
    np.testing.assert_allclose(load(dataset), SCALED, atol=1e-6)
    assert load(tf.data.Dataset.from_tensor_slices(np.ones((9, 2))).batch(4)).shape == (9, 2)


def test_datasets_that_cannot_be_loaded_say_why(monkeypatch):
    monkeypatch.setattr("tutorial_lib.data._datasets.MAX_UNCOUNTED", 10)
    slices = tf.data.Dataset.from_tensor_slices
    for dataset, message in [
        (slices((PIXELS, np.arange(10))), r"no labels.*map\(lambda x, y: x\)"),
        (slices(PIXELS).repeat(), "never ends"),
        (slices(PIXELS).repeat().filter(lambda _: True), "no known length"),
        (slices(PIXELS).repeat(10**8), "4 GiB"),
        (slices([5, 6]).map(lambda side: tf.zeros([side, side])), "differ in shape"),
        (slices(PIXELS).take(0), "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(dataset)


def test_a_sparse_matrix_loads_whole_and_a_column_is_never_left_out(tmp_path):
    matrix = scipy.sparse.random(100, 20, 0.2, format="csr", dtype=np.float32, random_state=0)
    scipy.sparse.save_npz(tmp_path / "sparse.npz", matrix)
    for source in (matrix, tmp_path / "sparse.npz"):
        np.testing.assert_array_equal(load(source), matrix.toarray())
    np.savez(tmp_path / "points.npz", x=np.ones(5), y=np.ones(5))
    with pytest.raises(ValueError, match="only one column.*column_stack"):
        load(tmp_path / "points.npz")


def test_vectors_keep_their_values_and_the_input_is_untouched():
    assert load([[1, 200], [3, 4]]).tolist() == [[1, 200], [3, 4]]
    assert load([1, 2, 3]).shape == (3, 1)
    images = np.float32(PIXELS / 255)
    load(images)
    assert images.min() >= 0


UNIT = np.linspace(0, 1, 360).reshape(10, 6, 6, 1)


@pytest.mark.parametrize(
    ("images", "value_range", "expected"),
    [
        (16 * UNIT, (0, 16), 2 * UNIT - 1),
        (np.uint8(16 * UNIT), (0, 16), np.uint8(16 * UNIT) / 8 - 1),
        (np.uint16(4000 * UNIT), (0, 65535), np.uint16(4000 * UNIT) / 32767.5 - 1),
        (0.4 + UNIT / 2, (0, 1), UNIT - 0.2),  # no black
        (1.01 * UNIT - 0.01, (0, 1), np.maximum(2.02 * UNIT - 1.02, -1)),  # as after resizing
        (270 * UNIT - 8, (0, 255), np.clip(270 * UNIT - 8, 0, 255) / 127.5 - 1),
        (6 * UNIT - 3, (-1, 1), 6 * UNIT - 3),  # standardised
        (np.int64(2 * UNIT - 1), (-1, 1), np.int64(2 * UNIT - 1)),  # cast by mistake, or meant
    ],
)
def test_a_range_in_doubt_is_asked_for_and_then_obeyed(images, value_range, expected):
    with pytest.raises(ValueError, match="ambiguous.*value_range"):
        load(images)
    np.testing.assert_allclose(load(images, value_range=value_range), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("images", "value_range"),
    [
        (PIXELS, (0, 1)),
        (PIXELS, (-1, 1)),
        (PIXELS, (255, 0)),
        (PIXELS / 255, (0, 255)),
        (SCALED, (0, 255)),
        (SCALED, (0, 1)),
        ([[0, 299]], (0, 255)),  # a table is never clipped
    ],
)
def test_a_range_in_other_units_is_refused(images, value_range):
    with pytest.raises(ValueError, match="does not fit.*own units"):
        load(images, value_range=value_range)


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
        (np.ma.masked_equal([[1, -9999]], -9999), "masked"),
        ([np.ma.masked_equal([1, -9999], -9999)], "masked"),
        ((PIXELS, np.arange(10)), "takes no labels"),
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
    np.savez_compressed(tmp_path / "damaged.npz", x=PIXELS // 64)
    whole = (tmp_path / "damaged.npz").read_bytes()
    (tmp_path / "damaged.npz").write_bytes(whole[:70] + b"\xff" * 20 + whole[90:])
    with zipfile.ZipFile(tmp_path / "pictures.npz", "w") as archive:
        archive.writestr("a.png", "x")
    causes = {
        "damaged.npz": "decompressing",
        "pictures.npz": "unpack it",
        "objects.npy": "unpickled",
        "two.npz": "'a', 'b'",
        "empty.npy": "",
        "text.npz": "",
        "huge.npy": "4 GiB",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            load(tmp_path / name)


def test_the_digits_take_their_range_in_scikit_learns_units():
    np.testing.assert_array_equal(load("digits", value_range=(0, 32)), (load("digits") - 1) / 2)


def test_a_list_past_the_limit_is_refused_before_it_is_stacked():
    class Picture:
        shape = (256, 256, 3)

        def __array__(self, *_, **__):
            pytest.fail("it was read")

    with pytest.raises(ValueError, match="limit is 4 GiB"):
        load([Picture()] * 20_000)
