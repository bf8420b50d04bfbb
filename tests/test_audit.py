import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import audit_cases as cases
from tests.helpers import ROOT
from tests.test_layers import imported
from tutorial_lib import faults
from tutorial_lib.audit import _tpu_trace, audit_step
from tutorial_lib.report import NOT_CHECKED, PASS

# The cases that are not slow.
MARKS = dict.fromkeys(["plain", "mean_penalty", "other_latent_dim"], ())
MARKS |= dict.fromkeys(["keras_model", "op_seed"], pytest.mark.medium)


def audit(make_step, shape=cases.SHAPE, **options):
    return audit_step(make_step, data_shape=shape, latent_dim=cases.LATENT, **options)


def names(table):
    return [pytest.param(name, marks=MARKS.get(name, pytest.mark.slow)) for name in table]


@pytest.mark.parametrize("name", names(cases.RIGHT))
def test_a_right_step_passes(name):
    make_step, words = cases.RIGHT[name]
    report = audit(make_step)
    assert report
    unmade = [check.name for check in report.checks if check.status != PASS]
    assert unmade == ["independence", "batch_statistics", "logged_loss"]
    assert words in " ".join(check.measured for check in report.checks)


@pytest.mark.parametrize("name", names(cases.WRONG))
def test_a_wrong_step_fails_one_check_and_is_told_why(name):
    make_step, failing, words = cases.WRONG[name]
    # These mistakes do not depend on the replica count, and two replicas trace twice as fast.
    alike = failing in ("penalty", "sign", "interpolation", "finite") and name != "mean_penalty"
    report = audit(make_step, replicas=2 if alike else 4)
    assert report.failed == [failing], report
    check = report[failing]
    assert words in f"{check.measured} {check.fix}" and check.expected and check.fix


@pytest.mark.slow
@pytest.mark.parametrize("fault", faults.NAMES)
def test_every_fault_in_the_library_is_found(fault):
    if fault.startswith("clip"):
        report = audit(cases.library(fault, "clip"), clip_value=0.01, replicas=2)
    else:
        report = audit(cases.library(fault), replicas=2)
    assert report.failed == [cases.FAULTS[fault]], report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "replicas", "weight"),
    [((1,), 2, 10), ((2,), 8, 0.1), ((7, 3), 3, 100), ((128, 128, 3), 2, 10), ((2, 3, 4, 2), 1, 1)],
)
def test_any_rank_replica_count_and_weight(shape, replicas, weight):
    assert audit(cases.plain(weight=weight), shape, replicas=replicas, gp_weight=weight)


@pytest.mark.slow
def test_right_clipping_passes():
    assert audit(cases.library(constraint="clip"), clip_value=0.01, replicas=2)


def test_an_update_inside_a_traced_loop_is_explained_with_its_traceback():
    def looped(step):
        def many(real):
            for _ in tf.range(2):
                step(real)

        return many

    report = audit(cases.plain(wrap=looped), replicas=2)
    assert report.failed == ["runs"] and "Python loop" in report["runs"].fix
    assert "audit_cases.py" in report["runs"].traceback
    assert report["penalty"].status == NOT_CHECKED


def test_if_the_traces_private_apis_move_only_that_check_is_not_made(monkeypatch):
    monkeypatch.setattr(_tpu_trace, "ImportFunction", None)
    report = audit(cases.plain(), replicas=1)
    assert report.ok and report["penalty"].status == PASS
    assert report["tpu_trace"].status == NOT_CHECKED and "moved" in report["tpu_trace"].measured


class FreshDropout(keras.layers.Layer):
    def call(self, x):
        return tf.nn.dropout(x, 0.5)


class NearestResize(keras.layers.Layer):
    def call(self, x):
        return tf.image.resize(x, (8, 10), "nearest")


def critic_with(*layers):
    ends = [keras.layers.Flatten(), keras.layers.Dense(1)]
    return keras.Sequential(
        [keras.Input(cases.SHAPE), keras.layers.Conv2D(4, 1, activation="tanh"), *layers, *ends]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "failed"),
    [
        (lambda: critic_with(keras.layers.LayerNormalization(), FreshDropout()), []),
        (lambda: faults.batch_norm_critic(cases.SHAPE), ["independence"]),
        (lambda: faults.batch_norm_critic(cases.SHAPE, synchronized=True), ["independence"]),
        (lambda: critic_with(keras.layers.BatchNormalization(), FreshDropout()), ["independence"]),
        (lambda: critic_with(NearestResize()), ["independence"]),
        (lambda: critic_with(keras.layers.Dropout(0.5)), ["noise"]),
    ],
)
def test_the_readers_critic_is_judged_and_left_unchanged(build, failed):
    critic = build()
    before = [variable.numpy() for variable in critic.variables]
    report = audit(cases.plain(), critic=critic, replicas=2)
    assert report.failed == failed, report
    for variable, value in zip(critic.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("logged_loss", "words"),
    [
        (lambda strategy, loss: strategy.reduce("SUM", loss, None), None),
        (lambda strategy, loss: strategy.reduce("MEAN", loss, None), "1/N times"),
        (lambda strategy, loss: strategy.reduce("SUM", loss, None) * 2, "is N times"),
        (lambda strategy, loss: strategy.experimental_local_results(loss)[0] * 2, "one replica"),
    ],
)
def test_the_logged_loss(logged_loss, words):
    report = audit(cases.plain(), logged_loss=logged_loss, replicas=2)
    assert report.failed == (["logged_loss"] if words else []), report
    assert (
        report["logged_loss"].status != NOT_CHECKED
        and (words or "") in report["logged_loss"].measured
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"make_step": lambda generator, critic: None}, r"wrong signature.*make_step\(generator"),
        ({"make_step": None}, "wrong signature"),
        ({"data_shape": (None, 28, 28, 1)}, "without the batch axis"),
        ({"data_shape": (1024, 1024, 3)}, "past the limit"),
        ({"latent_dim": 0}, "latent_dim"),
        ({"gp_weight": -1}, "0 or more"),
        ({"replicas": 16}, "1 to 8"),
        ({"critic": "mine"}, "built Keras model"),
        ({"logged_loss": "SUM"}, "must be a function"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        audit_step(**{"make_step": cases.plain(), "data_shape": (2,), "latent_dim": 6} | arguments)


def test_the_audit_shares_no_arithmetic_with_the_loop_and_reads_no_source():
    for module in (ROOT / "tutorial_lib/audit").glob("*.py"):
        assert not imported(module) & {"losses", "steps", "training", "_monitor", "ast"}
        assert "getsource" not in module.read_text(encoding="utf-8")
