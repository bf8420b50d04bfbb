import dataclasses
import json

import numpy as np
import pytest

from tutorial_lib.config import Config


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("gp_weight", -1, "0 or more"),
        ("gp_weight", float("nan"), "finite"),
        ("learning_rate", 0, "above 0"),
        ("learning_rate", "1e-4", "number"),
        ("clip_value", float("inf"), "finite"),
        ("beta_1", 1, "below 1"),
        ("optimizer", "adamw", "adam, rmsprop, sgd"),
        ("constraint", "gp", "two_sided"),
        ("global_batch_size", 0, "whole number from 1"),
        ("critic_steps", 2.5, "whole number"),
        ("steps", True, "whole number"),
        ("seed", -1, "from 0"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(name, value, fix):
    with pytest.raises(ValueError, match=f"{name}=.*{fix}"):
        Config(**{name: value})


def test_numpy_numbers_are_accepted_and_survive_json():
    config = Config(seed=np.int64(3), gp_weight=np.float32(0.5))
    assert Config(**json.loads(json.dumps(dataclasses.asdict(config)))) == config


def test_config_is_frozen_and_replace_validates():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Config().seed = 1
    with pytest.raises(ValueError, match="gp_weight"):
        Config().replace(gp_weight=-1)


def test_unknown_data_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="8gaussians"):
        Config.for_data("ring")
