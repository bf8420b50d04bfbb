"""Lesson 04's program: a folder of plain files, four of which the reader writes."""

import importlib.util
import itertools
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tutorial_lib import standalone
from tutorial_lib.exercises import _given, _parts
from tutorial_lib.exercises._case import Case, first_problem

# The checksum of each file as the lesson's cell has it before the reader starts.
STARTERS = {
    "loss.py": 0xB7D96D2B,
    "step.py": 0x51028998,
    "loop.py": 0x8FADE55E,
    "logs.py": 0x5C50E3DD,
}
_ODD_WEIGHT = 2.75  # so that a λ which does not come from given.py shows


def checksum(code: str) -> int:
    """Spaces and line ends do not count, since editors change them."""
    return zlib.crc32("".join(code.split()).encode())


class Program:
    """The files are the program. Every check and every run reads them afresh."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """Make the folder, and put in it whichever of the given files it lacks."""
        self.folder = Path(folder).absolute()
        (self.folder / ".cells").mkdir(parents=True, exist_ok=True)
        for name, code in _given.files().items():
            if not (self.folder / name).exists():
                (self.folder / name).write_text(code, encoding="utf-8")

    def write(self, line: str, cell: str) -> None:
        """A cell magic, like %%writefile, that never loses what the reader wrote."""
        name = line.strip()
        if Path(name).name != name or not name.endswith(".py"):
            print("Nothing was written. The first line needs a file's name, as in %%part loss.py")
            return
        path, record = self.folder / name, self.folder / ".cells" / name
        on_disk, last_cell = _read(path), _read(record)
        news = f"Wrote {name}."
        if name not in STARTERS:
            news += f" It is a helper, and none of the parts {', '.join(STARTERS)}."
        if on_disk is not None and on_disk != cell:
            is_starter = STARTERS.get(name) == checksum(cell)
            # The file is newer if it was edited after this very cell had written it.
            if (is_starter and not self._is_untouched(name)) or cell == last_cell:
                print(
                    f"Kept your {name}, which differs from this cell. To use the cell instead, "
                    "add a comment at its end."
                )
                return
            if not self._is_untouched(name):
                news += f" The version before is now earlier/{self._set_aside(path)}."
        for target in (path, record):
            target.write_text(cell, encoding="utf-8")
        print(news)

    def check(self, name: str) -> bool:
        """Load one of the reader's files, print the verdict, and say if it passed."""
        if name not in _parts.CHECKS:
            raise ValueError(f"There is no check for {name!r}; use {', '.join(_parts.CHECKS)}.")
        if name == "step.py" and self._problem("loss.py") and not self._is_untouched(name):
            problem = "Not yet. step.py uses your loss.py, so get that one right first."
        else:
            problem = self._problem(name)
        if problem and self._is_untouched(name):
            news = f"Exercise not attempted: {name} is still the code for one device.\n"
            problem = news + problem.removeprefix("Not yet. ")
        print(problem or "Correct.")
        return not problem

    def unfinished(self) -> list[str]:
        """The reader's files that do not pass their checks."""
        return [name for name in _parts.CHECKS if self._problem(name)]

    def load(self, name: str = "training.py", **settings: Any) -> ModuleType:
        """Import a file and all that it imports afresh, with these constants of given.py."""
        own = {path.stem for path in self.folder.glob("*.py")} & {*sys.modules}
        for module in own - sys.stdlib_module_names:
            del sys.modules[module]
        sys.path[:] = [str(self.folder), *(p for p in sys.path if p != str(self.folder))]
        for path in self.folder.glob("*.py"):  # an edit within the second could go unseen
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
        importlib.invalidate_caches()
        vars(importlib.import_module("given")).update(settings)
        return importlib.import_module(name.removesuffix(".py"))

    @staticmethod
    def load_solution(**settings: Any) -> ModuleType:
        """A fresh copy of `standalone`, which has the same functions as training.py."""
        spec: Any = standalone.__spec__
        solution = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(solution)
        vars(solution).update(settings)
        return solution

    def _set_aside(self, path: Path) -> str:
        (earlier := self.folder / "earlier").mkdir(exist_ok=True)
        names = (earlier / f"{path.stem}_{number}.py" for number in itertools.count(1))
        return path.rename(next(name for name in names if not name.exists())).name

    def _is_untouched(self, name: str) -> bool:
        return STARTERS.get(name) == checksum(_read(self.folder / name) or "")

    def _problem(self, name: str) -> str:
        if not (self.folder / name).exists():
            return f"Not yet. There is no {name}; run the cell that begins with %%part {name}."
        files = {str(path): path.name for path in self.folder.glob("*.py")}

        def cases() -> Iterator[Case]:
            module = self.load(name, GP_WEIGHT=_ODD_WEIGHT)
            yield from _parts.CHECKS[name](module, sys.modules["given"], files)

        return first_problem(cases(), files)


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else None
