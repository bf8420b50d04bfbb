"""Putting a log's rows in order of time."""

import re
from typing import Any

import numpy as np
import pandas as pd

from tutorial_lib.diagnostics import _names
from tutorial_lib.diagnostics._reading import Column


def oldest_first(columns: list[Column]) -> list[Column]:
    """Without counters, or in a column of another length than theirs, cells keep their order."""
    counters = _names.counters(columns)
    if not counters:
        return columns
    length = len(counters[0].cells)
    whole = [column for column in columns if len(column.cells) == length]
    rows = [row for row in range(length) if any(c.cells[row] is not None for c in whole)]
    rows = _in_order(rows, _names.counters(whole))
    return [
        Column(name, [cells[row] for row in rows] if len(cells) == length else cells)
        for name, cells in columns
    ]


def _in_order(rows: list[int], counters: list[Column]) -> list[int]:
    epochs = [counter for counter in counters if _names.is_the_epoch(counter)]
    steps = [counter for counter in counters if not _names.is_the_epoch(counter)]
    table = pd.DataFrame([counts(counter.cells) for counter in epochs + steps]).T
    table = table.loc[rows].dropna(axis="columns", how="all")
    times = pd.Series(map(tuple, table.dropna().to_numpy()), dtype=object)
    if times.is_monotonic_increasing:
        return rows
    if times.is_monotonic_decreasing:
        return rows[::-1]

    # A step that starts again in each epoch need not repeat, but once sorted it is uneven.
    gaps = np.diff(np.sort(table.iloc[:, 0]))[1:-1]
    counts_the_whole_run = bool(epochs and steps) or len(set(gaps)) < 2
    if counts_the_whole_run and times.nunique() == len(rows):
        return list(table.sort_values(list(table.columns)).index)
    restarts = np.sum(times.to_numpy()[1:] < times.to_numpy()[:-1])
    if restarts <= len(rows) / 4:  # as in each epoch, or each time that a run is resumed
        return rows
    raise ValueError(
        f"The order of the rows is ambiguous, because {counters[0].name} neither rises nor falls. "
        "Give a step that counts the whole run, or drop that column if the oldest row is first."
    )


def counts(cells: list[Any]) -> np.ndarray:
    """A counter may group its thousands, or be written as 3/100. What is no number gives NaN."""
    texts = [None if cell is None else str(cell).partition("/")[0].strip() for cell in cells]
    if all(text is None or re.fullmatch(r"\d{1,3}([,.'\s]\d{3})*", text) for text in texts):
        texts = [None if text is None else re.sub(r"\D", "", text) for text in texts]
    return np.asarray(pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce"), float)
