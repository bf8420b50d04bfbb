"""A training log as named columns, whichever loop wrote it."""

import re
from typing import Any

import numpy as np

KNOWN = (
    *("step", "critic_loss", "generator_loss", "gap", "penalty", "slope_mean", "distance_bound"),
    *("critic_gradient_norm", "generator_gradient_norm", "diversity", "sample_spread"),
    *("clipped_share", "weight_drift", "noise_mean", "noise_spread"),
)
_ALIASES = {
    **dict.fromkeys(
        ("d_loss", "c_loss", "disc_loss", "discriminator_loss", "loss_d"), "critic_loss"
    ),
    **dict.fromkeys(("g_loss", "gen_loss", "loss_g"), "generator_loss"),
    **dict.fromkeys(("gp", "gradient_penalty"), "penalty"),
    **dict.fromkeys(("score_gap", "wasserstein"), "gap"),
    "slope": "slope_mean",
}
MIN_ROWS = 10  # fewer show no trend


class MissingError(Exception):
    """The log lacks what a check needs. The message says what."""


class Columns:
    """Columns may differ in length, and NaN between numbers means 'not logged in this row'."""

    def __init__(self, log: Any) -> None:
        if isinstance(log, list | tuple) and all(hasattr(row, "keys") for row in log):
            log = {
                name: [row.get(name) for row in log] for name in {n: 0 for row in log for n in row}
            }
        if not hasattr(log, "keys"):
            raise TypeError(
                "diagnose needs columns: trainer.history, a dict of lists, a list of dicts or a "
                f"DataFrame (pandas.read_csv reads a file); got {type(log).__name__}."
            )
        self.raw: dict[str, np.ndarray] = {}
        given_names = list(log.keys())
        for given in given_names:
            name = re.sub(r"[\s/-]+", "_", str(given).strip().lower())
            name = _ALIASES.get(name, name)
            if name in self.raw:
                raise ValueError(f"Two columns both mean {name}, one of them {given!r}; drop one.")
            if name in KNOWN:
                self.raw[name] = _numbers(given, log[given])
        if len(given_names) > ("step" in self.raw) and not self.raw.keys() - {"step"}:
            raise ValueError(
                f"None of the columns {given_names} is known; name them from {', '.join(KNOWN)}."
            )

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


def _numbers(name: Any, column: Any) -> np.ndarray:
    try:
        values = np.array(
            [np.nan if v is None or (isinstance(v, str) and not v.strip()) else v for v in column],
            dtype=float,
        )
        return values.reshape(len(values))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold one number for each row ({error}).") from None
