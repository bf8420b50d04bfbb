"""`diagnose` reads a log the same in every container and every way of saving it."""

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.diagnostics import diagnose

STEPS = np.arange(100)
FALLING = (0.01 + 5 * np.exp(-STEPS / 15)).tolist()
BROKEN = [*FALLING[:50], *[float("nan")] * 50]
GROWING = np.exp(STEPS / 12).round(3).tolist()


def found(log):
    return [finding.name for finding in diagnose(log)]


def keras_history(columns):
    history = keras.callbacks.History()
    history.history = columns
    return history


@pytest.mark.parametrize(
    "container",
    [
        dict,
        keras_history,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns)[::-1].set_index("epoch"),
        lambda columns: pd.DataFrame(columns).to_dict(),
        lambda columns: pd.DataFrame(columns)[::-1].to_dict("records"),
    ],
)
@pytest.mark.parametrize(("losses", "expected"), [(FALLING, []), (BROKEN, ["non_finite"])])
def test_every_container_gives_the_same_findings(container, losses, expected):
    assert found(container({"epoch": STEPS, "d_loss": losses})) == expected


@given(st.permutations(STEPS.tolist()))
def test_the_order_of_the_rows_does_not_matter(order):
    for gaps, expected in ((FALLING, []), (GROWING, ["diverging"])):
        assert found({"step": order, "gap": np.take(gaps, order)}) == expected


def test_a_counter_that_starts_again_leaves_the_rows_alone():
    assert found({"epoch": STEPS // 10, "step": STEPS % 10, "gap": GROWING}) == ["diverging"]


ROWS = [{"step": step, "d_loss": loss} for step, loss in enumerate(FALLING)]


@pytest.mark.parametrize("container", [lambda log: log, pd.DataFrame])
@pytest.mark.parametrize(
    "log",
    [
        [*ROWS, {"step": 100, "fid": 3}],
        [*ROWS, {"step": 100, "val_fid": 3}, {"step": 101, "test_fid": 3}],
        [*ROWS[:-1], ROWS[-1] | {"fid": 4}, {"step": 100, "fid": 3}],
        {"d_loss": FALLING, "gp": [None] * 100},
        {"d_loss": FALLING, "g_loss": [1.0] * 20 + [""] * 80},
        {"d_loss": FALLING, "g_loss": [1.0] * 20 + [None] * 80},
    ],
)
def test_a_blank_is_not_a_nan(container, log):
    assert found(container(log)) == []


@pytest.mark.parametrize(
    ("given_name", "meaning"),
    [
        *((name, "critic_loss") for name in ("Dis_loss", "errD", "Loss/D", "train disc cost")),
        *((name, "generator_loss") for name in ("Gen_loss", "lossG", "train/g_loss")),
        *((name, "penalty") for name in ("GP", "gp_loss", "grad_pen")),
        *((name, "gap") for name in ("Wasserstein_D", "w_dist", "EM distance")),
    ],
)
def test_usual_spellings_are_known_and_every_column_is_accounted_for(given_name, meaning):
    diagnosis = diagnose({given_name: FALLING, "val_d_loss": FALLING, "wd": FALLING})
    assert (diagnosis.used, diagnosis.unused) == ({given_name: meaning}, ["val_d_loss", "wd"])
    assert f"{given_name} (as {meaning})" in str(diagnosis)
    assert "not used: val_d_loss, wd" in str(diagnosis)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"sep": "\t", "quoting": 1},
        {"columns": ["D_Loss"]},
    ],
)
def test_a_csv_file_as_a_spreadsheet_saves_it(tmp_path, options):
    for losses, expected in ((FALLING, []), (GROWING, ["diverging"]), (BROKEN, ["non_finite"])):
        table = pd.DataFrame({"Epoch": STEPS, "D_Loss": -np.array(losses), "note": "a, b"})
        table.to_csv(tmp_path / "log.csv", index=False, na_rep="nan", **options)
        assert found(tmp_path / "log.csv") == expected


