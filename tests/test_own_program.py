"""Lesson 04's folder: how its files are written, judged and run."""

import sys

import jupytext
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ENV, LESSONS, python, solutions
from tutorial_lib import exercises, standalone
from tutorial_lib.exercises import _program

slow = pytest.mark.slow
_CELLS = [c for c in jupytext.read(LESSONS[4]).cells if "part" in c.metadata.get("tags", ())]
STARTERS = dict(cell.source.removeprefix("%%part ").split("\n", 1) for cell in _CELLS)
SOLUTIONS = dict(zip(STARTERS, solutions(LESSONS[4]), strict=True))


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return exercises.Program(tmp_path / "my [wgan]")


def fill(program, files, capsys):
    for name, code in files.items():
        program.write(name, code)
    capsys.readouterr()


def changed(name, right, wrong):
    assert right in SOLUTIONS[name]
    return SOLUTIONS | {name: SOLUTIONS[name].replace(right, wrong)}


def test_the_library_knows_each_starter():
    assert {name: _program.checksum(code) for name, code in STARTERS.items()} == _program.STARTERS


@pytest.mark.medium
def test_the_starters_train_on_one_device_and_are_unfinished(program, capsys, tmp_path):
    fill(program, STARTERS, capsys)
    images = np.zeros((64, 2, 2, 1), np.float32)
    program.load().train(tf.distribute.get_strategy(), images, tmp_path / "run", 2)
    assert "step 2: critic_loss" in capsys.readouterr().out
    assert program.unfinished() == list(STARTERS)
    program.check("loss.py")
    said = capsys.readouterr().out
    assert "on 4 replica(s)" in said and said.count("counts 4 times") == 3


@slow
def test_the_solutions_pass_and_the_folder_runs_from_a_shell(program, capsys):
    """A tensor that is made on import, and a helper that is called train, do no harm."""
    own = "EPS = tf.constant(1e-12)\nfrom typing import *\ndef train(): pass\n\ndef share"
    files = changed("loss.py", "def share", own)
    fill(program, files | {"loss.py": files["loss.py"].replace("+ 1e-12", "+ EPS")}, capsys)
    assert all(program.check(name) for name in SOLUTIONS), capsys.readouterr().out
    main = program.folder / "main.py"
    main.write_text(main.read_text("utf-8").replace("steps=6000", "steps=20"), encoding="utf-8")
    run = python("main.py", cwd=program.folder, env=ENV | {"PYTHONPATH": ""})
    assert "2 CPU replica(s)" in run.stdout and "step 20:" in run.stdout, run.stderr
    assert (program.folder / "run/generator.keras").exists()
    assert "tutorial_lib" not in "".join(p.read_text("utf-8") for p in program.folder.glob("*.py"))


def test_the_solutions_losses_are_those_of_the_program_that_stands_in(program, capsys):
    fill(program, SOLUTIONS, capsys)
    critic = standalone.make_network((2, 2, 1), (1,))
    real, fake = tf.random.stateless_normal([2, 6, 2, 2, 1], [0, 0])
    mix = tf.linspace(0.0, 1.0, 6)
    each = program.load_solution(GP_WEIGHT=3).critic_losses(critic, real, fake, mix)
    found = program.load("loss.py", GP_WEIGHT=3).critic_loss(critic, real, fake, mix, 6)
    np.testing.assert_allclose(found, np.mean(each) + sum(critic.losses), rtol=1e-5)
    assert standalone.GP_WEIGHT == 1


def test_a_setting_reaches_a_default_argument(program, capsys):
    code = "from given import GP_WEIGHT\ndef weight(lam=GP_WEIGHT):\n    return lam\n"
    fill(program, {"helper.py": code}, capsys)
    assert [program.load("helper.py", GP_WEIGHT=w).weight() for w in (0, 7)] == [0, 7]
    assert program.load("helper.py").weight() == 1


