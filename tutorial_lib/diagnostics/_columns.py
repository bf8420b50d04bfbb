"""A training log as the rules see it: a series of numbers for each measure that it has."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tutorial_lib.diagnostics import _names, _order, _reading
from tutorial_lib.diagnostics._reading import Column

MIN_ROWS = 10  # fewer show no trend
_MOST_CLOSING_ROWS = 5


class MissingError(Exception):
    """The log lacks what a check needs. The message says what."""


class Columns:
    """Oldest row first. Columns may differ in length, and `blank` marks what was not logged."""

    def __init__(self, log: Any, named: Mapping[str, str]) -> None:
        columns = _reading.read(
            log, lambda name: name in named.values() or _names.is_a_measure(name)
        )
        columns = _order.oldest_first(_names.as_named(columns, named))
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
                f"None of the columns {self.unused[:20]} is known. Say what they hold, "
                f"{_names.HOW_TO_NAME}. Our names are {', '.join(_names.MEASURES)}. In a file, "
                "the names go in the first line."
            )
        _require_one_series(measures.values(), counters, others)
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
    seldom = [c.cells for c in others if sum(cell is None for cell in c.cells) > len(c.cells) / 2]
    count = 0
    for row in zip(*map(reversed, seldom), strict=False):
        if all(cell is None for cell in row):
            break
        count += 1
    return count if count <= _MOST_CLOSING_ROWS else 0  # else it is a column that began late


def _require_one_series(
    measures: Iterable[Column], counters: list[Column], others: list[Column]
) -> None:
    """Refuse a log that stacks several runs or quantities, with a column of text to tell which."""
    for column in measures:
        if not counters or any(len(c.cells) != len(column.cells) for c in counters):
            continue
        rows = [row for row, cell in enumerate(column.cells) if cell is not None]
        times = [tuple(str(counter.cells[row]) for counter in counters) for row in rows]
        if len(set(times)) > 0.75 * len(times):
            continue
        for other in (c for c in others if len(c.cells) == len(column.cells)):
            labels = [other.cells[row] for row in rows]
            is_text = all(isinstance(label, str) and not _is_number(label) for label in labels)
            if not is_text or not 1 < len(set(labels)) <= len(rows) / MIN_ROWS:
                continue
            if len(set(zip(times, labels, strict=True))) == len(rows):
                raise ValueError(
                    f"Column {column.name!r} holds one series for each {other.name!r}, such as "
                    f"{labels[0]!r}. Pass the rows of one run; or, if those name the quantities, "
                    f"pass table.pivot(index={counters[0].name!r}, columns={other.name!r}, "
                    f"values={column.name!r})."
                )


def _numbers(column: Column) -> np.ndarray:
    try:
        values = np.array([np.nan if cell is None else cell for cell in column.cells], float)
        return values.reshape(len(values))
    except (TypeError, ValueError):
        raise ValueError(_why_not_numbers(column)) from None


def _why_not_numbers(column: Column) -> str:
    cells = dict(zip(column.places, column.cells, strict=True))
    bad = [place for place, cell in cells.items() if cell is not None and not _is_number(cell)]
    place = min(bad, default=min(cells))
    text = str(cells[place]).strip()[:60]
    if text.startswith("#"):
        cause = "That is a spreadsheet's error. Mend the formula, or empty the cell."
    elif re.fullmatch(r"[-+]?\d[\d,.'\s]*", text):
        cause = "Write it with a decimal point, and with no thousands separator."
    elif bad == [min(cells)] and not re.search(r"\d", text):
        cause = "If that is a row of units, or a second row of names, delete it."
    else:
        cause = f"Each row needs one number. To read another column, name it, {_names.HOW_TO_NAME}."
    where = "line" if column.in_a_file else "row"
    return f"In {where} {place}, column {column.name!r} holds {text!r}, which is no number. {cause}"


def _is_number(cell: Any) -> bool:
    try:
        return np.asarray(cell, float).size == 1
    except (TypeError, ValueError):
        return False
