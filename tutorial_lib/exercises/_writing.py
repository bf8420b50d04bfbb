"""The standalone program, with the reader's parts in it, as a file."""

import ast
import dis
import inspect
import os
import textwrap
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tutorial_lib import standalone
from tutorial_lib.exercises._program import own_parts


def write_program(path: str | os.PathLike[str], namespace: Mapping[str, Any]) -> Path:
    """Write `standalone.py` with the parts in `namespace`, and whatever else they use from it.

    A file that holds something else is left alone, and the program gets a numbered name.
    """
    source, parts = inspect.getsource(standalone), own_parts(namespace)
    lines, known = source.splitlines(), set(vars(standalone))
    for node in reversed(ast.parse(source).body):
        name = (
            ast.unparse(node.targets[0])
            if isinstance(node, ast.Assign)
            else getattr(node, "name", "")
        )
        if name in parts and parts[name] != getattr(standalone, name):
            lines[node.lineno - 1 : node.end_lineno] = [_definition(name, namespace, known)]
    text, wanted = "\n".join(lines) + "\n", Path(path)
    target, number = wanted, 1
    while target.exists() and target.read_bytes() != text.encode():
        target = wanted.with_stem(f"{wanted.stem}_{(number := number + 1)}")
    target.write_bytes(text.encode())
    return target


def _definition(name: str, namespace: Mapping[str, Any], known: set[str]) -> str:
    value = namespace[name]
    if isinstance(value, types.ModuleType):
        return f"import {value.__name__} as {name}"
    if isinstance(value, int | float | str | tuple):
        return f"{name} = {value!r}"
    module = getattr(value, "__module__", "")
    if module not in ("", namespace.get("__name__"), standalone.__name__) and callable(value):
        return f"from {module} import {value.__name__} as {name}"
    try:
        code = textwrap.dedent(inspect.getsource(value)).rstrip()
    except (OSError, TypeError):
        raise ValueError(f"Cannot write {name} to a file; make it inside your function.") from None
    used = _globals_of(inspect.unwrap(value).__code__) & set(namespace) - known - {name}
    helpers = [_definition(other, namespace, known | used | {name}) for other in sorted(used)]
    return "\n\n\n".join([*helpers, code])


def _globals_of(code: types.CodeType) -> set[str]:
    inner = (_globals_of(c) for c in code.co_consts if isinstance(c, types.CodeType))
    own = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    return own.union(*inner)
