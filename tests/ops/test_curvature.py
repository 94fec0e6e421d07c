"""The hand-written gradients of the smooth head's estimate, against differences in NumPy."""

import numpy as np
from keras import ops

from keras_lipconv.layers import SmoothHead
from keras_lipconv.ops import curvature
from keras_lipconv.ops.autodiff.gradients import pull_back
from tests.oracles import array, normal


def differences(function, point):
    """Return the gradient by central differences, which are exact for a quadratic."""
    steps = np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + step) - function(point - step)) / 2 for step in steps]
    return np.reshape(slopes, point.shape)


def tensor(values):
    return ops.convert_to_tensor(values, "float32")


def test_squared_slopes_have_the_values_and_gradients_of_the_plain_product():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(2, 3, 4))
    kernel = random.normal(size=(5, 4))
    upstream = random.normal(size=(2, 3))

    def fast(vectors, kernel):
        return curvature._quadratic_form(vectors, curvature._gram(kernel))

    def plain(vectors, kernel):
        return np.square(vectors @ kernel.T).sum(-1)

    inputs = [tensor(vectors), tensor(kernel)]
    by_vectors, by_kernel = pull_back(fast, inputs, tensor(upstream))

    np.testing.assert_allclose(array(fast(*inputs)), plain(vectors, kernel), rtol=1e-5)
    expected = differences(lambda moved: np.sum(upstream * plain(moved, kernel)), vectors)
    np.testing.assert_allclose(array(by_vectors), expected, atol=1e-4)
    expected = differences(lambda moved: np.sum(upstream * plain(vectors, moved)), kernel)
    np.testing.assert_allclose(array(by_kernel), expected, atol=1e-4)


def test_the_gram_gradient_takes_an_upstream_that_is_not_symmetric():
    random = np.random.default_rng(1)
    kernel = random.normal(size=(5, 4))
    upstream = random.normal(size=(4, 4))

    (found,) = pull_back(curvature._gram, [tensor(kernel)], tensor(upstream))

    expected = differences(lambda moved: np.sum(upstream * (moved.T @ moved)), kernel)
    np.testing.assert_allclose(array(found), expected, atol=1e-5)


def test_a_head_trains_in_bfloat16_as_in_float32_and_predicts_with_float32_sums():
    def rounded(values):
        return ops.cast(ops.cast(values, "bfloat16"), "float32")

    x = rounded(normal(16, 48))
    upstream = tensor(normal(16, 3, seed=1))
    exact = SmoothHead(3, 32)
    rough = SmoothHead(3, 32, dtype="mixed_bfloat16")
    exact.build(x.shape)
    rough.build(x.shape)
    exact.logits.kernel.assign(rounded(exact.logits.kernel))  # As Keras reads it in that policy.
    rough.set_weights(exact.get_weights())

    def proxy_gradient(head):
        def distances(proxy):
            weights = [proxy, *(weight.value for weight in head.trainable_weights[1:])]
            return ops.cast(head.stateless_call(weights, [], x, training=True)[0], "float32")

        return array(pull_back(distances, [tensor(head.proxy)], upstream)[0])

    expected = proxy_gradient(exact)
    assert np.linalg.norm(proxy_gradient(rough) - expected) < 0.03 * np.linalg.norm(expected)
    np.testing.assert_array_equal(array(rough(x)), array(ops.cast(exact(x), "bfloat16")))
