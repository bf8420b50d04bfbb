"""`audit_replicas` passes a right step with any loss, and tells the kinds of mistake apart."""

import itertools
import re

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests import audit_cases as cases
from tests.helpers import ROOT, python
from tests.test_audit_shapes import SHAPES, CallsRun, Conditional, Model, Pair, Parts, times_n
from tests.test_audit_verdicts import after_the_sum, by_norm, changing, first_line
from tutorial_lib.audit import audit_replicas, audit_step
from tutorial_lib.report import NOT_CHECKED, PASS

slow, softplus, relu = pytest.mark.slow, tf.nn.softplus, tf.nn.relu
log = tf.math.log


def crossentropy(label, probabilities):
    column = probabilities[:, None]
    return keras.losses.binary_crossentropy(label + 0 * column, column)


def global_average(scores):
    return cases.summed(tf.reduce_mean(scores)) / cases.replicas()


def relativistic_average(average):
    def loss(high, low):
        return softplus(average(low) - high) + softplus(low - average(high))

    return loss, lambda real, fake: loss(fake, real)


# name: the critic's loss and the generator's, for each example, from the real and the fake scores
LOSSES = {
    "logistic": (lambda r, f: softplus(-r) + softplus(f), lambda _, f: softplus(-f)),
    "hinge": (lambda r, f: relu(1 - r) + relu(1 + f), lambda _, f: -f),
    "least squares": (lambda r, f: (r - 1) ** 2 + f**2, lambda _, f: (f - 1) ** 2),
    "relativistic": (lambda r, f: softplus(f - r), lambda real, f: softplus(real - f)),
    "relativistic average": relativistic_average(global_average),
    "probabilities": (
        lambda r, f: crossentropy(1, r) + crossentropy(0, f),
        lambda r, f: crossentropy(1, f),
    ),
    "logarithms": (lambda r, f: -log(r) - log(1 - f), lambda _, f: -log(f)),
}


def gan(
    losses=LOSSES["logistic"],
    *,
    reduce=cases.share,
    reduce_r1=None,
    reduce_generator=None,
    gamma=10.0,
    extra=lambda model, real, fake, size: 0.0,
    augment=tf.identity,
    update=cases.apply,
    update_generator=cases.apply,
):
    """A step with R1. `extra` is added to each network's loss."""

    def make_step(generator, critic, generator_optimizer, critic_optimizer, size):
        def scores(real):
            fake = generator(tf.random.normal([tf.shape(real)[0], cases.LATENT]), training=True)
            return fake, [critic(augment(x), training=True)[:, 0] for x in (real, fake)]

        def step(real):
            with tf.GradientTape() as tape:
                fake, both = scores(real)
                r1 = tf.reduce_sum(cases.input_gradient(critic, real) ** 2, cases.axes(real))
                loss = reduce(losses[0](*both), size) + gamma / 2 * (reduce_r1 or reduce)(r1, size)
                loss += extra(critic, real, fake, size)
            weights = critic.trainable_weights
            update(critic_optimizer, tape.gradient(loss, weights), weights)
            with tf.GradientTape() as tape:
                fake, both = scores(real)
                own = (reduce_generator or reduce)(losses[1](*both), size)
                own += extra(generator, real, fake, size)
            weights = generator.trainable_weights
            update_generator(generator_optimizer, tape.gradient(own, weights), weights)
            return loss

        return step

    return make_step


def audit(make_step, shape=cases.SHAPE, latent_dim=cases.LATENT, replicas=2, **options):
    return audit_replicas(make_step, shape, latent_dim, replicas, **options)


def decay(scale):
    return lambda model, *_: scale(1e-3 * tf.add_n([*map(tf.nn.l2_loss, model.trainable_weights)]))


def reconstruction(reduce):
    return lambda _, real, fake, size: reduce(tf.reduce_sum(abs(real - fake), [1, 2, 3]), size)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "logistic" else slow) for name in LOSSES]
)
def test_a_right_step_passes_whatever_its_loss(name):
    report = audit(gan(LOSSES[name]))
    unmade = [check.name for check in report.checks if check.status != PASS]
    assert report.ok and unmade == ["batch_statistics", "logged_loss"], report
    assert "generator and critic were not seen" in first_line(report)


