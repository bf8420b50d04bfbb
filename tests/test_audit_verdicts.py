"""The audit passes a step only if it has seen its arithmetic, whatever stands in the way."""

import re
import textwrap

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests import audit_cases as cases
from tests.helpers import ROOT
from tests.test_audit_networks import critic_with
from tests.test_audit_shapes import Conditional, Parts, audit
from tutorial_lib import faults, steps
from tutorial_lib.audit._critic import independence
from tutorial_lib.audit._networks import Network
from tutorial_lib.audit._shapes import Subject
from tutorial_lib.report import PASS

pytestmark = pytest.mark.slow


def first_line(report):
    return str(report).splitlines()[0]


def changing(change):
    return lambda optimizer, gradients, weights: cases.apply(optimizer, change(gradients), weights)


by_norm = changing(lambda gradients: tf.clip_by_global_norm(gradients, 1.0)[0])
by_value = changing(lambda gradients: [tf.clip_by_value(g, -1e-3, 1e-3) for g in gradients])


@changing
def after_the_sum(gradients):
    return [g / cases.replicas() for g in tf.clip_by_global_norm(cases.summed(gradients), 1.0)[0]]


@pytest.mark.parametrize(
    ("update", "reduce", "failed"),
    [
        (by_norm, cases.share, ["gradient_clipping"]),
        (by_norm, cases.mean, ["loss_scale", "gradient_clipping"]),
        (by_value, cases.mean, ["loss_scale", "gradient_clipping"]),
        (after_the_sum, cases.share, []),
    ],
)
def test_it_sees_through_gradient_clipping(update, reduce, failed):
    def make_step(*given):  # with a captured tensor, which the TPU trace must take too
        options = {"update": update, "update_generator": update, "weight": tf.constant(10.0)}
        return cases.plain(reduce=reduce, **options)(*given)

    report = audit(make_step)
    assert report.failed == failed and report.ok != bool(failed), report
    assert report["penalty"].status == report["tpu_trace"].status == PASS


class Mirrors(Parts):
    def score(self, x):
        return super().score(tf.where(tf.random.uniform(cases.per_example(x)) < 0.1, x[:, ::-1], x))


class AddsNoise(Parts):
    def score(self, x):
        return super().score(x + tf.random.normal(tf.shape(x), stddev=0.1))


class Half(Parts):
    def critic_step(self, real):
        return self.score(tf.cast(real, tf.float16) - self.fake(real))


normalised = changing(lambda gradients: [tf.math.sign(g) for g in gradients])


@pytest.mark.parametrize(
    ("make_step", "words"),
    [
        (lambda *given: Mirrors(*given).step, "augmentation.*Turn that off"),
        (lambda *given: AddsNoise(*given).step, "added noise.*Turn that off"),
        (cases.plain(update=normalised), "normalises its gradients.*Turn that off"),
        (lambda *given: Half(*given).step, "float16.*fake.dtype"),
    ],
)
def test_what_hides_the_arithmetic_is_declined_by_name(make_step, words):
    report = audit(make_step)
    assert not report.ok and re.match(f"NOT AUDITED: .*{words}", first_line(report)), report
    assert "sigmoid" not in str(report)


def test_both_networks_must_train_on_one_kind_of_noise():
    class TwoKinds(Parts):
        def generator_step(self, real):
            noise = tf.random.uniform([tf.shape(real)[0], cases.LATENT], -1.73, 1.73)
            return self.update("generator", lambda: -self.score(self.generator(noise)))

    report = audit(lambda *given: TwoKinds(*given).step)
    assert report.failed == ["noise"] and "two distributions" in report["noise"].measured


@pytest.mark.parametrize(
    ("in_loss", "in_penalty", "words"),
    [
        (tf.reduce_mean, tf.reduce_mean, None),
        (tf.reduce_sum, tf.reduce_sum, None),
        (tf.reduce_mean, tf.reduce_sum, "on the patches' sum"),
    ],
)
def test_patches_must_be_combined_alike_in_the_loss_and_the_penalty(in_loss, in_penalty, words):
    class Patches(Parts):
        combine = staticmethod(in_loss)

        def score(self, x):
            return self.combine(self.critic(x), [1, 2, 3])

        def penalties(self, real, fake):
            self.combine, penalties = in_penalty, super().penalties
            result, self.combine = penalties(real, fake), in_loss
            return result

    critic = keras.Sequential([keras.Input(cases.SHAPE), layers.Conv2D(1, 2)])
    report = audit(lambda *given: Patches(*given).step, critic=critic)
    assert report.ok == (words is None) and (words or "") in report["penalty"].measured, report


@pytest.mark.parametrize("spared", [(), (layers.BatchNormalization,)])
def test_batch_norms_weights_must_be_clipped_too(spared):
    class Clips(Parts):
        def penalties(self, real, fake):
            return 0.0

        def critic_step(self, real):
            super().critic_step(real)
            for layer in self.critic.layers:
                for weight in [] if isinstance(layer, spared) else layer.trainable_weights:
                    weight.assign(tf.clip_by_value(weight, -0.01, 0.01))

    critic = critic_with(layers.BatchNormalization())
    report = audit(lambda *given: Clips(*given).step, critic=critic, clip_value=0.01)
    assert report.failed == ["penalty"] * len(spared) and "gamma" in report["penalty"].measured


def test_a_mixed_precision_policy_is_set_aside_and_named():
    class Casts(Parts):
        def step(self, real):
            return super().step(tf.cast(real, keras.config.dtype_policy().compute_dtype))

    keras.config.set_dtype_policy("mixed_float16")
    try:
        report = audit(lambda *given: Casts(*given).step, critic=critic_with())
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_dtype_policy("float32")
    assert report.ok and "float16 were not checked" in report.title, report


def test_the_critic_may_take_its_labels_as_a_map():
    inputs = [keras.Input(cases.SHAPE), keras.Input((4, 5, 10))]
    critic = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(layers.Concatenate()(inputs))))
    options = {"label_shape": (), "latent_dim": (1, 1, 5), "critic": critic}
    report = audit(lambda *given: Conditional(*given).made(), **options)
    assert report.ok and report["independence"].status == PASS, report


def test_a_one_hot_label_may_pick_one_of_the_critics_scores():
    picture, label = keras.Input(cases.SHAPE), keras.Input((10,))
    scores = layers.Dense(10)(layers.Flatten()(picture))
    critic = keras.Model([picture, label], layers.Dot(axes=1)([scores, label]))
    subject = Subject(None, cases.SHAPE, (5,), (10,), False)
    assert independence(Network("critic", critic, subject), penalised=True).status == PASS


@pytest.mark.parametrize("fault", [None, "mean_penalty"])
def test_the_docs_recipe_for_a_trainers_steps(fault):
    page = (ROOT / "docs/audit.md").read_text(encoding="utf-8")
    body = re.search(r"pass to a `Trainer`.*?```python\n(.*?)```", page, re.S)[1]
    critic_step = faults.keywords(fault)["critic_step"] if fault else steps.critic_step
    names = {"tf": tf, "steps": steps, "latent_dim": cases.LATENT}
    names |= {"my_critic_step": critic_step, "my_generator_step": steps.generator_step}
    arguments = "generator, critic, generator_optimizer, critic_optimizer, global_batch_size"
    exec(f"def make_step({arguments}):\n{textwrap.indent(body, '    ')}", names)
    report = audit(names["make_step"])
    assert (report.ok, report.failed) == (not fault, ["penalty"] * bool(fault)), report
