"""The ways to a TPU: what each needs installed and set, and the proof that it works."""

import functools
import importlib.machinery
import os
import re
import shlex
import sys
import time
from pathlib import Path

from tutorial_lib.bootstrap import _child, _install
from tutorial_lib.bootstrap._child import Failure
from tutorial_lib.runtime import _platform

NAMES = {"tensorflow": "TPUStrategy", "jax": "JAX's runtime"}
PROBE_SECONDS = 240
RELEASE_SECONDS = 30  # for which a chip can stay busy after its process has been killed
_BUSY = r"(?i)already in use|resource busy|libtpu_lockfile"
_PROBE = "from tutorial_lib.bootstrap._probe import main; main()"
_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu")  # they all write one folder


class NoJax:
    """Makes `import jax` fail. The shorter sys.modules["jax"] = None would break SciPy."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "jax":  # TensorFlow imports it if it can, and it changes libtpu's settings
            raise ModuleNotFoundError("jax is kept from loading, so that TensorFlow has the TPU")


def order(platform: _platform.Platform) -> tuple[list[str], str]:
    """The routes to try, and why the first comes first."""
    if platform.disposable:
        return ["jax", "tensorflow"], f"{platform.host}'s TPU runtime is made for JAX"
    if _platform.python() <= (3, 12):
        return ["tensorflow", "jax"], "that is TensorFlow's own route"
    return ["jax", "tensorflow"], "TPUStrategy has no record of working on this Python"


def take(route: str, platform: _platform.Platform) -> int:
    """Prove `route` in a child, and only then make this process ready. Returns its replicas."""
    print(f"Trying {NAMES.get(route, 'the CPU')}.", flush=True)
    for_tpu = route == "tensorflow"
    folders = _for_tpu(platform) if for_tpu else _plain(platform, route)
    variables = _tpu_variables(folders) if for_tpu else {}
    if route == "cpu":  # else a TensorFlow built for TPUs may wait for a metadata server
        variables = {"TPU_SKIP_MDS_QUERY": "1"}
    path = [*folders, str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")]

    print("Taking a trial step in a child process.", flush=True)
    probe = functools.partial(
        _child.run,
        "the trial step",
        [sys.executable, "-P", "-c", _PROBE, route],  # -P: not a library in the working folder
        log=f"probe-{route}",
        seconds=PROBE_SECONDS,
        advice=_after_a_failed_step(platform, route),
        variables=variables | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
        answer=r"replicas=(\d+)",
        if_killed=None if route == "cpu" else _wait_for_the_chip,
    )
    try:
        replicas = probe()
    except Failure as failure:  # a kernel that was restarted a moment ago may still hold the chip
        if not re.search(_BUSY, f"{failure}{failure.tail}"):
            raise
        _wait_for_the_chip()
        replicas = probe()
    os.environ.update(variables)
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    if for_tpu:
        sys.meta_path.insert(0, NoJax())
    return int(replicas)


def _wait_for_the_chip() -> None:
    print(f"Waiting {RELEASE_SECONDS} seconds for the chip to come free.", flush=True)
    time.sleep(RELEASE_SECONDS)


def _for_tpu(platform: _platform.Platform) -> list[str]:
    """Folders that give this Python a TensorFlow built for TPUs."""
    if "tensorflow" in sys.modules:
        raise Failure(
            "another TensorFlow is already imported",
            "restart the session, and run the set-up cell before anything else.",
        )
    if (pair := _platform.PAIRS.get(_platform.python())) is None:
        raise Failure("there is no tensorflow-tpu for this Python", "use Python 3.11 to 3.13.")
    if platform.disposable:
        return [str(_install.overlay("tpu", _pinned(pair), _after_a_failed_install(platform)))]
    if not (_install.version("tensorflow-tpu") and _install.version("libtpu")):
        raise Failure("tensorflow-tpu and libtpu are not both installed", _commands("tensorflow"))
    return []


def _plain(platform: _platform.Platform, route: str) -> list[str]:
    """Folders that give this Python a TensorFlow that leaves the TPU alone."""
    if route == "jax" and not _install.version("jax"):
        raise Failure("JAX is not installed", _commands("jax"))
    if not platform.disposable:
        return []
    wheels = [] if _has_a_plain_tensorflow() else [_platform.PLAIN_TENSORFLOW]
    return [str(_install.overlay("cpu", wheels, _after_a_failed_install(platform)))]


def _has_a_plain_tensorflow() -> bool:
    """Whether the platform has just one, not built for TPUs, and of a version that works."""
    present = {name: version for name in _TENSORFLOWS if (version := _install.version(name))}
    if len(present) != 1 or "tensorflow-tpu" in present:
        return False
    oldest, too_new, found = (
        [int(part) for part in version.split(".")[:2]]
        for version in (*_platform.TENSORFLOW, *present.values())
    )
    return oldest <= found < too_new


def _tpu_variables(folders: list[str]) -> dict[str, str]:
    """The settings that keras-rs's TPU tests use."""
    package = importlib.machinery.PathFinder.find_spec("libtpu", [*folders, *sys.path])
    if package is None or package.origin is None:
        raise Failure("libtpu is installed but cannot be found", _commands("tensorflow"))
    library = str(Path(package.origin).with_name("libtpu.so"))
    flags = os.environ.get("TF_XLA_FLAGS", "")
    return {
        "PJRT_DEVICE": "TPU",
        "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
        "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": library,
        "TPU_LIBRARY_PATH": library,  # the platform may have named its own
        "TF_XLA_FLAGS": f"{flags} --tf_mlir_enable_mlir_bridge=true".strip(),
    }


def _after_a_failed_install(platform: _platform.Platform) -> str:
    internet = "check that Internet is on in the notebook's settings, then "
    return f"{internet if platform.host == 'Kaggle' else ''}run this cell again."


def _after_a_failed_step(platform: _platform.Platform, route: str) -> str:
    if not platform.disposable:
        return f"stop any other process that holds the TPU. If there is none, {_commands(route)}"
    if route == "tensorflow" and platform.host == "Colab" and _platform.python() > (3, 12):
        return "in Runtime > Change runtime type, choose runtime version 2026.07, if it is offered."
    return "restart the session, in case something holds the chip, and run this cell first."


def _commands(route: str) -> str:
    """A machine that lasts is never changed, so its owner gets the commands."""
    pair = _platform.PAIRS.get(_platform.python())
    if route == "tensorflow" and pair:
        wanted = _pinned(pair)
    else:
        wanted = [_platform.PLAIN_TENSORFLOW, _platform.requirement("jax[tpu]", _platform.JAX)]
    commands = [
        [*_install.PIP, "uninstall", "-y", *_TENSORFLOWS],
        [*_install.PIP, "install", *wanted, _platform.NUMPY],
    ]
    return "run this, and restart Python:\n    " + " && ".join(map(shlex.join, commands))


def _pinned(pair: tuple[str, str]) -> list[str]:
    return [f"tensorflow-tpu=={pair[0]}", f"libtpu=={pair[1]}"]
