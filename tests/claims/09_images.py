# %% the judges
assert blurred_w < sharp_w and judge.accuracy > 0.8 and blurred_score > sharp_score

# %% the run resumes, and is exported
assert history["step"].tolist() == sorted({*history["step"]}) and trainer.step >= wanted.steps
import keras

generator = keras.models.load_model(folder / "generator.keras")
noise = np.random.default_rng(0).normal(size=(200, wanted.latent_dim))
assert np.allclose(generator(noise), trainer.generator(noise), atol=0.05)

# %% in mixed precision the critic's slope is that of float32
from tutorial_lib.runtime import cpu_strategy

slopes = []
for kind in ("float32", "mixed_bfloat16"):
    other = Trainer(
        cpu_strategy(1), wanted.replace(precision=kind, learning_rate=1e-9), images[:256]
    )
    other.critic.set_weights(trainer.critic.get_weights())
    other.generator.set_weights(trainer.generator.get_weights())
    slopes.append(other.run(1, progress=False)["slope_mean"][0])
assert np.isclose(*slopes, rtol=0.02) and other.critic.layers[-1].compute_dtype == "float32", slopes

# %% every class is made, and no sample is a copy
assert findings == [] and shares.min() >= 0.03
at_the_start = judge.frechet(Trainer(strategy, wanted, images).sample(2000))
assert judge.floor < score < at_the_start / 10, (score, at_the_start)
assert np.median(distances) > 0.8 * np.median(between_real)
assert distances.min() > 0.5 * between_real.min()
assert name == "digits" or distances.min() > between_real.min()  # said of the saved run

# %% the gap is a small part of W, and the held-out gap stays with it
late_gap = history["gap"][-10:].mean()
assert late_gap < distances.mean() / 3, (late_gap, distances.mean())
assert name == "digits" or abs(history["held_out_gap"][-10:].mean() - late_gap) < late_gap

# %% things to try
assert judge.frechet(spoilt("lose classes", 0.75)) > score
assert judge.frechet(spoilt("add noise", 0.1)) < 4 * judge.floor

# %% the reader's own pictures: more steps train on, and a new picture starts a new run
import contextlib
import io

from PIL import Image

as_it_was, wanted, printed = wanted, wanted.replace(steps=2), io.StringIO()
with tempfile.TemporaryDirectory() as pictures, contextlib.redirect_stdout(printed):
    reached = []
    for count, changes in ((40, {}), (40, {"steps": 4, "width": 8}), (41, {"steps": 1})):
        for number, picture in enumerate(np.uint8((images[:count, :, :, 0] + 1) * 127.5)):
            Image.fromarray(picture).resize((40 + number, 60)).save(f"{pictures}/{number}.png")
        wanted = wanted.replace(**changes)
        reached.append(train_on(pictures).step)
wanted = as_it_was
assert reached == [2, 4, 1] and "keeps its width = 16" in printed.getvalue(), printed.getvalue()
try:
    train_on("no such folder")
    lines = []
except Stopped as stop:
    lines = stop._render_traceback_()
assert len(lines) == 1 and "no such file or folder" in lines[0]

# %% fewer steps are not dropped in silence, and a locked folder gives one line
import filelock

with contextlib.redirect_stdout(printed := io.StringIO()):
    assert settings_for(folder, wanted.replace(steps=10)).steps == wanted.steps
assert f"keeps its steps = {wanted.steps}" in printed.getvalue()
try:
    with filelock.FileLock(folder / ".lock"):
        train_and_watch(images, folder)
    lines = []
except Stopped as stop:
    lines = stop._render_traceback_()
assert len(lines) == 1 and "Another process" in lines[0]

# %% only a device that has bfloat16 gets it
from unittest import mock

for kind, capability, expected in (
    ("TPU", None, "mixed_bfloat16"),
    ("GPU", (8, 0), "mixed_bfloat16"),
    ("GPU", (7, 5), "float32"),  # a T4
    ("CPU", None, "float32"),
):
    described = mock.Mock(**{"extended.worker_devices": [f"/device:{kind}:0"]})
    details = [{"compute_capability": capability}] if capability else []
    with (
        mock.patch.object(tf.config, "list_physical_devices", return_value=details),
        mock.patch.object(tf.config.experimental, "get_device_details", dict),
    ):
        assert best_precision(described) == expected, kind
