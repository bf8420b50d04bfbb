"""Run by test_plug_in.py, in a Python where tools/stand_in has given JAX OpenXLA's CPU plug-in."""

import os

import jax
import pytest
import tensorflow as tf

from tests import test_xla, test_xla_programs
from tests.helpers import VECTORS
from tutorial_lib.bootstrap import _trial
from tutorial_lib.runtime import _jax, xla_strategy

CORES = int(os.environ["STAND_IN_CORES"])


def test_the_strategy_is_on_the_plug_in_and_not_on_jaxs_own_cpu_client():
    cores = xla_strategy(CORES).cores
    assert list(cores) == jax.devices("stand_in")
    assert cores[0].client is not jax.devices("cpu")[0].client


def test_its_client_refuses_what_the_built_in_one_lets_through(monkeypatch):
    """The control: TensorFlow's program for an update, with the library's own check left out."""
    weight = tf.Variable([1.0, 2.0])
    update = tf.function(lambda: weight.assign_add([1.0, 1.0]), jit_compile=True)
    hlo = update.experimental_get_compiler_ir()(stage="hlo_serialized")
    monkeypatch.setattr(_jax, "portable", _jax.mlir.hlo_to_stablehlo)
    _jax.load(hlo, (jax.devices("cpu")[0],), 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="mhlo"):
        _jax.load(hlo, xla_strategy(1).cores, 1)


def test_the_trainer_agrees_with_cpu_replicas():
    test_xla.test_it_takes_the_steps_that_cpu_strategy_takes(CORES, test_xla.SGD, VECTORS, {})


def test_a_readers_loop_agrees_with_cpu_replicas(tmp_path):
    test_xla_programs.test_a_compiled_loop_that_is_saved_and_restored(CORES, tmp_path)


def test_fit_agrees_with_cpu_replicas():
    test_xla_programs.test_keras_fits_evaluates_and_predicts(CORES)


def test_the_set_ups_trial_runs_a_convolution_in_bfloat16_with_draws(monkeypatch):
    programs, load = [], _jax.load
    monkeypatch.setattr(_jax, "load", lambda *given: programs.append(given[0]) or load(*given))
    _trial.own_step(xla_strategy(CORES), "mixed_bfloat16")
    (program,) = map(_jax.mlir.hlo_to_stablehlo, programs)
    assert all(word in program for word in (b"convolution", b"rng"))