RIGHT = {
    "WGAN-GP": (cases.plain(critic_steps=2), {}),
    "one number on eight": (gan(), {"shape": (1,), "replicas": 8}),
    "scaled decay": (gan(extra=decay(tf.nn.scale_regularization_loss)), {"replicas": 3}),
    "reconstruction": (gan(extra=reconstruction(cases.share)), {}),
    "clipped sum": (gan(update=after_the_sum, update_generator=after_the_sum), {}),
}


@slow
@pytest.mark.parametrize("name", RIGHT)
def test_what_is_the_same_on_any_number_of_replicas_passes(name):
    make_step, options = RIGHT[name]
    report = audit(make_step, **options)
    assert report.ok, report


BOTH, HIDDEN = ["critic_update", "generator_update"], "Adam all but hides it"
# name: the step, the checks that fail, and a pattern in what the last of them says
WRONG = {
    "means": (gan(reduce=cases.mean), BOTH, rf"whole loss counts 2 times \(N\).*{HIDDEN}"),
    "divided twice": (gan(reduce=lambda v, s: cases.share(v, s) / cases.replicas()), BOTH, "1/N"),
    "generator's mean": (gan(reduce_generator=cases.mean), BOTH[1:], "generator's whole loss"),
    "mean R1": (gan(reduce_r1=cases.mean), BOTH[:1], "unchanged; the penalty counts 2.*learnt"),
    "faint mean R1": (gan(reduce_r1=cases.mean, gamma=0.01), BOTH[:1], "the penalty counts 2"),
    "WGAN-GP": (cases.plain(reduce_penalty=cases.mean), BOTH[:1], "the penalty counts 2"),
    "raw decay": (gan(extra=decay(tf.identity)), BOTH, "weights counts 2.*scale_regularization"),
    "mean reconstruction": (gan(extra=reconstruction(cases.mean)), BOTH[1:], "critic counts 2"),
    "shard's average": (gan(relativistic_average(tf.reduce_mean)), BOTH, "share a replica"),
    "critic clipped": (gan(update=by_norm), ["gradient_clipping"], "of the critic are.*all_reduce"),
    "generator clipped by a fraction of the limit": (
        gan(
            update_generator=changing(lambda g: tf.clip_by_global_norm(g, 1 / cases.replicas())[0])
        ),
        ["gradient_clipping"],
        "of the generator are clipped on each",
    ),
    "shared noise": (cases.WRONG["op_seed"][0], ["noise"], "across replicas"),
    "no all-reduce": (cases.WRONG["local_critic"][0], ["in_sync"], "kernel"),
    "prints": (cases.WRONG["prints"][0], ["tpu_trace"], "on the host"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "mean R1" else slow) for name in WRONG]
)
def test_a_mistake_is_named(name):
    make_step, failed, pattern = WRONG[name]
    report = audit(make_step)
    assert report.failed == failed, report
    check = report[failed[-1]]
    assert re.search(pattern, f"{check.measured} {check.fix} {check.severity}", re.S), report


@slow
def test_an_optimizers_own_limit_is_seen_once_it_is_copied_as_the_manual_says():
    def make_step(generator, critic, generator_optimizer, critic_optimizer, size):
        critic_optimizer.clipnorm = 1.0
        return gan()(generator, critic, generator_optimizer, critic_optimizer, size)

    assert audit(make_step).failed == ["gradient_clipping"]


@slow
@pytest.mark.parametrize("reduce", [cases.share, cases.mean])
def test_a_step_that_differs_from_itself_gets_no_verdict(reduce):
    def flip(x):
        return tf.where(tf.random.uniform(cases.per_example(x)) < 0.5, x[:, ::-1], x)

    report = audit(gan(augment=flip, reduce=reduce))
    assert not report.ok and not report.failed
    assert first_line(report).startswith("NOT AUDITED: two runs on one replica already differ")


@slow
@pytest.mark.parametrize("shape", [Pair, CallsRun, Conditional], ids=lambda shape: shape.__name__)
def test_it_takes_each_shape_of_code_that_audit_step_takes(shape):
    wrong = type("Wrong", (shape,), {"reduce": staticmethod(cases.mean)})
    assert audit(lambda *given: shape(*given).made(), **SHAPES[shape]()).ok
    assert audit(lambda *given: wrong(*given).made(), **SHAPES[shape]()).failed == BOTH


