import types

import jupytext
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import LESSONS, run_cells, solutions
from tests.panel_extremes import try_every_panel
from tutorial_lib import exercises, faults, losses, plots, source, standalone, widgets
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
    ("clipping", lambda critic, sgd, gradients, _: sgd.apply(gradients, critic.weights), "assign"),
    ("clipping", clip_in_numpy, "NumPy"),
    ("critic_monitor", monitor(tf.reduce_mean, tf.square), "global batch size"),
    ("copied_share", lambda x, real, limit: np.sum(nearest(x, real)[1] < limit), "not the count"),
    (
        "copied_share",
        lambda x, real, limit: np.mean(nearest(x, real)[1] ** 2 < limit),
        "not square",
    ),
    ("shard", lambda batch, replica, replicas: batch[replica::replicas], "neighbouring"),
    ("all_reduce", lambda values: [np.mean(values, 0)] * len(values), "not the mean"),
    ("all_reduce", lambda values: np.sum(values, 0), "a copy for each"),
    ("accumulated_loss", lambda g, p, w, size, k: tf.reduce_mean(w * p - g), "gap counts 4"),
    ("accumulated_loss", lambda g, p, w, size, k: tf.reduce_sum(w * p - g) / size, "5 batches"),
    ("accumulated_loss", lambda g, p, w, size, k: np.sum(w * p - g) / size / k, "follow NumPy"),
    ("accumulated_loss", lambda g, p, w, _, k: tf.reduce_mean(w * p - g) / 4 / k, "any number"),
    ("shard", lambda batch, replica, replicas: None, "return"),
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
    assert exercises.check("distance_on_a_line", lambda fake, real: 99) is False
    assert capsys.readouterr().out.endswith("3]:\n  expected 2.\n  actual   99\n")
    assert exercises.check("one_sided_penalty", one_sided()) is True


def test_an_answer_that_raises_does_not_stop_the_notebook(capsys):
    answer = run_cells("def mine(*_):\n    ones = np.ones(2)\n    return ones[5]")["mine"]
    assert exercises.check("shard", answer) is False
    said = capsys.readouterr().out
    assert "IndexError" in said and "the cell, line 3: return ones[5]" in said


def test_lesson_02s_loss_may_use_tensorflows_own_share():
    def loss(gaps, penalties, weight, size, batches):
        return tf.nn.compute_average_loss(weight * penalties - gaps) / batches

    assert exercises.check("accumulated_loss", loss)


(ONE_AGAINST_TWO,) = solutions(LESSONS[5])


def difference_with(right, wrong):
    assert right in ONE_AGAINST_TWO
    code = ONE_AGAINST_TWO.replace(right, wrong)
    return run_cells("from tutorial_lib.runtime import cpu_strategy", code)["my_difference"]


@pytest.mark.parametrize(
    ("right", "wrong", "hint"),
    [
        ("network.set_weights(weights)", "weights[:] = network.get_weights()", "same weights"),
        ("norm(two - one)", "norm(np.linalg.norm(two) - np.linalg.norm(one))", "of the lengths"),
        ("for one, two in pairs", "for one, two in [(a[:2], b[:2]) for a, b in pairs]", "every"),
        ("for one, two in pairs", "for one, two in [map(np.hstack, zip(*pairs))]", "by itself"),
        ("/ np.linalg.norm(one)", "/ np.linalg.norm(two)", "on one replica"),
        ("SGD", "Adam", "use SGD"),
        ("for one, two in pairs", "for one, two in [*pairs][1:]", "both networks"),
        ("next(iter(dataset))", "tuple(map(tf.constant, batch))", "deal the batch out"),
        ("cpu_strategy(2)", "cpu_strategy(1)", "under each strategy"),
    ],
)
def test_a_test_of_replicas_that_would_miss_a_fault_is_told_why(right, wrong, hint, capsys):
    assert not exercises.check("one_against_two", difference_with(right, wrong))
    assert hint in capsys.readouterr().out.partition("Hint:")[2]


def test_networks_that_are_built_outside_the_scope_are_named(capsys):
    inside = "with strategy.scope():\n            networks = make_networks()"
    outside = "networks = make_networks()\n        with strategy.scope():"
    assert not exercises.check("one_against_two", difference_with(inside, outside))
    assert "inside strategy.scope()" in capsys.readouterr().out


@pytest.mark.medium
def test_that_test_works_on_lesson_04s_step():
    traced = "tf.function(lambda b: strategy.run(step, b))(next(iter(dataset)))"
    difference = difference_with("strategy.run(step, next(iter(dataset)))", traced)
    assert exercises.check("one_against_two", difference)
    (cell,) = [c.source for c in jupytext.read(LESSONS[5]).cells if "def simple_net" in c.source]
    imports = "from tutorial_lib import data, standalone\nfrom tutorial_lib.runtime import *"
    names = run_cells(imports, ONE_AGAINST_TWO, "passed = True", cell)
    assert names["apart"] < 1e-3

    def with_means(*given):  # a shard's mean is what a global batch of one shard would give
        return standalone.make_step(
            *given[:4], given[4] // tf.distribute.get_strategy().num_replicas_in_sync
        )

    batch = (names["data"].load("digits")[:16],)
    assert difference(names["simple_networks"], with_means, batch) > 0.1


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_the_samples_legend_stays_off_the_next_chart(dimensions):
    points = np.random.default_rng(0).normal(size=(50, dimensions))
    columns = ["step", "gap", "slope_mean", "diversity", "critic_gradient_norm", "weight_drift"]
    fig = plots.dashboard("", dict.fromkeys(columns, np.arange(1, 4)), points, points)
    fig.draw_without_rendering()
    picture, beside = fig.axes[:2]
    assert picture.get_legend().get_window_extent().x1 < beside.get_window_extent().x0


def test_small_images_are_drawn_sharp_and_apart():
    _, axes = plots.figure("")
    plots.grid(axes, -np.ones((2, 8, 8, 1)), columns=2)
    (image,) = axes.images
    middle_row = image.get_array()[12, :, 0].tolist()
    assert middle_row == [1, *[0] * 30, 1] * 2 and image.get_interpolation() == "nearest"
