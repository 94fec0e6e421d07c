import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv import attacks
from tests.oracles import array, model_of, normal, randomized

X = normal(32, 6)


def linear(classes, activation=None):
    return model_of((6,), randomized(layers.Dense(classes, activation), (6,)))


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_fgsm_follows_the_sign_of_the_cross_entropy_gradient(activation):
    model, y = linear(4, activation), np.arange(32) % 4
    w, b = map(array, model.weights)
    exponentials = np.exp(X @ w + b)
    gradient = (exponentials / exponentials.sum(1, keepdims=True) - np.eye(4)[y]) @ w.T
    np.testing.assert_allclose(
        attacks.fgsm(model, X, y, 0.1, clip=None), X + 0.1 * np.sign(gradient), atol=1e-6
    )


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_pgd_finds_the_boundary_of_a_linear_model_and_not_before(classes):
    model = linear(classes)
    radii = klc.certify(model, X).radii
    assert attacks.audit(model, X, restarts=4).broken.size == 0
    assert attacks.audit(model, X, 1.02 * radii + 1e-4, restarts=4).broken.size == len(X)


@pytest.mark.parametrize(("attack", "order"), [(attacks.fgsm, np.inf), (attacks.pgd_l2, 2)])
def test_attacks_keep_to_their_ball_and_the_pixel_range(attack, order):
    x, radii = np.clip(X, 0, 1), np.linspace(0, 1, 32)
    found = attack(linear(3), x, np.eye(3)[np.arange(32) % 3], radii)
    distances = np.linalg.norm(found - x, order, axis=1)
    assert (distances <= radii + 1e-6).all() and distances.mean() > 0.3
    assert found.min() >= 0 and found.max() <= 1


@pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz")
def test_audit_breaks_paper_modes_claim_but_not_its_true_certificates():
    x, y = klc.data.load("digits").train.sample(256).arrays()
    stack = [layer for _ in range(3) for layer in (klc.COCKConv2D(4, mode="paper"), klc.MaxMin())]
    model = model_of((8, 8, 1), *stack, layers.Flatten(), klc.OrthogonalDense(10))
    model.compile(keras.optimizers.Adam(0.03), klc.losses.OffsetCrossEntropy(offset=3.0))
    model.fit(x, y, epochs=15, verbose=0)
    top = np.sort(array(model(x)), 1)
    claimed = (top[:, -1] - top[:, -2]) / np.sqrt(2)
    assert attacks.audit(model, x, claimed, steps=10, restarts=1).broken.size > 0
    assert attacks.audit(model, x, steps=10, restarts=2).broken.size == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": -1}, "`epsilon`"),
        ({"epsilon": [1, 2]}, "`epsilon`"),
        ({"epsilon": 0.1}, "`clip`"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        attacks.pgd_l2(linear(3), X, None, **options)


@pytest.mark.parametrize("labels", [np.arange(32) % 3, np.arange(32.0) % 3, np.eye(3)[[0] * 32]])
def test_audit_does_not_take_labels_for_radii(labels):
    with pytest.raises(ValueError, match="look like labels"):
        attacks.audit(linear(3), X, labels)
