"""What is wrong with a run, judged from its measurements. It never sees the settings."""

import dataclasses
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from tutorial_lib.diagnostics._columns import Columns, MissingError
from tutorial_lib.diagnostics._names import HOW_TO_NAME
from tutorial_lib.diagnostics._rules import RULES

__all__ = ["NAMES", "Diagnosis", "Finding", "diagnose"]

NAMES = (*RULES, "not_judged")


@dataclasses.dataclass(frozen=True)
class Finding:
    name: str  # one of NAMES
    evidence: str
    causes: str
    next_experiment: str

    def __str__(self) -> str:
        parts = [
            f"evidence: {self.evidence}",
            f"likely causes: {self.causes}",
            f"try next: {self.next_experiment}",
        ]
        lines = [textwrap.fill(p, 96, initial_indent="  ", subsequent_indent="    ") for p in parts]
        return "\n".join([self.name, *lines])


class Diagnosis(list[Finding]):
    """A list of findings, causes before their usual effects. Empty only for a healthy run."""

    def __init__(self) -> None:
        super().__init__()
        self.unchecked: dict[str, str] = {}  # finding: what the log lacks for it
        self.used: dict[str, str] = {}  # the log's name for a column: what it was read as
        self.unused: list[str] = []

    def __repr__(self) -> str:
        findings = [str(finding) for finding in self] or ["No findings."]
        used = [
            name if given == name else f"{given} (as {name})" for given, name in self.used.items()
        ]
        notes = [
            "The rules are for Wasserstein losses, and say little of a logistic or hinge loss.",
            f"Columns used: {', '.join(used) or 'none'}.",
            f"Columns not used: {', '.join(self.unused) or 'none'}.",
            *(f"Not checked: {name} {why}." for name, why in self.unchecked.items()),
        ]
        return "\n".join(findings + [textwrap.fill(n, 96, subsequent_indent="  ") for n in notes])


def diagnose(history: Any, columns: Mapping[str, str] | None = None) -> Diagnosis:
    """Findings for `trainer.history`, or for a Wasserstein GAN's log from any loop.

    `columns` goes from our names to the log's, as in {"critic_loss": "Value"}, for those that are
    not recognised. docs/diagnosis.md has the names and the rules.
    """
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns must be a dict from our names to yours, {HOW_TO_NAME}.")
    named = {ours: str(theirs) for ours, theirs in (columns or {}).items()}
    log, diagnosis = Columns(history, named), Diagnosis()
    diagnosis.used, diagnosis.unused = log.used, log.unused
    for name, (check, causes, next_experiment) in RULES.items():
        try:
            with np.errstate(all="ignore"):  # a diverged run overflows
                evidence = check(log)
        except MissingError as missing:
            diagnosis.unchecked[name] = str(missing)
        else:
            if evidence:
                diagnosis.append(Finding(name, evidence, causes, next_experiment))
    if "diverging" in diagnosis.unchecked:
        diagnosis.append(
            Finding(
                "not_judged",
                f"The check for divergence {diagnosis.unchecked['diverging']}.",
                "A log that is still short, or that lacks the critic's loss.",
                "Train on, or log the critic's loss more often. If the log has it under another "
                f"name, say so, {HOW_TO_NAME}. Until then, there is no verdict.",
            )
        )
    return diagnosis
