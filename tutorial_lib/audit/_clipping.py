"""Does the step clip its gradients, and if so, before or after the sum over replicas?

A probe's gain multiplies its gradients, and a trial divides it out again. So only a limit on the
gradients can make the gain show.
"""

import numpy as np

from tutorial_lib.audit._bench import NETWORKS, Bench
from tutorial_lib.audit._errors import LEARNT
from tutorial_lib.report import FAIL, NOT_CHECKED, PASS, Check

TOO_SMALL_TO_CLIP = 2.0**-40
_ALWAYS_CLIPPED = 2.0**30
_FIX = """Clip the sum, and divide it by N, because the optimizer sums once more:
    context = tf.distribute.get_replica_context()
    gradients, _ = tf.clip_by_global_norm(context.all_reduce("SUM", gradients), limit)
    gradients = [g / context.num_replicas_in_sync for g in gradients]"""


def _sizes(bench: Bench, gain: float, *, first_alone: bool = False) -> dict[str, float]:
    trial = bench.trial(0.5, real=bench.across, bounded=1, gain=gain, first_alone=first_alone)
    return {name: float(np.linalg.norm(getattr(trial, name))) for name in NETWORKS}


def clipped_networks(bench: Bench) -> list[str]:
    free, held = _sizes(bench, TOO_SMALL_TO_CLIP), _sizes(bench, _ALWAYS_CLIPPED)
    return [name for name in NETWORKS if held[name] < 0.01 * free[name]]


def gradient_clipping(bench: Bench, clipped: list[str]) -> Check:
    """A clipped sum is as long from one replica's gradient as from all. Clipped parts add up."""
    if not clipped:
        measured = "none in the step; your optimizers' own clipnorm or clipvalue was not seen"
        return Check("gradient_clipping", PASS, measured)
    if bench.replicas == 1:
        return Check("gradient_clipping", NOT_CHECKED, "there is only one replica")
    every, first = _sizes(bench, _ALWAYS_CLIPPED), _sizes(bench, _ALWAYS_CLIPPED, first_alone=True)
    expected = "one limit, on the sum over replicas"
    if early := [name for name in clipped if every[name] > 1.5 * first[name]]:
        measured = (
            f"the gradients of the {' and the '.join(early)} are clipped on each replica, before "
            f"the sum, so the update can reach N = {bench.replicas} times the limit"
        )
        return Check("gradient_clipping", FAIL, measured, expected, _FIX, severity=LEARNT)
    measured = f"the gradients of the {' and the '.join(clipped)} are clipped after the sum"
    return Check("gradient_clipping", PASS, measured, expected)
