"""Putting a log's rows in order of time."""

import itertools
import math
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
    return [column.take(rows) if len(column.cells) == length else column for column in columns]


def _in_order(rows: list[int], counters: list[Column]) -> list[int]:
    times = _times(rows, counters)
    known = list(times.values())
    if known == sorted(known):
        return rows
    if known == sorted(known, reverse=True):
        return rows[::-1]

    falls = sum(later < earlier for earlier, later in itertools.pairwise(known))
    mostly_rises = falls <= len(rows) / 4
    if len(set(known)) == len(rows):  # each row has a time of its own
        by_time = sorted(rows, key=times.__getitem__)
        has_an_epoch = any(map(_names.is_the_epoch, counters))
        if has_an_epoch or _are_evenly_spaced(known) or _keeps_neighbours(by_time):
            return by_time
    if mostly_rises:  # it starts again in each epoch, or each time that the run is resumed
        return rows
    raise ValueError(
        f"The order of the rows is ambiguous, because {counters[0].name} neither rises nor falls. "
        "Put the oldest row first. If it is first already, drop that column."
    )


def _times(rows: list[int], counters: list[Column]) -> dict[int, tuple[float, ...]]:
    """The counters' values, the epoch first, in each row that has them all."""
    epoch_first = sorted(counters, key=_names.is_the_epoch, reverse=True)
    series = [counts(counter.cells) for counter in epoch_first]
    series = [values for values in series if np.isfinite(values).any()]
    times = {row: tuple(float(values[row]) for values in series) for row in rows}
    return {row: time for row, time in times.items() if all(map(math.isfinite, time))}


def _are_evenly_spaced(times: list[tuple[float, ...]]) -> bool:
    """A step that starts again in each epoch need not repeat, but once sorted it is uneven."""
    intervals = np.diff(sorted(time[0] for time in times))
    return len(set(intervals[1:-1])) <= 1  # a run's first and last rows may come out of turn


def _keeps_neighbours(rows: list[int]) -> bool:
    """Whether this order only moves whole parts of the log, and does not interleave them."""
    return bool(np.mean(np.diff(rows) == 1) > 0.75)


def counts(cells: list[Any]) -> np.ndarray:
    """A counter may group its thousands, or be written as 3/100. What is no number gives NaN."""
    texts = [None if cell is None else str(cell).partition("/")[0].strip() for cell in cells]
    if all(text is None or re.fullmatch(r"\d{1,3}([,.'\s]\d{3})*", text) for text in texts):
        texts = [None if text is None else re.sub(r"\D", "", text) for text in texts]
    return np.asarray(pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce"), float)
