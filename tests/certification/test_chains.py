"""The joint bound of dense layers and their activations, against every pattern of slopes."""

import itertools

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification import chains, head
from keras_lipconv.certification.ellipsoids import Ellipsoid, Slopes
from keras_lipconv.certification.methods import GlobalMethod
from keras_lipconv.certification.methods.radius_layers import radius_output
from keras_lipconv.certification.outputs import Outputs
from keras_lipconv.certification.rules import activations
from keras_lipconv.certification.walk import Walk
from tests import oracles
from tests.oracles import array, model_of, normal


def norm(matrices):
    return np.linalg.norm(matrices, 2, axis=(-2, -1))


def extreme_jacobians(kernels, least, most):
    """A norm is convex in each slope, so it is largest where all are at an end of their range."""
    products = kernels[0][None]
    for kernel in kernels[1:]:
        patterns = np.array(list(itertools.product((least, most), repeat=len(kernel))))
        products = (products[:, None] * patterns[:, None]) @ kernel
        products = products.reshape(-1, *products.shape[2:])
    return products


def kernels_of(model):
    return [array(weight).astype("float64") for weight in model.weights if weight.ndim == 2]


def seeded(model, seed=0):
    shapes = [weight.shape for weight in model.weights]
    model.set_weights([normal(*shape, seed=99 * seed + i) for i, shape in enumerate(shapes)])
    return model


def mlp(*widths, activation="relu"):
    hidden = [layers.Dense(width, activation) for width in widths[1:-1]]
    return seeded(model_of(widths[:1], *hidden, layers.Dense(widths[-1])))


@given(
    seed=st.integers(0, 9999),
    slopes=st.sampled_from([(0, 1), (0, 0.25), (-0.5, 1), (0.5, 1), (-0.129, 1.129)]),
    spread=st.sampled_from([0, 1, 8]),
    size=st.sampled_from([1, 1e-60, 1e60]),
)
def test_an_ellipsoid_holds_every_pattern_of_slopes(seed, slopes, spread, size):
    random = np.random.default_rng(seed)
    widths = random.integers(1, 5, 5)
    ellipsoid = Ellipsoid(np.ones(()))
    kernels = []
    for shape in itertools.pairwise(widths):
        scales = size * np.exp(spread * random.normal(size=shape[0]))
        kernel = random.normal(size=shape)
        if kernels:
            ellipsoid = ellipsoid.bent(Slopes(*slopes))
        ellipsoid = ellipsoid.times(scales).times(kernel)
        kernels.append(scales[:, None] * kernel)
    jacobians = extreme_jacobians(kernels, *slopes) / ellipsoid.scale
    product = np.prod([norm(kernel) for kernel in kernels]) * slopes[1] ** 3
    assert norm(jacobians).max() * ellipsoid.scale <= ellipsoid.radius <= product * (1 + 1e-4)
    directions = random.normal(size=(widths[-1], 20))
    allowed = np.linalg.norm(ellipsoid.factor @ directions, axis=0)
    allowed += ellipsoid.error * np.linalg.norm(directions, axis=0)
    assert (np.linalg.norm(jacobians @ directions, axis=1) <= allowed).all()


def test_the_bound_is_that_of_the_published_recursion():
    model = mlp(9, 12, 10, 11, 3)
    *hidden, last = kernels_of(model)
    inverse = np.eye(9)
    for kernel in hidden:
        gram = kernel.T @ inverse @ kernel
        multiplier = 2 / norm(gram)
        inverse = np.linalg.inv(multiplier * np.eye(len(gram)) - multiplier**2 / 4 * gram)
    bound = klc.lipschitz_bound(model)
    assert bound == pytest.approx(np.sqrt(norm(last.T @ inverse @ last)), rel=1e-7)
    assert bound < 0.8 * np.prod([norm(kernel) for kernel in kernels_of(model)])


@pytest.mark.parametrize(
    ("make", "least", "most"),
    [
        (lambda: layers.Activation("gelu"), -0.129, 1.129),
        (lambda: layers.Activation("sigmoid"), 0, 0.25),
        (lambda: layers.LeakyReLU(0.3), 0.3, 1),
        (lambda: layers.LeakyReLU(3.0), 1, 3),
        (lambda: layers.ReLU(2.0, 0.4), 0, 1),
        (lambda: layers.ELU(-0.4), -0.4, 1),
        (lambda: layers.PReLU(keras.initializers.Constant(-0.25)), -0.25, 1),
    ],
)
def test_bounds_and_margins_cover_every_pattern_through_other_layers(make, least, most):
    first, second, last = mlp(4, 5, 4, 3, activation=None).layers
    batch_norm = layers.BatchNormalization(epsilon=0.0)
    between = [batch_norm, make(), layers.Dropout(0.5), layers.Rescaling(-2.0)]
    model = model_of((4,), first, *between, second, make(), last)
    gamma = normal(5, seed=7)
    batch_norm.gamma.assign(gamma)
    kernels = kernels_of(model)
    kernels[0] = -2 * kernels[0] * gamma
    jacobians = extreme_jacobians(kernels, least, most)
    bounded = Outputs(klc.to_inference_model(model), False)
    product = np.prod([norm(kernel) for kernel in kernels]) * most**2
    assert norm(jacobians).max() <= bounded.bound < 0.97 * product

    margins = np.linalg.norm(jacobians[..., None] - jacobians[..., None, :], axis=1).max(0)
    slopes = bounded.margin_slopes(np.arange(3))
    distances = np.linalg.norm(kernels[2][..., None] - kernels[2][:, None], axis=0)
    apart = bounded.walk.gains(bounded.walk.calls[-1].inputs)[0] * distances
    assert (margins <= slopes).all() and slopes.sum() < 0.97 * apart.sum()
    centred = jacobians - jacobians.mean(2, keepdims=True)
    assert (np.linalg.norm(jacobians, axis=1) <= bounded.slopes()).all()
    assert (np.linalg.norm(centred, axis=1) <= bounded.slopes(centred=True)).all()