def test_csv_loggers_file(tmp_path):
    logger = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    logger.on_train_begin()
    for epoch, loss in enumerate(GROWING):
        logger.on_epoch_end(epoch, {"d_loss": -loss} | ({"g_loss": 1} if epoch < 20 else {}))
    logger.on_train_end()
    assert found(str(tmp_path / "log.csv")) == ["diverging"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "first line"),
        ("d_loss\n1".encode("utf-16"), "UTF-8"),
        (b"gap,gp\n1,5,2", "Line 2"),
        (b"gap,gp\n1,5\n1,5,,2", "Line 3"),
        (b'gap,note\n1,\n2,"lr halved\n3,\n', "quote opens in line 3"),
        (b"Run 7\n\nstep,d_loss\n1,2\n", "line 3, below a title.*2 line"),
        (b"\nRun 7,,\nstep,d_loss,gp\n1,2,3\n", "line 3, below a title"),
        (b"# lr=1e-4, batch=64\nstep;d_loss\n1;2\n", "line 2, below a title"),
        (b"Run 7\nwhen,what\n1,2\n", "Line 2 has more cells.*title"),
        (b"sep=;\r\nstep;d_loss\r\n1;2\r\n", "Line 1 .* sep= line"),
        (b"step,d_loss\ncount,nats\n1,2\n", "line 2.*'nats'.*row of units"),
        (b"step,d_loss\n3,2\n\n2,#DIV/0!\n1,2\n", "line 4.*'#DIV/0!'.*spreadsheet's error"),
        (b"step,critic\n1,resnet\n2,resnet\n", "line 2.*'resnet'.*columns="),
        (b'{"d_loss": 1}\n{"d_loss": 2}\n', r"read_json\(path, lines=True\)"),
        (b'{"d_loss": [1, 2]}', r"read_json\(path\)"),
        (b"Wall time,Step,Value\n1,2,3\n", "'Value'.*columns="),
        (b"d_loss,c_loss\n1,2\n", "both mean.*columns="),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        diagnose(tmp_path / "log.csv")


def saved(folder, text):
    (folder / "log.csv").write_text(text)
    return folder / "log.csv"


@given(st.integers(101, 999))
def test_a_batch_counter_never_reorders_a_log_that_is_in_order(per_epoch):
    epochs, batches = divmod(np.arange(100) * 97, per_epoch)
    assert found({"epoch": epochs, "batch": batches, "gap": GROWING}) == ["diverging"]
    alone = np.arange(100) * 97 % (4 * per_epoch)  # it starts again in at most one row in four
    assert found({"batch": alone, "gap": GROWING}) == ["diverging"]


def test_parts_that_were_joined_in_the_wrong_order_are_put_right():
    table = pd.DataFrame({"step": STEPS, "gap": GROWING}).drop(50)
    assert found(pd.concat([table[60:], table[:60]])) == ["diverging"]


def test_a_last_line_that_is_still_being_written_is_no_nan(tmp_path):
    rows = "".join(f"{step},{loss},1\n" for step, loss in enumerate(FALLING))
    assert found(saved(tmp_path, f"step,d_loss,g_loss\n{rows}100,0.0")) == []


def test_rows_in_no_order_that_can_be_told_are_refused():
    uneven = np.random.default_rng(0).permutation(STEPS**2)
    with pytest.raises(ValueError, match="order of the rows is ambiguous.*batch.*drop that column"):
        diagnose({"batch": uneven, "gap": GROWING})


@pytest.mark.parametrize("mark", [",", ".", " ", "\u00a0", "'"])
@pytest.mark.parametrize("order", [STEPS, STEPS[::-1], np.random.default_rng(0).permutation(100)])
def test_grouped_thousands_and_an_empty_row_keep_the_order(tmp_path, mark, order):
    rows = [f"{50 * i:,}".replace(",", mark) + f";{GROWING[i]}".replace(".", ",") for i in order]
    (tmp_path / "log.csv").write_text("\n".join(["step;gap", *rows, ";"]), encoding="utf-8")
    assert str(diagnose(tmp_path / "log.csv")).startswith("diverging")


@pytest.mark.parametrize("order", [STEPS, STEPS[::-1]])
def test_a_counter_may_be_written_as_keras_prints_it(order):
    log = {"epoch": [f"{i}/100" for i in order], "gap": np.take(GROWING, order)}
    assert found(log) == ["diverging"]


def test_a_separator_at_the_end_of_each_row_does_no_harm(tmp_path):
    rows = "".join(f"{step},{gap},\n" for step, gap in enumerate(GROWING))
    assert found(saved(tmp_path, f"step,gap\n{rows}")) == ["diverging"]


