"""Every setting of a training run, checked when it is made."""

import dataclasses
import math
import numbers
from typing import Any

__all__ = ["Config"]

# Settings that decide which variables exist, or that Keras writes into the graph.
_STRUCTURE = ("optimizer", "beta_1", "beta_2", "latent_dim", "width", "depth", "precision")
_FIXED_FOR_A_RUN = (*_STRUCTURE, "seed", "held_out_share")
_CHOICES = {
    "optimizer": ("adam", "rmsprop", "sgd"),
    "constraint": ("two_sided", "one_sided", "zero_centred", "clip"),
    "schedule": ("constant", "cosine"),
    "precision": ("float32", "mixed_bfloat16"),
}
_WHOLE_RANGES = {
    "global_batch_size": (1, 65_536),
    "steps": (1, 100_000_000),
    "critic_steps": (1, 1_000),
    "seed": (0, 2**32 - 1),
    "latent_dim": (1, 4_096),
    "width": (1, 4_096),
    "depth": (1, 64),
    "log_every": (1, 100_000),
}
# name: (may be zero, must stay below)
_REAL_RANGES = {
    "gp_weight": (True, math.inf),
    "clip_value": (False, math.inf),
    "learning_rate": (False, math.inf),
    "generator_rate_factor": (True, math.inf),
    "beta_1": (True, 1),
    "beta_2": (True, 1),
    "held_out_share": (True, 1),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Settings for a `Trainer`. The penalty and Adam defaults are those of Gulrajani et al."""

    global_batch_size: int = 64  # examples in one step, over all replicas together
    steps: int = 5_000  # generator steps in a full run
    critic_steps: int = 5  # critic steps before each generator step
    seed: int = 0

    constraint: str = "two_sided"  # or one_sided, zero_centred, clip
    gp_weight: float = 10.0  # λ; unused when clipping
    clip_value: float = 0.01  # used only when clipping

    optimizer: str = "adam"  # or rmsprop, sgd
    learning_rate: float = 1e-4
    generator_rate_factor: float = 1.0  # the generator's rate, as a multiple of learning_rate
    beta_1: float = 0.0
    beta_2: float = 0.9
    schedule: str = "constant"  # or cosine: falls to 1% of the rate at `steps`, and stays there

    latent_dim: int = 8
    width: int = 64  # default networks: units per layer, or channels of the outermost convolution
    depth: int = 3  # default networks for vectors: hidden layers
    precision: str = "float32"  # or mixed_bfloat16, for the default networks' hidden layers

    log_every: int = 25  # generator steps for each row of the history
    held_out_share: float = 0.05  # of the data, kept from training to measure overfitting

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise self._error(name, f"use one of {', '.join(choices)}")
        for name, (low, high) in _WHOLE_RANGES.items():
            value = getattr(self, name)
            if not _is_a(value, numbers.Integral) or not low <= value <= high:
                raise self._error(name, f"use a whole number from {low} to {high:,}")
            object.__setattr__(self, name, int(value))  # NumPy's numbers do not go into JSON
        for name, (zero_allowed, limit) in _REAL_RANGES.items():
            value = getattr(self, name)
            if not _is_a(value, numbers.Real) or not (
                0 < value < limit or (zero_allowed and value == 0)
            ):
                lower = "0 or more" if zero_allowed else "above 0"
                upper = "finite" if limit == math.inf else f"below {limit}"
                raise self._error(name, f"use a number that is {lower} and {upper}")
            object.__setattr__(self, name, float(value))

    def _error(self, name: str, fix: str) -> ValueError:
        return ValueError(f"{name}={getattr(self, name)!r} is not allowed; {fix}.")

    def replace(self, **changes: Any) -> "Config":
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)

    @classmethod
    def for_data(cls, name: str) -> "Config":
        """Tuned settings for a built-in data set."""
        if name not in _TUNED:
            raise ValueError(f"No tuned settings for {name!r}; use one of {', '.join(_TUNED)}.")
        return cls(**_TUNED[name])


def _is_a(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


_TOY: dict[str, Any] = {
    "global_batch_size": 128,
    "steps": 4_000,
    "gp_weight": 0.1,
    "learning_rate": 5e-3,
    "schedule": "cosine",
}
_IMAGES: dict[str, Any] = {"critic_steps": 2, "gp_weight": 1.0, "schedule": "cosine"}
_TUNED: dict[str, dict[str, Any]] = {
    "8gaussians": _TOY,
    "25gaussians": _TOY,
    "swissroll": _TOY,
    "digits": _IMAGES | {"learning_rate": 4e-3, "latent_dim": 12, "width": 32},
    "fashion_mnist": _IMAGES
    | {"gp_weight": 10.0, "learning_rate": 2e-3, "latent_dim": 32, "width": 32, "steps": 8_000},
}
