"""One checkpoint: an .npz file with a Trainer's whole state. docs/runs.md gives the format."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tutorial_lib.config import Config
from tutorial_lib.history import History
from tutorial_lib.training import Trainer

FORMAT_VERSION = 1


class DamagedError(Exception):
    """The file cannot be read back whole."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    step: int
    config: Config
    identity: dict[str, Any]
    history: History
    arrays: dict[str, np.ndarray]


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Gives a path to write to. `path` changes only once all of it is on the disk."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def identify(trainer: Trainer) -> dict[str, Any]:
    """What a run must have in common with a checkpoint to go on from it."""

    def describe(model: keras.Model) -> list[Any]:
        layers = [
            [type(layer).__name__, getattr(getattr(layer, "activation", None), "__name__", None)]
            for layer in model.layers
        ]
        return [layers, [list(variable.shape) for variable in model.variables]]

    return {
        "data": [
            list(trainer.data.shape),
            hashlib.sha256(np.ascontiguousarray(trainer.data).data).hexdigest(),
        ],
        "generator": describe(trainer.generator),
        "critic": describe(trainer.critic),
    }


def write(path: Path, trainer: Trainer, arrays: dict[str, Any], identity: dict[str, Any]) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "step": trainer.step,
        "config": dataclasses.asdict(trainer.config),
        "identity": identity,
        "arrays": len(arrays),
        "history": {name: column.tolist() for name, column in trainer.history.items()},
    }
    with atomically(path) as partial:
        np.savez(partial, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)


def read(path: Path) -> Checkpoint:
    try:
        # Reading every member checks every member's CRC.
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
        record = json.loads(arrays.pop("record").tobytes())
    except PermissionError:
        raise
    except Exception as error:  # a flipped bit can surface as almost any error
        raise DamagedError(f"{type(error).__name__}: {error}") from error
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {record['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade tutorial_lib."
        )
    if len(arrays) != record["arrays"]:  # a damaged index can hide members without an error
        raise DamagedError("some of its arrays are missing")
    history, columns = History(), record["history"]
    for values in zip(*columns.values(), strict=True):
        history.append(dict(zip(columns, values, strict=True)))
    return Checkpoint(
        record["step"], Config(**record["config"]), record["identity"], history, arrays
    )