def test_grouped_thousands_in_a_loss_are_refused(tmp_path):
    with pytest.raises(ValueError, match="thousands"):
        diagnose(saved(tmp_path, "step;gap\n1;0,5\n2;1.050"))


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("first_nan", [25, 99])
def test_nan_that_pandas_saved_as_blanks_is_found(tmp_path, index, first_nan):
    losses = np.where(first_nan > STEPS, FALLING, np.nan)
    table = pd.DataFrame({"d_loss": losses, "g_loss": losses}).rename_axis("step")
    (finding,) = diagnose(saved(tmp_path, table.to_csv(index=index)))
    assert finding.name == "non_finite"
    assert (f"step {first_nan}." if index else f"row {first_nan + 1}.") in finding.evidence


def test_a_logged_nan_counts_even_where_a_blank_would_not(tmp_path):
    rows = "".join(f"{loss},{1 if step < 20 else 'nan'}\n" for step, loss in enumerate(FALLING))
    assert found(saved(tmp_path, f"d_loss,g_loss\n{rows}")) == ["non_finite"]
    assert found(saved(tmp_path, f"d_loss,g_loss\n{rows.replace('nan', '')}")) == []


EXPLODING = [-gap for gap in GROWING]


@pytest.mark.parametrize("name", ["critic", "Discriminator"])
def test_a_column_named_after_a_network_is_its_loss(name):
    diagnosis = diagnose({name: EXPLODING, "generator": GROWING})
    assert diagnosis.used == {name: "critic_loss", "generator": "generator_loss"}
    assert diagnose({name: GROWING, "d_loss": FALLING}).unused == [name]


@given(st.text(min_size=1).filter(lambda name: name not in ("when", "d_loss")))
def test_any_name_can_be_read_and_outranks_a_known_one(name):
    log = {"when": STEPS[::-1], name: EXPLODING[::-1], "d_loss": FALLING}
    diagnosis = diagnose(log, columns={"critic_loss": name, "step": "when"})
    assert [finding.name for finding in diagnosis] == ["diverging"]
    assert diagnosis.unused == ["d_loss"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Value": "critic_loss"}, "from our names to yours"),
        ({"critic_loss": "value"}, r"no columns of that name among \['Value'\]"),
        ({"critic_loss": "Value", "gap": "Value"}, "two meanings"),
        (["Value"], "must be a dict"),
    ],
)
def test_a_slip_in_columns_is_named(columns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose({"Value": FALLING}, columns=columns)


def test_our_own_measures_are_not_read_from_someone_elses_log():
    log = {"d_loss": FALLING, "diversity": np.full(100, 0.21)}
    assert (found(log), diagnose(log).unused) == ([], ["diversity"])
    assert diagnose(log, columns={"diversity": "diversity"})[0].name == "mode_collapse"


@pytest.mark.parametrize("load", [lambda path: path, pd.read_csv])
def test_names_that_an_appending_logger_repeats_are_passed_over(tmp_path, load):
    table = pd.DataFrame({"step": STEPS, "d_loss": EXPLODING})
    text = "".join(part.to_csv(index=False) for part in (table[:40], table[40:], table[:0]))
    assert found(load(saved(tmp_path, text))) == ["diverging"]


def test_json_lines_are_read_by_the_call_that_the_refusal_gives(tmp_path):
    path = saved(
        tmp_path, pd.DataFrame({"d_loss": EXPLODING}).to_json(orient="records", lines=True)
    )
    assert found(pd.read_json(path, lines=True)) == ["diverging"]


def test_the_result_says_which_losses_its_rules_are_for():
    assert "for Wasserstein losses" in str(diagnose({"d_loss": FALLING}))


def test_a_column_that_begins_late_does_not_hide_a_nan():
    late = np.where(STEPS >= 60, 0.99, np.nan)
    table = pd.DataFrame({"d_loss": np.where(STEPS < 70, FALLING, np.nan), "ema_decay": late})
    assert found(table) == ["non_finite"]


def test_stacked_quantities_are_refused_with_the_call_that_parts_them():
    wide = pd.DataFrame({"step": STEPS, "d_loss": EXPLODING, "g_loss": GROWING})
    table = wide.melt("step", var_name="tag")
    with pytest.raises(ValueError, match="one series for each 'tag'") as refusal:
        diagnose(table, columns={"critic_loss": "value"})
    assert found(eval(str(refusal.value).rpartition("pass ")[2].rstrip("."))) == ["diverging"]


def test_a_series_and_a_numbered_column_are_read():
    assert found(pd.Series(EXPLODING, name="d_loss")) == ["diverging"]
    assert diagnose(pd.DataFrame(EXPLODING), columns={"critic_loss": 0})[0].name == "diverging"
