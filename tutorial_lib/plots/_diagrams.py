"""Drawings that explain an idea, and hold no measurement."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tutorial_lib.plots._style import RIGHT, WRONG, figure

_INK, _GREY, _BLUE, _ORANGE = "#444444", "#EEEEEE", "#D6E9F5", "#FBE3C8"
_Pair = tuple[float, float]


def replica_diagram(replicas: int, global_batch_size: int) -> Figure:
    """One training step: the batch is cut into shards, and the gradients are summed."""
    title = "Each replica sees its own shard, and all apply the same sum"
    fig, axes = _canvas(title, 4, (0, replicas), (-0.5, 4.5))
    middle, shard = replicas / 2, global_batch_size // replicas
    _box(axes, middle, 4.1, f"host: one global batch of B = {global_batch_size} examples", _GREY)
    total = " + ".join(f"g_{r}" for r in range(replicas))
    _box(axes, middle, 1.2, f"all-reduce: $g = {total}$", _ORANGE)
    for r in range(replicas):
        x, near = r + 0.5, middle + (r + 0.5 - middle) / 4
        rows = f"rows {r * shard} to {(r + 1) * shard - 1}"
        _box(axes, x, 2.7, f"replica {r}: weights $w$\nshard: {rows}\ngradient $g_{r}$", _BLUE)
        _box(axes, x, 0, f"replica {r}\n$w \\leftarrow \\mathrm{{update}}(w, g)$", _BLUE)
        _arrow(axes, (near, 3.88), (x, 3.2))
        _arrow(axes, (x, 2.2), (near, 1.43))
        _arrow(axes, (near, 0.97), (x, 0.38))
    return fig


def board_diagram() -> Figure:
    """A host, eight cores, and the ring of links over which they all-reduce."""
    title = "The host deals out the shards; the cores sum their gradients over their own links"
    fig, axes = _canvas(title, 3.9, (0, 12), (0, 5.2))
    host = (
        "host\n\nan ordinary computer\nthat runs your Python,\nreads the data\nand keeps the logs"
    )
    _box(axes, 1.4, 2.5, host, _GREY)
    _frame(axes, (4.2, 0.1), (11.9, 5.1), "TPU board", _INK)
    _arrow(axes, (2.8, 3.0), (4.2, 3.0))
    _arrow(axes, (4.2, 2.0), (2.8, 2.0))
    axes.text(3.5, 3.15, "shards", ha="center", fontsize=10)
    axes.text(3.5, 1.65, "losses", ha="center", fontsize=10)

    columns, top, bottom = (5.25, 7.1, 8.95, 10.8), 3.8, 1.15
    ring = [(x, top) for x in columns] + [(x, bottom) for x in reversed(columns)]
    link = {"color": WRONG[0]["color"], "linewidth": 2}
    for core, (x, y) in enumerate(ring):
        _box(axes, x, y, f"core {core}\nmatrix units\nall the weights\none shard", _BLUE, size=9)
        next_x, next_y = ring[(core + 1) % len(ring)]
        across, up = 0.4 * (next_x - x), 0.28 * (next_y - y)
        _arrow(axes, (x + across, y + up), (next_x - across, next_y - up), **link)
    words = "all-reduce: partial sums go from neighbour to\nneighbour, and never through the host"
    axes.text(8.03, 2.47, words, ha="center", va="center", fontsize=10, color="#A04400")
    return fig


def tape_diagram() -> Figure:
    """The penalty's gradient of a gradient."""
    title = "The outer tape records the inner tape's gradient, and so can differentiate it"
    fig, axes = _canvas(title, 3.4, (0, 12), (0, 4.6))
    outer, inner = RIGHT["color"], WRONG[0]["color"]
    _frame(axes, (0.1, 1.3), (11.9, 4.5), "outer tape: watches the critic's weights $w$", outer)
    _frame(axes, (0.4, 1.6), (4.5, 3.8), "inner tape: watches the points", inner)
    stages = {
        1.3: ("points\n$\\hat x$", _ORANGE),
        3.5: ("scores\n$f_w(\\hat x)$", _ORANGE),
        6.2: ("inner_tape.gradient\n$\\nabla_x f_w(\\hat x)$", _BLUE),
        8.7: ("slopes\n$\\Vert \\nabla_x f_w \\Vert$", _BLUE),
        10.8: ("penalty\n$(\\mathrm{slope} - 1)^2$", _BLUE),
    }
    for x, (text, colour) in stages.items():
        _box(axes, x, 2.5, text, colour)
    for start, end in ((1.8, 3.0), (4.0, 5.1), (7.3, 8.1), (9.3, 9.95)):
        _arrow(axes, (start, 2.5), (end, 2.5))
    axes.text(2.4, 2.62, "critic", ha="center", fontsize=10)
    result = "outer_tape.gradient: $\\nabla_w$ penalty, for the optimizer"
    _box(axes, 9.2, 0.4, result, _GREY)
    _arrow(axes, (10.8, 2.0), (10.8, 0.7))
    return fig


def _canvas(title: str, height: float, across: _Pair, up: _Pair) -> tuple[Figure, Axes]:
    fig, axes = figure(title, height=height)
    fig.set_figwidth(9)
    axes.set(xlim=across, ylim=up)
    axes.set_axis_off()
    return fig, axes


def _box(axes: Axes, x: float, y: float, text: str, colour: str, size: int = 10) -> None:
    style = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": _INK}
    axes.text(x, y, text, ha="center", va="center", bbox=style, fontsize=size)


def _frame(axes: Axes, low: _Pair, high: _Pair, name: str, colour: str) -> None:
    width, height = high[0] - low[0], high[1] - low[1]
    axes.add_patch(Rectangle(low, width, height, fill=False, edgecolor=colour, linewidth=1.5))
    axes.text(low[0] + 0.12, high[1] - 0.12, name, va="top", fontsize=10, color=colour)


def _arrow(axes: Axes, start: _Pair, end: _Pair, **style: Any) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": _INK} | style)
