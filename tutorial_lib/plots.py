"""The lessons' one figure style, and the pictures that several of them draw."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

__all__ = [
    "RIGHT",
    "WRONG",
    "REFERENCE",
    "figure",
    "samples",
    "grid",
    "surface",
    "dashboard",
    "replica_diagram",
]

_REAL, _FAKE = "#999999", "#0072B2"
# Keywords for Axes.plot. They differ in line style too, for print and for colour-blind readers.
RIGHT: dict[str, Any] = {"color": _FAKE, "linestyle": "-"}
WRONG: tuple[dict[str, Any], ...] = (
    {"color": "#D55E00", "linestyle": "--"},
    {"color": "#CC79A7", "linestyle": "-."},
    {"color": "#E69F00", "linestyle": (0, (3, 1, 1, 1, 1, 1))},
)
REFERENCE: dict[str, Any] = {"color": "#444444", "linestyle": ":"}
_SERIES = (RIGHT, {"color": "#009E73", "linestyle": "--"}, REFERENCE)  # neither right nor wrong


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


def samples(axes: Axes, real: np.ndarray, fake: np.ndarray, *, limit: float | None = 2.2) -> None:
    """Fake points over real ones, within ±limit if there is one. For images, a grid of fakes."""
    if fake.ndim == 4:
        grid(axes, fake[:64], columns=8)
        return
    real = real[:: max(1, len(real) // 1_000)]
    if fake.shape[1] == 1:
        axes.hist(
            [real[:, 0], fake[:, 0]], 40, density=True, color=[_REAL, _FAKE], label=["real", "fake"]
        )
        axes.set(xlabel="value", ylabel="density")
    else:
        axes.scatter(real[:, 0], real[:, 1], s=30, color=_REAL, linewidths=0, label="real")
        axes.scatter(
            fake[:, 0], fake[:, 1], s=4, color=_FAKE, linewidths=0, alpha=0.6, label="fake"
        )
        axes.set(xlabel="$x_1$", ylabel="$x_2$")
    axes.legend(loc="upper right", fontsize="small", handletextpad=0.1, borderpad=0.2)
    if limit and fake.shape[1] == 2:
        axes.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
        if (unseen := np.mean(np.abs(fake).max(axis=1) > limit)) >= 0.1:
            axes.set_xlabel(f"$x_1$ ({unseen:.0%} of the fakes are out of view)")


def grid(axes: Axes, images: np.ndarray, columns: int) -> None:
    """Images [n, height, width, channels] in [-1, 1], in rows of `columns`."""
    rows = math.ceil(len(images) / columns)
    spare = rows * columns - len(images)
    tiles = np.pad((images + 1) / 2, [(0, spare), (0, 1), (0, 1), (0, 0)])
    _, height, width, channels = tiles.shape
    grid = tiles.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    grid = grid.reshape(rows * height, columns * width, channels).clip(0, 1)
    blend = "nearest" if height > 12 else "bicubic"  # a few large squares are hard to read
    axes.imshow(grid if channels > 2 else grid[..., 0], "gray", vmin=0, vmax=1, interpolation=blend)
    axes.set_axis_off()


def surface(axes: Axes, critic: Callable[..., Any], *, limit: float = 2.2, levels: Any = 14) -> Any:
    """Contours of a critic's score over the plane, less its mean. Returns the contour set."""
    x, y = np.meshgrid(*[np.linspace(-limit, limit, 80, dtype=np.float32)] * 2)
    scores = np.reshape(critic(np.stack([x.ravel(), y.ravel()], axis=1)), x.shape)
    axes.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    return axes.contourf(x, y, scores - scores.mean(), levels, cmap="BrBG", alpha=0.75)


