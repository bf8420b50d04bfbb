"""Real processes and real signals."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.helpers import ENV, python
from tutorial_lib.__main__ import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")]

# Dies by SIGKILL with its third checkpoint half on the disk.
KILLED_WHILE_SAVING = """
import os, signal, sys, numpy as np
from tutorial_lib.__main__ import main
real, saves = np.savez, []
def savez(path, **arrays):
    real(path, **arrays)
    saves.append(path)
    if len(saves) == 3:
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
np.savez = savez
main(sys.argv[1:])
"""


def flags(folder):
    return [
        "train",
        "--data",
        "8gaussians",
        "--replicas",
        "2",
        "--steps",
        "600",
        "--checkpoint-every",
        "25",
        "--out",
        str(folder),
    ]


def newest(folder):
    return max((int(path.stem[5:]) for path in folder.glob("checkpoints/step-*.npz")), default=-1)


def start_and_let_it_save(folder):
    before = newest(folder)
    command = [sys.executable, "-m", "tutorial_lib", *flags(folder)]
    process = subprocess.Popen(
        command,
        env=ENV,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    while newest(folder) <= before:
        assert process.poll() is None, "the run ended before it saved"
        time.sleep(0.02)
    return process


def test_a_run_killed_three_ways_ends_like_an_undisturbed_one(tmp_path, capsys):
    folder = tmp_path / "disturbed"
    assert python("-c", KILLED_WHILE_SAVING, *flags(folder)).returncode == -signal.SIGKILL
    assert newest(folder) == 25 and list(folder.glob("checkpoints/.partial-*"))

    with start_and_let_it_save(folder) as process:
        process.send_signal(signal.SIGSTOP)  # so that it cannot finish while we try the folder
        second = main(flags(folder))
        process.kill()
    assert second == 1 and "Another process" in capsys.readouterr().err

    with start_and_let_it_save(folder) as process:
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[0]
    assert process.returncode == 130 and f"Step {newest(folder)} is saved" in printed

    assert main(flags(folder)) == 0 and "Resuming from step" in capsys.readouterr().out
    assert main(flags(tmp_path / "calm")) == 0
    np.testing.assert_allclose(
        np.load(folder / "samples.npy"), np.load(tmp_path / "calm/samples.npy"), atol=1e-5
    )
    assert not list(folder.rglob(".partial-*"))