@pytest.mark.parametrize("name", activations.LEAST_SLOPES)
def test_least_slopes_are_true_and_tight(name):
    function = keras.activations.get(name)
    points = np.r_[np.linspace(-12, 12, 48000), -3 + 1e-6, -1e-6, -1e3].astype("float32")
    least = oracles.gradient(lambda x: keras.ops.sum(function(x)), points).min()
    assert least - 1e-3 < activations.LEAST_SLOPES[name] <= least + 1e-6


@pytest.mark.parametrize(
    "make",
    [
        klc.MaxMin,
        lambda: layers.Activation("softmax"),
        lambda: layers.PReLU(keras.initializers.Constant(-1.0)),
    ],
)
def test_an_activation_that_can_turn_a_change_ends_the_chain(make):
    first, last = mlp(4, 6, 3, activation=None).layers
    rows = klc.layer_bounds(model_of((4,), first, make(), last))
    assert rows[-1].running_bound == pytest.approx(np.prod([row.bound for row in rows]))


def test_a_layer_above_the_limit_ends_the_chain(monkeypatch):
    monkeypatch.setattr(chains, "MOST_UNITS", 5)
    model = mlp(4, 6, 5, 3)
    rest = model_of((6,), *model.layers[1:])
    expected = norm(kernels_of(model)[0]) * klc.lipschitz_bound(rest)
    assert klc.lipschitz_bound(model) == pytest.approx(expected)


def test_forks_shared_layers_and_other_axes_against_jacobians():
    x = keras.Input((3, 3))
    shared = layers.Dense(3, "tanh")
    middle = shared(shared(x))
    across = layers.Rescaling(np.array([[3.0], [1.0], [0.1]]).tolist())(middle)
    y = layers.Add()([layers.Dense(3)(shared(middle)), layers.Dense(3)(across)])
    model = seeded(keras.Model(x, y))
    for weight in model.weights:
        if weight.ndim == 1:  # So that the slopes at 0 are the steepest.
            weight.assign(np.zeros(3))
    kernel, first, second = kernels_of(model)
    apart = norm(kernel) ** 2 * (norm(kernel) * norm(first) + 3 * norm(second))
    steepest = oracles.jacobian_norm(model, np.zeros((3, 3), "float32"))
    assert steepest <= klc.lipschitz_bound(model) < apart


def test_an_error_within_a_chain_is_carried_by_the_later_layers_alone():
    model = model_of((1,), layers.Dense(2, "relu"), layers.Dense(1))
    model.set_weights([np.array([[1.0, 0.0]]), np.ones(2), np.array([[0.0], [1.0]]), np.zeros(1)])
    walk = Walk(klc.to_inference_model(model))
    (hidden,) = walk.calls[0].outputs
    assert walk.bound == pytest.approx(0.5**0.5)
    assert walk.sensitivities(walk.model.outputs)[id(hidden)] == pytest.approx(1)


def test_no_point_of_a_fine_polar_grid_within_a_radius_has_another_class():
    model, x = mlp(2, 6, 6, 3), 2 * normal(40, 2)
    certificate = klc.certify(model, x)
    disc = np.outer(np.linspace(0, 1, 8), np.exp(1j * np.linspace(0, 2 * np.pi, 180))).ravel()
    points = x[:, None] + certificate.radii[:, None, None] * np.stack([disc.real, disc.imag], 1)
    classes = array(model(points.reshape(-1, 2))).argmax(1).reshape(40, -1)
    assert certificate.radii.all() and (classes == certificate.predictions[:, None]).all()


def test_the_exported_radius_is_that_of_certify():
    model, x = mlp(2, 6, 6, 3), 2 * normal(40, 2)
    method = GlobalMethod(head.read(model, klc.to_inference_model(model)), False)
    exported = array(keras.Model(method.logits.model.inputs[0], radius_output(method))(x))
    radii = klc.certify(model, x).radii
    assert (exported <= radii).all()
    np.testing.assert_allclose(exported, radii, rtol=1e-3, atol=1e-4)
