"""The toy step's speed in this checkout against another commit's, side by side."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

# Takes as many steps as each line of its input says, and answers with their rate.
_WORKER = """
import sys, time
from tutorial_lib.config import Config
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import Trainer
trainer = Trainer(cpu_strategy(int(sys.argv[1])), Config.for_data("8gaussians"), "8gaussians")
for line in sys.stdin:
    started = time.perf_counter()
    trainer.run(int(line), progress=False)
    print(int(line) / (time.perf_counter() - started), flush=True)
"""


def rates(checkouts: list[Path], replicas: int, steps: int, rounds: int) -> np.ndarray:
    """Steps per second: [rounds, checkouts]. They take turns, so a slow spell hits them all."""
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", _WORKER, str(replicas)],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for checkout in checkouts
    ]

    def ask(worker: "subprocess.Popen[str]") -> float:
        assert worker.stdin and worker.stdout
        print(steps, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    try:
        return np.array([[ask(worker) for worker in workers] for _ in range(rounds + 1)])[1:]
    finally:
        for worker in workers:
            worker.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=15)
    options, here = parser.parse_args(), Path(__file__).parent.parent
    with tempfile.TemporaryDirectory() as other:
        files = subprocess.check_output(["git", "archive", options.commit], cwd=here)
        subprocess.run(["tar", "-x", "-C", other], input=files, check=True)
        for replicas, steps in ((1, 200), (4, 100), (8, 50)):
            ours, theirs = rates([here, Path(other)], replicas, steps, options.rounds).T
            low, middle, high = np.percentile(ours / theirs, [25, 50, 75])
            print(
                f"{replicas} replica(s): {np.median(ours):.0f} steps per second against "
                f"{np.median(theirs):.0f}: {middle:.2f}× (quartiles {low:.2f} to {high:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
