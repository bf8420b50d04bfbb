"""The set-up's decisions on each platform. pip and the TPU are stand-ins; crashes are real."""

import json
import os
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from tests.helpers import python
from tools.platforms import PLATFORMS
from tutorial_lib import bootstrap, runtime
from tutorial_lib.bootstrap import _install, _routes, _trial
from tutorial_lib.runtime import _platform
from tutorial_lib.runtime._platform import Platform

TPU_RUNTIME, COLAB = PLATFORMS["colab-tpu"], PLATFORMS["colab-cpu"].variables
WORKS = "print('replicas=1')"
SEGFAULT = "print('last words', flush=True); os.kill(os.getpid(), 11)"
# Records its arguments. It "downloads" empty packages, and finds only astunparse missing.
PIP = """
import json, pathlib, sys, zipfile
arguments = sys.argv[1:-1]
print(json.dumps(arguments), file=open("pip-calls", "a"))
if pathlib.Path("offline").exists():
    sys.exit("ERROR: no network")
if "--dry-run" in arguments:
    missing = [{"metadata": {"name": "astunparse", "version": "1.6"}}]
    report = {"install": missing if "astunparse>=1" in arguments else []}
    pathlib.Path(arguments[arguments.index("--report") + 1]).write_text(json.dumps(report))
if arguments[0] == "download":
    for name, version in (a.split("==") for a in arguments if "==" in a):
        needs = ["astunparse>=1", "libclang>=13", "tensorboard~=2.20", "tensorboard-plugin"]
        needs += ["libtpu~=0.0.1"] if name == "tensorflow-tpu" else []
        lines = [f"Name: {name}", *(f"Requires-Dist: {need}" for need in needs)]
        folder, package = arguments[arguments.index("--dest") + 1], name.split("-")[0]
        with zipfile.ZipFile(f"{folder}/{name}.whl", "w") as wheel:
            wheel.writestr(f"{package}/__init__.py", "raise SystemExit('it was loaded')")
            wheel.writestr(f"{package}/include/header.h", "")
            wheel.writestr(f"{package}-{version}.dist-info/METADATA", "\\n".join(lines))
"""


@pytest.mark.parametrize(
    ("environ", "device", "expected"),
    [
        ({}, None, ("laptop", False)),
        ({}, "0x0042", ("laptop", False)),  # Google's network card, on any cloud machine
        ({}, "0x0063", ("TPU VM", True)),
        ({}, "0x006f", ("TPU VM", True)),
        (COLAB, None, ("Colab", False)),
        (TPU_RUNTIME.variables, "0x0063", ("Colab", True)),
        (COLAB | PLATFORMS["kaggle-tpu"].variables, None, ("Kaggle", True)),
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
        packages = {name: TPU_RUNTIME.version(name) for name in ("ipywidgets", "jax")}
        packages |= {"libtpu": TPU_RUNTIME.libtpu, **dict(installed)}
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
    wheels, dry_run, _ = pip_calls()
    assert wheels[-2:] == ["tensorflow-tpu==2.19.1", "libtpu==0.0.10"]
    assert "ipywidgets==7.7.1" in dry_run and "libtpu~=0.0.1" not in dry_run
    assert os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] == f"{sys.path[0]}/libtpu/libtpu.so"
    printed = capsys.readouterr().out
    assert printed.count("by way of TPUStrategy, with 1 replica") == 2
    assert printed.count("Taking a trial step") == 1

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
    assert pip_calls()[0][-1] == "tensorflow-cpu==2.20.0"
    assert "by way of JAX's runtime" in capsys.readouterr().out and runtime._choice.route == "jax"


def test_only_what_tensorflow_needs_to_run_is_installed_and_nothing_is_compiled(machine):
    machine("Colab")
    bootstrap.setup()
    _, dry_run, rest = pip_calls()
    assert {"astunparse>=1", "tensorboard-plugin", _platform.NUMPY} <= set(dry_run)
    assert not {"libclang>=13", "tensorboard~=2.20"} & set(dry_run)
    assert rest[-1] == "astunparse==1.6" and {"--no-deps", "--no-compile"} <= set(rest)
    assert [path.name for path in Path(sys.path[0], "tensorflow").iterdir()] == ["__init__.py"]
    assert not list(Path.home().rglob("*.whl"))


@pytest.mark.parametrize(
    ("installed", "is_kept"),
    [
        ({"tensorflow-cpu": "2.20.0"}, True),
        ({"tensorflow": "2.22.0rc1"}, True),
        ({"tensorflow": "2.9.1"}, False),
        ({"tensorflow": "2.23.0"}, False),
        ({"tensorflow-tpu": "2.20.0"}, False),
        ({"tensorflow": "2.20.0", "tensorflow-cpu": "2.20.0"}, False),
    ],
)
def test_a_platforms_own_tensorflow_is_kept_if_it_will_do(machine, installed, is_kept):
    machine("Kaggle", installed=installed)
    bootstrap.setup()
    assert ("tensorflow-cpu==2.20.0" not in pip_calls()[0]) == is_kept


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
    assert all({"--dry-run", "--target", "download"} & set(call) for call in pip_calls())
    assert "PJRT_DEVICE" not in os.environ and sys.meta_path == finders
    assert not any("tpu-python" in folder for folder in sys.path)


def test_a_restarted_kernel_installs_nothing_again(machine):
    for _ in range(2):
        machine("Colab")
        bootstrap.setup(require_tpu=True)
    assert len(pip_calls()) == 3  # TensorFlow, a look at what it needs, and that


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
    assert "jax[tpu]" in printed and printed.count(_platform.NUMPY) == 2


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


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (tf.distribute.ReplicaContext, "all_reduce", lambda _, op, value, **k: value, "not summed"),
        (tf.random, "normal", lambda shape: tf.fill(shape, float("nan")), "not finite"),
    ],
)
def test_the_trial_refuses_a_device_that_runs_but_is_wrong(
    monkeypatch, owner, name, broken, complaint
):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(RuntimeError, match=complaint):
        _trial.own_step(runtime.cpu_strategy(2), "float32")
