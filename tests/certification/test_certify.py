import math

import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification import radius_from_margin
from tests.oracles import array, model_of, normal, randomized

X = normal(40, 5)


def linear(classes=3, activation=None, after=()):
    return model_of((5,), randomized(layers.Dense(classes, activation), (5,)), *after)


def exact_radii(model, x):
    """A linear classifier's distance to its nearest decision boundary."""
    w, b = (array(weight) for weight in model.layers[0].weights)
    radii = []
    for logits in x @ w + b:
        top = logits.argmax()
        others = [j for j in range(len(b)) if j != top]
        radii.append(
            min((logits[top] - logits[j]) / np.linalg.norm(w[:, top] - w[:, j]) for j in others)
        )
    return np.array(radii)


@pytest.mark.parametrize(
    "make",
    [
        linear,
        lambda: linear(activation="softmax"),
        lambda: linear(after=[layers.Softmax()]),
        lambda: linear(after=[layers.Activation("log_softmax"), layers.Identity()]),
    ],
)
def test_linear_model_gets_its_exact_distance_and_never_more(make):
    model = make()
    outputs = array(model(X))
    certificate = klc.certify(model, X)
    shortfall = exact_radii(model, X) - certificate.radii
    assert shortfall.min() > 0 and shortfall.max() < 1e-4
    np.testing.assert_array_equal(certificate.predictions, outputs.argmax(1))
    np.testing.assert_array_equal(array(model(X)), outputs)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_logit(activation):
    model = linear(1, activation)
    w, b = model.get_weights()
    logit = (X @ w + b)[:, 0]
    certificate = klc.certify(model, X, logit > 0)
    np.testing.assert_allclose(certificate.radii, np.abs(logit) / np.linalg.norm(w), atol=1e-4)
    assert certificate.accuracy == 1


def test_other_heads_use_the_whole_bound():
    model = model_of((5,), layers.Rescaling(3.0), klc.OrthogonalDense(4), klc.MaxMin())
    top = np.sort(array(model(X)), 1)
    expected = (top[:, -1] - top[:, -2]) / (math.sqrt(2) * 3)
    np.testing.assert_allclose(klc.certify(model, X).radii, expected, atol=1e-4)


def test_wrong_predictions_and_ties_have_radius_zero():
    model = model_of((2,), layers.Identity())
    certificate = klc.certify(model, [[2.0, 0.0], [2.0, 0.0], [1.0, 1.0]], [0, 1, 0])
    np.testing.assert_allclose(certificate.radii, [math.sqrt(2), 0, 0], atol=1e-5)
    assert certificate.accuracy == pytest.approx(2 / 3)
    assert certificate.certified_accuracy(0) == pytest.approx(1 / 3)
    assert certificate.certified_accuracy(certificate.radii[0]) == 0


def test_rounding_inside_the_model_is_allowed_for():
    # In float32 this model rounds its input to multiples of 1/16, so its margins jump.
    model = model_of((2,), layers.Rescaling(1.0, 1e6), layers.Rescaling(1.0, -1e6))
    x, near = np.array([[0.031, 0.032]], "float32"), np.array([[0.032, 0.031]], "float32")
    assert array(model(x)).argmax() != array(model(near)).argmax()
    assert klc.certify(model, x).radii[0] < np.linalg.norm(x - near)


LABELS = np.arange(40) % 3


class Pages(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return X[10 * index : 10 * index + 10], LABELS[10 * index : 10 * index + 10]


def dataset(*arrays):
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices(arrays)


@pytest.mark.parametrize(
    "data",
    [
        lambda: (X, LABELS[:, None]),
        lambda: (X.astype("float64"), np.eye(3)[LABELS]),
        lambda: (keras.ops.convert_to_tensor(X), LABELS.tolist()),
        lambda: (dataset(X, LABELS),),
        lambda: (dataset(X, np.eye(3)[LABELS]).batch(7),),
        lambda: (Pages(),),
    ],
)
def test_every_form_of_data_gives_the_same_certificate(data):
    model = linear()
    expected = np.where(array(model(X)).argmax(1) == LABELS, exact_radii(model, X), 0)
    np.testing.assert_allclose(klc.certify(model, *data(), batch_size=6).radii, expected, atol=1e-4)


def test_open_sizes_are_taken_from_the_data():
    model = model_of((None, None, 2), layers.GlobalAveragePooling2D())
    assert klc.lipschitz_bound(model) == pytest.approx(1)
    assert klc.certify(model, normal(3, 4, 4, 2)).lipschitz_bound == pytest.approx(0.25)


def test_infinity_radii_hold_against_the_exact_attack():
    model = linear(1)
    w, _ = model.get_weights()
    certificate = klc.certify(model, X)
    exact = np.abs(array(model(X)))[:, 0] / np.abs(w).sum()
    assert (certificate.radii_in(math.inf) <= exact).all()
    np.testing.assert_allclose(certificate.radii_in(math.inf), certificate.radii / math.sqrt(5))
    np.testing.assert_array_equal(certificate.radii_in(1), certificate.radii)


@pytest.mark.parametrize(("q", "radius"), [(1, 2.0), (2, math.sqrt(2)), (math.inf, 1.0)])
def test_theorem_for_any_output_norm(q, radius):
    assert radius_from_margin(4.0, 2.0, q) == pytest.approx(radius)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, LABELS + 1, "from 0 to 2.*label 3"),
        (X, LABELS - 1, "label -1"),
        (X, LABELS + 0.5, "label 0.5"),
        (X, LABELS[:5], "one label per sample"),
        (X, np.ones((40, 3)), "one-hot"),
        (X, np.eye(4)[LABELS], r"shape \(40, 4\)"),
        (X, ["cat"] * 40, "integers"),
        (X[:, :4], LABELS, r"input shape \(None, 5\)"),
        (X[:0], LABELS[:0], "no samples"),
        (np.where(np.arange(40)[:, None] == 7, np.nan, X), LABELS, "Sample 7.*NaN"),
    ],
)
def test_bad_data_is_named(x, y, message):
    with pytest.raises(ValueError, match=message):
        klc.certify(linear(), x, y)


@pytest.mark.parametrize("weight", [0, 1])
def test_nan_weights_are_named(weight):
    model = model_of((5,), klc.OrthogonalDense(3, name="broken"))
    model.weights[weight].assign(np.full(model.weights[weight].shape, np.nan))
    with pytest.raises(ValueError, match=r"'broken'.*NaN"):
        klc.certify(model, X)


def test_accuracy_needs_labels():
    with pytest.raises(ValueError, match="needs labels"):
        klc.certify(linear(), X).certified_accuracy(0.1)


@pytest.mark.parametrize("mode", ["orthogonal", "compact"])
def test_training_for_gain_cannot_pass_the_bound(mode):
    from tests.oracles import jacobian_norm

    model = model_of(
        (4, 4, 2), klc.COCKConv2D(2, k=9, mode=mode), klc.MaxMin(), klc.OrthogonalDense(2)
    )
    x = normal(32, 4, 4, 2)
    # For so few steps a graph costs more than it saves. JAX would compile each op instead.
    eagerly = keras.backend.backend() != "jax"
    model.compile(keras.optimizers.Adam(1.0), "mse", run_eagerly=eagerly)
    for _ in range(6):
        model.train_on_batch(x, 10 * x)
    assert jacobian_norm(model, x[0]) <= klc.lipschitz_bound(model) * (1 + 1e-6) <= 1 + 1e-4
