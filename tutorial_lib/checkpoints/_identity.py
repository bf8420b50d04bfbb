"""What a trainer must have in common with a checkpoint to go on from it."""

import functools
import hashlib
import json
import re
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tutorial_lib.checkpoints._file import Checkpoint
from tutorial_lib.models import _all_layers
from tutorial_lib.training import Trainer

Identity = dict[str, Any]
_ROLES = ("generator", "critic")
# These change nothing once the weights exist, or are written differently by each Python or Keras.
_IGNORED = r"name|seed|dtype|.*_initializer|function|output_shape|module|registered_name|shared_.*"


def describe(trainer: Trainer) -> Identity:
    """A stored checkpoint may lack "layers", "outputs" or "steps"."""
    identity: Identity = {"data": _hashed(trainer.data), "layers": {}}
    identity["steps"] = [_name(step) for step in trainer._step_functions]
    for role in _ROLES:
        model = getattr(trainer, role)
        kinds = [
            [type(layer).__name__, getattr(getattr(layer, "activation", None), "__name__", None)]
            for layer in model.layers
        ]
        identity[role] = [kinds, [list(variable.shape) for variable in model.variables]]
        identity["layers"][role] = [_settings(layer) for layer in _all_layers(model)]
    return identity


def outputs(trainer: Trainer, arrays: dict[str, np.ndarray]) -> dict[str, list[float]]:
    """What each network computes with these weights. It shows what no layer's settings do."""
    result = {}
    for role, shape in zip(
        _ROLES, [(trainer.config.latent_dim,), trainer.data.shape[1:]], strict=True
    ):
        model = getattr(trainer, role)
        inputs = np.sin(np.arange(4 * np.prod(shape), dtype=np.float32)).reshape(4, *shape)
        state = [(v, arrays[f"{role}/{index}"]) for index, v in enumerate(model.variables)]
        calls = []
        for _ in range(2):
            with tf.device("CPU:0"), keras.StatelessScope(state):
                calls.append(np.ravel(tf.cast(model(inputs, training=False), tf.float32)))
        if np.array_equal(calls[0], calls[1]):  # else it is random, or not finite
            result[role] = calls[0][:: max(1, calls[0].size // 32)].tolist()
    return result


def clashes(
    trainer: Trainer, identity: Identity, checkpoint: Checkpoint, *, in_detail: bool
) -> list[str]:
    """How the trainer's networks differ from the checkpoint's."""
    saved, found = checkpoint.identity, []
    for role in _ROLES:
        detail = "layers" in saved and _first_difference(
            saved["layers"][role], identity["layers"][role]
        )
        if detail:
            found.append(f"{role} ({detail})")
        elif saved[role] != identity[role]:
            found.append(role)
    if not found and in_detail and "outputs" in saved:
        for role, now in outputs(trainer, checkpoint.arrays).items():
            before = saved["outputs"].get(role, now)
            exact = all(x.compute_dtype == "float32" for x in _all_layers(getattr(trainer, role)))
            error = np.linalg.norm(np.subtract(now, before))
            if error > (1e-3 if exact else 0.1) * (np.linalg.norm(before) + 0.1):
                found.append(f"{role} (it computes something else from the saved weights)")
    return found


def _name(function: Any) -> str:
    """The same in a notebook, a script or a module. A partial also names the functions it holds."""
    if isinstance(function, functools.partial):
        keywords = sorted(function.keywords.items())
        parts = [f"{keyword}={_name(part)}" for keyword, part in keywords if callable(part)]
        return f"{_name(function.func)}({', '.join(parts)})"
    name = str(getattr(function, "__name__", type(function).__name__))
    is_ours = str(getattr(function, "__module__", "")).startswith("tutorial_lib.")
    return f"the library's {name}" if is_ours else name


def _hashed(data: np.ndarray) -> list[Any]:
    return [list(data.shape), hashlib.sha256(np.ascontiguousarray(data).data).hexdigest()]


def _settings(layer: keras.Layer) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: plain(v) for k, v in value.items() if not re.fullmatch(_IGNORED, str(k))}
        return [*map(plain, value)] if isinstance(value, list | tuple) else value

    try:
        config = {} if isinstance(layer, keras.Model) else plain(layer.get_config())
    except NotImplementedError:
        config = {}
    # Through JSON, as the saved one has been. An object is known only by its type.
    text = json.dumps(config, default=lambda value: type(value).__name__, skipkeys=True)
    return {"type": type(layer).__name__} | json.loads(text)


def _differs(old: Any, new: Any) -> bool:
    """Only settings that both have are compared, because a later Keras may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return any(_differs(old[name], new[name]) for name in old.keys() & new.keys())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) != len(new) or any(map(_differs, old, new))
    return bool(old != new)


def _first_difference(saved: list[dict[str, Any]], now: list[dict[str, Any]]) -> str:
    for old, new in zip(saved, now, strict=False):
        for name in old:
            if name in new and _differs(old[name], new[name]):
                return f"a {old['type']} had {name}={old[name]!r}, not {new[name]!r}"
    return f"it had {len(saved)} layers, not {len(now)}" if len(saved) != len(now) else ""
