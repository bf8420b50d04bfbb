"""Cheap comparisons of samples with the data, for the history. None of them asks the critic."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist


class SampleCheck:
    SAMPLES = 256

    def __init__(self, data: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(data))[: max(128, min(2_000, 2**21 // data[0].size))]
        real = self._flat(data[rows])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an empty cell does no harm
            self._cells = kmeans2(
                real, min(8, len({r.tobytes() for r in real})), minit="++", seed=0
            )[0]
        self._mean = real.mean(axis=0)
        offsets = self._cells - self._mean
        self._directions = offsets / np.maximum(
            np.linalg.norm(offsets, axis=1, keepdims=True), 1e-30
        )
        views, self._variety = self._describe(real)
        self._quantiles = np.quantile(views, (np.arange(self.SAMPLES) + 0.5) / self.SAMPLES, axis=0)
        # What real samples score by chance.
        resamples = (real[rng.choice(len(real), self.SAMPLES)] for _ in range(5))
        self._chance = np.max([self._distances(r, self._describe(r)[0]) for r in resamples], axis=0)

    def __call__(self, samples: np.ndarray) -> dict[str, float]:
        ratios, bound = np.full(2, np.nan), np.nan
        if np.isfinite(samples).all():
            fake = self._flat(samples)
            views, variety = self._describe(fake)
            ratios = np.divide(variety, self._variety, out=np.ones(2), where=self._variety > 0)
            bound = max(0, np.max(self._distances(fake, views) - self._chance))
        return {"diversity": ratios[0], "sample_spread": ratios[1], "distance_bound": bound}

    def _describe(self, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views [examples, views]; and the k-means cells in use, and the standard deviation."""
        to_cells = cdist(examples, self._cells)
        cell, to_cell = to_cells.argmin(axis=1), to_cells.min(axis=1)
        shares = np.bincount(cell) / len(examples)
        # einsum, not @: a BLAS call leaves threads spinning on the cores that training needs.
        views = np.column_stack([np.einsum("nd,kd->nk", examples, self._directions), to_cell])
        return views, np.array([1 / np.sum(shares**2), np.sqrt(examples.var(axis=0).sum())])

    def _distances(self, examples: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Lower bounds on W. Each view has slope 1 at most, so it can only shrink a distance."""
        along_views = np.abs(np.sort(views, axis=0) - self._quantiles).mean(axis=0)
        return np.append(along_views, np.linalg.norm(examples.mean(axis=0) - self._mean))

    @staticmethod
    def _flat(examples: np.ndarray) -> np.ndarray:
        return examples.reshape(len(examples), -1).astype(np.float64)
