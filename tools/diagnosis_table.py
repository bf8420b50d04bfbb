"""How often `diagnose` names the trouble in broken runs, and how often it alarms at healthy ones.

The thresholds were set on seeds 0 and 1. The published table uses seeds from 100.
"""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tutorial_lib.bootstrap import quiet

with quiet():
    import keras
    import tensorflow as tf

    from tutorial_lib import faults, models, steps
    from tutorial_lib.config import Config
    from tutorial_lib.data import load
    from tutorial_lib.diagnostics import diagnose
    from tutorial_lib.runtime import cpu_strategy
    from tutorial_lib.training import Trainer


class Scenario(NamedTuple):
    finding: str | None  # None for a healthy run
    changes: dict[str, Any]  # to the data set's tuned settings
    fault: str | None = None
    replicas: int = 1


SCENARIOS = {
    "tuned settings": Scenario(None, {}),
    "two replicas": Scenario(None, {}, replicas=2),
    "one-sided penalty": Scenario(None, {"constraint": "one_sided"}),
    "zero-centred penalty": Scenario(None, {"constraint": "zero_centred"}),
    "RMSprop, constant rate": Scenario(
        None, {"optimizer": "rmsprop", "schedule": "constant", "learning_rate": 1e-3}
    ),
    "λ = 0.02, so steep slopes": Scenario(None, {"gp_weight": 0.02}),
    "clipping with room": Scenario(
        None, {"constraint": "clip", "clip_value": 0.3, "learning_rate": 2e-3}
    ),
    "SGD at rate 10": Scenario("non_finite", {"optimizer": "sgd", "learning_rate": 10}),
    "heavy momentum": Scenario(
        "mode_collapse",
        {"beta_1": 0.99, "beta_2": 0.999, "critic_steps": 1, "schedule": "constant"},
    ),
    "generator's sign flipped": Scenario("diverging", {}, "flipped"),
    "rate raised to 0.3 half-way": Scenario("diverging", {}, "rate_jump"),
    "detached penalty": Scenario("unconstrained_critic", {}, "detached_penalty"),
    "λ = 0": Scenario("unconstrained_critic", {"gp_weight": 0}),
    "λ = 10,000": Scenario("weak_critic", {"gp_weight": 1e4}),
    "critic's rate 1,000 times lower": Scenario(
        "weak_critic", {"learning_rate": 1e-6, "generator_rate_factor": 1e3}
    ),
    "generator sees one bit of its noise": Scenario("mode_collapse", {}, "one_bit"),
    "generator's rate 100 times higher": Scenario("mode_collapse", {"generator_rate_factor": 100}),
    "clip at 0.01": Scenario(
        "saturated_clipping",
        {"constraint": "clip", "clip_value": 0.01, "optimizer": "rmsprop", "learning_rate": 1e-3},
    ),
    "update without an all-reduce": Scenario("replica_drift", {}, "local_update", 2),
    "replicas share their noise": Scenario("repeated_noise", {}, "shared_noise", 2),
    "steps share their noise": Scenario("repeated_noise", {}, "frozen_noise"),
}


def keywords(fault: str | None, shape: tuple[int, ...], config: Config) -> dict[str, Any]:
    def one_bit() -> keras.Model:
        bit = keras.layers.Lambda(lambda z: tf.sign(z[:, :1]) * tf.ones_like(z))
        return keras.Sequential(
            [keras.Input((config.latent_dim,)), bit, models.build_generator(shape, config)]
        )

    def frozen(gan: steps.GAN, noise: tf.Tensor) -> Any:
        return steps.generator_step(gan, tf.random.stateless_normal(noise.shape, [0, 0]))

    def flipped(gan: steps.GAN, noise: tf.Tensor) -> Any:
        return steps.generator_step(
            gan, noise, generator_loss=lambda s, size: tf.reduce_sum(s) / size
        )

    own: dict[str | None, dict[str, Any]] = {
        None: {},
        "rate_jump": {},
        "one_bit": {"generator": one_bit},
        "frozen_noise": {"generator_step": frozen},
        "flipped": {"generator_step": flipped},
    }
    return own[fault] if fault in own else faults.keywords(str(fault))


def train_all(name: str, seeds: range) -> Iterator[tuple[str, Trainer]]:
    data = load(name)
    images = data.ndim == 4
    base = Config.for_data(name).replace(steps=400 if images else 500, log_every=10)
    trainers: dict[tuple[str | None, int], Trainer] = {}
    for label, (finding, changes, fault, replicas) in SCENARIOS.items():
        if images and fault == "flipped":
            continue  # tanh stops the samples within a few steps, so there is no divergence to see
        if images and finding is None and "clip_value" in changes:
            changes = changes | {"clip_value": 0.05, "learning_rate": 1e-3}  # wider layers
        if (fault, replicas) not in trainers:
            parts = keywords(fault, data.shape[1:], base)
            trainers[fault, replicas] = Trainer(cpu_strategy(replicas), base, data, **parts)
        trainer = trainers[fault, replicas]
        for seed in seeds:
            trainer.reset(base.replace(seed=seed, **changes))
            with contextlib.suppress(FloatingPointError):
                if fault == "rate_jump":
                    trainer.run(base.steps // 2, progress=False)
                    trainer.adjust(learning_rate=0.3, schedule="constant")
                trainer.run(progress=False)
            yield label, trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["8gaussians", "swissroll", "digits"])
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    found: dict[str, dict[str, list[list[str]]]] = {label: {} for label in SCENARIOS}
    for name in options.data:
        for label, trainer in train_all(
            name, range(options.first_seed, options.first_seed + options.seeds)
        ):
            found[label].setdefault(name, []).append([f.name for f in diagnose(trainer.history)])

    print(
        "| Run | Right finding | "
        + " | ".join(options.data)
        + " |\n|"
        + "---|" * (2 + len(options.data))
    )
    named, first, alarms = [], [], []
    for label, (finding, *_) in SCENARIOS.items():
        cells = []
        for runs in (found[label].get(name, []) for name in options.data):
            right = sum(finding in names if finding else not names for names in runs)
            cells.append(f"{right}/{len(runs)}" if runs else "not run")
            if finding:
                named += [finding in names for names in runs]
                first += [names[:1] == [finding] for names in runs]
            else:
                alarms += [bool(names) for names in runs]
        print(f"| {label} | {finding or 'none'} | {' | '.join(cells)} |")
    print(f"\nBroken runs: named in {sum(named)} of {len(named)}, and first in {sum(first)}.")
    print(f"Healthy runs: alarms in {sum(alarms)} of {len(alarms)}.")
    if sum(named) < 0.9 * len(named) or sum(alarms) > 0.05 * len(alarms):
        raise SystemExit("That misses the target: 90% of broken runs named, 5% alarms at most.")


if __name__ == "__main__":
    main()
