"""A log in any usual container, as named columns. A cell in which nothing was logged is None."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

MAX_BYTES = 100 * 2**20
_BLANKS = ("", "na", "n/a", "#n/a", "none", "null")  # Keras's CSVLogger writes NA


class Column(NamedTuple):
    name: str  # as the log has it
    cells: list[Any]


def read(log: Any) -> list[Column]:
    if isinstance(log, str | os.PathLike):
        log = _from_csv(Path(log).expanduser())
    elif isinstance(log, pd.DataFrame):
        log = _from_frame(log)
    elif isinstance(log, list | tuple) and all(isinstance(row, Mapping) for row in log):
        names = dict.fromkeys(name for row in log for name in row)
        log = {name: [row.get(name) for row in log] for name in names}
    elif hasattr(log, "history"):  # a Keras History
        log = log.history
    if not hasattr(log, "items"):
        raise TypeError(
            "diagnose needs trainer.history, a Keras History, a dict of lists, a list of "
            f"dicts, a DataFrame or the path of a CSV file; got {type(log).__name__}."
        )
    return [Column(str(name), _cells(column)) for name, column in log.items()]


def _cells(column: Any) -> list[Any]:
    if isinstance(column, Mapping):  # as from DataFrame.to_dict(): its keys are the rows' labels
        is_numbered = all(str(label).isdigit() for label in column)
        labels = sorted(column, key=int) if is_numbered else column
        column = [column[label] for label in labels]
    elif not pd.api.types.is_list_like(column):
        column = [column]
    return [None if _is_blank(cell) else cell for cell in column]


def _is_blank(cell: Any) -> bool:
    return cell is pd.NA or (isinstance(cell, str) and cell.strip().lower() in _BLANKS)


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.index.name:  # such as the step
        frame = frame.reset_index(allow_duplicates=True)
    return frame.astype(object).where(frame.notna(), None)  # pandas has only NaN for a blank


def _from_csv(path: Path) -> pd.DataFrame:
    """The cells as text, so that a blank can be told from a logged NaN."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ValueError(f"Cannot read {path}: give the path of a CSV file of at most 100 MB.")
    text = path.read_text(encoding="utf-8-sig", errors="replace").lstrip("\n")
    header = text.partition("\n")[0]
    if not header or "\0" in header:
        raise ValueError(f"Cannot read {path}: save it as UTF-8, with names in its first line.")
    separator = max(",;\t|", key=header.count)
    whole_lines, _, unended_line = text.rpartition("\n")
    if unended_line.count(separator) < header.count(separator):  # a logger is still writing it
        text = whole_lines

    try:
        table = _table(text, separator, width=header.count(separator) + 1)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}. Mend that line.") from None
    names, rows = table.iloc[0], table.iloc[1:]
    if separator == ";":
        rows = rows.apply(_with_decimal_points)
    return rows.set_axis(names, axis="columns")


def _table(text: str, separator: str, width: int) -> pd.DataFrame:
    """Some loggers end each row with a separator, so read one more column, which must be empty."""
    table = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        names=range(width + 1),
        index_col=False,
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
    )
    too_long = table.index[table.pop(width) != ""]
    if len(too_long):
        raise ValueError(f"Line {too_long[0] + 1} has more cells than there are names")
    return table


def _with_decimal_points(cells: pd.Series) -> pd.Series:
    """Where spreadsheets separate by semicolons, the comma is the decimal mark."""
    if cells.str.contains(".", regex=False).any():  # one of the two marks groups thousands
        return cells
    return cells.str.replace(",", ".")
