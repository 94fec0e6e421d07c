"""The eigendecomposition of a training step, which on TensorFlow goes through LAPACK."""

import concurrent.futures

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_lipconv as klc
from keras_lipconv.ops.orthogonal import eigen, lapack
from keras_lipconv.ops.orthogonal.newton import orthogonalize, orthogonalize_complex
from keras_lipconv.ops.orthogonal.product import orthogonal_product
from tests import oracles
from tests.oracles import array, normal


@pytest.fixture
def lapack_calls(monkeypatch):
    """Send matrices of any size to LAPACK, and list their shapes."""
    calls = []
    solve = lapack.eigh_in_place

    def counted(matrix):
        calls.append(matrix.shape)
        return solve(matrix)

    monkeypatch.setattr(eigen, "_MIN_LAPACK_SIDE", 1)
    monkeypatch.setattr(lapack, "eigh_in_place", counted)
    return calls


@given(
    side=st.integers(1, 140),
    rank=st.integers(1, 200),
    dtype=st.sampled_from(["float32", "float64", "complex64", "complex128"]),
)
def test_the_factors_are_unitary_and_give_the_matrix_back(side, rank, dtype):
    z = normal(side, rank).astype(dtype)
    if "complex" in dtype:
        z += 1j * normal(side, rank, seed=1)
    gram = z @ z.conj().T
    rows = gram.copy()
    values = lapack.eigh_in_place(rows)
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(rows @ rows.conj().T, np.eye(side), atol=tolerance)
    np.testing.assert_allclose(rows.conj().T * values @ rows, gram, atol=tolerance * values.max())


def test_layers_at_once_get_their_own_results_and_leave_the_threads_as_they_were():
    stacks = [normal(2, 64, 80, seed=seed) for seed in range(8)]
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda z: eigen._by_lapack(z, is_complex=False), stacks))
        assert threadpoolctl.threadpool_info() == before
    for z, (values, _) in zip(stacks, results, strict=True):
        singular = np.linalg.svd(array(z), compute_uv=False)
        np.testing.assert_allclose(values[:, ::-1], singular**2, atol=1e-3)


@pytest.mark.parametrize(("shape", "t"), [((3, 5), 4), ((5, 3), 9), ((4, 4), 20)])
def test_a_complex_matrix_has_the_value_and_the_gradient_of_the_svd(shape, t, lapack_calls):
    real, imag, first, second = (normal(*shape, seed=seed) for seed in range(4))

    def loss(real):
        a, b = orthogonalize_complex(real, imag, t, training=True)
        return ops.sum(a * first + b * second)

    def expected_loss(real):
        w = oracles.oni_by_svd(real + 1j * array(imag), t)
        return np.sum(w.real * first + w.imag * second)

    np.testing.assert_allclose(array(loss(real)), expected_loss(array(real)), atol=1e-4)
    expected = oracles.numeric_gradient(expected_loss, array(real))
    np.testing.assert_allclose(oracles.gradient(loss, real), expected, atol=1e-3)
    if oracles.BACKEND == "tensorflow":
        assert set(lapack_calls) == {(min(shape),) * 2}


@pytest.mark.parametrize("shape", [(4, 6), (6, 4), (4, 4)])
def test_each_matrix_of_a_stack_is_on_its_own(shape, lapack_calls):
    x, z = normal(3, 2, shape[0], seed=1), normal(3, *shape)
    z[1] = 0
    z[2, 0, 0] = np.nan
    formed = x @ array(orthogonalize(z, 6, training=True))
    for y in (formed, array(orthogonal_product(x, z, 6))):
        np.testing.assert_allclose(y[0], x[0] @ oracles.oni_by_svd(array(z[0]), 6), atol=1e-5)
        assert not y[1].any()
        assert np.isnan(y[2]).all()


@oracles.tensorflow_only
@pytest.mark.optimized
@pytest.mark.parametrize("xla", [False, True])
def test_a_graph_calls_python_unless_xla_compiles_it(xla, lapack_calls):
    import tensorflow as tf

    x, z = normal(2, 4), normal(4, 6, seed=1)

    @tf.function(autograph=False)
    def gradient(z):
        with tf.GradientTape() as tape:
            tape.watch(z)
            y = orthogonal_product(x, z, 5)
        return tape.gradient(y, z)

    # It is traced before anyone knows of XLA, as a part of a user's own step may be.
    traced = gradient.get_concrete_function(tf.constant(z))
    step = tf.function(lambda z: traced(z), jit_compile=xla, autograph=False)
    expected = oracles.numeric_gradient(lambda z: np.sum(x @ oracles.oni_by_svd(z, 5)), array(z))
    np.testing.assert_allclose(step(tf.constant(z)), expected, atol=2e-4)
    assert bool(lapack_calls) != xla


@oracles.tensorflow_only
@pytest.mark.parametrize("side", [1, 4])
def test_a_layer_calls_python_in_training_only(side, lapack_calls):
    layer = klc.COCKConv2D(24, k=9)
    x = normal(1, side, side, 24)
    predicted = array(layer(x))
    assert not lapack_calls
    np.testing.assert_allclose(array(layer(x, training=True)), predicted, atol=1e-5)
    assert lapack_calls
