"""What a right step may do in its own way. These are measured first, and then allowed for."""

import collections
import math

import numpy as np

from tutorial_lib.audit._bench import Bench, close

_LONGEST_PERIOD = 32
_USUAL_SCALES = ((2, -1), (1 / 127.5, -1), (1 / 128, -1), (1 / 255, 0))


def find_scaling(bench: Bench) -> bool:
    """Whether the step scales its data, as from [0, 1] or from bytes to [-1, 1]."""
    fake = -0.625
    seen = []
    for value in (0.0, 100.0, 200.0):
        trial = bench.trial(1, real=value, fake=fake, rates=(0, 0), calls=1)
        # The real examples are all alike, and they lie beyond any point that is mixed from them.
        rows = [row for _, batch in trial.seen("critic") for row in batch if not np.ptp(row)]
        counts = collections.Counter(float(row[0]) for row in rows)
        alike = [
            x for x, count in counts.items() if count >= bench.shard * bench.replicas and x != fake
        ]
        if not alike:
            return False
        seen.append(max(alike, key=lambda x: abs(x - fake)))
    scale, shift = (seen[2] - seen[0]) / 200, seen[0]
    if not scale > 0 or not close(seen[1] - shift, 100 * scale) or (scale, shift) == (1, 0):
        return False
    # A step that rounds to bfloat16 leaves the measured scale a little off.
    usual = min(_USUAL_SCALES, key=lambda pair: abs(pair[0] / scale - 1) + abs(pair[1] - shift))
    is_usual = close(scale, usual[0]) and abs(shift - usual[1]) < 0.01
    bench.scale, bench.shift = usual if is_usual else (scale, shift)
    return True


def find_period(bench: Bench) -> None:
    """A lazy penalty, or a generator that waits, makes the step repeat only after some calls."""
    trials = [bench.trial(2, real=bench.across, calls=1) for _ in range(3 * _LONGEST_PERIOD + 2)]
    del trials[:_LONGEST_PERIOD]  # the first update may hold gradients from earlier trials
    for network in ("critic", "generator"):
        moves = np.array([getattr(trial, network) @ bench.along for trial in trials])
        repeats = (
            period
            for period in range(1, _LONGEST_PERIOD + 1)
            if np.abs(moves[period:] - moves[:-period]).max() <= 0.05 * np.abs(moves).max()
        )
        bench.period = math.lcm(bench.period, next(repeats, 1))
    bench.restart()  # so that each trial begins a period


def count_rounds(bench: Bench, mixed_batches: float) -> None:
    """Real, fake and penalty may have an update each, and a masked update is no update.

    Where the step moves its weights by hand, each batch of mixed points counts as a round.
    """
    rest, real = bench.trial(1e-4), bench.trial(1e-4, real=bench.across)
    changes = {"generator": rest.updates("generator")[:, 0]}
    if len(rest.updates("critic")) == len(real.updates("critic")):
        changes["critic"] = (real.updates("critic") - rest.updates("critic"))[:, 1]
    bench.rounds = {"generator": bench.period, "critic": max(1, round(mixed_batches))}
    for network, change in changes.items():
        if count := np.sum(np.abs(change) > 0.01 * np.abs(change).max(initial=0)):
            bench.rounds[network] = float(count)


def is_held_back(bench: Bench) -> bool:
    """The gap's gradient grows in step with the data, unless something holds it back."""
    near, far = (bench.trial(1e-8, real=size * bench.across).critic for size in (1e4, 1e5))
    rest = bench.trial(1e-8).critic
    return bool(0 < np.linalg.norm(far - rest) < 2 * np.linalg.norm(near - rest))


def describe(bench: Bench) -> str:
    calls = "a step" if bench.period == 1 else f"{bench.period} calls"
    text = f"{bench.rounds['critic']:g} critic update(s) in {calls}"
    if bench.rounds["generator"] != 1:
        text += f", and {bench.rounds['generator']:g} of the generator"
    if (bench.scale, bench.shift) != (1, 0):
        text += f"; it scales its data to {bench.scale:.4g} · x {bench.shift:+.4g}"
    return text
