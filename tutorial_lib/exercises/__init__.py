"""Checks for the lessons' exercises. A slip in an exercise never stops "Run all"."""

import inspect
import types
from collections.abc import Iterator
from typing import Any

from tutorial_lib import standalone
from tutorial_lib.exercises import _lessons, _program
from tutorial_lib.exercises._case import Answer, Case
from tutorial_lib.exercises._mystery import mystery_run, mystery_verdict
from tutorial_lib.exercises._writing import write_program

__all__ = ["adopt", "check", "mystery_run", "mystery_verdict", "write_program"]


def check(name: str, answer: Answer) -> bool:
    """Try `answer` on the exercise called `name`, print the verdict, and say if it passed."""
    return _judge(name, answer, _names_around(answer))


def adopt(answer: Answer, name: str = "", namespace: dict[str, Any] | None = None) -> Answer:
    """Check one part of the standalone program. Returns it if it is right, else the solution.

    `name` says which part it is, and `namespace` holds the reader's constants and other parts.
    By default they are the function's own name and globals.
    """
    name, names = name or answer.__name__, namespace or _names_around(answer)
    if _judge(name, answer, names):
        return answer
    print(f"The lesson goes on with the solution's {name}.")
    # The solution lives among the reader's names, so it calls their newest parts.
    names |= {n: value for n, value in vars(standalone).items() if n not in names and n[0] != "_"}
    return types.FunctionType(getattr(standalone, name).__code__, names)


def _names_around(answer: Answer) -> dict[str, Any]:
    return getattr(inspect.unwrap(answer), "__globals__", {})


def _judge(name: str, answer: Answer, names: dict[str, Any]) -> bool:
    if name in _program.EXERCISES:
        cases = _program.EXERCISES[name](answer, vars(standalone) | names)
    elif name in _lessons.EXERCISES:
        cases = _lessons.EXERCISES[name](answer)
    else:
        known = ", ".join([*_lessons.EXERCISES, *_program.EXERCISES])
        raise ValueError(f"Unknown exercise {name!r}; use one of {known}.")
    print((problem := _first_problem(cases)) or "Correct.")
    return not problem


def _first_problem(cases: Iterator[Case]) -> str:
    try:
        return next(filter(None, (case.problem() for case in cases)), "")
    except Exception as error:
        # AutoGraph wraps an error in frames of source, and keeps its own words for the end.
        lines = str(error).strip().splitlines() or [""]
        cause = lines[-1].strip() if lines[0] == "in user code:" else lines[0]
        if any(words in cause for words in ("symbolic", "SymbolicTensor", "numpy()")):
            return (
                f"Not yet. Your function cannot be traced: {cause[:200]}\n  Hint: inside a "
                "tf.function a tensor has no value: use tf ops, not NumPy, int() or a Keras seed."
            )
        if isinstance(error, NotImplementedError):
            return "Exercise not attempted. Fill in the function above and run the cell again."
        kind = type(error).__name__
        verdict = f"Not yet. Your function raised {kind}: {cause.removeprefix(f'{kind}: ')}"
        if "PerReplica" in cause:
            verdict += "\n  Hint: strategy.run takes its arguments as a tuple: (batch,)."
        return verdict