def dashboard(
    title: str,
    history: Mapping[str, np.ndarray],
    real: np.ndarray,
    fake: np.ndarray,
    *,
    critic: Callable[..., Any] | None = None,
    distances: Mapping[int, float] | None = None,
) -> Figure:
    """A run at a glance. `critic` adds its surface, and `distances` the exact W at some steps."""
    fig, ((picture, gaps, slopes), (variety, noise, replicas)) = figure(title, 3, 2, height=2.8)
    # Fixed margins and title heights: working them out is slow, and makes live frames jump.
    fig.set_layout_engine(None)
    fig.subplots_adjust(left=0.075, right=0.985, bottom=0.09, top=0.865, wspace=0.3, hspace=0.42)
    if np.isfinite(fake).all():
        if critic is not None:
            surface(picture, critic)
        samples(picture, real, fake)
        # A square picture leaves room beside it. Any other fills its place.
        if (legend := picture.get_legend()) and picture.get_aspect() == 1:
            picture.set_anchor("W")
            legend.set_bbox_to_anchor((1.48, 1))
    picture.set_title("samples on the critic's surface" if critic else "samples", fontsize=10, y=1)
    charts = {
        gaps: ("distance", ["gap", "distance_bound"]),
        slopes: ("the critic's slope", ["slope_mean"]),
        variety: ("variety (the data's is 1)", ["diversity"]),
        noise: ("difference between the replicas' noise", ["noise_spread"]),
        replicas: ("the critic's weights", ["weight_drift", "clipped_share"]),
    }
    if distances:
        gaps.plot(list(distances), list(distances.values()), "ko-", markersize=3, label="exact W")
    for axes, (heading, names) in charts.items():
        for name, style in zip(names, _SERIES, strict=False):
            if name in history:
                axes.plot(history["step"], history[name], label=name, **style)
        axes.set_title(heading, fontsize=10, y=1)
        axes.set_xlabel("step")
        if axes.lines:
            axes.legend(fontsize="x-small")
    variety.set_ylim(-0.05, np.clip(variety.get_ylim()[1], 1.6, 2.5))  # keep 0 and 1 apart
    bottom, top = replicas.get_ylim()
    replicas.set_ylim(bottom, top + 0.5 * (top - bottom))  # room for the legend
    if np.nanmax(np.abs(history["gap"])) > 20:  # or one spike would flatten all the rest
        gaps.set_yscale("symlog", linthresh=1)
    return fig


def replica_diagram(replicas: int, global_batch_size: int) -> Figure:
    """One training step: the batch is cut into shards, and the gradients are summed."""
    fig, axes = figure("Each replica sees its own shard, and all apply the same sum", height=4)
    fig.set_figwidth(9)
    axes.set(xlim=(0, replicas), ylim=(-0.5, 4.5))
    axes.set_axis_off()

    def box(x: float, y: float, text: str, colour: str) -> None:
        style = {"boxstyle": "round,pad=0.35", "facecolor": colour, "edgecolor": "#444444"}
        axes.text(x, y, text, ha="center", va="center", bbox=style, fontsize=10)

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "#444444"})

    middle, shard = replicas / 2, global_batch_size // replicas
    box(middle, 4.1, f"host: one global batch of B = {global_batch_size} examples", "#EEEEEE")
    total = " + ".join(f"g_{r}" for r in range(replicas))
    box(middle, 1.2, f"all-reduce: $g = {total}$", "#FBE3C8")
    for r in range(replicas):
        x, near = r + 0.5, middle + (r + 0.5 - middle) / 4
        rows = f"rows {r * shard} to {(r + 1) * shard - 1}"
        box(x, 2.7, f"replica {r}: weights $w$\nshard: {rows}\ngradient $g_{r}$", "#D6E9F5")
        box(x, 0, f"replica {r}\n$w \\leftarrow \\mathrm{{update}}(w, g)$", "#D6E9F5")
        arrow((near, 3.88), (x, 3.2))
        arrow((x, 2.2), (near, 1.43))
        arrow((near, 0.97), (x, 0.38))
    return fig
