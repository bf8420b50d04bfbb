"""The set-up's decisions on each platform. pip and the TPU are stand-ins; crashes are real."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.helpers import python
from tutorial_lib import bootstrap, runtime
from tutorial_lib.bootstrap import _install, _routes
from tutorial_lib.runtime import _platform
from tutorial_lib.runtime._platform import Platform

COLAB = {"COLAB_RELEASE_TAG": "release", "COLAB_TPU_1VM": ""}
WORKS = "print('replicas=1')"
SEGFAULT = "print('last words', flush=True); os.kill(os.getpid(), 11)"
# Records its arguments. It reports what is pinned as missing, and "installs" empty packages.
PIP = """
import json, pathlib, sys
arguments = sys.argv[1:]
print(json.dumps(arguments), file=open("pip-calls", "a"))
if pathlib.Path("offline").exists():
    sys.exit("ERROR: no network")
pinned = [a.split("==") for a in arguments if "==" in a and a.startswith(("tensorflow", "libtpu"))]
if "--dry-run" in arguments:
    report = {"install": [{"metadata": {"name": n, "version": v}} for n, v in pinned]}
    pathlib.Path(arguments[arguments.index("--report") + 1]).write_text(json.dumps(report))
else:
    for name, _ in pinned:
        (package := pathlib.Path(arguments[arguments.index("--target") + 1], name)).mkdir()
        (package / "__init__.py").write_text("raise SystemExit('it was loaded')")
"""


@pytest.mark.parametrize(
    ("environ", "device", "expected"),
    [
        ({}, None, ("laptop", False)),
        ({}, "0x0042", ("laptop", False)),  # Google's network card, on any cloud machine
        ({}, "0x0063", ("TPU VM", True)),
        ({}, "0x006f", ("TPU VM", True)),
        (COLAB, None, ("Colab", False)),
        (COLAB | {"COLAB_TPU_1VM": "1"}, "0x0063", ("Colab", True)),
        (COLAB | {"ISTPUVM": "1"}, None, ("Kaggle", True)),
        (COLAB | {"KAGGLE_KERNEL_RUN_TYPE": "Interactive"}, None, ("Kaggle", False)),
    ],
)
def test_platforms_are_told_apart(tmp_path, environ, device, expected):
    if device:
        (tmp_path / "slot").mkdir()
        (tmp_path / "slot/vendor").write_text("0x1ae0\n")
        (tmp_path / "slot/device").write_text(device + "\n")
    assert _platform.detect(environ, tmp_path) == Platform(*expected)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets up a pretend machine. Each keyword in `steps` is what that route's trial step does."""

    def make(host, *, tpu=True, python=(3, 12), installed=(), **steps):
        steps = dict.fromkeys(("tensorflow", "jax", "cpu"), WORKS) | steps
        packages = {"ipywidgets": "7.7.1", "jax": "0.7.2", "libtpu": "0.0.21.1", **dict(installed)}
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(os, "environ", dict(os.environ, HOME=str(tmp_path)))
        monkeypatch.delitem(sys.modules, "tensorflow", raising=False)
        monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(runtime, "_choice", runtime._Choice())
        monkeypatch.setattr(_platform, "detect", lambda: Platform(host, tpu))
        monkeypatch.setattr(_platform, "python", lambda: python)
        monkeypatch.setattr(_install, "version", packages.get)
        monkeypatch.setattr(_install, "PIP", [sys.executable, "-c", PIP])
        monkeypatch.setattr(_routes, "RELEASE_SECONDS", 0)
        monkeypatch.setattr(_routes, "_PROBE", f"import os, sys; exec({steps!r}[sys.argv[1]])")

    return make


def pip_calls():
    calls = Path("pip-calls")
    return [json.loads(line) for line in calls.read_text().splitlines()] if calls.exists() else []


@pytest.mark.parametrize("host", ["laptop", "Colab", "Kaggle"])
def test_without_a_tpu_nothing_is_installed_and_a_demand_is_an_error(machine, capsys, host):
    machine(host, tpu=False)
    bootstrap.setup()
    assert not pip_calls() and "No TPU is attached" in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="none is attached"):
        bootstrap.setup(require_tpu=True)