@pytest.mark.parametrize(
    ("name", "right", "other"),
    [
        (
            "loss.py",
            "fake + mix[:, None, None, None] * (real - fake)",
            "real + mix[:, None, None, None] * (fake - real)",
        ),
        (
            "loss.py",
            "tf.reduce_sum(losses) / global_batch_size",
            "tf.nn.compute_average_loss(losses)",
        ),
        ("loss.py", "def critic_loss", "@tf.function\ndef critic_loss"),
        ("loop.py", "shuffle(len(images)).repeat()", "repeat().shuffle(1024)"),
        pytest.param(
            "step.py",
            "noise, _ = draw(2 * generator_optimizer.iterations + 1, count)",
            "noise = tf.random.normal([count, 12])",
            marks=slow,
        ),
    ],
)
def test_another_right_style_is_correct(program, capsys, name, right, other):
    fill(program, changed(name, right, other), capsys)
    assert program.check(name), capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "right", "wrong", "words"),
    [
        ("loss.py", "[:, 0]\n    return share(GP", "\n    return share(GP", "[batch, batch]"),
        ("loss.py", "GP_WEIGHT * ", "", "multiply the penalty"),
        ("loss.py", " + 1e-12", "", "1e-12"),
        ("loss.py", " + regularisers", "", "regulariser is missing"),
        ("loss.py", "tf.nn.scale_regularization_loss", "tf.identity", "regulariser counts 4"),
        ("loss.py", "share(-scores", "share(scores", "mean score has the wrong sign"),
        ("loss.py", "def critic_loss", "def critic_los", "no attribute 'critic_loss'"),
        ("loss.py", "tf.sqrt", "tf.sqroot", "in loss.py, line 16: slopes ="),
        ("loss.py", "def share(", "def share((", "in loss.py, line 5"),
        ("step.py", "tf.shape(real)[0]", "global_batch_size", "as many fakes"),
        ("step.py", "draw(2 * critic_optimizer.iterations,", "draw(0,", "draw anew"),
        ("step.py", "    def step(real)", "    @tf.function\n    def step(real)", "take it off"),
        ("step.py", "fake = generator(", "fake = generater(", "in step.py, line"),
        pytest.param(
            "step.py", "tf.shape(real)[0]", "real.numpy().shape[0]", "in step.py, line", marks=slow
        ),
        ("loop.py", ", drop_remainder=True", "", "drop_remainder"),
        ("loop.py", ".repeat()", "", "repeat the dataset"),
        ("loop.py", "shuffle(len(images))", "shuffle(10)", "as large as the data"),
        ("loop.py", "batch(GLOBAL_BATCH_SIZE,", "batch(GLOBAL_BATCH_SIZE // 4,", "global size"),
        ("loop.py", "strategy.run(step, (next(batches),))", "step(next(batches))", "strategy.run"),
        ("loop.py", "    @tf.function\n", "", "make it a tf.function"),
        ("loop.py", "next(batches)", "next(batchs)", "in loop.py, line"),
        ("loop.py", "    return loop", "", "end it with `return`"),
        ("logs.py", " * replicas", "", "multiply by their number"),
        ("logs.py", " * replicas", " * 4", "on 2 replicas"),
        ("logs.py", "tf.cast(share, tf.float32)", "share.numpy()", "in logs.py, line 8"),
        ("step.py", "noise, _ = draw", "noise = draw", "noise, mix = draw"),
        ("step.py", "iterations + 1", "iterations", "iterations + 1"),
    ],
)
def test_a_wrong_file_is_told_why_even_after_a_right_one(
    program, capsys, name, right, wrong, words
):
    fill(program, SOLUTIONS, capsys)
    program.load(name)
    fill(program, changed(name, right, wrong), capsys)
    assert not program.check(name)
    assert words in capsys.readouterr().out


def test_a_step_is_not_blamed_for_the_losses_that_it_calls(program, capsys):
    fill(program, SOLUTIONS | {"loss.py": STARTERS["loss.py"]}, capsys)
    assert not program.check("step.py") and "get that one right first" in capsys.readouterr().out


def test_no_cell_loses_the_readers_work(program, capsys):
    path, starter = program.folder / "logs.py", STARTERS["logs.py"]

    def after(cell):
        exercises.Program(program.folder).write("logs.py", cell)  # as in a new session
        return path.read_text("utf-8")

    assert after("# typed before the starter ever ran") == after(starter + "\r\n")
    assert "Kept your logs.py" in capsys.readouterr().out
    assert after("# second try") == "# second try"
    path.write_text("# from an editor")
    assert after(starter) == after("# second try") == "# from an editor"
    assert after("# third try") == "# third try"
    kept = [old.read_text() for old in sorted(program.folder.glob("earlier/*"))]
    assert kept == ["# typed before the starter ever ran", "# from an editor"]
    path.unlink()
    assert after(starter) == starter

    (program.folder / "given.py").write_text("# my settings")
    after(starter)
    assert (program.folder / "given.py").read_text() == "# my settings"


def test_a_part_needs_the_name_of_a_file_in_the_folder(program, capsys):
    for line in ("", "../loss.py", "loss"):
        program.write(line, "x = 1")
    assert capsys.readouterr().out.count("Nothing was written") == 3
