"""Where ImageJudge stops telling real pictures from ruined ones. It needs Fashion-MNIST."""

import argparse
from collections.abc import Iterator
from unittest import mock

import numpy as np
from PIL import Image, ImageDraw

from tutorial_lib import data, quality

Labelled = tuple[np.ndarray, np.ndarray]


def shapes(count: int, rng: np.random.Generator) -> Labelled:
    """Discs, squares and triangles of 32 × 32, in any colour, size and place."""
    images, labels = np.empty((count, 32, 32, 3)), np.arange(count) % 3
    for image, label in zip(images, labels, strict=True):
        picture = Image.new("RGB", (32, 32), tuple(rng.integers(200, 256, 3)))
        circle = (*rng.integers(11, 22, 2).tolist(), int(rng.integers(6, 11)))
        sides, colour = (24, 4, 3)[label], tuple(rng.integers(0, 180, 3))
        ImageDraw.Draw(picture).regular_polygon(circle, sides, fill=colour)
        image[:] = np.asarray(picture) / 127.5 - 1
    return images, labels


def sets(seed: int) -> Iterator[tuple[str, Labelled]]:
    rng = np.random.default_rng(seed)
    for name, counts in (("digits", (100, 300, 1_797)), ("fashion_mnist", (100, 300, 1_500))):
        images, labels = data.load(name), data.labels(name)
        for count in counts:
            chosen = rng.choice(len(images), count, replace=False)
            yield name, (images[chosen], labels[chosen])
    for count in (300, 1_500):
        yield "shapes", shapes(count, rng)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows: dict[tuple[str, int], list[tuple[float, float]]] = {}
    with mock.patch.object(quality, "_MOST_RUINED_PASSING", np.inf):
        for seed in range(3):
            for name, (images, labels) in sets(seed):
                judge = quality.ImageJudge(images, labels)
                results = rows.setdefault((name, len(images)), [])
                results.append((judge.accuracy, judge._ruined_passing))
    print("| Pictures | Count | Accuracy | Ruined ones that pass |\n|---|---|---|---|")
    for (name, count), results in rows.items():
        ranges = [f"{min(each):.0%} to {max(each):.0%}" for each in zip(*results, strict=True)]
        print(f"| {name} | {count:,} | {' | '.join(ranges)} |")


if __name__ == "__main__":
    main()
