"""The command line: `python -m tutorial_lib COMMAND`."""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from tutorial_lib import bootstrap
from tutorial_lib.config import Config

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        return int(options.command(options))
    except (ValueError, RuntimeError, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m tutorial_lib", description="WGAN-GP on replicas."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train a WGAN-GP, or resume the run in a folder")
    train.set_defaults(command=_train)
    train.add_argument(
        "--data", required=True, metavar="NAME_OR_PATH", help="a built-in data set, or your own"
    )
    train.add_argument("--out", required=True, metavar="DIR", type=Path, help="the run folder")
    train.add_argument(
        "--replicas", type=int, metavar="N", help="use N CPU replicas, not the best device"
    )
    train.add_argument("--steps", type=int, metavar="N", help="generator steps in the whole run")
    train.add_argument("--size", type=int, metavar="N", help="fit a folder's images to N by N")
    train.add_argument(
        "--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"), help="the pixels' range"
    )
    train.add_argument("--seed", type=int, metavar="N")
    train.add_argument(
        "--checkpoint-every", type=int, default=250, metavar="N", help="steps (default 250)"
    )
    train.add_argument(
        "--no-check", action="store_true", help="train a set-up that would be refused as wrong"
    )
    train.add_argument(
        "--accept-data", action="store_true", help="resume, although the data is not as it was"
    )

    validate = commands.add_parser("validate", help="check the loop on the best device here")
    validate.set_defaults(command=_validate)
    validate.add_argument("--require-tpu", action="store_true", help="fail if no TPU works")

    lessons = commands.add_parser("lessons", help="write the notebooks into a folder")
    lessons.set_defaults(command=_lessons)
    lessons.add_argument("folder", metavar="DIR", type=Path)
    return parser


def _lessons(options: argparse.Namespace) -> int:
    package, folder = Path(__file__).parent, options.folder.expanduser()
    homes = package / "_notebooks", package.parent / "notebooks"  # in a wheel, in a checkout
    lessons = next(filter(None, (sorted(home.glob("[0-9][0-9]_*.ipynb")) for home in homes)), [])
    if not lessons:
        raise RuntimeError("This copy of tutorial_lib has no notebooks; install it with pip.")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; give a folder for the lessons.")
    folder.mkdir(parents=True, exist_ok=True)
    for lesson in lessons:
        target = folder / lesson.name
        if target.exists():
            print(f"Kept your {target}. Move it away to get a new copy.")
            continue
        notebook = json.loads(lesson.read_bytes())
        del notebook["metadata"]["jupytext"]  # the copy has no .py twin
        target.write_text(json.dumps(notebook, indent=1) + "\n", encoding="utf-8")
        print(f"Wrote {target}.")
    print('To open them: pip install jupyterlab, then run "jupyter lab" in that folder.')
    return 0


def _validate(options: argparse.Namespace) -> int:
    _load_tensorflow("auto", require_tpu=options.require_tpu)
    from tutorial_lib.runtime import best_strategy
    from tutorial_lib.validation import validate

    report = validate(best_strategy(require_tpu=options.require_tpu))
    print(report)
    return 0 if report.ok else 1


def _train(options: argparse.Namespace) -> int:
    from tutorial_lib.data import load

    # Check what can be checked before the seconds that TensorFlow takes to import.
    given = {
        name: value for name in ("steps", "seed") if (value := getattr(options, name)) is not None
    }
    Config(**given)
    route = "auto" if options.replicas is None else "cpu"
    if early := options.data == "fashion_mnist":  # Keras may have to fetch it, with TensorFlow
        _load_tensorflow(route)
    data = load(options.data, size=options.size, value_range=options.value_range)
    if not early:
        _load_tensorflow(route)

    from matplotlib.figure import Figure

    from tutorial_lib import checkpoints, plots, runtime
    from tutorial_lib.checkpoints import _file
    from tutorial_lib.training import Trainer

    strategy = runtime.cpu_strategy(options.replicas) if route == "cpu" else runtime.best_strategy()
    config = checkpoints.saved_config(options.out) or _tuned(options.data, data.shape[1:])
    size, replicas = config.global_batch_size, strategy.num_replicas_in_sync
    if size % replicas:
        fits = ", ".join(str(n) for n in range(1, 9) if size % n == 0)
        raise ValueError(
            f"global_batch_size={size} does not split over {replicas} replicas; "
            f"use --replicas with one of {fits}."
        )
    trainer = Trainer(strategy, config.replace(**given), data, check=not options.no_check)
    checkpoints.train_in_folder(
        trainer,
        options.out,
        checkpoint_every=options.checkpoint_every,
        accept_data=options.accept_data,
    )

    figure = Figure(figsize=(6, 6), layout="constrained")
    figure.suptitle(f"Samples after {trainer.step:,} steps")
    plots.samples(figure.subplots(), data, trainer.sample(2_000), limit=None)
    with _file.atomically(options.out.expanduser() / "samples.png") as partial:
        figure.savefig(partial)
    print(f"Trained to step {trainer.step}. The results are in {options.out}.")
    return 0


def _load_tensorflow(route: str, *, require_tpu: bool = False) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        bootstrap.setup(require_tpu=require_tpu, route=route)
    with bootstrap.quiet():
        import tensorflow  # noqa: F401


def _tuned(name: str, shape: tuple[int, ...]) -> Config:
    """A built-in set's own settings, else those of the built-in set nearest in shape."""
    try:
        return Config.for_data(name)
    except ValueError:
        if len(shape) == 1:
            return Config.for_data("swissroll")
        return Config.for_data("digits" if max(shape[:2]) <= 8 else "fashion_mnist")


if __name__ == "__main__":
    sys.exit(main())
