"""The set-up's decisions on each platform. pip and the TPU are stand-ins; crashes are real."""

import os
import sys

import pytest

from tutorial_lib import _platform, _tpu_setup, bootstrap
from tutorial_lib._platform import Platform

COLAB = {"COLAB_RELEASE_TAG": "release", "COLAB_TPU_1VM": ""}
SEGFAULT = "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)"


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
    """Sets up a pretend machine, and returns the list that pip's arguments are recorded in."""

    def make(
        host,
        *,
        tpu=True,
        python=(3, 12),
        installed=(),
        probe="print('replicas=1')",
        cpu="",
        online=True,
    ):
        packages, calls, real_child = (
            {"ipywidgets": "7.7.1", **dict(installed)},
            [],
            _tpu_setup._child,
        )

        def child(what, command, *rest):
            if what != "pip":
                return real_child(what, command, *rest)
            calls.append(command[3:])
            if not online:
                raise _tpu_setup._Failure("pip failed (no network)")
            if "tensorflow-cpu>=2.19,<2.23" in command:
                (tmp_path / "mended").touch()
            return ""

        (tmp_path / "libtpu").mkdir()
        (tmp_path / "libtpu/__init__.py").write_text("raise SystemExit('libtpu was loaded')")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(os, "environ", dict(os.environ))
        monkeypatch.delitem(sys.modules, "tensorflow")
        monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
        monkeypatch.setattr(_platform, "detect", lambda: Platform(host, tpu))
        monkeypatch.setattr(_platform, "pair", lambda: _platform.PAIRS.get(python))
        for name, value in {
            "_version": packages.get,
            "_child": child,
            "_TPU_PROBE": probe,
            "_CPU_PROBE": cpu,
        }.items():
            monkeypatch.setattr(_tpu_setup, name, value)
        return calls

    _tpu_setup.prepare.cache_clear()
    yield make
    _tpu_setup.prepare.cache_clear()


@pytest.mark.parametrize("host", ["laptop", "Colab", "Kaggle"])
def test_without_a_tpu_nothing_is_installed_and_a_demand_is_an_error(machine, capsys, host):
    pip = machine(host, tpu=False)
    bootstrap.setup()
    assert not pip and "No TPU is attached" in capsys.readouterr().out
    with pytest.raises(RuntimeError, match="none is attached"):
        bootstrap.setup(require_tpu=True)


@pytest.mark.parametrize(
    ("python", "pair"),
    [
        ((3, 12), {"tensorflow-tpu==2.19.1", "libtpu==0.0.10"}),
        ((3, 13), {"tensorflow-tpu==2.20.0", "libtpu==0.0.14"}),
    ],
)
def test_colab_gets_the_pinned_pair_once_and_keeps_its_ipywidgets(machine, capsys, python, pair):
    pip = machine(
        "Colab",
        python=python,
        probe="import os; assert os.environ['PJRT_DEVICE']; print('replicas=1')",
    )
    bootstrap.setup(require_tpu=True)
    bootstrap.setup()
    dry_run, install = pip
    assert pair | {"ipywidgets==7.7.1"} <= set(install) and "--upgrade" not in install
    assert os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"].endswith("libtpu.so")
    assert "one replica. Training runs use it" in capsys.readouterr().out


def test_kaggle_loses_its_cpu_tensorflow_only_once_the_other_can_be_had(machine, capsys):
    pip = machine("Kaggle", installed={"tensorflow-cpu": "2.20.0"}, probe="print('replicas=8')")
    bootstrap.setup()
    assert "--dry-run" in pip[0] and pip[1][0] == "uninstall" and pip[1][-1] == "tensorflow-cpu"
    assert "has 8 replicas" in capsys.readouterr().out


def test_offline_kaggle_keeps_its_tensorflow_and_is_told_to_turn_on_internet(machine, capsys):
    pip = machine("Kaggle", installed={"tensorflow-cpu": "2.20.0"}, online=False)
    bootstrap.setup()
    assert len(pip) == 1 and "turn on Internet" in capsys.readouterr().out


def test_jax_is_kept_out_without_leaving_a_hole_for_scipy_to_trip_on(machine):
    machine("Colab")
    bootstrap.setup()
    with pytest.raises(ImportError, match="kept from loading"):
        __import__("jax")
    assert "jax" not in sys.modules


def test_a_restarted_kernel_installs_nothing_again(machine):
    pip = machine("Colab", installed={"tensorflow-tpu": "2.19.1", "libtpu": "0.0.10"})
    bootstrap.setup(require_tpu=True)
    assert not pip


@pytest.mark.parametrize(
    ("probe", "why"),
    [
        (SEGFAULT, "crashed (SIGSEGV)"),
        ("import time; time.sleep(60)", "no answer in 2 seconds"),
        ("raise OSError('chip is busy')", "chip is busy"),
    ],
)
def test_a_failed_probe_gives_a_plain_notice_and_leaves_the_tpu_off(
    machine, monkeypatch, capsys, probe, why
):
    machine("Colab", probe=probe)
    monkeypatch.setattr(_tpu_setup, "PROBE_SECONDS", 2)
    for _ in range(2):
        bootstrap.setup()
        printed = capsys.readouterr().out
        assert "THE TPU IS NOT IN USE" in printed and why in printed and "2026.07" in printed
    assert "PJRT_DEVICE" not in os.environ and why in os.environ["TUTORIAL_TPU_PROBLEM"]
    with pytest.raises(RuntimeError, match="A TPU is required"):
        bootstrap.setup(require_tpu=True)


def test_a_tensorflow_that_crashes_on_import_is_swapped_for_the_cpus(machine):
    pip = machine("Colab", probe=SEGFAULT, cpu="import os; os.path.exists('mended') or os.abort()")
    bootstrap.setup()
    assert "tensorflow-cpu>=2.19,<2.23" in pip[-1]


def test_a_vm_is_given_the_command_and_never_changed(machine, capsys):
    pip = machine("TPU VM")
    bootstrap.setup()
    assert not pip and "install tensorflow-tpu==2.19.1 libtpu==0.0.10" in capsys.readouterr().out


def test_a_vm_whose_tensorflow_cannot_load_gets_an_error_not_a_dead_kernel(machine):
    pip = machine(
        "TPU VM",
        installed={"tensorflow-tpu": "2.20.0", "libtpu": "0.0.55"},
        probe=SEGFAULT,
        cpu=SEGFAULT,
    )
    with pytest.raises(RuntimeError, match="libtpu==0.0.10"):
        bootstrap.setup()
    assert not pip


def test_a_python_with_no_tpu_wheel_says_so(machine, capsys):
    pip = machine("Colab", python=(3, 14))
    bootstrap.setup()
    assert not pip and "no tensorflow-tpu for Python" in capsys.readouterr().out


def test_tensorflow_imported_first_is_left_alone(machine, monkeypatch, capsys):
    tensorflow = sys.modules["tensorflow"]
    pip = machine("Kaggle")
    monkeypatch.setitem(sys.modules, "tensorflow", tensorflow)
    bootstrap.setup()
    assert not pip and "imported before the set-up" in capsys.readouterr().out


def test_quiet_hides_native_noise_unless_something_fails(capfd):
    with bootstrap.quiet():
        os.write(2, b"noise")
    assert capfd.readouterr().err == ""
    with pytest.raises(ImportError), bootstrap.quiet():
        os.write(2, b"the reason")
        raise ImportError
    assert capfd.readouterr().err == "the reason"
