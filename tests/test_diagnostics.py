import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SMALL, VECTORS
from tutorial_lib import diagnostics, faults
from tutorial_lib.config import Config
from tutorial_lib.diagnostics import diagnose
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import Trainer

T = np.linspace(0, 1, 60)
ONES = np.ones(60)


def healthy(gp_weight=1.0):
    """A run that follows slope = 1 + W / 2λ while W falls."""
    distance = 2 * np.exp(-3 * T)
    slope = 1 + distance / (2 * gp_weight)
    return {
        "step": np.arange(1, 61) * 10,
        "gap": slope * distance,
        "critic_loss": gp_weight * (slope - 1) ** 2 - slope * distance,
        "generator_loss": -50 * T,
        "slope_mean": slope,
        "distance_bound": distance / 2,
        "diversity": ONES,
        "sample_spread": ONES,
        "weight_drift": 0 * T,
        "noise_mean": np.sin(100 * T),
    }


def found(log):
    return [finding.name for finding in diagnose(log)]


@given(st.floats(0.01, 100))
def test_steep_slopes_negative_losses_and_a_drifting_generator_loss_are_healthy(gp_weight):
    assert diagnose(healthy(gp_weight)) == []


BROKEN = [
    ("non_finite", {"critic_loss": np.where(T > 0.5, np.nan, -1)}),
    ("replica_drift", {"weight_drift": T / 100}),
    ("repeated_noise", {"noise_spread": 0 * T}),
    ("repeated_noise", {"noise_mean": ONES / 7}),
    ("frozen", {"critic_loss": 10 + np.sin(99 * T) / 1e3, "generator_loss": 0 * T}),
    ("high_critic_loss", {"critic_loss": 400 + 90 * np.sin(99 * T)}),
    ("huge_gap", {"gap": 4_000 + np.sin(99 * T)}),
    ("saturated_clipping", {"clipped_share": 0.9 * ONES}),
    ("unconstrained_critic", {"slope_mean": 1 + 2_000 * T, "gap": 400 * T}),
    ("weak_critic", {"gap": ONES / 100, "distance_bound": ONES}),
    ("diverging", {"gap": np.exp(5 * T), "distance_bound": np.exp(5 * T)}),
    ("diverging", {"gap": np.exp(3 * T) * np.sin(60 * T), "distance_bound": 0 * T}),
    ("mode_collapse", {"diversity": ONES / 4}),
    ("mode_collapse", {"sample_spread": ONES / 10}),
]


@pytest.mark.parametrize(("name", "columns"), BROKEN)
def test_each_symptom_gives_its_finding_alone(name, columns):
    (finding,) = diagnose(healthy() | columns)
    assert finding.name == name and finding.evidence and finding.causes and finding.next_experiment


def test_every_finding_has_a_symptom_above():
    assert {name for name, _ in BROKEN} == set(diagnostics.NAMES) - {"not_judged"}


def test_non_finite_names_its_step():
    assert "at step 310" in diagnose(healthy() | BROKEN[0][1])[0].evidence


def test_another_loops_columns_are_read_and_the_rest_is_reported_unchecked():
    diagnosis = diagnose({"D loss ": list(-np.exp(8 * T)), "g_loss": [0.0] * 12, "note": ["a"]})
    assert [finding.name for finding in diagnosis] == ["diverging"]
    assert diagnosis.unchecked["mode_collapse"] == "needs the column diversity"
    assert "Not checked: replica_drift" in str(diagnosis)


def test_rows_of_text_with_holes_read_like_clean_columns():
    rows = [{"gp": str(1e6 * t), "g_loss": "" if i % 5 else "1.5"} for i, t in enumerate(T)]
    assert found(rows) == found({"penalty": 1e6 * T}) == ["unconstrained_critic", "not_judged"]


@pytest.mark.parametrize(
    ("log", "lack"),
    [
        ({}, "needs the column critic_loss or gap"),
        ({"step": []}, "needs the column critic_loss or gap"),
        ({"g_loss": T, "critic_mean_of_5": T}, "needs the column critic_loss or gap"),
        ({"d_loss": [None] * 20}, "10 or more values of critic_loss"),
        ({"critic_loss": [-1, -1e3, -1e6, -1e9, -1e12]}, "10 or more values of critic_loss"),
        ({"g_loss": T, "gap": T[:5]}, "10 or more values of gap"),
    ],
)
def test_a_log_that_could_not_be_judged_never_gives_an_empty_list(log, lack):
    (finding,) = diagnosis = diagnose(log)
    assert finding.name == "not_judged" and lack in finding.evidence
    assert lack in diagnosis.unchecked["diverging"] and "No findings" not in str(diagnosis)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("history.csv", "history.csv.*CSV file"),
        (3.5, "Keras History"),
        ({"x": [1]}, "critic_loss"),
        ({"gap": ["1,5"]}, "row 1, column 'gap'"),
        ({"gp": [], "penalty": []}, "Drop one"),
    ],
)
def test_bad_logs_are_explained(log, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(log)


def test_a_loss_that_is_high_for_a_reason_is_no_finding():
    assert found({"d_loss": 900 * np.exp(-8 * T) - 1}) == []  # it is still falling
    wobble = 1 + np.sin(99 * T) / 9
    assert found({"d_loss": 100 * wobble - 2, "gap": 2 * ONES, "gp": wobble / 10}) == []  # λ = 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, []),
        ("detached_penalty", ["unconstrained_critic"]),
        ("shared_noise", ["repeated_noise"]),
    ],
)
def test_real_runs(fault, expected):
    config = Config.for_data("8gaussians").replace(steps=500)
    trainer = Trainer(
        cpu_strategy(2), config, "8gaussians", **(faults.keywords(fault) if fault else {})
    )
    assert found(trainer.run())[:1] == expected


def test_replica_spread_is_the_spread_of_each_replicas_own_mean():
    def critic_step(gan, real, noise, mix):
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return {"critic_loss": tf.gather([1.0, 5.0], replica) / 2}

    history = Trainer(cpu_strategy(2), SMALL, VECTORS, critic_step=critic_step).run(2)
    assert (history["critic_loss"], history["replica_spread"]) == (3, 2)


@pytest.mark.parametrize("rows", [10, 12, 15, 150])
@pytest.mark.parametrize("power", [1.5, 2])
def test_a_gap_that_climbs_while_the_critic_learns_is_too_early_to_tell(rows, power):
    (finding,) = diagnose({"d_loss": -20 * np.linspace(0.01, 1, rows) ** power})
    assert finding.name == "not_judged" and "too early to tell" in finding.evidence


def test_the_same_gap_is_healthy_once_it_has_fallen():
    epochs = np.arange(1, 61)
    gaps = np.minimum(20 * (epochs / 15) ** 2, 20 * np.exp((15 - epochs) / 20))
    assert str(diagnose({"epoch": epochs, "d_loss": -gaps})).startswith("No findings.")


def test_a_huge_stalled_loss_points_to_unscaled_data():
    (finding,) = diagnose({"D loss": -7_890 + 90 * np.sin(np.arange(10))})
    assert finding.name == "huge_gap" and "Unscaled data" in finding.causes
