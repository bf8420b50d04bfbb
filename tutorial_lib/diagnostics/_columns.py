"""A training log as named columns, whichever loop wrote it."""

import re
from typing import Any

import numpy as np

from tutorial_lib.diagnostics import _reading

KNOWN = (
    *("step", "critic_loss", "generator_loss", "gap", "penalty", "slope_mean", "distance_bound"),
    *("critic_gradient_norm", "generator_gradient_norm", "diversity", "sample_spread"),
    *("clipped_share", "weight_drift", "noise_mean", "noise_spread"),
)
_LOSS = "(loss|cost|err(or)?)"
_CRITIC, _GENERATOR = "(d|c|dis[cr]*|discrim(inator)?|crit(ic)?)", "(g|gen(erator)?)"
# Matched against a name's letters, in order: where two columns mean the same, the earlier wins.
_SPELLINGS = (
    {
        "critic_loss": "(d|c|disc|discriminator|critic)loss|lossd",
        "generator_loss": "(g|gen|generator)loss|lossg",
        "penalty": "gp|(gradient)?penalty",
        "gap": "(score)?gap|wasserstein",
        "slope_mean": "slope(mean)?",
    },
    {
        "critic_loss": f"{_CRITIC}{_LOSS}|{_LOSS}{_CRITIC}",
        "generator_loss": f"{_GENERATOR}{_LOSS}|{_LOSS}{_GENERATOR}",
        "penalty": f"({_LOSS}|d)?(gp|(grad(ient)?)?pen(alty)?){_LOSS}?",
        "gap": "(w|wass|wasserstein|em)(d(?<!wd)|dist|distance|estimate)",
    },
)
_COUNTERS = ("step", "steps", "globalstep", "iteration", "iter", "batch", "epoch")
MIN_ROWS = 10  # fewer show no trend


class MissingError(Exception):
    """The log lacks what a check needs. The message says what."""


class Columns:
    """Oldest row first. Columns may differ in length, and `blank` marks what was not logged."""

    def __init__(self, log: Any) -> None:
        pairs = _reading.columns(log)
        counters = sorted(
            ((name, cells) for name, cells in pairs if _letters(name) in _COUNTERS),
            key=lambda pair: _COUNTERS.index(_letters(pair[0])),
        )
        chosen = _choose(pairs) | ({"step": counters[0]} if counters else {})
        self.used = {given: name for name, (given, _) in chosen.items()}
        self.unused = [given for given, _ in pairs if given not in self.used]
        if self.unused and not chosen.keys() - {"step"}:
            raise ValueError(
                f"None of the columns {self.unused[:20]} is known; name them from "
                f"{', '.join(KNOWN)}. A file needs UTF-8, and the names in its first line."
            )
        order = _oldest_first(counters)
        self.raw, self.blank = {}, {}
        for name, (given, cells) in chosen.items():
            rows = order if len(order) == len(cells) else slice(None)
            self.raw[name] = _numbers(given, cells, lenient=name == "step")[rows]
            self.blank[name] = np.array([cell is None for cell in cells], bool)[rows]
        if hasattr(log, "dtypes"):
            self._find_blanks([cells for given, cells in pairs if given in self.unused])

    def _find_blanks(self, others: list[list[Any]]) -> None:
        """A DataFrame writes a blank as NaN. A true NaN would reach the critic's loss at once."""
        for cells in others:
            if len(cells) > 1 and cells[-1] == cells[-1] and cells[-2] != cells[-2]:
                for name, values in self.raw.items():  # a closing row of other metrics
                    self.blank[name][-1] |= np.isnan(values[-1])
        if "critic_loss" in self.raw:
            finite_later = np.append(np.isfinite(self.raw["critic_loss"][1:]), False)
            for name, values in self.raw.items():
                if name != "critic_loss" and (np.isnan(values) & finite_later).any():
                    self.blank[name] |= np.isnan(values)

    def __contains__(self, name: str) -> bool:
        return bool(np.isfinite(self.raw.get(name, [])).sum() >= MIN_ROWS)

    def values(self, name: str, at_least: int = MIN_ROWS) -> np.ndarray:
        if name not in self.raw:
            raise MissingError(f"needs the column {name}")
        values = self.raw[name][np.isfinite(self.raw[name])]
        if len(values) < at_least:
            raise MissingError(f"needs {at_least} or more values of {name}")
        return values

    def medians(self, name: str) -> tuple[float, float, float]:
        early, middle, late = (float(np.median(part)) for part in phases(self.values(name)))
        return early, middle, late

    def late(self, name: str) -> float:
        return self.medians(name)[2]


def phases(values: np.ndarray) -> list[np.ndarray]:
    """The first quarter, the middle and the last 40% of a run."""
    return np.split(values, [len(values) // 4, len(values) * 3 // 5])


def _letters(name: str) -> str:
    return re.sub(r"^train(ing)?|train$", "", re.sub(r"[^\w\0]+|_", "", name.lower()))


def _choose(pairs: list[tuple[str, list[Any]]]) -> dict[str, tuple[str, list[Any]]]:
    """The column for each known name. One that has the very name comes before other spellings."""
    ranked: dict[str, list[tuple[int, str, list[Any]]]] = {}
    for given, cells in pairs:
        letters = _letters(given)
        meanings = [(0, given)] if given in KNOWN[1:] and cells else []
        for rank, table in enumerate(_SPELLINGS, start=1):
            patterns = {name: _letters(name) for name in KNOWN[1:]} | table
            meanings += [(rank, name) for name, p in patterns.items() if re.fullmatch(p, letters)]
        for rank, name in meanings[:1]:
            ranked.setdefault(name, []).append((rank, given, cells))
    for name, options in ranked.items():
        options.sort(key=lambda option: option[0])
        if len(options) > 1 and options[0][0] == options[1][0]:
            raise ValueError(f"{options[0][1]!r} and {options[1][1]!r} both mean {name}; drop one.")
    return {name: options[0][1:] for name, options in ranked.items()}


def _oldest_first(counters: list[tuple[str, list[Any]]]) -> np.ndarray:
    """Sort by a counter that never repeats. One that does can still show a reversed log."""
    for name, cells in counters:
        counts = _numbers(name, cells, lenient=True)
        known = counts[~np.isnan(counts)]
        if len(known) > 1 and len(np.unique(known)) == len(known) == len(counts):
            return np.argsort(counts)
        if len(known) > 1 and known[0] > known[-1] and (np.diff(known) <= 0).all():
            return np.arange(len(counts))[::-1]
    return np.arange(0)


def _numbers(name: str, cells: list[Any], *, lenient: bool = False) -> np.ndarray:
    try:
        values = np.array([np.nan if cell is None else cell for cell in cells], dtype=float)
        return values.reshape(len(values))
    except (TypeError, ValueError) as error:
        if lenient:  # a counter such as "3/100" is of no use, and does no harm
            return np.full(len(cells), np.nan)
        raise ValueError(f"Column {name!r} must hold one number for each row ({error}).") from None
