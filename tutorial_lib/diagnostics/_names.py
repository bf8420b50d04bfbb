"""Which of a log's columns is which, under the names that people give them."""

import re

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


def measures(columns: list[Column]) -> dict[str, Column]:
    """The column for each of `MEASURES` that the log has."""
    found = {}
    for measure in MEASURES:
        exact = [column for column in columns if column.name == measure and column.cells]
        usual = _matching(columns, _USUAL_SPELLINGS.get(measure, _letters(measure)))
        rarer = _matching(columns, _RARER_SPELLINGS.get(measure, _letters(measure)))
        best = exact or usual or rarer
        if len(best) > 1:
            raise ValueError(
                f"{best[0].name!r} and {best[1].name!r} both mean {measure}; drop one."
            )
        if best:
            found[measure] = best[0]
    return found


def counters(columns: list[Column]) -> list[Column]:
    """The columns that count time, the finest first."""
    return [column for counter in _COUNTERS for column in _matching(columns, counter)]


def is_the_epoch(column: Column) -> bool:
    return _letters(column.name) == "epoch"


def _matching(columns: list[Column], pattern: str) -> list[Column]:
    return [column for column in columns if re.fullmatch(pattern, _letters(column.name))]


def _letters(name: str) -> str:
    """A name without its case, its punctuation or the word "train"."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return re.sub(r"^train(ing)?|train$", "", letters)
