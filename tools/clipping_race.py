"""Tune weight clipping and the gradient penalty on the digits, each over a grid of one size.

Writes lesson 06's saved picture, and prints each method's best settings, which the lesson uses.
"""

import itertools
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from tqdm.auto import tqdm

from tools.colab import ROOT
from tutorial_lib.bootstrap import quiet

with quiet():
    from tutorial_lib import data, plots, quality
    from tutorial_lib.config import Config
    from tutorial_lib.runtime import cpu_strategy
    from tutorial_lib.standalone import make_network
    from tutorial_lib.training import Trainer

BASE = Config(steps=1_000, critic_steps=2, latent_dim=12, schedule="cosine", log_every=1_000)
CRITIC_RATES = (0.0005, 0.002, 0.008, 0.032, 0.128)
GENERATOR_RATES, SEEDS = (0.001, 0.004, 0.016, 0.064), (0, 1)
ROWS: dict[str, dict[str, dict[str, Any]]] = {
    "no constraint": {"none": {"constraint": "clip", "clip_value": 1e9}},
    "clipping": {
        f"c = {c:g}": {"constraint": "clip", "clip_value": c} for c in (0.01, 0.03, 0.1, 0.3, 1)
    },
    "penalty": {f"λ = {weight:g}": {"gp_weight": weight} for weight in (0.01, 0.1, 1, 10, 100)},
}


def main() -> None:
    strategy, digits = cpu_strategy(1), data.load("digits")
    judge = quality.ImageJudge(digits, data.labels("digits"))
    trainer = Trainer(
        strategy,
        BASE,
        digits,
        generator=lambda: make_network((12,), (8, 8, 1), "tanh"),
        critic=lambda: make_network((8, 8, 1), (1,)),
    )

    def score(row: dict[str, Any], critic_rate: float, generator_rate: float, seed: int) -> float:
        rates = {
            "learning_rate": critic_rate,
            "generator_rate_factor": generator_rate / critic_rate,
        }
        trainer.reset(BASE.replace(seed=seed, **row, **rates))
        trainer.run(progress=False)
        return judge.frechet(trainer.sample(1_000))

    title = f"The penalty has the widest good region: Fréchet distance, floor {judge.floor:.1f}"
    fig, charts = plots.figure(title, 3)
    for axes, (method, rows) in zip(charts, ROWS.items(), strict=True):
        runs = list(itertools.product(rows.values(), CRITIC_RATES, GENERATOR_RATES, SEEDS))
        scores = np.reshape([score(*run) for run in tqdm(runs, method)], (len(rows), 5, 4, 2))
        means = scores.mean(axis=3)
        print(means.round(1).tolist(), flush=True)
        row, column, third = np.unravel_index(means.argmin(), means.shape)
        rates = f"critic's rate {CRITIC_RATES[column]}, generator's {GENERATOR_RATES[third]}"
        print(f"{method}: {list(rows)[row]}, {rates}: {scores[row, column, third].round(1)}")
        best = means.min(axis=2)
        axes.imshow(best, cmap="Blues", norm=LogNorm(1, 100), aspect="auto", origin="lower")
        for (y, x), value in np.ndenumerate(best):
            colour = "white" if value > 20 else "black"
            axes.text(x, y, f"{value:.1f}", ha="center", va="center", color=colour)
        axes.set(title=method, xticks=range(5), xticklabels=CRITIC_RATES, xlabel="critic's rate")
        axes.set(yticks=range(len(rows)), yticklabels=list(rows))
    fig.savefig(ROOT / "tutorial_lib/pictures/clipping_race.png", dpi=180)


if __name__ == "__main__":
    main()
