"""Which of a log's columns is which, under the names that people give them."""

import dataclasses
import re
from collections.abc import Mapping

from tutorial_lib.diagnostics._reading import Column

MEASURES = (
    "critic_loss",
    "generator_loss",
    "gap",
    "penalty",
    "slope_mean",
    "distance_bound",
    "critic_gradient_norm",
    "generator_gradient_norm",
    "diversity",
    "sample_spread",
    "clipped_share",
    "weight_drift",
    "noise_mean",
    "noise_spread",
)
# Other people's logs use these words too, for other quantities.
_OUR_OWN = ("diversity", "sample_spread", "distance_bound")
_IN_A_TRAINERS_LOG = {*_OUR_OWN, "step", "slope_mean"}
HOW_TO_NAME = 'as in columns={"critic_loss": "your name for it"}'
_COUNTERS = ("globalstep", "step", "steps", "iteration", "iter", "batch", "epoch")

# Patterns for a name's letters. Where two columns mean the same, the usual spelling wins.
_LOSS = "(loss|cost|err(or)?)"
_CRITIC = "(d|c|dis[cr]*|discrim(inator)?|crit(ic)?)"
_GENERATOR = "(g|gen(erator)?)"
_USUAL_SPELLINGS = {
    "critic_loss": "(d|c|disc|discriminator|critic)loss|lossd",
    "generator_loss": "(g|gen|generator)loss|lossg",
    "penalty": "gp|(gradient)?penalty",
    "gap": "(score)?gap|wasserstein",
    "slope_mean": "slope(mean)?",
}
_RARER_SPELLINGS = {
    "critic_loss": f"{_CRITIC}{_LOSS}|{_LOSS}{_CRITIC}",
    "generator_loss": f"{_GENERATOR}{_LOSS}|{_LOSS}{_GENERATOR}",
    "penalty": f"({_LOSS}|d)?(gp|(grad(ient)?)?pen(alty)?){_LOSS}?",
    "gap": "(wass|wasserstein|em)d|(w|wass|wasserstein|em)(dist|distance|estimate)",
}
_NETWORKS = {"critic_loss": "critic|discriminator", "generator_loss": "generator"}


def as_named(columns: list[Column], named: Mapping[str, str]) -> list[Column]:
    """Give each column the meaning that `named`, from our names to the log's, has for it."""
    ours, theirs = (*MEASURES, "step", "epoch"), [column.name for column in columns]
    for meaning, name in named.items():
        if meaning not in ours:
            raise ValueError(
                f"columns= goes from our names to yours, and {meaning!r} is not one of ours: "
                f"{', '.join(ours)}."
            )
        if theirs.count(name) != 1:
            count = theirs.count(name) or "no"
            raise ValueError(
                f"columns= names {name!r}, but the log has {count} columns of that name among "
                f"{theirs[:20]}."
            )
    meanings = {name: meaning for meaning, name in named.items()}
    if len(meanings) < len(named):
        raise ValueError("columns= gives one column two meanings; keep one of them.")
    return [dataclasses.replace(c, meaning=meanings.get(c.name, "")) for c in columns]


def measures(columns: list[Column]) -> dict[str, Column]:
    """The column for each of `MEASURES` that the log has."""
    is_a_trainers = {column.name for column in columns} >= _IN_A_TRAINERS_LOG
    unnamed = [column for column in columns if not column.meaning]
    found = {}
    for measure in MEASURES:
        best = [column for column in columns if column.meaning == measure]
        if not best and (is_a_trainers or measure not in _OUR_OWN):
            best = _likeliest(unnamed, measure)
        if len(best) > 1:
            raise ValueError(
                f"{best[0].name!r} and {best[1].name!r} both mean {measure}. Drop one, or choose "
                f"with columns={{{measure!r}: {best[0].name!r}}}."
            )
        if best:
            found[measure] = best[0]
    return found


def is_a_measure(name: str) -> bool:
    patterns = [pattern for measure in MEASURES for pattern in _spellings(measure)]
    return any(re.fullmatch(pattern, _letters(name)) for pattern in patterns)


def counters(columns: list[Column]) -> list[Column]:
    """The columns that count time, the finest first."""
    meanings = {column.meaning for column in columns}
    found = []
    for counter in _COUNTERS:
        if ("epoch" if counter == "epoch" else "step") in meanings:
            found += [column for column in columns if column.meaning == counter]
        else:
            found += _matching([column for column in columns if not column.meaning], counter)
    return found


def is_the_epoch(column: Column) -> bool:
    return _letters(column.meaning or column.name) == "epoch"


def _spellings(measure: str) -> list[str]:
    tables = _USUAL_SPELLINGS, _RARER_SPELLINGS, _NETWORKS
    return [table.get(measure, _letters(measure)) for table in tables]


def _likeliest(columns: list[Column], measure: str) -> list[Column]:
    exact = [column for column in columns if column.name == measure and column.cells]
    usual, rarer, network = (_matching(columns, pattern) for pattern in _spellings(measure))
    return exact or usual or rarer or network


def _matching(columns: list[Column], pattern: str) -> list[Column]:
    return [column for column in columns if re.fullmatch(pattern, _letters(column.name))]


def _letters(name: str) -> str:
    """A name without its case, its punctuation or the word "train"."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return re.sub(r"^train(ing)?|train$", "", letters)
