"""Showing the library's own code in a lesson, so that no algorithm is typed out twice."""

import ast
import difflib
import html
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from IPython.display import display

__all__ = ["diff", "show"]


def show(*functions: Callable[..., Any]) -> None:
    """Display the source of each function."""
    _display("show", functions)


def diff(right: Callable[..., Any], wrong: Callable[..., Any]) -> None:
    """Display how the body of `wrong` differs from that of `right`, leaving comments out."""
    _display("diff", (right, wrong))


def _display(kind: str, functions: tuple[Callable[..., Any], ...]) -> None:
    names = [f"{function.__module__}:{function.__qualname__}" for function in functions]
    # With the names saved beside the text, a test can tell when a notebook has gone stale.
    forms = {"text/markdown": _markdown(kind, functions), "text/plain": ", ".join(names)}
    if kind == "diff":  # JupyterLab's Markdown leaves a diff without colour
        forms["text/html"] = _coloured(forms["text/markdown"].splitlines()[1:-1])
    display(forms, raw=True, metadata={"source": {"kind": kind, "functions": names}})


def _coloured(lines: list[str]) -> str:
    """The right lines in blue and the wrong in orange, translucent so that both themes read."""
    grounds = {"-": "rgba(0,114,178,0.2)", "+": "rgba(213,94,0,0.25)"}
    spans = (
        f'<span style="background:{grounds.get(line[:1], "none")}">{html.escape(line)}</span>'
        for line in lines
    )
    return "<pre>" + "\n".join(spans) + "</pre>"


def _markdown(kind: str, functions: tuple[Callable[..., Any], ...]) -> str:
    if kind == "show":
        language, code = "python", "\n\n".join(map(_source, functions))
    else:
        right, wrong = functions
        lines = [line for line in difflib.ndiff(_body(right), _body(wrong)) if line[0] != "?"]
        header = [f"--- {right.__name__} (right)", f"+++ {wrong.__name__} (wrong)"]
        language, code = "diff", "\n".join(header + lines) + "\n"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}{fence}"


def _source(function: Callable[..., Any]) -> str:
    return textwrap.dedent(inspect.getsource(function))


def _body(function: Callable[..., Any]) -> list[str]:
    definition: Any = ast.parse(_source(function)).body[0]
    statements = definition.body[1:] if ast.get_docstring(definition) else definition.body
    return "\n".join(map(ast.unparse, statements)).splitlines()
