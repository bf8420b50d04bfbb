"""Drawing samples: a grid for images, a scatter plot for vectors."""

import math

import numpy as np
from matplotlib.axes import Axes

REAL, FAKE = "#999999", "#0072B2"


def draw_grid(axes: Axes, images: np.ndarray, columns: int) -> None:
    """images: [n, height, width, channels] in [-1, 1]."""
    rows = math.ceil(len(images) / columns)
    spare = rows * columns - len(images)
    tiles = np.pad((images + 1) / 2, [(0, spare), (0, 1), (0, 1), (0, 0)], constant_values=1)
    _, height, width, channels = tiles.shape
    grid = tiles.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    grid = grid.reshape(rows * height, columns * width, channels).clip(0, 1)
    axes.imshow(
        grid if channels > 2 else grid[..., 0], cmap="gray", vmin=0, vmax=1, interpolation="nearest"
    )
    axes.set_axis_off()


def draw_samples(axes: Axes, real: np.ndarray, fake: np.ndarray) -> None:
    if fake.ndim == 4:
        draw_grid(axes, fake[:64], columns=8)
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
    axes.legend(loc="upper right", fontsize="small", handletextpad=0.1, borderpad=0.2)