def test_a_bad_route_is_refused():
    with pytest.raises(ValueError, match="auto, tensorflow, jax or cpu"):
        bootstrap.setup(route="xla")


def test_tpustrategy_is_set_up_once_and_keeps_colabs_ipywidgets(machine, capsys, monkeypatch):
    machine("Colab", tensorflow=f"assert os.environ['PJRT_DEVICE']; {WORKS}")
    bootstrap.setup(require_tpu=True, route="tensorflow")
    bootstrap.setup()
    dry_run, install = pip_calls()
    assert {"tensorflow-tpu==2.19.1", "libtpu==0.0.10", "ipywidgets==7.7.1"} <= set(dry_run)
    assert os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] == f"{sys.path[0]}/libtpu/libtpu.so"
    printed = capsys.readouterr().out
    assert printed.count("by way of TPUStrategy, with 1 replica") == 2
    assert printed.count("Taking one training step") == 1

    monkeypatch.delitem(sys.modules, "jax", raising=False)
    with pytest.raises(ImportError, match="kept from loading"):
        __import__("jax")
    assert "jax" not in sys.modules  # a None there would trip SciPy
    with pytest.raises(RuntimeError, match="restart the session"):
        bootstrap.setup(route="jax")


@pytest.mark.parametrize("host", ["Colab", "Kaggle"])
@pytest.mark.parametrize("python", [(3, 12), (3, 13)])
def test_colab_and_kaggle_go_to_jax_first_with_a_plain_tensorflow(machine, capsys, host, python):
    machine(host, python=python)
    bootstrap.setup()
    assert pip_calls()[1][-1] == "tensorflow-cpu==2.20.0" and len(pip_calls()) == 2
    assert "by way of JAX's runtime" in capsys.readouterr().out and runtime._choice.route == "jax"


def test_a_failed_try_leaves_nothing_behind_for_the_next(machine, capsys, monkeypatch):
    clean = (
        "assert 'tpu-python' not in os.environ['PYTHONPATH'] and 'PJRT_DEVICE' not in os.environ"
    )
    machine(
        "Kaggle",
        installed={"tensorflow-cpu": "2.20.0"},
        tensorflow=SEGFAULT,
        jax=f"{clean}; print('replicas=8')",
    )
    monkeypatch.setattr(_routes, "order", lambda platform: (["tensorflow", "jax"], ""))
    finders = list(sys.meta_path)
    bootstrap.setup(require_tpu=True)
    assert (
        "with 8 replica(s); TPUStrategy did not, because the trial step crashed"
        in capsys.readouterr().out
    )
    assert all("--dry-run" in call or "--target" in call for call in pip_calls())
    assert "PJRT_DEVICE" not in os.environ and sys.meta_path == finders
    assert not any("tpu-python" in folder for folder in sys.path)


def test_a_restarted_kernel_installs_nothing_again(machine):
    for _ in range(2):
        machine("Colab")
        bootstrap.setup(require_tpu=True)
    assert len(pip_calls()) == 2


@pytest.mark.parametrize(
    ("step", "why"),
    [
        (SEGFAULT, "crashed (SIGSEGV)"),
        pytest.param(
            "print('last words', flush=True); import time; time.sleep(60)",
            "no answer in 3 seconds",
            marks=pytest.mark.medium,
        ),
        ("print('last words'); raise OSError('chip is busy')", "chip is busy"),
    ],
)
def test_a_failed_step_keeps_its_log_and_the_cpu_takes_over(
    machine, monkeypatch, capsys, step, why
):
    machine("Kaggle", jax=step)
    monkeypatch.setattr(_routes, "PROBE_SECONDS", 3)
    bootstrap.setup(route="jax")
    printed, log = capsys.readouterr().out, Path.home() / ".cache/tutorial_lib/probe-jax.log"
    assert "THE TPU IS NOT IN USE" in printed and why in printed and why in runtime._choice.why
    assert str(log) in printed and "last words" in printed and "last words" in log.read_text()
    assert "restart the session" in printed and "Internet" not in printed
    with pytest.raises(RuntimeError, match="A TPU is required"):
        bootstrap.setup(require_tpu=True, route="jax")


