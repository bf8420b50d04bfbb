# %% penalised critics follow the data more closely
leads = [drops[name, "penalty"] - drops[name, "clipping"] for name in ("ring", "roll")]
assert leads[0] > 0.25 and np.isclose(leads[1], 0.1, atol=0.05), leads

clusters = critic_trainer("25gaussians")
larger = {"width": 128, "global_batch_size": 256, "steps": 100, "seed": 1}
lead = share_of_drops(clusters, **PENALTY, **larger) - share_of_drops(clusters, **CLIP, **larger)
assert np.isclose(lead, 0.1, atol=0.05), lead


# %% gradients by depth, and things to try
def growth(c=None, **settings):
    norms, weights = train_deep(12, c, **settings)
    return norms[0] / norms[-1], np.mean(np.abs(weights) > 0.95 * (c or np.inf))


for c, seed in ((c, seed) for c in (0.1, 0.01) for seed in (0, 1)):
    factor, piled = growth(c, seed=seed)
    assert 0.1 < factor / (32 * c) ** 11 < 10, factor
    assert piled > 0.2, piled  # they start with 5% there
factors = [growth(c)[0] for c in (0.02, 0.03, 0.05)]
assert factors[0] < 0.1 < factors[1] < 10 < factors[2], factors
cases = [(0, 0.1), (1, 0.1), (0, 0.01), (0, 10)]
factors = [growth(gp_weight=weight, seed=seed)[0] for seed, weight in cases]
assert all(0.01 < factor < 100 for factor in factors), factors

# %% the race
assert grids["clipping"][0].min() > 1.5 * grids["clipping"][:3].min(), best
assert grids["penalty"].min(axis=1).argmax() == 3 and grids["clipping"].min(axis=1).argmax() == 0, (
    grids
)
assert max(finals["penalty"]) < 0.2 and np.median(finals["clipping"]) < 0.3, finals
assert np.median(finals["no constraint"]) < 0.3, finals
for name, seed in ((name, seed) for name in best for seed in (4, 5)):
    finals[name].append(race(best[name], seed, steps=800))
    assert (racer.history["slope_mean"][-1] > 10) == (name != "penalty"), best
assert min(finals, key=lambda name: np.mean(finals[name])) == "penalty", finals

# %% under a strategy
assert max(difference for difference, _ in differences.values()) < 1e-3
assert differences["clipping"][1] > 0.2 and 1.5 < flops < 2.1
assert [(size > 0.0101, apart) for size, apart in largest.values()] == [(0, 0), (1, 0), (1, 0)]
assert biggest <= 0.1 + 1e-6 and drift == 0
