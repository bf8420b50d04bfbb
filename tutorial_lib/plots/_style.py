"""Colours, line styles and the empty figure."""

from typing import Any

from matplotlib.figure import Figure

REAL, FAKE = "#999999", "#0072B2"
# Keywords for Axes.plot. They differ in line style too, for print and for colour-blind readers.
RIGHT: dict[str, Any] = {"color": FAKE, "linestyle": "-"}
WRONG: tuple[dict[str, Any], ...] = (
    {"color": "#D55E00", "linestyle": "--"},
    {"color": "#CC79A7", "linestyle": "-."},
    {"color": "#E69F00", "linestyle": (0, (3, 1, 1, 1, 1, 1))},
)
REFERENCE: dict[str, Any] = {"color": "#444444", "linestyle": ":"}


def figure(
    title: str, columns: int = 1, rows: int = 1, *, height: float = 3.4, **shared: Any
) -> tuple[Figure, Any]:
    """A figure and its axes. It belongs to no pyplot window, so dropping it frees it."""
    fig = Figure(figsize=(min(10, 4 + 2.5 * columns), height * rows), layout="constrained")
    fig.suptitle(title, fontweight="bold", fontsize=11, wrap=True)
    axes = fig.subplots(rows, columns, **shared)
    for one in fig.axes:
        one.spines[["top", "right"]].set_visible(False)
    return fig, axes
