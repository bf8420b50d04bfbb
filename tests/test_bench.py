"""The benchmark's parts share one process. No speed is checked here."""

import pytest

from tests.helpers import ROOT, python


@pytest.mark.slow
def test_the_jax_baseline_leaves_eight_devices_for_the_parts_after_it():
    code = (
        "from tools import bench; bench.rates = lambda runners, count: [1, 1]; "
        "list(bench.by_hand()); print(bench.xla_strategy(8).num_replicas_in_sync)"
    )
    done = python("-c", code, cwd=ROOT)
    assert done.stdout.split()[-1:] == ["8"], done.stderr
