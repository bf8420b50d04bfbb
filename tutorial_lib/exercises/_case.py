"""One comparison of the reader's value with the right one."""

import dataclasses
from collections.abc import Callable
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

    def problem(self) -> str:
        if _matches(self.actual, self.expected):
            return ""
        hints = {"your function returns nothing; end it with `return`.": None} | self.hints
        fitting = [hint for hint, value in hints.items() if _matches(self.actual, value)]
        lines = [
            f"Not yet. For {self.what}:",
            f"  expected {text(self.expected)}",
            f"  actual   {text(self.actual)}",
        ]
        return "\n".join(lines + [f"  Hint: {hint}" for hint in fitting[-1:]])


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
