import gc
import signal

import pytest
from hypothesis import settings

from tutorial_lib import bootstrap, runtime
from tutorial_lib.runtime import cpu_strategy

# A test run started in the background inherits "ignore Ctrl-C", and would pass it on.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Tracing makes millions of small objects, which the collector would walk again and again.
    gc.set_threshold(50_000)
    if not config.getoption("numprocesses"):  # xdist's controller runs no test
        with bootstrap.quiet():
            import tensorflow  # noqa: F401


def pytest_collection_finish():
    gc.freeze()  # the imported modules are never garbage


def pytest_unconfigure():
    gc.freeze()  # and nothing needs collecting on the way out


@pytest.fixture(scope="session", autouse=True)
def _eight_cpus():
    cpu_strategy(8)  # before any test makes a tensor


@pytest.fixture(autouse=True)
def _no_set_up_yet(monkeypatch):
    monkeypatch.setattr(runtime, "_choice", runtime._Choice())
