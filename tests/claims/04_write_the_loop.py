# %% each Python number and each shape is traced again, and a tensor is not
before = loop.experimental_get_tracing_count()
for steps in (2, 3, tf.constant(1), tf.constant(4), 4):
    loop(batches, steps)
assert loop.experimental_get_tracing_count() == before + 2
assert score.experimental_get_tracing_count() == 2 and "f32[100,8,8,1]" in signature

# %% the busy share, and things to try
shares = [busy_share(*case) for case in ((1, 0.2, 1), (100, 0.2, 1), (1, 50, 1), (225, 0.2, 5))]
assert np.allclose(shares, [1 / 6, 0.95, 0.98, 0.9], atol=0.005)
assert "225 step" in draw_busy(0.2, 5).get_suptitle() and "45 step" in draw_busy().get_suptitle()

# %% the program passes the audit
assert report.ok and [c.status for c in report.checks].count("not checked") == 2, report
