# %% Keras's Dropout shares its mask, and ours does not
assert [
    len(np.unique(masks_of(kind), axis=0)) > 1 for kind in (layers.Dropout, ReplicaDropout)
] == [False, True]

# %% the records hold every picture with its own label
name = "digits" if SHAPE[0] == 8 else "fashion_mnist"
for label in range(10):
    stored, true = images[labels == label], data.load(name)[data.labels(name) == label]
    assert len(stored) == len(true) and np.allclose(stored.mean(0), true.mean(0), atol=0.005)

# %% the audit passes, and one replica agrees with eight only if BatchNorm is synchronised
assert {check.status for check in report.checks} == {"pass"}, report
assert difference < 1e-3, difference
apart = movement(cpu_strategy(2), synchronized=False) - on_one
assert np.linalg.norm(apart) / np.linalg.norm(on_one) > 1e-3

# %% a shift moves the chosen pictures, and lets the gradient through
dots = tf.constant(np.pad(np.ones((2, 1, 1, 1), np.float32), [(0, 0), (3, 4), (3, 4), (0, 0)]))
with tf.GradientTape() as tape:
    tape.watch(dots)
    moved = shift(dots, 0.5, tf.constant([[0.1, 0.0, 0.99], [0.9, 0.0, 0.99]]))
assert np.argwhere(moved[..., 0]).tolist() == [[0, 5, 1], [1, 3, 3]]
assert tape.gradient(moved, dots)[0, 3, 3, 0] == 1

# %% the average is what the formula says, and is resumed and exported
with tempfile.TemporaryDirectory() as folder:
    before, after = (train(cpu_strategy(1), Path(folder), steps, 0) for steps in (29, 30))
    saved = keras.models.load_model(Path(folder, "generator.keras"))
for old, last, new, kept in zip(
    *(
        model.get_weights()
        for model in (before["averaged"], after["last"], after["averaged"], saved)
    ),
    strict=True,
):
    assert np.allclose(new, 0.75 * old + 0.25 * last, atol=1e-5) and np.array_equal(new, kept)
assert all(type(layer).__module__.startswith("keras.") for layer in saved.layers)

# %% the export draws the same pictures on JAX
import os
import subprocess
import sys

on_jax = """
import sys, keras, numpy as np
assert keras.backend.backend() == "jax"
model = keras.models.load_model(sys.argv[1])
np.save(sys.argv[2], model([np.ones((2, *x.shape[1:]), "float32") for x in model.inputs]))
"""
with tempfile.TemporaryDirectory() as folder:
    files = folder_for(0) / "generator.keras", Path(folder, "drawn.npy")
    settings = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", on_jax, *files], env=settings, check=True)
    here = exported([np.ones((2, LATENT_DIM)), np.ones((2, CLASSES))]).numpy()
    assert np.allclose(np.load(files[1]), here, atol=1e-3)

# %% the classes are learnt, and averaging helps
third = train(cpu_strategy(1), RUNS / "third", STEPS, 0)
scores |= {f"third, {kind}": [measure(model, s) for s in range(5)] for kind, model in third.items()}


def mean_of(kind, what):
    return np.mean([[one[what] for one in scores[n]] for n in scores if n.endswith(kind)], axis=1)


assert mean_of("averaged", "class asked for").min() > 0.75, scores
assert mean_of("averaged", "Fréchet distance").mean() < mean_of("last", "Fréchet distance").mean()
assert mean_of("averaged", "precision").mean() > mean_of("last", "precision").mean()

# %% things to try
narrow, usual, wide = (measure(exported, 0, scale) for scale in (0.25, 1, 2))
assert narrow["precision"] > usual["precision"] and narrow["recall"] < usual["recall"] / 2, narrow
assert wide["precision"] < usual["precision"], (wide, usual)

# %% with no judge the panel still draws
from unittest import mock

with mock.patch.dict(globals(), judge=None):
    assert ask_for().get_suptitle().endswith("noise × 1")

# %% in bfloat16 the score, the picture and the penalty stay float32
exact, rounded = (make_critic(dtype, dropout=0) for dtype in ("float32", "mixed_bfloat16"))
rounded.set_weights(exact.get_weights())
fake = make_generator("mixed_bfloat16")([noise[:8], one_hot[:8]])
real, asked = tf.constant(images[:8]), tf.constant(one_hot[:8])
both = [critic_losses(c, real, fake, asked, tf.fill([8], 0.5)) for c in (exact, rounded)]
assert fake.dtype == both[1].dtype == tf.float32 and np.allclose(*both, rtol=0.05, atol=0.05)
assert rounded.layers[1].compute_dtype == "bfloat16"

# %% a folder as people really save it
with tempfile.TemporaryDirectory() as folder:
    halves = np.uint8(np.pad(np.zeros((20, 40)), [(0, 20), (0, 0)], constant_values=255))
    for kind in ("cats", "dogs/puppies", ".ipynb_checkpoints"):
        Path(folder, kind).mkdir(parents=True)
        for number in range(50):
            Image.fromarray(halves).save(f"{folder}/{kind}/{number}.PNG")
    sideways = Image.fromarray(np.rot90(halves))
    (exif := sideways.getexif())[274] = 6
    sideways.save(f"{folder}/cats/phone.jpg", exif=exif)
    Image.fromarray(np.dstack([0 * halves, 255 - halves])).save(f"{folder}/cats/clear.png")
    for clutter in ("._0.PNG", "Thumbs.db", "notes.txt"):
        Path(folder, "cats", clutter).write_text("not a picture")
    found, pairs = pictures_in(folder)
    pixels, classes = map(np.array, zip(*pairs, strict=True))
    assert found == ["cats", "dogs"] and np.bincount(classes).tolist() == [52, 50]
    assert pixels[:, :12].max() < 20 and pixels[:, 20:].min() > 235 and len(set(classes[:20])) == 2
    for bad in (lambda to: to.write_text("cut off"), Image.fromarray(np.uint16(halves)).save):
        bad(Path(folder, "dogs/bad.png"))
        try:
            said = list(pictures_in(folder)[1])
        except ValueError as error:
            said = str(error)
        assert "bad.png cannot be read" in said
