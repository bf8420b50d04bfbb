# %% the arithmetic of shares
assert (on_one, on_eight) == (4.5, 36)
assert np.allclose(list(multiples.values()), [0 * counts + 1, counts, counts / 840], rtol=1e-4)
table = [logged(reduce) for reduce in REDUCTIONS.values()]
assert np.allclose(table, [[1, 1 / 4, 1], [4, 1, 4], [1 / 2, 1 / 8, 1 / 2]])
assert [regulariser_gradient(f) for f in (tf.identity, tf.nn.scale_regularization_loss)] == [12, 3]
assert np.allclose(
    [applied_gradient(f, 4, last) for f in uneven.values()], [7, 9.625, 9.625, 49 / 8]
)
assert np.allclose([applied_gradient(f, 4, x) / 4.5 for f in with_keras.values()], [1, 1 / 4, 4])
assert np.allclose(by_keras, [0.1, 0.4, 0.8]) and np.allclose(divided, 0.1)
assert np.allclose([applied_gradient(official, n, x) for n in (1, 4, 8)], 4.5)

# %% Keras's own accumulation divides by the number of batches
with cpu_strategy(1).scope():
    weight, accumulator = (
        keras.Variable(0.0),
        keras.optimizers.SGD(1.0, gradient_accumulation_steps=2),
    )
    accumulator.build([weight])
for part in (x[:4], x[4:]):
    accumulator.apply([tf.constant(sum(part) / 4)], [weight])
assert weight.numpy() == -4.5

# %% and it cannot be traced under a strategy
import pytest

two = cpu_strategy(2)
with two.scope():
    weight, accumulator = keras.Variable(0.0), keras.optimizers.SGD(gradient_accumulation_steps=2)
    accumulator.build([weight])
with pytest.raises(RuntimeError, match="merge_call"):
    tf.function(lambda: two.run(lambda: accumulator.apply([tf.constant(1.0)], [weight])))()

# %% Adam and RMSprop hide a wrong scale
true = {name: path_of_w(1, "sum / B", name) for name in OPTIMIZERS}
stray = {name: np.abs(path_of_w(8, "mean", name) - true[name]).max() for name in OPTIMIZERS}
assert stray["sgd"] > 1 and stray["adam"] < 0.01 and stray["rmsprop"] < 0.01, stray

# %% a mean penalty multiplies the weight by N
light, heavy, faulty = final_gaps.T
assert np.allclose(faulty, heavy, rtol=0.03) and (light > 2 * faulty).all(), final_gaps

# %% things to try
assert path_of_w(4, "mean", "sgd").max() < 1.001 < path_of_w(5, "mean", "sgd").max()
assert path_of_w(8, "mean / B", "sgd").max() < 0.06
assert np.abs(path_of_w(8, "mean / B", "adam") - true["adam"]).max() < 0.01
