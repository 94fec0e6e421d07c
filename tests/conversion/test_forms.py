import itertools

import keras
import numpy as np
import pytest
from keras import layers

from keras_lipconv.conversion import budget
from keras_lipconv.conversion.forms import PSD, LowRank, Separable, Split
from keras_lipconv.conversion.linear import Linear
from keras_lipconv.conversion.regression import Problem, Rows
from tests.oracles import array, normal
from tests.sampling import exhaustive


def problem_of(layer, x, sensitivity=None):
    linear = Linear(layer)
    patches = linear.patches(keras.ops.convert_to_tensor(x)).reshape(-1, linear.features)
    outputs = array(layer(x)).reshape(len(patches), -1).astype("float32")
    rows = Rows(patches, outputs)
    return Problem(linear.kernel(), rows, rows, True, sensitivity)


def smooth(*shape):
    return (np.cumsum(normal(*shape), 1) / 2 + 1).astype("float32")


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        (layers.Conv2D, (7, 8, 4), {"kernel_size": (3, 2), "strides": 2, "padding": "same"}),
        (layers.Conv1D, (9, 4), {"kernel_size": 3, "padding": "causal", "dilation_rate": 2}),
        (layers.Dense, (3, 9), {"bias_initializer": "ones"}),
        exhaustive(layers.Conv2D, (7, 8, 4), {"kernel_size": 3, "dilation_rate": (1, 2)}),
        exhaustive(layers.Conv2D, (7, 8, 4), {"kernel_size": (1, 3), "strides": (2, 1)}),
        exhaustive(layers.Conv1D, (9, 6), {"kernel_size": 4, "padding": "same", "strides": 2}),
        exhaustive(layers.Conv3D, (4, 5, 4, 3), {"kernel_size": (2, 3, 2), "padding": "same"}),
    ],
)
def test_each_forms_layers_have_the_weights_and_the_error_that_it_says(kind, shape, options):
    old = kind(4, **options)
    x = smooth(20, *shape)
    wanted = array(old(x))
    problem = problem_of(old, x)
    for form in (
        form for each in (Split, PSD, LowRank, Separable) for form in each.of(Linear(old))
    ):
        (start,) = form.starts(problem, [2])
        factors = form.improved(problem, start, 10)
        kernel = form.kernel(factors)
        new = form.layers(factors, problem.bias(kernel), x.shape)
        found = x
        for layer in new:
            found = layer(found)
        error = np.linalg.norm(array(found) - wanted) / np.linalg.norm(wanted)
        assert problem.relative(problem.error(kernel)) == pytest.approx(error, abs=2e-3), form.name
        assert sum(layer.count_params() for layer in new) == form.weights(2)
        before, _ = problem.loss_and_gradient(form.kernel(start))
        after, _ = problem.loss_and_gradient(kernel)
        assert after < before or form.name.endswith(("dense", "then 1", "1x1")), form.name


@pytest.mark.parametrize("count", [400, 12])
def test_a_split_dense_layer_is_the_truncated_svd_of_its_weighted_outputs(count):
    """With 12 rows for 16 features, it takes the path that forms no covariance."""
    layer = layers.Dense(6)
    x = (normal(count, 16) * np.linspace(0.2, 3, 16)).astype("float32")
    weights = np.array([9.0, 1, 1, 4, 0.1, 1])
    outputs = array(layer(x))
    problem = problem_of(layer, x, np.diag(weights))
    (form,) = Split.of(Linear(layer))
    (factors,) = form.starts(problem, [2])
    values = np.linalg.svd((outputs - outputs.mean(0)) * np.sqrt(weights), compute_uv=False)
    least = np.sum(values[2:] ** 2) / count
    assert problem.error(form.kernel(factors)) == pytest.approx(least, rel=0.02)


def test_a_budget_is_met_with_nearly_the_least_loss_of_any_choice():
    random = np.random.default_rng(0)
    ranks = np.arange(1, 9)
    for _ in range(10):
        sizes = [ranks * step for step in random.integers(1, 5, 3)]
        menus = [budget.Menu(each, random.uniform(1, 9) / ranks, each) for each in sizes]
        allowed = 0.5 * sum(each[-1] for each in sizes)

        def total(field, picks, menus=menus):
            return sum(getattr(menu, field)[pick] for menu, pick in zip(menus, picks, strict=True))

        choices = itertools.product(range(8), repeat=3)
        least = min(total("losses", each) for each in choices if total("sizes", each) <= allowed)
        picks = budget.share_out(menus, allowed)
        assert total("sizes", picks) <= allowed
        assert total("losses", picks) <= 1.05 * least
