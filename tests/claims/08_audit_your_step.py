# %% each failure of the port is met, and mended
assert first.failed == ["runs", "loss_scale", "noise"], first.failed
assert "regularisers" in first["loss_scale"].measured and first["logged_loss"].status == "pass"
assert second.failed == ["logged_loss"] and "1/N" in second["logged_loss"].measured
assert {check.status for check in third.checks} == {"pass"} and not third.notes, third.notes
assert validation.ok and report.ok

# %% a sharded pipeline loses three examples in four
assert (whole, sharded) == (1797 // B * B, 450 // B * B)
labelled = tf.data.Dataset.from_tensor_slices((digits[:8], np.arange(8))).repeat(3).batch(8)
assert count_examples(labelled, four) == 8

# %% the unmended log looks no worse, and it is the shared noise that spoils the samples
ends, typical = ([np.mean(values[-3:]) for values in each.values()] for each in (logs, scores))
assert abs(ends[0]) < 2 * abs(ends[2]), logs
assert typical[0] > 1.3 * max(typical[1:]) and max(typical[1:]) < 2 * min(typical[1:]), scores

# %% the ported model learns on the best device
untrained = image_judge.frechet(networks()[0](noise).numpy())
assert image_judge.frechet(final.generator(noise).numpy()) < untrained / 5

# %% the history is right even if fit takes the first replica's value, as under TPUStrategy
from unittest import mock

from keras.src.backend.tensorflow import trainer as keras_trainer


def logged(through_the_metric):
    """The shards' means are 1 and 9, and the global mean is 5."""
    with cpu_strategy(2).scope():
        model = Ported(*networks())
        log = model.log if through_the_metric else lambda share: {"plain": 2 * share}
        model.train_step = lambda real: log(tf.reduce_sum(real) / 4)
        model.compile(None, None)
    history = model.fit(np.float32([1, 1, 9, 9]), shuffle=False, verbose=0).history
    return history["critic_loss" if through_the_metric else "plain"]


assert logged(False) == [5]
reduce = keras_trainer.reduce_per_replica
with mock.patch.object(
    keras_trainer, "reduce_per_replica", lambda v, s, **_: reduce(v, s, "first")
):
    assert (logged(False), logged(True)) == ([1], [5])

# %% a mirrored seed leaves one shard of different noise
with four.scope():
    drawers = WGAN(*networks()), Ported(*networks())
drawn = [four.gather(four.run(model.noise, (B // 4,)), axis=0) for model in drawers]
assert [len(np.unique(rows, axis=0)) for rows in drawn] == [B // 4, B]

# %% things to try
found = [next(try_a_mistake(mistake, 1)).failed for mistake in MISTAKES[:5]]
assert found[0] == [], found
assert found[1:] == [["penalty"], ["finite"], ["penalty"], []], found
