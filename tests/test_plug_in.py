"""`xla_strategy` through the PJRT C API, the client by which JAX reaches a TPU."""

import os

import pytest

from tests.helpers import ROOT, needs_the_plug_in, python
from tools import committed_lesson


@pytest.mark.slow
@needs_the_plug_in
@pytest.mark.parametrize("cores", [1, 8])
def test_the_trainer_a_readers_loop_and_fit(cores):
    env = os.environ | committed_lesson.stand_in(cores)
    done = python("-m", "pytest", "-q", "tests/on_the_plug_in.py", env=env, cwd=ROOT)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