@slow
def test_a_log_must_be_the_same_on_one_replica_and_on_several():
    def logged(how):
        return audit(gan(), logged_loss=lambda strategy, loss: strategy.reduce(how, loss, None))

    assert logged("SUM")["logged_loss"].status == PASS
    assert logged("MEAN").failed == ["logged_loss"]
    # This model multiplies the critic's share by N for its log, and not the generator's.
    report = audit(lambda *given: Model(Parts(*given), times_n))
    assert report.failed == ["logged_loss"] and "Mean" in report["logged_loss"].fix
    assert re.fullmatch(r"other is \S+ on one replica and \S+ on 2", report["logged_loss"].measured)


class Centre(keras.Layer):
    """Subtracts the mean of the shard, of the global batch, or of each group of four."""

    def __init__(self, over):
        super().__init__()
        self.over = over

    def call(self, x):
        if self.over == "group":
            groups = tf.reshape(x, [-1, 4, x.shape[1]])
            return tf.reshape(groups - tf.reduce_mean(groups, 1, keepdims=True), [-1, x.shape[1]])
        mean = tf.reduce_mean(x, 0)
        return x - (cases.summed(mean) / cases.replicas() if self.over == "batch" else mean)


def network(takes, middle, gives):
    ends = [
        layers.Dense(8, "tanh"),
        layers.Dense(int(tf.reduce_prod(gives))),
        layers.Reshape(gives),
    ]
    return keras.Sequential([keras.Input(takes), layers.Flatten(), layers.Dense(8), middle, *ends])


@slow
@pytest.mark.parametrize(
    ("role", "layer", "fails"),
    [
        ("generator", layers.BatchNormalization, True),
        ("generator", lambda: layers.BatchNormalization(synchronized=True), False),
        ("critic", lambda: Centre("shard"), True),
        ("critic", lambda: Centre("batch"), False),
        ("critic", lambda: Centre("group"), False),
    ],
)
def test_a_layer_may_not_take_statistics_of_a_shard(role, layer, fails):
    shapes = {"generator": ((cases.LATENT,), cases.SHAPE), "critic": (cases.SHAPE, (1,))}
    networks = {
        name: network(takes, layer() if name == role else layers.Identity(), gives)
        for name, (takes, gives) in shapes.items()
    }
    report = audit(gan(), **networks)
    assert report.failed == (["batch_statistics"] if fails else []), report
    assert (f"the {role}" in report["batch_statistics"].measured) == fails
    assert "not seen" not in first_line(report)


@slow
def test_audit_step_fails_a_generators_batch_norm_too():
    generator = network((cases.LATENT,), layers.BatchNormalization(), cases.SHAPE)
    report = audit_step(cases.plain(), cases.SHAPE, cases.LATENT, replicas=2, generator=generator)
    assert report.failed == ["batch_statistics"] and "synchronized" in str(report)
    assert first_line(report).endswith("Your critic was not seen; pass critic=.")


@slow
@pytest.mark.parametrize("name", LOSSES)
def test_audit_step_makes_no_claim_about_another_loss(name):
    critic = network(cases.SHAPE, layers.Identity(), (1,))
    critic.add(layers.Activation("sigmoid"))
    report = audit_step(gan(LOSSES[name]), cases.SHAPE, cases.LATENT, replicas=2, critic=critic)
    assert re.match("NOT AUDITED: .*no Wasserstein loss.*audit_replicas.*fault", first_line(report))
    assert not report.ok and not report.failed and report["penalty"].status == NOT_CHECKED
    assert "λ" not in str(report)


def test_one_replica_is_refused():
    with pytest.raises(ValueError, match="nothing to compare"):
        audit(gan(), replicas=1)


def patches(make_step):
    """The loss takes the mean of an example's patches, and R1 their sum."""

    def with_patches(generator, critic, *rest):
        def mean_and_patches(x, training):
            scores = tf.reshape(critic(x, training=training), [tf.shape(x)[0], -1])
            return tf.concat([tf.reduce_mean(scores, 1, keepdims=True), scores], 1)

        mean_and_patches.trainable_weights = critic.trainable_weights
        return make_step(generator, mean_and_patches, *rest)

    return with_patches


