"""A sample of what `python -m benchmarks.random_graphs` runs by the thousand."""

import keras
import numpy as np
import pytest

from keras_lipconv.certification.rounding import Allowance
from keras_lipconv.certification.rules.scalings import RescalingRule
from tests.random_graphs import checks
from tests.random_graphs.layers import Dice
from tests.random_graphs.models import Case
from tests.sampling import exhaustive

pytestmark = pytest.mark.filterwarnings("ignore")

ORTHOGONAL_IN_BFLOAT16 = (132, 169, 215)


@pytest.mark.parametrize(
    "seed", [*range(1, 15), *ORTHOGONAL_IN_BFLOAT16, *map(exhaustive, range(15, 41))]
)
def test_bound_radii_and_copy_are_true_of_a_random_model(seed):
    keras.utils.set_random_seed(seed)
    checks.check(seed)


def plain_case(seed):
    x = np.random.default_rng(seed).normal(size=(6, 2)).astype("float32")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(1.5)])
    return Case(model, model, x)


@pytest.mark.parametrize(
    ("owner", "name", "value", "fault"),
    [
        (RescalingRule, "bound", lambda self: 1.0, "false bound"),
        (Allowance, "__call__", lambda self, x: np.full(len(x), -0.01), "broken radius"),
    ],
)
def test_the_checks_notice_a_wrong_rule(owner, name, value, fault, monkeypatch):
    monkeypatch.setattr(checks, "random_case", plain_case)
    assert checks.check(0)[0] == pytest.approx(1)
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(checks.Fault, match=fault):
        checks.check(0)


def test_the_checks_that_few_seeds_reach():
    x = np.random.default_rng(0).normal(size=(4, 2)).astype("float32")
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    case = Case(model, model, x)
    checks._check_training(case, Dice(0))
    checks._check_misuse(case)


def test_a_layer_that_crashes_fails_the_check(monkeypatch):
    def crash(layer, inputs):
        raise ZeroDivisionError

    monkeypatch.setattr(checks, "random_case", plain_case)
    monkeypatch.setattr(keras.layers.Rescaling, "call", crash)
    with pytest.raises(ZeroDivisionError):
        checks.check(0)
