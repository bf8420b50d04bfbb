import errno
import functools
import json
import shutil

import filelock
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ROOT, SMALL, VECTORS, dense, python
from tutorial_lib import faults, steps
from tutorial_lib.checkpoints import _file, saved_config, train_in_folder
from tutorial_lib.data import load
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import Trainer
from tutorial_lib.training._programs import Programs

CONFIG = SMALL.replace(steps=20, schedule="cosine")
FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(scope="module")
def _shared():
    return Trainer(cpu_strategy(1), CONFIG, VECTORS)


@pytest.fixture
def trainer(_shared):
    _shared.reset(CONFIG)
    return _shared


@pytest.fixture(scope="module")
def finished(tmp_path_factory, _shared):
    folder = tmp_path_factory.mktemp("finished")
    _shared.reset(CONFIG)
    train_in_folder(_shared, folder, checkpoint_every=5)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def contents(folder):
    return {
        p.relative_to(folder): p.read_bytes()
        for p in folder.rglob("*")
        if p.is_file() and p.name != ".lock"
    }


def assert_same_end(folder, finished):
    np.testing.assert_allclose(
        np.load(folder / "samples.npy"), np.load(finished / "samples.npy"), atol=1e-5
    )
    assert (folder / "history.csv").read_text() == (finished / "history.csv").read_text()


def interrupt_at(step):
    def on_row(trainer):
        if trainer.step == step:
            raise KeyboardInterrupt

    return on_row


def test_an_interrupt_saves_and_the_same_call_resumes(finished, trainer, tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        train_in_folder(trainer, tmp_path, checkpoint_every=100, on_row=interrupt_at(15))
    trainer.reset()
    train_in_folder(trainer, tmp_path)
    assert "Resuming from step 15 of 20" in capsys.readouterr().out
    assert_same_end(tmp_path, finished)


def test_it_resumes_on_another_replica_count_in_sync(finished, folder):
    (folder / "checkpoints/step-000000020.npz").unlink()
    trainer = Trainer(cpu_strategy(4), CONFIG, VECTORS)
    train_in_folder(trainer, folder)
    for variable in trainer._variables().values():
        assert (
            np.ptp(
                [c.numpy() for c in trainer.strategy.experimental_local_results(variable.value)],
                axis=0,
            ).max()
            == 0
        )
    np.testing.assert_allclose(
        np.load(folder / "samples.npy"), np.load(finished / "samples.npy"), atol=1e-3
    )


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:400] + bytes(50) + b[450:]]
)
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(finished, folder, trainer, damage):
    newest = folder / "checkpoints/step-000000020.npz"
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.warns(UserWarning, match="damaged; falling back to step 15"):
        train_in_folder(trainer, folder)
    assert_same_end(folder, finished)
    assert newest.with_suffix(".damaged").exists()


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_a_flipped_bit_is_noticed_or_harmless(finished, tmp_path_factory, place, bit):
    whole = finished / "checkpoints/step-000000020.npz"
    data = bytearray(whole.read_bytes())
    data[int(place * len(data))] ^= 1 << bit
    path = tmp_path_factory.getbasetemp() / "flipped.npz"
    path.write_bytes(data)
    try:
        read = _file.read(path)
    except _file.DamagedError:
        return
    np.testing.assert_equal(read.arrays, _file.read(whole).arrays)


def test_a_full_disk_leaves_the_last_checkpoint_whole(folder, trainer, monkeypatch):
    def full(path, **arrays):
        path.write_bytes(b"PK half")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(folder / "checkpoints")
    monkeypatch.setattr(np, "savez", full)
    trainer.adjust(steps=30)
    with pytest.raises(OSError, match="No space left.*make room"):
        train_in_folder(trainer, folder)
    assert contents(folder / "checkpoints") == before


def test_a_non_finite_run_leaves_the_last_checkpoint_whole_and_keeps_its_history(folder, trainer):
    before = contents(folder / "checkpoints")
    trainer.adjust(steps=40, learning_rate=1e30)
    with pytest.raises(FloatingPointError):
        train_in_folder(trainer, folder, checkpoint_every=1)
    assert contents(folder / "checkpoints") == before
    assert "nan" in (folder / "history.csv").read_text().splitlines()[-1]
    trainer.adjust(learning_rate=0.01)
    train_in_folder(trainer, folder)
    assert np.isfinite(trainer.history["gap"]).all() and trainer.step == 40