@slow
@pytest.mark.parametrize("faulty", ["reduce", "reduce_r1"])
def test_a_penalty_on_many_patches_drowns_no_other_term(faulty):
    reductions = dict.fromkeys(["reduce", "reduce_r1", "reduce_generator"], cases.share)
    critic = network(cases.SHAPE, layers.Identity(), (30, 30, 1))
    report = audit(patches(gan(**reductions | {faulty: cases.mean})), critic=critic)
    assert report.failed == BOTH[:1] and "unequally" in report["critic_update"].measured, report


@slow
@pytest.mark.parametrize(("reduce", "failed"), [(cases.share, []), (cases.mean, BOTH[:1])])
def test_a_term_that_starts_after_a_warm_up_is_seen(reduce, failed):
    def make_step(*given):
        def late(values, size):
            return tf.cast(given[3].iterations >= 2000, tf.float32) * reduce(values, size)

        return gan(reduce_r1=late)(*given)

    report = audit(make_step)
    assert report.failed == failed and report.ok != bool(failed), report


@slow
@pytest.mark.parametrize(("reduce", "failed"), [(cases.share, []), (cases.mean, BOTH)])
def test_a_critics_second_output_is_seen(reduce, failed):
    def make_step(generator, critic, *rest):
        def score(x, training):
            return critic(x, training=training)[0]

        def classify(_, real, fake, size):
            logits = critic(real)[1] + critic(fake)[1]
            return reduce(-tf.nn.log_softmax(logits)[:, 0], size)

        score.trainable_weights = critic.trainable_weights
        return gan(extra=classify)(generator, score, *rest)

    flat = layers.Flatten()(picture := keras.Input(cases.SHAPE))
    report = audit(make_step, critic=keras.Model(picture, [layers.Dense(n)(flat) for n in (1, 10)]))
    assert report.failed == failed and report.ok != bool(failed), report


@slow
def test_a_synchronised_batch_norm_hides_no_layer_and_may_not_stand_in_a_branch():
    middle = keras.Sequential([layers.BatchNormalization(synchronized=True), Centre("shard")])
    critic = network(cases.SHAPE, middle, (1,))
    assert audit(gan(), critic=critic).failed == ["batch_statistics"]

    def lazy(model, real, *_):
        def term():
            return tf.reduce_sum(model(real, training=True))

        return tf.cond(real[0, 0, 0, 0] > 9e9, term, lambda: 0.0) if model.name == "critic" else 0.0

    assert "synchronised BatchNorm" in audit(gan(extra=lazy), critic=critic)["runs"].fix


@slow
def test_gradients_may_be_accumulated_over_calls_that_python_counts():
    def make_step(generator, critic, generator_optimizer, critic_optimizer, size):
        strategy, calls = tf.distribute.get_strategy(), itertools.count(1)
        own = {
            "synchronization": tf.VariableSynchronization.ON_READ,
            "aggregation": tf.VariableAggregation.SUM,
        }
        totals = [tf.Variable(tf.zeros(w.shape), False, **own) for w in critic.trainable_weights]

        def add(_, gradients, weights):
            for total, gradient in zip(totals, gradients, strict=True):
                total.assign_add(gradient / 4)

        def flush():
            critic_optimizer.apply([1.0 * total for total in totals], critic.trainable_weights)
            for total in totals:
                total.assign(0 * total)

        part = gan(update=add)(generator, critic, generator_optimizer, None, size)
        run = tf.function(strategy.run)

        def step(batch):
            run(part, (batch,))
            if next(calls) % 4 == 0:
                run(flush)

        return step

    report = audit(make_step, calls_run=True)
    assert report.ok, report


MY_GAN = """
from keras import Input, Sequential, layers
from tutorial_lib import standalone

def build_generator():
    return Sequential([Input((128,)), layers.Dense(784), layers.Reshape((28, 28, 1))])

def build_critic():
    return Sequential([Input((28, 28, 1)), layers.Flatten(), layers.Dense(1)])

standalone.LATENT_DIM, standalone.GP_WEIGHT, standalone.CRITIC_STEPS = 128, 10.0, 1
make_step = standalone.make_step
EXISTING = build_critic()  # a model that is made on import
"""


@pytest.mark.medium
def test_the_readmes_example_runs_as_it_is_printed(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    (tmp_path / "my_gan.py").write_text(MY_GAN)
    (tmp_path / "example.py").write_text(example, encoding="utf-8")
    run = python("example.py", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("No check failed.") and "not seen;" not in run.stdout
