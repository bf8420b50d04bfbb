"""The set-up's child process: one real training step, by the route that it is given."""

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
    from tutorial_lib.config import Config
    from tutorial_lib.training import Trainer

    print("Starting the device.", flush=True)
    strategy = runtime.best_strategy(require_tpu=route != "cpu")
    replicas = strategy.num_replicas_in_sync

    print("Taking a training step.", flush=True)
    config = Config(global_batch_size=8 * replicas, width=8, depth=1)
    history = Trainer(strategy, config, "8gaussians").run(1, progress=False)
    if history["weight_drift"][0]:
        raise RuntimeError("the replicas' weights differ after one step")
    print(f"replicas={replicas}", flush=True)
