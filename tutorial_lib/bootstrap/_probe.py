"""The set-up's child process: real training by the route that it is given, as the lessons do it."""

import faulthandler
import sys

from tutorial_lib import runtime
from tutorial_lib.bootstrap._routes import NoJax


def main() -> None:
    route = sys.argv[1]
    faulthandler.enable()  # so that a crash leaves its place in the log
    if route != "jax":
        sys.meta_path.insert(0, NoJax())
    runtime._choice = runtime._Choice(route, why="the set-up is trying it")

    print("Importing TensorFlow.", flush=True)
    from tutorial_lib.bootstrap import _trial

    print("Starting the device.", flush=True)
    strategy = runtime.best_strategy(require_tpu=route != "cpu")
    print("Taking a step with the Trainer.", flush=True)
    _trial.trainer_step(strategy)
    print("Taking a step of a plain loop.", flush=True)
    _trial.own_step(strategy, "float32" if route == "cpu" else "mixed_bfloat16")
    print(f"replicas={strategy.num_replicas_in_sync}", flush=True)