@pytest.mark.parametrize(
    ("config", "data", "parts", "difference"),
    [
        (CONFIG, VECTORS[::-1], {}, "data"),
        (CONFIG, VECTORS, {"critic": dense(np.ones((3, 1)))}, "critic"),
        (CONFIG.replace(width=9), VECTORS, {}, "generator"),
        (CONFIG.replace(optimizer="sgd"), VECTORS, {}, "optimizer"),
        (CONFIG.replace(seed=1), VECTORS, {}, "seed"),
    ],
)
def test_another_run_is_refused_and_nothing_changes(folder, config, data, parts, difference):
    before = contents(folder)
    with pytest.raises(ValueError, match=f"different {difference}"):
        train_in_folder(Trainer(cpu_strategy(1), config, data, **parts), folder)
    assert contents(folder) == before


def test_folders_that_cannot_be_resumed_are_left_alone(folder, trainer, monkeypatch):
    def refused(error, message):
        before = contents(folder)
        with pytest.raises(error, match=message):
            train_in_folder(trainer, folder)
        assert contents(folder) == before

    with filelock.FileLock(folder / ".lock"):
        refused(RuntimeError, "Another process")
    with monkeypatch.context() as patch:
        patch.setattr(_file, "FORMAT_VERSION", 0)
        refused(ValueError, "format version 1.*upgrade")
    for checkpoint in (folder / "checkpoints").iterdir():
        checkpoint.write_bytes(b"x")
    refused(ValueError, "Every checkpoint")
    shutil.rmtree(folder / "checkpoints")
    refused(ValueError, "would overwrite")


@pytest.mark.parametrize("name", ["vectors", "images"])
def test_a_format_1_folder_resumes_whole(name, tmp_path):
    """The fixture was saved at step 4 of 8. Never make it again: every release must resume it."""
    folder = shutil.copytree(FIXTURES / f"run_v1_{name}", tmp_path / "run")
    assert json.loads((folder / "config.json").read_text())["format_version"] == 1
    with np.load(FIXTURES / f"run_v1_{name}.npz") as known:
        trainer = Trainer(cpu_strategy(2), saved_config(folder), known["data"])
        train_in_folder(trainer, folder)
        assert trainer.history["step"].tolist() == [2, 4, 6, 8]
        np.testing.assert_allclose(trainer.history["gap"], known["gap"], atol=1e-4)
        np.testing.assert_allclose(trainer.sample(20), known["samples"], atol=1e-4)


@pytest.mark.parametrize("after", [10, 12])
def test_an_interrupt_at_any_step_leaves_the_history_of_an_unbroken_run(
    finished, trainer, tmp_path, monkeypatch, after
):
    train = Programs.train

    def interrupted(self, config, examples, rows, first, steps):
        result = train(self, config, examples, rows, first, 1)
        if first + 1 == after:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Programs, "train", interrupted)
        train_in_folder(trainer, tmp_path)
    train_in_folder(trainer, tmp_path)
    assert_same_end(tmp_path, finished)


def test_the_readers_copies_are_never_pruned_and_never_resumed_from(folder, trainer):
    copies = ["step-best.npz", "step-000000010 (1).npz", "step-000000001.npz", "step-999999999.npz"]
    for name in copies:
        shutil.copy(folder / "checkpoints/step-000000010.npz", folder / "checkpoints" / name)
    trainer.adjust(steps=30)
    seen = []
    train_in_folder(trainer, folder, checkpoint_every=5, on_row=lambda t: seen.append(t.step))
    own = [f"step-0000000{step}.npz" for step in (20, 25, 30)]
    assert {path.name for path in (folder / "checkpoints").iterdir()} == {*copies, *own}
    assert seen == [25, 30]


def test_config_json_holds_only_settings_that_ran(folder, trainer, capsys):
    for length, rate, saved in ((4, 0.5, (20, 0.01)), (25, 0.02, (25, 0.02))):
        trainer.adjust(steps=length, learning_rate=rate)
        train_in_folder(trainer, folder)
        settings = json.loads((folder / "config.json").read_text())
        assert (settings["steps"], settings["learning_rate"]) == saved
        assert saved_config(folder).steps == saved[0]
    printed = capsys.readouterr().out
    assert "already at step 20" in printed and "of 4" not in printed


def nested_critic(activation="relu", slope=0.2, rate=0.1, factor=1):
    inner = keras.Sequential([keras.layers.Dense(4, activation), keras.layers.Dropout(rate)])
    rest = [keras.layers.LeakyReLU(slope), keras.layers.Lambda(lambda x: x * factor)]
    return keras.Sequential([keras.Input((3,)), inner, *rest, keras.layers.Dense(1)])


