"""A training log as the rules see it: a series of numbers for each measure that it has."""

from typing import Any

import numpy as np

from tutorial_lib.diagnostics import _names, _order, _reading
from tutorial_lib.diagnostics._reading import Column

MIN_ROWS = 10  # fewer show no trend


class MissingError(Exception):
    """The log lacks what a check needs. The message says what."""


class Columns:
    """Oldest row first. Columns may differ in length, and `blank` marks what was not logged."""

    def __init__(self, log: Any) -> None:
        columns = _order.oldest_first(_reading.read(log))
        measures = _names.measures(columns)
        self.raw = {name: _numbers(column) for name, column in measures.items()}
        self.used = {column.name: name for name, column in measures.items()}
        if counters := _names.counters(columns):
            self.raw["step"] = _order.counts(counters[0].cells)
            self.used[counters[0].name] = "step"
        others = [column for column in columns if column.name not in self.used]
        self.unused = [column.name for column in others]
        if others and not measures:
            raise ValueError(
                f"None of the columns {self.unused[:20]} is known; name them from "
                f"{', '.join(_names.MEASURES)}. In a file, the names go in the first line."
            )
        self._closing_rows = _closing_rows(others)
        self.blank = {name: self._blanks(name, column) for name, column in measures.items()}

    def _blanks(self, name: str, column: Column) -> np.ndarray:
        """The empty cells in which nothing was logged. Others may be NaN, as pandas saves it."""
        is_empty = np.array([cell is None for cell in column.cells], bool)
        if is_empty.all():
            return is_empty
        # NaN anywhere reaches the critic at once, so a column whose empty cells it outlives is
        # one that is not logged in every row.
        critic = "critic_loss" if "critic_loss" in self.raw else "gap"
        critics_rows = np.flatnonzero(np.isfinite(self.raw.get(critic, [])))
        if name != critic and is_empty[: critics_rows.max(initial=0)].any():
            return is_empty
        is_closing = np.arange(len(is_empty)) >= len(is_empty) - self._closing_rows
        return is_empty & is_closing

    def __contains__(self, name: str) -> bool:
        return bool(np.isfinite(self.raw.get(name, [])).sum() >= MIN_ROWS)

    def values(self, name: str, at_least: int = MIN_ROWS) -> np.ndarray:
        if name not in self.raw:
            raise MissingError(f"needs the column {name}")
        values = self.raw[name][np.isfinite(self.raw[name])]
        if len(values) < at_least:
            raise MissingError(f"needs {at_least} or more values of {name}")
        return values

    def medians(self, name: str) -> tuple[float, float, float]:
        early, middle, late = (float(np.median(part)) for part in phases(self.values(name)))
        return early, middle, late

    def late(self, name: str) -> float:
        return self.medians(name)[2]


def phases(values: np.ndarray) -> list[np.ndarray]:
    """The first quarter, the middle and the last 40% of a run."""
    return np.split(values, [len(values) // 4, len(values) * 3 // 5])


def _closing_rows(others: list[Column]) -> int:
    """How many rows at the end hold scores that are seldom logged, such as a final FID."""
    seldom = [cells for _, cells in others if sum(c is None for c in cells) > len(cells) / 2]
    count = 0
    for row in zip(*map(reversed, seldom), strict=False):
        if all(cell is None for cell in row):
            break
        count += 1
    return count


def _numbers(column: Column) -> np.ndarray:
    try:
        values = np.array([np.nan if cell is None else cell for cell in column.cells], float)
        return values.reshape(len(values))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {column.name!r} must hold one number for each row, with no thousands "
            f"separator ({error})."
        ) from None
