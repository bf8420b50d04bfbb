import numpy as np
import pytest
import tensorflow as tf

from tests.panel_extremes import try_every_panel
from tutorial_lib import exercises, faults, losses, plots, source, widgets


def picture(size=2, colour="red"):
    if size == 3 and colour == "<b>":
        raise ValueError(f"no {colour}")
    return plots.figure(f"{size} {colour}", height=1)[0]


def test_a_cheap_panel_redraws_when_a_control_moves():
    panel = widgets.Panel(picture, size=[1, 2, 3])
    first = panel._image.value
    panel.controls["size"].value = 3
    assert panel._image.value != first and panel.error is None


def test_an_error_is_shown_as_text_and_fails_the_lesson_test():
    panel = widgets.Panel(picture, size=[1, 2, 3], colour=["red", "<b>"])
    with pytest.raises(ValueError, match="no <b>"):
        try_every_panel({"panel": panel})
    assert panel._status.value == "ValueError: no &lt;b&gt;"


def test_training_waits_for_its_button_and_survives_an_interrupt():
    pressed = []

    def train(size=1, button="Go"):
        pressed.append(button)
        yield 0.25
        yield picture(size)
        raise KeyboardInterrupt

    panel = widgets.Panel(train, buttons=["Go", "Again"], size=[1, 2])
    panel.controls["size"].value = 2
    assert not pressed
    panel.buttons["Again"].click()
    assert panel._progress.layout.visibility == "hidden"
    assert (pressed, panel._progress.value, panel._status.value) == (
        ["Again"],
        0.25,
        "Interrupted.",
    )
    assert panel._image.value and not panel.buttons["Go"].disabled


def test_a_control_must_offer_the_functions_default():
    with pytest.raises(ValueError, match="default"):
        widgets.Panel(picture, size=[5, 6])


def test_a_diff_shows_only_the_changed_line():
    lines = source._markdown("diff", (losses.global_mean, faults.replica_mean)).splitlines()
    assert [line for line in lines if line[:2] in ("- ", "+ ")] == [
        "- return tf.reduce_sum(values) / global_batch_size",
        "+ return tf.reduce_mean(values)",
    ]


def one_sided(slopes_at=losses.slopes_at, **pieces):
    return lambda critic, points: losses.penalties(slopes_at(critic, points, **pieces), "one_sided")


WRONG_ANSWERS = [
    ("pixels", lambda samples: np.uint8(np.clip((samples + 1) * 127.5, 0, 255))),
    ("weight_in_force", lambda gap, slope: gap / (2 * (slope - 1))),
    (
        "clipping",
        lambda critic, optimizer, gradients, _: optimizer.apply(gradients, critic.weights),
    ),
    ("stopping", lambda distances, patience: int(np.argmin(distances))),
    ("fresh_noise", lambda step, replica, shape: tf.random.normal(shape)),
    (
        "fresh_noise",
        lambda step, replica, shape: tf.random.stateless_normal(shape, [0, step + replica]),
    ),
    ("shard", lambda batch, replica, replicas: batch[replica::replicas]),
    ("shard", lambda batch, replica, replicas: None),
    ("padded_share", lambda values, mask, count: tf.reduce_sum(values) / count),
    ("padded_share", lambda values, mask, count: tf.reduce_mean(values * mask)),
    (
        "one_sided_penalty",
        lambda critic, points: losses.penalties(losses.slopes_at(critic, points)),
    ),
    ("one_sided_penalty", one_sided(faults.detached_penalty)),
    ("one_sided_penalty", one_sided(norms=faults.norm_over_channels)),
]


@pytest.mark.parametrize(("name", "answer"), WRONG_ANSWERS)
def test_a_wrong_answer_gets_expected_actual_and_a_hint(name, answer, capsys):
    assert exercises.check(name, answer) is False
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("expected", "actual", "Hint"))


def test_an_answer_that_raises_does_not_stop_the_notebook(capsys):
    assert exercises.check("shard", lambda *_: np.ones(2)[5]) is False
    assert "IndexError" in capsys.readouterr().out


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_samples_legend_stays_off_the_next_chart(dimensions):
    points = np.random.default_rng(0).normal(size=(50, dimensions))
    columns = ["step", "gap", "slope_mean", "diversity", "critic_gradient_norm", "weight_drift"]
    fig = plots.dashboard("", dict.fromkeys(columns, np.arange(1, 4)), points, points)
    fig.draw_without_rendering()
    picture, beside = fig.axes[:2]
    assert picture.get_legend().get_window_extent().x1 < beside.get_window_extent().x0
