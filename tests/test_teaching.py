import types

import numpy as np
import pytest
import tensorflow as tf

from tests.panel_extremes import try_every_panel
from tutorial_lib import exercises, faults, losses, plots, source, widgets
from tutorial_lib.quality import nearest


def picture(size=2, colour="red"):
    if size == 3 and colour == "<b>":
        raise ValueError(f"no {colour}")
    return plots.figure(f"{size} {colour}", height=2)[0]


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


def test_a_double_click_runs_once_and_a_later_click_runs_again(monkeypatch):
    runs, now = [], [0.0]
    monkeypatch.setattr(widgets, "time", types.SimpleNamespace(monotonic=lambda: now[0]))

    def train(size=1):
        runs.append(size)
        now[0] += 60
        return picture(size)

    button = widgets.Panel(train, buttons=["Go"], size=[1, 2]).buttons["Go"]
    for pause, expected in ((0, 1), (0.01, 1), (2, 2)):
        now[0] += pause
        button.click()
        assert len(runs) == expected


def test_every_press_of_a_quick_button_counts():
    runs = []
    panel = widgets.Panel(lambda size=1: runs.append(size) or picture(), buttons=["Go"], size=[1])
    for _ in range(3):
        panel.buttons["Go"].click()
    assert len(runs) == 3


def test_an_old_result_is_labelled_and_does_not_outlast_a_failed_run():
    panel = widgets.Panel(picture, buttons=["Go"], size=[2, 3], colour=["red", "<b>"])
    panel.buttons["Go"].click()
    panel.controls["size"].value, panel.controls["colour"].value = 3, "<b>"
    assert "out of date: it was made with size = 2, colour = red. Press Go." in panel._status.value
    panel.buttons["Go"].click()
    assert panel.error and panel._image.layout.display == "none"


def test_a_diffs_html_colours_the_changes_and_keeps_code_as_text():
    page = source._coloured(["  same", "- a < b", "+ <b>"])
    assert page.count("rgba") == 2 and "a &lt; b" in page and "<b>" not in page


def one_sided(slopes_at=losses.slopes_at, **pieces):
    return lambda critic, points: losses.penalties(slopes_at(critic, points, **pieces), "one_sided")


def clip_in_numpy(critic, optimizer, gradients, limit):
    optimizer.apply(gradients, critic.weights)
    critic.set_weights([np.clip(w, -limit, limit) for w in critic.get_weights()])


def monitor(reduce, square):
    return lambda gaps, slopes, size: {
        "gap": reduce(gaps),
        "slope": reduce(slopes),
        "slope_square": reduce(square(slopes)),
    }


WRONG_ANSWERS = [
    ("distance_on_a_line", lambda fake, real: np.abs(real - fake).mean(), "sort"),
    ("distance_on_a_line", lambda f, r: np.abs(r[:, None] - f).min(0).mean(), "exactly one fake"),
    ("weight_in_force", lambda gap, slope: gap / (2 * (slope - 1)), "find W first"),
    ("clipping", lambda critic, sgd, gradients, _: sgd.apply(gradients, critic.weights), "assign"),
    ("clipping", clip_in_numpy, "NumPy"),
    ("critic_monitor", monitor(tf.reduce_mean, tf.square), "global batch size"),
    ("copied_share", lambda x, real, limit: np.sum(nearest(x, real)[1] < limit), "not the count"),
    (
        "copied_share",
        lambda x, real, limit: np.mean(nearest(x, real)[1] ** 2 < limit),
        "not square",
    ),
    ("padded_share", lambda values, mask, count: values * mask / count, "add the values up"),
    ("shard", lambda batch, replica, replicas: batch[replica::replicas], "neighbouring"),
    ("shard", lambda batch, replica, replicas: None, "return"),
    ("padded_share", lambda values, mask, count: tf.reduce_sum(values) / count, "padding"),
    ("padded_share", lambda values, mask, count: tf.reduce_mean(values * mask), "all replicas"),
    ("one_sided_penalty", lambda f, x: losses.penalties(losses.slopes_at(f, x)), "below 1"),
    ("one_sided_penalty", lambda f, x: tf.nn.relu(losses.slopes_at(f, x) - 1), "their square"),
    ("one_sided_penalty", one_sided(faults.detached_penalty), "outer tape"),
    ("one_sided_penalty", one_sided(norms=faults.norm_over_channels), "every axis"),
    ("one_sided_penalty", one_sided(norms=faults.bare_square_root), "1e-12"),
]


@pytest.mark.parametrize(("name", "answer", "hint"), WRONG_ANSWERS)
def test_a_wrong_answer_gets_the_hint_that_fits_it(name, answer, hint, capsys):
    assert exercises.check(name, answer) is False
    assert hint in capsys.readouterr().out.partition("Hint:")[2]


def test_an_unforeseen_answer_gets_both_values_and_no_hint(capsys):
    assert exercises.check("weight_in_force", lambda gap, slope: 99) is False
    assert capsys.readouterr().out.endswith("slope of 4:\n  expected 0.5\n  actual   99\n")
    assert exercises.check("one_sided_penalty", one_sided()) is True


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
