"""docs/answer.md's own code, through the audit."""

import re

import pytest

from tests.helpers import ROOT, run_cells
from tutorial_lib.audit import audit_step

(CODE,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/answer.md").read_text("utf-8"), re.S)


def audit(code):
    return audit_step(
        run_cells(code)["make_step"],
        (8, 8, 1),
        128,
        10.0,
        replicas=2,
        logged_loss=lambda strategy, shares: strategy.reduce("SUM", shares, None),
    )


@pytest.mark.medium
def test_the_step_passes_every_check_that_applies():
    report = audit(CODE)
    assert report.ok and report["logged_loss"].status == "pass", report


@pytest.mark.slow
def test_with_a_shards_mean_it_would_not():
    wrong = CODE.replace("tf.reduce_sum(losses) / global_batch_size", "tf.reduce_mean(losses)")
    assert audit(wrong).failed
