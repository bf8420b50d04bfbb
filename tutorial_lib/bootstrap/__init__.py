"""The lessons' set-up cell. This module imports no TensorFlow: it decides which one may load."""

import importlib.util
import os

from tutorial_lib import runtime
from tutorial_lib.bootstrap import _archive, _routes
from tutorial_lib.bootstrap._child import Failure
from tutorial_lib.bootstrap._quiet import quiet
from tutorial_lib.runtime import _Choice, _platform

__all__ = ["quiet", "setup"]


def setup(*, require_tpu: bool = False, route: str = "auto") -> None:
    """Get any attached TPU ready, and say what will run where. Call it before importing TensorFlow.

    The routes to the chip are "tensorflow" (TPUStrategy) and "jax" (JAX's runtime). "auto" takes
    the first that completes a training step, and "cpu" takes neither. `best_strategy` follows.
    If none works, this says why and the CPU takes over, unless `require_tpu`.
    """
    if route not in ("auto", "cpu", *_routes.NAMES):
        raise ValueError(f"route={route!r} is not allowed; use auto, tensorflow, jax or cpu.")
    if require_tpu and route == "cpu":
        raise ValueError('route="cpu" uses no TPU; drop it, or drop require_tpu.')
    _archive.check()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    platform = _platform.detect()
    if not platform.tpu:
        _without_a_tpu(platform, route, require_tpu)
        return
    if not runtime._choice.tpu_replicas:  # a second probe would find the chip held by this process
        runtime._choice = _choose(platform, route, require_tpu)
    choice = runtime._choice
    if route not in ("auto", choice.route) and choice.tpu_replicas:
        raise RuntimeError(
            f"The TPU is already set up for {_routes.NAMES[choice.route]}. To use route={route!r}, "
            "restart the session and run this cell first."
        )
    if choice.tpu_replicas:
        print(
            f"{platform.host}: the TPU works by way of {_routes.NAMES[choice.route]}, with "
            f"{choice.tpu_replicas} replica(s); {choice.why}.\n"
            "Training runs use it. Replica counts are compared on logical CPUs."
        )


def _without_a_tpu(platform: _platform.Platform, route: str, require_tpu: bool) -> None:
    if require_tpu:
        raise RuntimeError(
            "A TPU is required, but none is attached.\n"
            "What to do: choose a TPU runtime in Colab or Kaggle, or use a TPU VM."
        )
    if importlib.util.find_spec("tensorflow") is None:
        wanted = _platform.requirement("tensorflow", _platform.TENSORFLOW)
        raise ModuleNotFoundError(
            f'TensorFlow is not installed. Run  pip install "{wanted}" "{_platform.NUMPY}"  '
            "and restart the kernel, or start the lessons with `make lessons`."
        )
    runtime._choice = _Choice(route, why=f'route="{route}" was asked for')
    where = "" if platform.host == "laptop" else f" to this {platform.host} runtime"
    print(f"No TPU is attached{where}. Replica counts are compared on logical CPUs.")
    if route == "jax":
        print("Training runs go by way of JAX's runtime, on one of XLA's CPU devices.")


def _choose(platform: _platform.Platform, route: str, require_tpu: bool) -> _Choice:
    if route == "cpu":
        _routes.take("cpu", platform)
        print('The TPU is not in use, because route="cpu" was asked for.')
        return _Choice("cpu", why='route="cpu" was asked for')

    order, why = _routes.order(platform) if route == "auto" else ([route], "it was asked for")
    failures: dict[str, Failure] = {}
    for name in order:
        try:
            return _Choice(name, _routes.take(name, platform), why)
        except Failure as failure:
            failures[_routes.NAMES[name]] = failure
            why = f"{_routes.NAMES[name]} did not, because {failure}"
            print(f"{_routes.NAMES[name]} does not work: {failure}.{failure.tail}", flush=True)

    notice = "".join(f"\n- {way}: {f}.\n  What to do: {f.advice}" for way, f in failures.items())
    if require_tpu:
        raise RuntimeError(f"A TPU is required, but no route to it works.{notice}")
    try:
        _routes.take("cpu", platform)
    except Failure as failure:
        raise RuntimeError(
            f"THE TPU IS NOT IN USE.{notice}\nThe CPU cannot stand in: {failure}.{failure.tail}"
        ) from None
    print(f"THE TPU IS NOT IN USE.{notice}\nUntil then, everything runs on logical CPU replicas.")
    return _Choice("cpu", why="; ".join(f"{way}: {f}" for way, f in failures.items()))
