"""The mystery runs of the lesson on instability. They are here so that it shows no answers."""

import functools
from typing import Any

import numpy as np

from tutorial_lib import faults
from tutorial_lib.config import Config
from tutorial_lib.diagnostics import diagnose
from tutorial_lib.runtime import cpu_strategy
from tutorial_lib.training import Trainer

_CONFIG = Config.for_data("8gaussians").replace(steps=300, log_every=10)
_TIGHT_CLIP = {"constraint": "clip", "clip_value": 0.003, "learning_rate": 1e-3}
# case: (the answer, changes to the settings, a fault)
CASES: dict[int, tuple[str, dict[str, Any], str]] = {
    1: ("mode_collapse", {"generator_rate_factor": 100, "schedule": "constant"}, ""),
    2: ("unconstrained_critic", {"gp_weight": 0}, ""),
    3: ("healthy", {"gp_weight": 0.02}, ""),
    4: ("saturated_clipping", _TIGHT_CLIP, ""),
    5: ("repeated_noise", {}, "shared_noise"),
    6: ("weak_critic", {"learning_rate": 1e-6, "generator_rate_factor": 1000}, ""),
    7: ("replica_drift", {}, "local_update"),
}
# What a case's charts also show, though `diagnose` may name only its cause.
_EFFECTS = {2: "diverging", 4: "weak_critic", 7: "weak_critic"}


def mystery_run(case: int, seed: int = 0) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The history and 1,000 samples of case 1 to 7: a real run on the ring, on two replicas."""
    if case not in CASES:
        raise ValueError(f"case={case!r} is not allowed; use 1 to {len(CASES)}.")
    return _run(case, seed)


def mystery_verdict(case: int, diagnosis: str) -> str:
    """Whether `diagnosis`, which is "healthy" or a finding's name, is that case's cause."""
    evidence = {finding.name: finding.evidence for finding in diagnose(mystery_run(case)[0])}
    if diagnosis == CASES[case][0]:
        otherwise = "A small λ means a steep slope, and that is fine." if case == 3 else ""
        return f"Right: case {case} is {diagnosis}.\n{evidence.get(diagnosis, otherwise)}"
    if diagnosis in evidence or diagnosis == _EFFECTS.get(case):
        return f"Case {case} shows {diagnosis}, but as an effect. What caused it?"
    return f"Not {diagnosis} in case {case}. Compare each chart with the healthy run's."


@functools.cache
def _run(case: int, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    _, changes, fault = CASES[case]
    trainer = _trainer_with(fault)
    trainer.reset(_CONFIG.replace(seed=seed, **changes))
    return dict(trainer.run(progress=False)), trainer.sample(1000)


@functools.cache
def _trainer_with(fault: str) -> Trainer:
    parts = faults.keywords(fault) if fault else {}
    return Trainer(cpu_strategy(2), _CONFIG, "8gaussians", **parts)
