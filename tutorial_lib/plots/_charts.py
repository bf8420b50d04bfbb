"""Pictures of samples, of a critic and of a run's history."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tutorial_lib.plots._style import FAKE, REAL, REFERENCE, RIGHT, figure

_SERIES = (RIGHT, {"color": "#009E73", "linestyle": "--"}, REFERENCE)  # neither right nor wrong


def samples(axes: Axes, real: np.ndarray, fake: np.ndarray, *, limit: float | None = 2.2) -> None:
    """Fake points over real ones, within ±limit if there is one. For images, a grid of fakes."""
    if fake.ndim == 4:
        grid(axes, fake[:64], columns=8)
        return
    real = real[:: max(1, len(real) // 1_000)]
    if fake.shape[1] == 1:
        axes.hist(
            [real[:, 0], fake[:, 0]], 40, density=True, color=[REAL, FAKE], label=["real", "fake"]
        )
        axes.set(xlabel="value", ylabel="density")
    else:
        axes.scatter(real[:, 0], real[:, 1], s=30, color=REAL, linewidths=0, label="real")
        axes.scatter(fake[:, 0], fake[:, 1], s=4, color=FAKE, linewidths=0, alpha=0.6, label="fake")
        axes.set(xlabel="$x_1$", ylabel="$x_2$")
        middle = np.median(fake[:, :2], axis=0)
        if np.mean(np.linalg.norm(fake[:, :2] - middle, axis=1) < 0.03 * real.std()) > 0.5:
            # Most of the fakes hide behind one small dot, so put a ring round it.
            axes.plot(*middle, "o", markersize=14, color=FAKE, markerfacecolor="none")
    axes.legend(loc="upper right", fontsize="small", handletextpad=0.1, borderpad=0.2)
    if limit and fake.shape[1] == 2:
        axes.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
        if (unseen := np.mean(np.abs(fake).max(axis=1) > limit)) >= 0.1:
            axes.set_xlabel(f"$x_1$ ({unseen:.0%} of the fakes are out of view)")


def grid(axes: Axes, images: np.ndarray, columns: int) -> None:
    """Images [n, height, width, channels] in [-1, 1], in rows of `columns`."""
    rows = math.ceil(len(images) / columns)
    shades = np.clip((images + 1) / 2, 0, 1)
    colours = shades[..., :3] if images.shape[-1] > 2 else shades[..., :1].repeat(3, axis=-1)
    # A small image is enlarged first, so that the gap can be thinner than its pixels.
    zoom = math.ceil(24 / images.shape[1])
    colours = colours.repeat(zoom, axis=1).repeat(zoom, axis=2)
    # A black margin keeps a white stroke from running into the white gap.
    framed = np.pad(colours, [(0, 0), (zoom, zoom), (zoom, zoom), (0, 0)])
    spare = rows * columns - len(images)
    tiles = np.pad(framed, [(0, spare), (1, 1), (1, 1), (0, 0)], constant_values=1)
    _, height, width, _ = tiles.shape
    sheet = tiles.reshape(rows, columns, height, width, 3).swapaxes(1, 2)
    axes.imshow(sheet.reshape(rows * height, columns * width, 3), interpolation="nearest")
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
    # Scaled to its own values, a slope of 0.000001 or a steady spread would look like any other.
    for axes, least in ((slopes, 2), (noise, 0.25)):
        highest = max(axes.get_ylim()[1], least)
        axes.set_ylim(-0.04 * highest, highest)
    bottom, top = replicas.get_ylim()
    replicas.set_ylim(bottom, top + 0.5 * (top - bottom))  # room for the legend
    if np.nanmax(np.abs(history["gap"])) > 20:  # or one spike would flatten all the rest
        gaps.set_yscale("symlog", linthresh=1)
    return fig
