import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_lipconv.ops.orthogonal.newton import default_steps, orthogonalize, orthogonalize_complex
from tests import oracles
from tests.oracles import array, normal

both_paths = pytest.mark.parametrize("method", ["newton", "eigh"])


@both_paths
@pytest.mark.parametrize("shape", [(6, 6), (4, 9), (9, 4), (1, 5)])
@pytest.mark.parametrize("t", [1, 2, 5, 9])
def test_value_is_algorithm_1(method, shape, t):
    z = normal(3, *shape)
    expected = [oracles.printed_oni(array(matrix), t) for matrix in z]
    np.testing.assert_allclose(array(orthogonalize(z, t, method)), expected, atol=2e-5)


@both_paths
@pytest.mark.parametrize("t", [1, 4, 9])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float32", 2e-4), pytest.param("float64", 1e-7, marks=oracles.needs_float64)],
)
@pytest.mark.parametrize("start", ["wide", "tall", "orthogonal", "nearly_orthogonal", "rank_1"])
@pytest.mark.sampled(24)
def test_gradient_is_that_of_algorithm_1(method, t, dtype, tolerance, start):
    orthogonal = np.linalg.qr(array(normal(4, 4)))[0]
    z = {
        "wide": normal(3, 5),
        "tall": normal(5, 3),
        "orthogonal": orthogonal,
        "nearly_orthogonal": orthogonal + 1e-3 * normal(4, 4, seed=1),
        "rank_1": normal(4, 1) @ normal(1, 4, seed=1),
    }[start].astype(dtype)
    weights = normal(*z.shape, seed=2).astype(dtype)
    tensor = ops.convert_to_tensor(weights, dtype)
    actual = oracles.gradient(lambda z: ops.sum(orthogonalize(z, t, method) * tensor), z)
    if start == "rank_1":  # There the printed recurrence blows up, even in float64.
        expected = oracles.numeric_gradient(
            lambda z: np.sum(oracles.oni_by_svd(z, t) * weights), array(z)
        )
    else:
        expected = oracles.printed_oni_gradient(array(z), t, weights)
    np.testing.assert_allclose(actual, expected, atol=tolerance * max(np.abs(expected).max(), 1))


@both_paths
@pytest.mark.parametrize("shape", [(4, 4), (3, 6), (6, 3)])
def test_complex_value_is_algorithm_1(method, shape):
    a, b = normal(*shape), normal(*shape, seed=1)
    real, imag = orthogonalize_complex(a, b, 5, method)
    expected = oracles.printed_oni(array(a) + 1j * array(b), 5)
    np.testing.assert_allclose(array(real) + 1j * array(imag), expected, atol=1e-5)


@both_paths
@pytest.mark.parametrize("t", [12, 17, 40])
def test_many_steps_stay_stable(method, t):
    z = normal(64, 64)
    np.testing.assert_allclose(
        array(orthogonalize(z, t, method)), oracles.oni_by_svd(array(z), t), atol=1e-3
    )


@oracles.tensorflow_only
@pytest.mark.parametrize("t", [20, 30])
def test_many_steps_keep_the_gradient_of_an_ill_conditioned_proxy(t):
    u, _, vh = np.linalg.svd(normal(8, 8))
    z, weights = (u * np.logspace(0, -3, 8) @ vh).astype("float32"), normal(8, 8, seed=1)
    actual = oracles.gradient(lambda z: ops.sum(orthogonalize(z, t, "eigh") * weights), z)
    expected = oracles.numeric_gradient(
        lambda z: np.sum(oracles.oni_by_svd(z, t) * weights), array(z), 1e-8
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


@both_paths
@given(
    t=st.integers(1, 40),
    decay=st.floats(0, 12),
    scale=st.sampled_from([0.0, 1e-25, 1e-8, 1.0, 1e8, 1e30]),
    seed=st.integers(0, 99),
)
def test_norm_is_at_most_one_for_any_spectrum(method, t, decay, scale, seed):
    u, _, vh = np.linalg.svd(normal(48, 64, seed=seed), full_matrices=False)
    z = (scale * u * np.logspace(0, -decay, 48) @ vh).astype("float32")
    assert np.linalg.norm(array(orthogonalize(z, t, method)), 2) <= 1 + 1e-5


@both_paths
@pytest.mark.parametrize("scale", [0.0, 1e-8, 1e8])
def test_degenerate_proxies_have_finite_gradients(method, scale):
    z = scale * np.ones((4, 6), "float32")
    assert np.isfinite(oracles.gradient(lambda z: ops.sum(orthogonalize(z, None, method)), z)).all()


@both_paths
def test_nan_spreads_instead_of_raising(method):
    z = normal(4, 4)
    z[0, 0] = np.nan
    assert np.isnan(array(orthogonalize(z, 5, method))).all()


def test_default_steps():
    assert [default_steps(side) for side in (1, 32, 64, 1024)] == [6, 11, 12, 15]
