# %% the smaller gap belongs to the worse run
for seed in range(3):
    light, heavy = (
        (
            final_distance(gp_weight=weight, learning_rate=0.002, seed=seed),
            trainer.history["gap"][-1],
        )
        for weight in (0.02, 10)
    )
    assert heavy[1] < light[1] and heavy[0] > light[0], (light, heavy)

# %% the watched run is healthy, and things to try
assert exact[500] < exact[20] / 2 and diagnose(live.history) == [], exact
list(watch(gp_weight=10, button="Continue"))
before, after = (live.history["gap"][rows].mean() for rows in (slice(40, 50), slice(-10, None)))
assert after < before / 2 and exact[1000] / exact[500] > 2 * after / before, (before, after, exact)
list(watch(gp_weight=0))
assert diagnose(live.history)[0].name == "unconstrained_critic"
assert live.history["slope_mean"][-1] > 100 and live.history["gap"][-1] > 10 * exact[500]

# %% the sweep's choice is safe, and good on a fresh seed
assert fresh < np.median(sweep) and fresh < default / 2
assert sweep[row, column + 1] < 2 * sweep[row, column], sweep
assert np.ptp(sweep.min(axis=1)) < np.ptp(sweep.min(axis=0)), sweep

# %% larger batches
small, large, short, hurried = (
    np.mean([*outcome[name], final_distance(seed=2, **plan)]) for name, plan in plans.items()
)
assert large < small and 1.5 * small < hurried < short
assert traces == [1, 1, 2, 2]

# %% the gaps part on little data
parting = {examples: [] for examples in by_size}
for examples, run in by_size.items():
    for seed in (0, 1):
        if seed:
            run.reset(config.replace(seed=seed))
        history = run.run(progress=False)
        parting[examples].append(np.mean((history["gap"] - history["held_out_gap"])[-10:]))
assert min(parting[30]) > 3 * np.abs(parting[900]).max(), parting
