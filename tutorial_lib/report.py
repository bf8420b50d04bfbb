"""The result of an audit or of `validate`, for a terminal, a notebook or an assert."""

import dataclasses
import html
import textwrap

__all__ = ["FAIL", "NOT_CHECKED", "PASS", "Check", "Report"]

PASS, FAIL, NOT_CHECKED = "pass", "fail", "not checked"
# A failure's severity, from the worst to the mildest.
_UNFIT = "the audit cannot take code of this shape, which may well be right"
_SEVERITIES = (
    _UNFIT,
    "stops the run",
    "changes what is learnt",
    "Adam all but hides it",
    "touches only the log",
)
# Inside a widget, a table gets none of the notebook's own styling.
_CELL = (
    "text-align:left;vertical-align:top;padding:4px 8px;line-height:1.4;white-space:pre-wrap;"
    "border-top:1px solid #8884"
)


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    status: str  # PASS, FAIL or NOT_CHECKED
    measured: str  # what was seen, or why nothing was
    expected: str = ""
    fix: str = ""
    traceback: str = ""  # of the error that failed the check, if one did
    severity: str = ""  # how much a failure matters


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """True if no check failed, and none that the verdict needs was left out.

    So `assert report` works, and prints the table if it does not hold.
    """

    title: str
    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()  # worth knowing, but they fail nothing
    unseen: str = ""  # what the verdict does not cover; it is said in the same line

    @property
    def failed(self) -> list[str]:
        return [check.name for check in self.checks if check.status == FAIL]

    @property
    def ok(self) -> bool:
        return not self.failed and all(check.severity != _UNFIT for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok

    def __getitem__(self, name: str) -> Check:
        for check in self.checks:
            if check.name == name:
                return check
        raise KeyError(f"No check {name!r}; use one of {', '.join(c.name for c in self.checks)}.")

    def _worst_first(self) -> list[Check]:
        ranks = {severity: rank for rank, severity in enumerate(_SEVERITIES)}
        return sorted(self.checks, key=lambda check: ranks.get(check.severity, len(ranks)))

    def _verdict(self) -> str:
        skipped = sum(check.status == NOT_CHECKED for check in self.checks)
        worst = self._worst_first()
        failures = [c for c in worst if c.status == FAIL and c.severity != _UNFIT]
        names = ", ".join(c.name + (c.severity and f" ({c.severity})") for c in failures)
        verdict = f"FAILED: {names}." if failures else "No check failed."
        if worst[0].severity == _UNFIT:
            advice = worst[0].fix.split(". ")[0].rstrip(".")  # the table has the rest
            declined = f"NOT AUDITED: {worst[0].measured}. {advice}."
            verdict = f"{declined} {verdict}" if failures else declined
        elif skipped:
            verdict += f" {skipped} not checked."
        return f"{verdict} {self.unseen}".strip()

    def __repr__(self) -> str:
        width = max(len(check.name) for check in self.checks) + 2
        lines = [self._verdict(), self.title, ""]
        for check in self._worst_first():
            start = f"{check.name:{width}}{'FAIL' if check.status == FAIL else check.status:13}"
            indent = " " * len(start)
            for text in (
                check.measured,
                check.expected and f"expected: {check.expected}",
                check.severity and f"matters: {check.severity}",
                *(check.fix and f"fix: {check.fix}").splitlines(),
            ):
                lines += textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=indent)
                start = indent
        lines += [textwrap.fill(f"Note: {note}", 100, initial_indent="\n") for note in self.notes]
        return "\n".join(
            lines
            + [f"\n{check.name}: {check.traceback}" for check in self.checks if check.traceback]
        )

    def _repr_html_(self) -> str:
        def row(*texts: str, tag: str = "td", style: str = "") -> str:
            cells = (f'<{tag} style="{_CELL}">{html.escape(text)}</{tag}>' for text in texts)
            return f'<tr style="{style}">{"".join(cells)}</tr>'

        rows, details = [row("check", "result", "measured", "expected", "fix", tag="th")], []
        # Translucent, so that it reads on light and dark themes alike.
        styles = {PASS: "", FAIL: "background:rgba(213,94,0,0.25)", NOT_CHECKED: "opacity:0.65"}
        for c in self._worst_first():
            result = c.status + (c.severity and f": {c.severity}")
            rows.append(row(c.name, result, c.measured, c.expected, c.fix, style=styles[c.status]))
            if c.traceback:
                details.append(
                    f"<details><summary>Traceback</summary><pre>{html.escape(c.traceback)}</pre></details>"
                )
        title = html.escape(self.title).replace("\n", "<br>")
        heading = f"<p><b>{html.escape(self._verdict())}</b><br>{title}</p>"
        notes = "".join(f"<p><b>Note:</b> {html.escape(note)}</p>" for note in self.notes)
        return f"{heading}<table>{''.join(rows)}</table>{notes}{''.join(details)}"
