"""A log in any usual container, as named columns. A cell in which nothing was logged is None."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tutorial_lib.diagnostics import _csv

_BLANKS = ("", "na", "n/a", "#n/a", "none", "null")  # Keras's CSVLogger writes NA


@dataclasses.dataclass(frozen=True)
class Column:
    name: str  # as the log has it
    cells: list[Any]
    places: list[int]  # each cell's line in a file, or else its row, counted from 1
    in_a_file: bool
    meaning: str = ""  # if the reader has given it with columns=

    def take(self, rows: list[int]) -> "Column":
        cells, places = [self.cells[row] for row in rows], [self.places[row] for row in rows]
        return dataclasses.replace(self, cells=cells, places=places)


def read(log: Any, is_known: Callable[[str], bool]) -> list[Column]:
    """`is_known` tells a file's line of names from a title."""
    if isinstance(log, str | os.PathLike):
        table = _csv.read(Path(log).expanduser(), is_known)
        lines = list(table.index)
        return [Column(str(name), _cells(cells), lines, True) for name, cells in table.items()]
    if isinstance(log, pd.DataFrame | pd.Series):
        log = _from_frame(pd.DataFrame(log))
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
    named = [(str(name), _cells(column)) for name, column in log.items()]
    return [Column(name, cells, list(range(1, len(cells) + 1)), False) for name, cells in named]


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
    frame = _csv.without_repeated_names(frame)
    if frame.index.name:  # such as the step
        frame = frame.reset_index(allow_duplicates=True)
    return frame.astype(object).where(frame.notna(), None)  # pandas has only NaN for a blank
