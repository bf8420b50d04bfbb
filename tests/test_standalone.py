"""The program to copy: it stands alone, and equals the library."""

import re
import shutil

import filelock
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

from tests.helpers import ENV, ROOT, flat_weights, python
from tools import tpu_lower
from tutorial_lib import data, standalone, steps
from tutorial_lib.audit import audit_step
from tutorial_lib.runtime import cpu_strategy

PATH = ROOT / "tutorial_lib/standalone.py"


def test_it_is_short_and_imports_nothing_from_the_library():
    text = PATH.read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 250 and "tutorial_lib" not in text.split('"""', 2)[2]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(5,), (6, 4, 3)])
def test_its_step_passes_the_audit_on_eight_replicas(shape):
    report = audit_step(
        standalone.make_step,
        shape,
        standalone.LATENT_DIM,
        standalone.GP_WEIGHT,
        replicas=8,
        generator=standalone.make_network((standalone.LATENT_DIM,), shape),
        critic=standalone.make_network(shape, (1,)),
        logged_loss=lambda strategy, results: strategy.reduce("SUM", results["critic_loss"], None),
    )
    assert {check.status for check in report.checks} == {"pass"} and not report.notes, report


def test_given_the_same_draws_it_takes_the_librarys_update(monkeypatch):
    rng, count = np.random.default_rng(0), standalone.CRITIC_STEPS
    real = tf.constant(rng.uniform(-1, 1, (8, 3, 2, 1)), tf.float32)
    noise = tf.constant(rng.normal(size=(2 * count, 8, standalone.LATENT_DIM)), tf.float32)
    mix = tf.constant(rng.uniform(size=(2 * count, 8)), tf.float32)

    def own(rows):
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return rows[4 * replica : 4 * replica + 4]

    def parts():
        shapes = ((standalone.LATENT_DIM,), (3, 2, 1)), ((3, 2, 1), (1,))
        networks = [standalone.make_network(*pair) for pair in shapes]
        for layer in (layer for network in networks for layer in network.layers[1:3]):
            layer.kernel.regularizer = keras.regularizers.L2(0.1)  # large enough to show
        return *networks, keras.optimizers.SGD(0.05), keras.optimizers.SGD(0.05)

    monkeypatch.setattr(standalone, "draw", lambda n, _: (own(noise[n]), own(mix[n])))
    with cpu_strategy(2).scope():
        copied = parts()
    gan = steps.GAN(*parts(), 8, "two_sided", standalone.GP_WEIGHT, 0.0)
    for ours, theirs in zip((gan.generator, gan.critic), copied, strict=False):
        ours.set_weights(theirs.get_weights())
    before = [flat_weights(network) for network in copied[:2]]

    step = standalone.make_step(*copied, 8)
    cpu_strategy(2).run(lambda: step(own(real)))
    for update in range(count):
        steps.critic_step(gan, real, noise[2 * update], mix[2 * update])
    steps.generator_step(gan, noise[1])
    for ours, theirs, start in zip((gan.generator, gan.critic), copied, before, strict=False):
        apart, moved = (flat_weights(ours) - other for other in (flat_weights(theirs), start))
        assert np.linalg.norm(apart) < 1e-3 * np.linalg.norm(moved)


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 8])
def test_its_loop_is_tpu_code(cores):
    lowered = tpu_lower.to_stablehlo(program := tpu_lower.standalone_program(cores))
    # One sum for each weight's gradient. That of the critic's last bias is the same every time.
    sums = len(re.findall(r'"tf\.CrossReplicaSum"', program))
    assert 0 < sums - 5 * standalone.CRITIC_STEPS - 6 <= standalone.CRITIC_STEPS
    assert not re.search(r'"tf\.(?!StatelessRandom)|tensor<[^>]*[?*]', lowered)
    assert (b"all-reduce" in tpu_lower.standalone_hlo(cores)) == (cores > 1)  # the draws too


@pytest.mark.slow
def test_a_copy_learns_the_digits_and_resumes(tmp_path):
    text = PATH.read_text(encoding="utf-8")
    (tmp_path / PATH.name).write_text(text.replace("steps=6000", "steps=3000"), encoding="utf-8")
    runs = [python("standalone.py", cwd=tmp_path, env=ENV | {"PYTHONPATH": ""}) for _ in range(2)]
    assert "step 3000:" in runs[0].stdout and "Resuming from step 3000" in runs[1].stdout

    # The second run drew these, from the weights that it restored.
    sheet = np.asarray(Image.open(tmp_path / "standalone_run/samples.png"))[::6, ::6] / 127.5 - 1
    samples = sheet.reshape(8, 8, 8, 8).swapaxes(1, 2).reshape(64, 64)
    judge = KNeighborsClassifier(10).fit(data.load("digits").reshape(-1, 64), data.labels("digits"))
    votes = judge.predict_proba(samples)
    assert len(set(votes.argmax(axis=1))) >= 8 and np.mean(votes.max(axis=1) >= 0.8) >= 0.5
    between_real = np.median(judge.kneighbors()[0][:, 0])
    assert np.median(judge.kneighbors(samples, 1)[0]) < 1.6 * between_real


ZEROS = np.zeros((64, 2), np.float32)