def test_a_crash_after_the_answer_is_no_failure(machine):
    machine("Colab", jax=f"{WORKS}; {SEGFAULT}")
    bootstrap.setup(require_tpu=True)
    assert runtime._choice.route == "jax"


@pytest.mark.parametrize("first", [SEGFAULT, "import time; time.sleep(60)"], ids=["crash", "hang"])
def test_tpustrategy_comes_second_and_waits_for_the_chip(machine, monkeypatch, first):
    machine("Colab", jax=first, tensorflow=f"assert os.path.exists('waited'); {WORKS}")
    monkeypatch.setattr(_routes, "PROBE_SECONDS", 2)
    monkeypatch.setattr(_routes, "_wait_for_the_chip", Path("waited").touch)
    bootstrap.setup(require_tpu=True)
    assert runtime._choice.route == "tensorflow"


def test_a_chip_that_is_still_busy_is_tried_again(machine, monkeypatch):
    busy = "assert os.path.exists('waited'), 'The TPU is already in use by process 7'"
    machine("Kaggle", jax=f"{busy}; {WORKS}")
    monkeypatch.setattr(_routes, "_wait_for_the_chip", Path("waited").touch)
    bootstrap.setup(require_tpu=True)
    assert runtime._choice.route == "jax"


def test_only_a_failed_install_is_told_to_turn_on_internet_and_a_second_run_tries_again(machine):
    machine("Kaggle")
    Path("offline").touch()
    with pytest.raises(RuntimeError, match="(?s)no network.*Internet is on"):
        bootstrap.setup(require_tpu=True)
    Path("offline").unlink()
    bootstrap.setup(require_tpu=True)
    assert runtime._choice.tpu_replicas == 1


def test_with_tensorflow_imported_only_tpustrategy_needs_a_restart(machine, monkeypatch, capsys):
    tensorflow = sys.modules["tensorflow"]
    machine("Kaggle", installed={"tensorflow-cpu": "2.20.0"})
    monkeypatch.setitem(sys.modules, "tensorflow", tensorflow)
    bootstrap.setup(route="tensorflow")
    assert "already imported.\n  What to do: restart the session" in capsys.readouterr().out
    bootstrap.setup()
    assert runtime._choice.route == "jax"


def test_a_vm_on_python_3_12_tries_tpustrategy_first(machine, capsys):
    machine("TPU VM")
    bootstrap.setup()
    assert capsys.readouterr().out.startswith("Trying TPUStrategy.")


def test_a_vm_is_given_the_commands_and_never_changed(machine, capsys):
    machine("TPU VM", installed={"jax": None})
    bootstrap.setup()
    printed = capsys.readouterr().out
    assert not pip_calls() and "tensorflow-tpu==2.19.1 libtpu==0.0.10" in printed
    assert "jax[tpu]" in printed


def test_a_tensorflow_that_cannot_load_gets_an_error_not_a_dead_kernel(machine):
    machine("TPU VM", jax=SEGFAULT, cpu=SEGFAULT)
    with pytest.raises(RuntimeError, match="(?s)libtpu==0.0.10.*The CPU cannot stand in"):
        bootstrap.setup()


def test_a_python_with_no_tpu_wheel_says_so(machine, capsys):
    machine("Colab", python=(3, 14), jax=SEGFAULT)
    bootstrap.setup()
    assert "no tensorflow-tpu for this Python" in capsys.readouterr().out


@pytest.mark.slow
def test_the_real_trial_step_trains_and_never_takes_a_cpu_for_a_tpu():
    assert python("-c", _routes._PROBE, "cpu").stdout.endswith("replicas=2\n")
    refused = python("-c", _routes._PROBE, "jax")
    assert "JAX sees no TPU" in refused.stderr and "replicas=" not in refused.stdout


def test_quiet_hides_native_noise_unless_something_fails(capfd):
    with bootstrap.quiet():
        os.write(2, b"noise")
    assert capfd.readouterr().err == ""
    with pytest.raises(ImportError), bootstrap.quiet():
        os.write(2, b"the reason")
        raise ImportError
    assert capfd.readouterr().err == "the reason"
