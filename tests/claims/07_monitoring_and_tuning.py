# %% the gap does not rank runs, and it is the penalty's two sides that stall one
for seed in range(3):
    light, heavy, one_sided = (
        (final_distance(learning_rate=0.002, seed=seed, **penalty), trainer.history["gap"][-1])
        for penalty in penalties.values()
    )
    assert heavy[1] < light[1] and heavy[0] > 2 * max(light[0], one_sided[0]), (light, heavy)
    assert light[1] > 5 * one_sided[1] and 0.6 < light[0] / one_sided[0] < 1.7, (light, one_sided)

# %% only a large two-sided weight holds a critic of one weight at the wrong tilt
light, heavy, one_sided = (final_tilt(**penalty) for penalty in penalties.values())
assert light > 1 and np.allclose([heavy, one_sided], [-1 + 1 / 20, 1 + 1 / 20], atol=1e-3)

# %% the watched run is healthy, and things to try
assert exact[500] < exact[20] / 2 and diagnose(live.history) == [], exact
list(watch(gp_weight=10, button="Continue"))
before, after = (live.history["gap"][rows].mean() for rows in (slice(40, 50), slice(-10, None)))
assert after < before / 2 and exact[1000] / exact[500] > 2 * after / before, (before, after, exact)
list(watch(gp_weight=0))
assert diagnose(live.history)[0].name == "unconstrained_critic"
assert live.history["slope_mean"][-1] > 100 and live.history["gap"][-1] > 10 * exact[500]

# %% the sweep has a good region, with worse cells at both ends of the rate and at a large weight
means = sweep.mean(axis=2)
region = means[:3, 1:3]
assert region.max() < 0.3 and fresh < 0.3, (sweep, fresh)
assert min(means[:, 0].mean(), means[:, 3].mean(), means[3].mean()) > 1.4 * region.mean(), sweep
assert (
    np.mean([final_distance(gp_weight=0.001, learning_rate=0.008, seed=s) for s in range(3)]) < 0.3
)

# %% larger batches
small, large, few, by_root, by_eight = (
    np.mean([*outcome[name], final_distance(seed=2, **plan)]) for name, plan in plans.items()
)
assert large < small and all(1.5 * small < hurried < few for hurried in (by_root, by_eight))

# %% only a new batch size is traced again
here, traces = Trainer(best_strategy(), base, ring), []
tuned = {"gp_weight": 0.3, "learning_rate": 0.001, "critic_steps": 2}
for changes in ({}, tuned, {"global_batch_size": 128}, {"global_batch_size": 64}):
    here.adjust(**changes)
    here.run(1, progress=False)
    traces.append(here.trace_count)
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
