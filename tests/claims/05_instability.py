# %% one replica's loss is twice as noisy, and the run is healthy
assert 1.5 < own.std() / whole.std() < 2.7 and abs(own.mean() - whole.mean()) < own.std() / 2
assert str(diagnose(healthy)).startswith("No findings.")
assert healthy["gap"][-1] < healthy["gap"].max() / 2
assert 1 < healthy["slope_mean"][-1] < healthy["slope_mean"].max()
assert 1.5 < healthy["slope_mean"][-1] < 2.5

# %% troubles of distribution
assert [apart > 1e-3 for apart in differences] == [False, True, True, True, False], differences
assert [drift > 0 for drift in drifts] == [False, False, True, False, False]

# %% storing loses small differences, and only stored weights spoil the training
assert all(bfloat16(a) == bfloat16(b) for a, b in pairs.values())
assert bfloat16(bfloat16(0.04) + 1e-4) == bfloat16(0.04) and bfloat16(
    bfloat16(0.02) + 1e-4
) > bfloat16(0.02)
exact, products, stored = rounded.values()
assert abs(products.mean() / exact.mean() - 1) < 0.15 and stored.min() > 1.25 * exact.max(), rounded

# %% the Dirac-GAN
lasting = [[swing(dirac(constraint, count)) for count in (1, 5)] for constraint in CONSTRAINTS]
assert np.allclose(lasting, [[1.348, 1.026], [1, 0.447], [1.286, 0.72], [0, 0]], atol=0.02), lasting
assert np.abs(dirac("two-sided", 5)[-100:, 1]).max() > np.abs(dirac("two-sided")[-100:, 1]).max()
assert np.allclose(list(swings.values()), 1.3, atol=0.05)

# %% diagnose solves every mystery
from tutorial_lib.exercises._mystery import CASES

for case, (answer, _, _) in CASES.items():
    for seed in (0, 1):
        names = [finding.name for finding in diagnose(exercises.mystery_run(case, seed)[0])]
        assert [*names, "healthy"][0] == answer, (case, seed, names)
    assert (
        exercises.mystery_verdict(case, answer).startswith(f"Right: case {case}")
        and answer in causes
    )
    assert exercises.mystery_verdict(case, "non_finite").startswith("Not")
assert "as an effect" in exercises.mystery_verdict(2, "diverging")
assert all("as an effect" in exercises.mystery_verdict(case, "weak_critic") for case in (4, 7))
assert "negative" in exercises.mystery_verdict(6, "weak_critic")
first = exercises.mystery_run(2)[0]
partial = diagnose({"d_loss": first["critic_loss"], "gp": first["penalty"]})
assert partial[0].name == "unconstrained_critic" and "mode_collapse" in partial.unchecked

# %% things to try
late = {c: {k: v[-12:].mean() for k, v in exercises.mystery_run(c)[0].items()} for c in (1, 5, 6)}
assert max(late[1]["diversity"], late[6]["diversity"]) < 0.6, late
assert late[1]["gap"] > late[1]["distance_bound"] and late[6]["gap"] < 0, late
assert np.mean(np.abs(exercises.mystery_run(6)[1]).max(axis=1) > 2.2) > 0.5
assert late[5]["noise_spread"] == 0 and late[5]["diversity"] > 0.8
