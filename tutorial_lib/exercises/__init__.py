"""Checks for the lessons' exercises. A slip in an exercise never stops "Run all"."""

import types
from collections.abc import Iterator

from tutorial_lib import standalone
from tutorial_lib.exercises import _lessons, _program
from tutorial_lib.exercises._case import Answer, Case
from tutorial_lib.exercises._mystery import mystery_run, mystery_verdict
from tutorial_lib.exercises._writing import write_program

__all__ = ["adopt", "check", "mystery_run", "mystery_verdict", "write_program"]

_EXERCISES = _lessons.EXERCISES | _program.EXERCISES


def check(name: str, answer: Answer) -> bool:
    """Try `answer` on the exercise called `name`, print the verdict, and say if it passed."""
    if name not in _EXERCISES:
        raise ValueError(f"Unknown exercise {name!r}; use one of {', '.join(_EXERCISES)}.")
    verdict = _first_problem(_EXERCISES[name](answer))
    print(verdict or "Correct.")
    return not verdict


def adopt(answer: Answer) -> Answer:
    """Check one part of the standalone program. Returns it if it is right, else the solution."""
    if check(answer.__name__, answer):
        return answer
    print(f"The lesson goes on with the solution's {answer.__name__}.")
    # The solution, too, calls the reader's earlier parts.
    names = vars(standalone) | _program.own_parts(answer.__globals__)
    return types.FunctionType(getattr(standalone, answer.__name__).__code__, names)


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
        hint = "\n  Hint: strategy.run takes its arguments as a tuple: (batch,)." * (
            "PerReplica" in cause
        )
        return f"Not yet. Your function raised {kind}: {cause.removeprefix(f'{kind}: ')}{hint}"
