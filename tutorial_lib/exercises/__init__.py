"""Checks for the lessons' exercises. A slip in an exercise never stops "Run all"."""

import inspect

from tutorial_lib.exercises import _lessons, _replicas
from tutorial_lib.exercises._case import Answer, describe_error, first_problem
from tutorial_lib.exercises._mystery import mystery_run, mystery_verdict
from tutorial_lib.exercises._program import Program

__all__ = ["Program", "check", "explain", "mystery_run", "mystery_verdict"]

_EXERCISES = _lessons.EXERCISES | _replicas.EXERCISES


def check(name: str, answer: Answer | None) -> bool:
    """Try `answer` on the exercise called `name`, print the verdict, and say if it passed.

    An exercise's cell first sets the name to None, so a misspelt `def` leaves it at that.
    """
    if name not in _EXERCISES:
        raise ValueError(f"Unknown exercise {name!r}; use one of {', '.join(_EXERCISES)}.")
    if answer is None:
        print("Not yet. This cell defines no function with the name that its last line checks.")
        return False
    problem = first_problem(_EXERCISES[name](answer), _cell_of(answer))
    print(problem or "Correct.")
    return not problem


def explain(error: Exception, answer: Answer) -> str:
    """The verdict on an answer that raised, with the line. For a check that stands in a lesson."""
    return describe_error(error, _cell_of(answer))


def _cell_of(answer: Answer) -> dict[str, str]:
    code = getattr(inspect.unwrap(answer), "__code__", None)
    return {code.co_filename: "the cell"} if code else {}
