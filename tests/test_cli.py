import csv
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from tests.helpers import VECTORS, python
from tutorial_lib import data
from tutorial_lib.__main__ import main


def train(*flags):
    return main(["train", *map(str, flags)])


def test_train_writes_a_whole_run_folder_and_resumes_with_its_settings(tmp_path, capsys):
    np.save(tmp_path / "données.npy", VECTORS)
    out = tmp_path / "my run"
    flags = ["--data", tmp_path / "données.npy", "--out", out, "--replicas", 1]
    assert train(*flags, "--steps", 6, "--seed", 3, "--checkpoint-every", 4) == 0
    assert np.load(out / "samples.npy").shape == (2_000, 3)
    assert (out / "samples.png").read_bytes().startswith(b"\x89PNG")
    assert train(*flags, "--steps", 8) == 0
    assert "Resuming from step 6 of 8" in capsys.readouterr().out
    settings = json.loads((out / "config.json").read_text())
    assert (settings["format_version"], settings["seed"], settings["steps"]) == (1, 3, 8)
    with (out / "history.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["4", "6", "8"]


def test_each_refusal_names_the_flag_that_lets_a_stored_run_go_on(tmp_path, capsys):
    flags = ["--data", tmp_path / "table.npy", "--out", tmp_path / "run", "--replicas", 1]
    for steps, table, flag in ((1, 100 * VECTORS, "--no-check"), (2, VECTORS, "--accept-data")):
        np.save(tmp_path / "table.npy", table)
        assert train(*flags, "--steps", steps) == 1 and flag in capsys.readouterr().err
        assert train(*flags, "--steps", steps, flag) == 0
        assert f"Trained to step {steps}" in capsys.readouterr().out


@pytest.mark.parametrize("out", [".", "run"])
def test_a_run_inside_its_data_folder_resumes(tmp_path, capsys, out):
    for number in range(6):
        Image.fromarray(np.full((8, 8), 100 * number, np.uint16)).save(tmp_path / f"{number}.png")
    flags = ["--data", tmp_path, "--out", tmp_path / out, "--value-range", 0, 500, "--replicas", 1]
    assert [train(*flags, "--steps", steps) for steps in (1, 2)] == [0, 0]
    assert "Resuming from step 1 of 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["--data", "ring"], "8gaussians"),
        (["--data", "digits", "--steps", -1], "whole number"),
        (["--data", "digits", "--replicas", 9], "1 to 8"),
        (["--data", "digits", "--replicas", 3], "1, 2, 4, 8"),
        (["--data", "digits", "--replicas", 1, "--checkpoint-every", 0], "1 or more"),
    ],
)
def test_bad_flags_get_one_line_with_the_fix_and_write_nothing(tmp_path, capsys, flags, fix):
    assert train(*flags, "--out", tmp_path / "run") == 1
    assert fix in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_train_learns_the_ring_quietly(tmp_path):
    done = python(
        "-m", "tutorial_lib", "train", "--data", "8gaussians", "--replicas", 4, "--out", tmp_path
    )
    assert done.returncode == 0 and "WARNING" not in done.stderr and "4000/4000" in done.stderr
    offsets = np.load(tmp_path / "samples.npy")[:, None] - data.centres("8gaussians")
    shares = (np.linalg.norm(offsets, axis=2) < 0.15).mean(axis=0)
    assert shares.min() >= 0.05 and shares.sum() >= 0.9


@pytest.mark.slow
def test_train_learns_all_ten_digits(tmp_path):
    assert train("--data", "digits", "--out", tmp_path) == 0
    judge = KNeighborsClassifier(10).fit(data.load("digits").reshape(-1, 64), load_digits().target)
    samples = np.load(tmp_path / "samples.npy").reshape(-1, 64)
    votes = judge.predict_proba(samples)
    assert np.bincount(votes.argmax(axis=1), minlength=10).min() >= 0.05 * len(samples)
    assert np.mean(votes.max(axis=1) >= 0.8) >= 0.7  # eight of its ten nearest real digits agree
    assert np.median(judge.kneighbors(samples, 1)[0]) < 1.25 * np.median(
        judge.kneighbors()[0][:, 0]
    )