@pytest.fixture
def train(monkeypatch):
    monkeypatch.setattr(standalone, "CRITIC_STEPS", 1)
    return lambda folder, steps, images=ZEROS: standalone.train(
        cpu_strategy(1), images, str(folder), steps
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def test_nan_stops_the_run_before_it_can_replace_a_checkpoint(train, tmp_path, monkeypatch):
    train(tmp_path, 2)
    before = contents(tmp_path)
    monkeypatch.setattr(standalone, "GP_WEIGHT", float("nan"))
    with pytest.raises(FloatingPointError, match="by step 4"):
        train(tmp_path, 4)
    assert contents(tmp_path) == before


@pytest.fixture
def stored(tmp_path):
    """A folder that f48e6d3 left at step 4, and its data and samples. Never make them again."""
    folder = shutil.copytree(ROOT / "tests/fixtures/standalone_f48e6d3", tmp_path / "run [gp=10]")
    with np.load(ROOT / "tests/fixtures/standalone_f48e6d3.npz") as known:
        return folder, dict(known)


def test_a_released_folder_opens_whole_and_then_knows_its_data(train, stored, capsys):
    folder, known = stored
    generator = train(folder, 4, known["images"])
    np.testing.assert_allclose(generator(known["noise"]), known["samples"], atol=1e-5)
    train(folder, 4, tf.constant(known["images"][::-1]))  # the pipeline shuffles them anyway
    assert capsys.readouterr().out.count("Resuming from step 4") == 2
    before = contents(folder)
    with pytest.raises(ValueError, match="other images.*new folder"):
        train(folder, 6, known["images"] / 2)
    with pytest.raises(ValueError, match=r"scale the images to \[-1, 1\]"):
        train(folder, 6, 255 * known["images"])
    with filelock.FileLock(folder / ".lock"), pytest.raises(RuntimeError, match="Another process"):
        train(folder, 6, known["images"])
    assert contents(folder) == before


def test_a_failed_export_leaves_the_last_one_whole(train, stored, monkeypatch):
    def full_disk(model, path):
        tf.io.write_file(path, "PK half")
        raise OSError("No space left on device")

    folder, known = stored
    train(folder, 4, known["images"])
    before = (folder / "generator.keras").read_bytes()
    monkeypatch.setattr(keras.Model, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        train(folder, 4, known["images"])
    assert (folder / "generator.keras").read_bytes() == before


def resumed(folder):
    """The step count that `folder` restores, and the manager that saves there."""
    network, optimizer = standalone.make_network((2,), (1,)), keras.optimizers.Adam()
    manager = standalone.resume(standalone.plain_name(str(folder)), [network], [optimizer])
    return optimizer.iterations, manager


def save_at(folder, *steps):
    folder.mkdir(exist_ok=True)
    count, manager = resumed(folder)
    for step in steps:
        count.assign(step)
        manager.save(step)


@pytest.mark.parametrize("name", ["run [gp=10]", "what?*"])
def test_a_name_that_looks_like_a_pattern_resumes_and_keeps_three_checkpoints(tmp_path, name):
    save_at(tmp_path / name, 1, 2, 3, 4)
    assert resumed(tmp_path / name)[0] == 4 and len([*(tmp_path / name).glob("*.index")]) == 3


@pytest.mark.parametrize(
    ("part", "spoil"),
    [
        ("data", lambda content: content[:300]),
        ("data", lambda content: content[:900] + bytes(range(99)) + content[999:]),
        ("index", lambda content: content[:300]),
        ("index", lambda content: b""),
    ],
)
def test_a_damaged_checkpoint_is_passed_over_and_the_run_never_starts_again(
    tmp_path, part, spoil, capsys
):
    def damage(step):
        (victim,) = tmp_path.glob(f"ckpt-{step}.{part}*")
        victim.write_bytes(spoil(victim.read_bytes()))

    save_at(tmp_path, 500, 1000)
    (tmp_path / "checkpoint").unlink()  # as when a run is copied without its list
    assert resumed(tmp_path)[0] == 1000
    damage(1000)
    assert resumed(tmp_path)[0] == 500 and "ckpt-1000 is half-written" in capsys.readouterr().out
    damage(500)
    with pytest.raises(ValueError, match="Every checkpoint is damaged"):
        resumed(tmp_path)


def test_a_run_that_was_killed_in_its_first_save_starts_again(tmp_path):
    (tmp_path / "ckpt-500.index").touch()
    (tmp_path / "ckpt-500_temp").mkdir()
    save_at(tmp_path, 500)
    assert resumed(tmp_path)[0] == 500


def test_a_checkpoint_under_other_names_is_not_taken_for_an_empty_folder(tmp_path):
    tf.train.Checkpoint(models=[standalone.make_network((2,), (1,))]).save(tmp_path / "ckpt")
    with pytest.raises(ValueError, match="ckpt-1 is another program's"):
        resumed(tmp_path)


def test_it_trains_in_mixed_bfloat16_names_the_device_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(standalone, "CRITIC_STEPS", 1)
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        generator = standalone.train(tf.distribute.get_strategy(), ZEROS, str(tmp_path), 2)
    finally:
        keras.config.set_dtype_policy("float32")
    assert "1 CPU replica(s)" in capsys.readouterr().out
    noise = tf.ones((3, standalone.LATENT_DIM))
    assert generator.layers[1].compute_dtype == "bfloat16" and generator(noise).dtype == tf.float32
    exported = keras.saving.load_model(tmp_path / "generator.keras")
    np.testing.assert_array_equal(exported(noise), generator(noise))