def test_a_network_that_differs_anywhere_is_refused_by_name(tmp_path):
    def train(**changes):
        critic = functools.partial(nested_critic, **changes)
        train_in_folder(
            Trainer(cpu_strategy(1), SMALL.replace(steps=1), VECTORS, critic=critic), tmp_path
        )

    train()
    train()
    for changes, difference in [
        ({"activation": "tanh"}, "Dense had activation='relu', not 'tanh'"),
        ({"slope": 0.9}, "negative_slope=0.2, not 0.9"),
        ({"rate": 0.9}, "rate=0.1, not 0.9"),
        ({"factor": 2}, "computes something else"),
    ]:
        with pytest.raises(ValueError, match=f"different critic .*{difference}"):
            train(**changes)


def test_a_format_1_folder_of_12_bit_pictures_resumes_once_the_data_is_accepted(tmp_path):
    """Saved at step 4 by the release that read them as nearly black. Never make it again."""
    folder = shutil.copytree(FIXTURES / "run_v1_12_bit", tmp_path / "run")
    pictures = load(FIXTURES / "pictures_12_bit", value_range=(0, 4095))
    trainer = Trainer(cpu_strategy(1), saved_config(folder).replace(steps=6), pictures)
    with pytest.raises(ValueError, match="different data.*accept_data=True.*--accept-data"):
        train_in_folder(trainer, folder)
    train_in_folder(trainer, folder, accept_data=True)
    assert trainer.history["step"].tolist() == [2, 4, 6] and trainer.data.max() > 0.99
    trainer.adjust(steps=8)
    train_in_folder(trainer, folder)  # the folder now knows this data
    assert trainer.step == 8


def critic_step(*arguments):
    """A reader's own, with the name of the library's."""
    return steps.critic_step(*arguments)


@pytest.mark.parametrize("parts", [{"critic_step": critic_step}, faults.keywords("mean_penalty")])
def test_a_folder_gains_a_record_of_its_steps_and_then_refuses_others(parts, tmp_path):
    folder = shutil.copytree(FIXTURES / "run_v1_vectors", tmp_path / "run")
    with np.load(FIXTURES / "run_v1_vectors.npz") as known:
        given = cpu_strategy(1), saved_config(folder).replace(steps=5), known["data"]
    train_in_folder(Trainer(*given, **parts), folder)
    before = contents(folder)
    with pytest.raises(ValueError, match="different step functions.*check=False"):
        train_in_folder(Trainer(*given), folder)
    assert contents(folder) == before
    train_in_folder(unchecked := Trainer(*given, check=False), folder)
    assert unchecked.step == 5


@pytest.mark.slow
def test_the_exported_generator_needs_only_keras(tmp_path):
    images = np.random.default_rng(0).uniform(-1, 1, (20, 9, 6, 1))
    trainer = Trainer(cpu_strategy(2), SMALL.replace(steps=1, precision="mixed_bfloat16"), images)
    train_in_folder(trainer, tmp_path)
    code = (
        "import sys; sys.modules['tutorial_lib'] = None; import keras, numpy as np;"
        "np.save('out', keras.models.load_model('generator.keras').predict(np.ones((3, 8))))"
    )
    assert python("-c", code, cwd=tmp_path).returncode == 0
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), trainer.generator(np.ones((3, 8))), atol=1e-2
    )


@pytest.mark.parametrize("folder", ["/content/drive/MyDrive/runs", "/content/mine/My Drive/a"])
def test_a_folder_on_an_unmounted_drive_is_refused(trainer, folder, monkeypatch):
    monkeypatch.setattr("os.path.ismount", lambda _: False)
    monkeypatch.setattr("pathlib.Path.mkdir", lambda *_, **__: pytest.fail("it made the folder"))
    with pytest.raises(ValueError, match=r"not mounted.*drive.mount"):
        train_in_folder(trainer, folder)
    monkeypatch.setattr("os.path.ismount", lambda _: True)
    assert saved_config(folder) is None


def test_a_passing_read_error_is_not_taken_for_damage(trainer, folder, monkeypatch):
    before = contents(folder)

    def failing(path):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Cannot read.*again"):
        patch.setattr("pathlib.Path.read_bytes", failing)
        train_in_folder(trainer, folder)
    assert contents(folder) == before


def test_layers_in_a_list_are_compared_by_their_settings_and_not_their_names(tmp_path):
    def train(units):
        def critic():
            inner = keras.layers.Pipeline([keras.layers.Dense(units), keras.layers.ReLU()])
            return keras.Sequential([keras.Input((3,)), inner, keras.layers.Dense(1)])

        trainer = Trainer(cpu_strategy(1), SMALL.replace(steps=1), VECTORS, critic=critic)
        train_in_folder(trainer, tmp_path)
        return trainer.step

    assert train(4) == train(4) == 1
    with pytest.raises(ValueError, match="different critic"):
        train(5)
