"""One comparison of the reader's value with the right one, and the verdict on several."""

import dataclasses
import linecache
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

Answer = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Case:
    what: str  # the input
    actual: Any
    expected: Any
    # Each hint, with the value that its mistake gives. A hint is shown only for that value.
    hints: dict[str, Any] = dataclasses.field(default_factory=dict)
    untouched: float | None = None  # what the starter code gives

    def problem(self) -> str:
        if _matches(self.actual, self.expected):
            return ""
        hints = {"your function returns nothing; end it with `return`.": None} | self.hints
        fitting = [hint for hint, value in hints.items() if _matches(self.actual, value)]
        is_untouched = self.untouched is not None and _matches(self.actual, self.untouched)
        verdict = (
            "Exercise not attempted, or the mistake is still there." if is_untouched else "Not yet."
        )
        lines = [
            f"{verdict} For {self.what}:",
            f"  expected {text(self.expected)}",
            f"  actual   {text(self.actual)}",
        ]
        return "\n".join(lines + [f"  Hint: {hint}" for hint in fitting[-1:]])


# A pattern in an error's message, and the hint for it.
_HINTS = {
    r"symbolic|SymbolicTensor|numpy\(\)": (
        "inside a tf.function a tensor has no value: use tf ops, not NumPy, int() or a Keras seed."
    ),
    "PerReplica": (
        "a distributed batch holds a shard for each replica. Give it to strategy.run, in a tuple: "
        "strategy.run(step, (batch,))."
    ),
}


def first_problem(cases: Iterator[Case], files: Mapping[str, str]) -> str:
    """Empty if all is right. `files` gives the name to show for each path of the reader's code."""
    try:
        return next(filter(None, (case.problem() for case in cases)), "")
    except Exception as error:
        is_about_tracing = any(re.search(pattern, str(error)) for pattern in _HINTS)
        if isinstance(error, NotImplementedError) and not is_about_tracing:
            return "Exercise not attempted. Fill in the function above and run the cell again."
        return describe_error(error, files)


def describe_error(error: Exception, files: Mapping[str, str]) -> str:
    # AutoGraph wraps an error in frames of source, and keeps its own words for the end.
    lines = str(error).strip().splitlines() or [""]
    cause = lines[-1].strip() if lines[0] == "in user code:" else lines[0]
    kind = type(error).__name__
    said = [f"Not yet. Your code raised {kind}: {cause.removeprefix(f'{kind}: ')[:300]}"]
    said += place_in("".join(traceback.format_exception(error)), files)
    said += [f"  Hint: {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, cause)]
    return "\n".join(said)


def place_in(trace: str, files: Mapping[str, str]) -> list[str]:
    """The innermost line of the reader's code in a traceback, if it has one."""
    frames = re.findall(r'File "([^"]+)", line (\d+)', trace)
    own = [(path, int(line)) for path, line in frames if path in files]
    for path, line in own[-1:]:
        linecache.checkcache(path)
        return [f"  in {files[path]}, line {line}: {linecache.getline(path, line).strip()}"]
    return []


def text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value)
    shown = np.array2string(np.asarray(value), precision=4, threshold=16, suppress_small=True)
    return shown.replace("\n", "")


def _matches(actual: Any, expected: Any) -> bool:
    if any(value is None or isinstance(value, str) for value in (actual, expected)):
        return type(actual) is type(expected) and actual == expected
    return np.shape(actual) == np.shape(expected) and bool(
        np.allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
    )
