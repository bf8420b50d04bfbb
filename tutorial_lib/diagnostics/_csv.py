"""A log in a CSV file, as a table of text whose index is the line number."""

import io
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

MAX_BYTES = 100 * 2**20
_SEPARATORS = ",;\t|"
_LONGEST_TITLE = 100  # lines


def read(path: Path, is_known: Callable[[str], bool]) -> pd.DataFrame:
    """The cells stay text, so that a blank can be told from a logged NaN."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ValueError(f"Cannot read {path}: give the path of a CSV file of at most 100 MB.")
    whole = path.read_text(encoding="utf-8-sig", errors="replace").replace("\ufeff", "")
    text = whole.lstrip("\n")
    first = 1 + len(whole) - len(text)  # the first line that is not empty
    try:
        _require_names_first(text, first, is_known)
        return _rows(text, first)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}. {error}") from None


def without_repeated_names(table: pd.DataFrame) -> pd.DataFrame:
    """A logger that appends to its file may write the names again each time that it starts."""
    return table[~table.eq(list(table.columns)).fillna(False).all(axis="columns")]


def _require_names_first(text: str, first: int, is_known: Callable[[str], bool]) -> None:
    lines = text.split("\n", _LONGEST_TITLE + 1)[:-1] or [text]
    if not text.strip():
        raise ValueError("It is empty. A log has the columns' names in its first line.")
    if "\0" in lines[0]:
        raise ValueError("It is not UTF-8 text. Save it as CSV in UTF-8.")
    if text.startswith("{") and "\n{" in text:
        raise ValueError("It holds JSON Lines. Pass pandas.read_json(path, lines=True) instead.")
    if re.match(r'{\s*"|\[\s*{', text):
        raise ValueError("It holds JSON. Pass pandas.read_json(path) instead.")
    if re.match(r'"?sep=.', lines[0], re.IGNORECASE):
        raise ValueError(f"Line {first} is a spreadsheet's sep= line. Delete that line.")
    for above, line in enumerate(lines):
        if any(is_known(cell.strip(' "')) for cell in re.split(f"[{_SEPARATORS}]", line)):
            if above:
                raise ValueError(
                    f"The names are in line {first + above}, below a title or a comment. Delete "
                    f"the {first + above - 1} line(s) above them."
                )
            return


def _rows(text: str, first: int) -> pd.DataFrame:
    header = text.partition("\n")[0]
    separator = max(_SEPARATORS, key=header.count)
    width = header.count(separator) + 1
    whole_lines, _, unended_line = text.rpartition("\n")
    if unended_line.count(separator) < width - 1:  # a logger is still writing it
        text = whole_lines

    table = _parse("\n" * (first - 1) + text, separator, width)
    table.index += 1
    # An empty line is no row, but a line of empty cells may be one of NaNs.
    lines = text.split("\n")
    empty = [first + row for row, line in enumerate(lines) if not line.strip()]
    is_empty = table.index.isin(empty) & table.eq("").all(axis="columns")
    table = table[~is_empty].loc[first:]
    too_long = table.index[table.pop(width) != ""]
    if len(too_long):
        raise ValueError(_too_many_cells(too_long[0]))
    rows = without_repeated_names(table.iloc[1:].set_axis(table.iloc[0], axis="columns"))
    return rows.apply(_with_decimal_points) if separator == ";" else rows


def _parse(text: str, separator: str, width: int) -> pd.DataFrame:
    """Some loggers end each row with a separator, so read one more column, which must be empty."""
    try:
        return pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(width + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        if quote := re.search(r"inside string starting at row (\d+)", str(error)):
            line = int(quote[1]) + 1
            raise ValueError(f"A quote opens in line {line}, and never closes. Close it.") from None
        if cells := re.search(r"fields in line (\d+)", str(error)):
            raise ValueError(_too_many_cells(int(cells[1]))) from None
        raise


def _too_many_cells(line: int) -> str:
    return (
        f"Line {line} has more cells than the first line has names. Mend it; or, if the first line "
        "is a title, delete that."
    )


def _with_decimal_points(cells: pd.Series) -> pd.Series:
    """Where spreadsheets separate by semicolons, the comma is the decimal mark."""
    if cells.str.contains(".", regex=False).any():  # one of the two marks groups thousands
        return cells
    return cells.str.replace(",", ".")
