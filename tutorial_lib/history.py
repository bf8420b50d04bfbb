"""What a run measured: named columns of equal length."""

import csv
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

__all__ = ["History"]


class History(Mapping[str, np.ndarray]):
    """`history["gap"]` is an array with one value for each entry of `history["step"]`."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {"step": None}
        self._rows: list[dict[str, float]] = []

    def append(self, row: Mapping[str, float]) -> None:
        """Add a row. A column is NaN in the rows that lack it."""
        self._names.update(dict.fromkeys(row))
        self._rows.append({name: float(value) for name, value in row.items()})

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(f"No column {name!r}; the history has {', '.join(self)}.")
        values = [row.get(name, np.nan) for row in self._rows]
        return np.array(values, dtype=int if name == "step" else float)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<History: {len(self._rows)} rows of {', '.join(self)}>"

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a header line, then a line for each row."""
        header = [_as_text(str(name)) for name in self]
        with Path(path).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [header, *zip(*(c.tolist() for c in self.values()), strict=True)]
            )


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
