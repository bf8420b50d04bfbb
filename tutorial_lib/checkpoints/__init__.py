"""Run folders: train with checkpoints, and go on from the newest one after any interruption."""

import contextlib
import dataclasses
import json
import numbers
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tutorial_lib.checkpoints import _file as file
from tutorial_lib.config import _FIXED_FOR_A_RUN, Config
from tutorial_lib.training import Trainer

__all__ = ["saved_config", "train_in_folder"]

_OUTPUTS = ("config.json", "history.csv", "samples.npy", "samples.png", "generator.keras")


def train_in_folder(
    trainer: Trainer,
    folder: str | os.PathLike[str],
    *,
    checkpoint_every: int = 250,
    progress: bool = True,
    on_row: Callable[[Trainer], object] | None = None,
) -> None:
    """Train up to `trainer.config.steps`, then export. A run already in `folder` is resumed.

    Resuming replaces the trainer's weights, step and history with the folder's. An interrupt
    saves a checkpoint before it is passed on.
    """
    if not isinstance(checkpoint_every, numbers.Integral) or checkpoint_every < 1:
        raise ValueError(f"checkpoint_every={checkpoint_every!r} is not allowed; use 1 or more.")
    path, identity = _checked(folder), file.identify(trainer)
    with _locked(path):
        if not _resume(trainer, path, identity):
            _save(trainer, path, identity)
        settings = {"format_version": file.FORMAT_VERSION, **dataclasses.asdict(trainer.config)}
        with file.atomically(path / "config.json") as partial:
            partial.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")

        def after_row(trainer: Trainer) -> None:
            if trainer.step % checkpoint_every == 0 or trainer.step == trainer.config.steps:
                _save(trainer, path, identity)
            if on_row is not None:
                on_row(trainer)

        try:
            trainer.run(progress=progress, on_row=after_row, also_every=checkpoint_every)
        except KeyboardInterrupt:
            if _save(trainer, path, identity):
                print(f"Interrupted. Step {trainer.step} is saved; run the same again to resume.")
            raise
        finally:
            # A failed run needs its history most. The checkpoints hold it too, so a full disk
            # here is no reason to hide the error that stopped the run.
            with contextlib.suppress(OSError):
                _write_history(trainer, path)
        _export(trainer, path)


def saved_config(folder: str | os.PathLike[str]) -> Config | None:
    """The settings of the run in `folder`, or None if it holds no run."""
    checkpoint, _ = _newest(_checked(folder))
    return checkpoint.config if checkpoint else None


def _checked(folder: str | os.PathLike[str]) -> Path:
    """With no Drive mounted, its path is a folder on Colab's own disk, and a run would restart."""
    path = Path(folder).expanduser()
    drive = re.match(
        r"/content/(g?drive(?=/|$)|[^/]+(?=/(My ?Drive|Shared ?drives)(/|$)))", str(path.resolve())
    )
    if drive and not os.path.ismount(drive[0]):
        raise ValueError(
            f"{path} is on Google Drive, which is not mounted. Run `from google.colab import "
            f'drive; drive.mount("{drive[0]}")` first. Nothing was changed.'
        )
    return path


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; give a folder for the run.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")  # the system frees it if the process is killed
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise RuntimeError(
            f"Another process is training in {folder}; stop it, or use another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _checkpoints(folder: Path) -> list[Path]:
    return sorted((folder / "checkpoints").glob("step-*.npz"), reverse=True)


def _newest(folder: Path) -> tuple[file.Checkpoint | None, list[Path]]:
    """The newest checkpoint that is whole, and the damaged ones that are newer."""
    damaged: list[Path] = []
    for path in _checkpoints(folder):
        try:
            return file.read(path), damaged
        except file.DamagedError:
            damaged.append(path)
    if damaged:
        raise ValueError(
            f"Every checkpoint in {folder} is damaged; restore one from a copy, or start again in "
            "another folder. Nothing was changed."
        )
    return None, []


def _resume(trainer: Trainer, folder: Path, identity: dict[str, Any]) -> bool:
    checkpoint, damaged = _newest(folder)
    if checkpoint is None:
        if taken := [name for name in _OUTPUTS if (folder / name).exists()]:
            raise ValueError(
                f"{folder} holds {', '.join(taken)} but no checkpoint, and training would "
                "overwrite that; use another folder."
            )
        return False
    old, new = dataclasses.asdict(checkpoint.config), dataclasses.asdict(trainer.config)
    changes = {
        name: f"{name} ({old[name]}, not {new[name]})" for name in new if old[name] != new[name]
    }
    clashes = [name for name in identity if identity[name] != checkpoint.identity[name]]
    clashes += [changes[name] for name in _FIXED_FOR_A_RUN if name in changes]
    if clashes:
        raise ValueError(
            f"{folder} holds a run with different {', '.join(clashes)}. Match that run to resume "
            "it, or use another folder. Nothing was changed."
        )
    for path in damaged:
        warnings.warn(f"{path} is damaged; falling back to step {checkpoint.step}.", stacklevel=3)
        path.replace(path.with_suffix(".damaged"))
    trainer.set_state(checkpoint.arrays, checkpoint.step, checkpoint.history)
    print(f"Resuming from step {checkpoint.step} of {trainer.config.steps}.")
    for name in changes:
        print(f"{name} changes from {old[name]} to {new[name]}.")
    return True


def _save(trainer: Trainer, folder: Path, identity: dict[str, Any]) -> bool:
    """Write a checkpoint, unless the state is non-finite, and keep the newest three."""
    state = trainer.get_state()
    if not all(np.isfinite(array).all() for array in state.values()):
        return False
    path = folder / "checkpoints" / f"step-{trainer.step:09d}.npz"
    try:
        path.parent.mkdir(exist_ok=True)
        file.write(path, trainer, state, identity)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot save step {trainer.step} in {folder} ({error.strerror}). Earlier checkpoints "
            "are whole: make room, then run the same again to resume.",
        ) from error
    for old in [*_checkpoints(folder)[3:], *path.parent.glob(".partial-*")]:
        old.unlink()
    return True


def _write_history(trainer: Trainer, folder: Path) -> None:
    with file.atomically(folder / "history.csv") as partial:
        trainer.history.to_csv(partial)


def _export(trainer: Trainer, folder: Path) -> None:
    _write_history(trainer, folder)
    with file.atomically(folder / "samples.npy") as partial:
        np.save(partial, trainer.sample(2_000))
    with file.atomically(folder / "generator.keras") as partial:
        trainer.generator.save(partial)
