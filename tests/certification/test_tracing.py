"""Hand-written Keras code: bounded from its ops, or refused by name."""

import math

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from keras_lipconv.layers import TracedOp
from tests import oracles
from tests.oracles import array, model_of, normal, randomized, singular_values
from tests.random_graphs.code import Custom, CustomModel, LouderDense, Weighted

SHAPE = (3, 4)
X = normal(5, *SHAPE)
ROW = np.array([1.0, -2.0, 0.5, 3.0], "float32")
MATRIX = normal(4, 2, seed=1)


class Residual(keras.Model):
    def __init__(self):
        super().__init__()
        self.stem = klc.COCKConv2D(4, strides=2, k=2)
        self.blocks = [klc.COCKConv2D(4, k=1, activation=klc.MaxMin())]
        self.head = klc.OrthogonalDense(3)

    def call(self, x, training=False):
        x = self.stem(x - 0.5)
        for block in self.blocks:
            x = 0.5 * (x + block(x))
        return self.head(ops.reshape(x, (ops.shape(x)[0], 64)))


def test_a_subclassed_residual_network_trains_certifies_and_exports(tmp_path):
    model, x, y = Residual(), np.abs(normal(8, 8, 8, 1)), np.arange(8) % 3
    model.compile("adam", klc.losses.OffsetCrossEntropy())
    model.fit(x, y, verbose=0, callbacks=[klc.callbacks.Certify(x, y)])
    certificate = klc.certify(model, x)
    assert certificate.lipschitz_bound == pytest.approx(1, abs=1e-4)
    assert klc.lipschitz_bound(model) == certificate.lipschitz_bound
    np.testing.assert_array_equal(certificate.predictions, array(model(x)).argmax(1))
    assert certificate.radii.min() > 0
    assert not klc.attacks.audit(model, x, steps=5, restarts=1).broken.size
    if oracles.BACKEND == "tensorflow":
        import tensorflow as tf

        assert klc.export_model(model, tmp_path / "saved") < 1e-4
        loaded = tf.saved_model.load(tmp_path / "saved")
        np.testing.assert_allclose(loaded.serve(x), array(model(x)), atol=1e-5)
        assert b"SelfAdjointEig" not in (tmp_path / "saved/saved_model.pb").read_bytes()


LINEAR = {
    "divide": lambda x: x / 255,
    "constant_first": lambda x: 1 - 3 * x,
    "array_first": lambda x: ROW * x,
    "numpy_number_first": lambda x: np.sqrt(np.float32(2)) * x,
    "tensor_first": lambda x: ops.convert_to_tensor(ROW) - x,
    "broadcast": lambda x: x[..., :1] * ROW,
    "per_sample_constant": lambda x: x + ops.ones((ops.shape(x)[0], 3, 1)),
    "sum_of_two": lambda x: x + 2 * x,
    "sum_of_parts": lambda x: x[:, 0] + x[:, 1],
    "overlap": lambda x: ops.concatenate([x[:, :2], x[:, 1:]], 1),
    "slice": lambda x: ops.slice(x, (0, 1, 0), (ops.shape(x)[0], 2, 3)),
    "uneven_split": lambda x: ops.concatenate(ops.split(x, [1], -1)[::-1], -1),
    "unstack": lambda x: ops.stack(ops.unstack(x, axis=1), -1),
    "reshape": lambda x: ops.reshape(x, (ops.shape(x)[0], -1)),
    "reshape_by_numpy": lambda x: ops.reshape(x, (-1, np.prod(SHAPE))),
    "axes": lambda x: ops.squeeze(ops.swapaxes(ops.moveaxis(x[:, None], 1, -1), 1, 2), -1),
    "mean": lambda x: ops.mean(x, (1, 2)),
    "sum": lambda x: ops.sum(x, -1),
    "take": lambda x: ops.take(x, [0, -3, 2], 1),
    "reflect": lambda x: ops.pad(x, [(0, 0), (1, 1), (0, 0)], "reflect"),
    "fill": lambda x: ops.pad(x, [(0, 0), (1, 1), (0, 0)], constant_values=0.5),
    "tile": lambda x: ops.tile(x, (2,)),
    "matmul": lambda x: x @ MATRIX,
    "dot_with_vector": lambda x: ops.dot(x, ROW),
    "tensordot": lambda x: ops.tensordot(x, MATRIX, 1),
    "einsum": lambda x: ops.einsum("jk,bij->bk", MATRIX, x),
    "depthwise": lambda x: ops.depthwise_conv(x, MATRIX[None]),
    "blocks": lambda x: ops.space_to_depth(ops.depth_to_space(x[:, None], 2), 2),
    "merge_with_constant": lambda x: layers.Multiply()([x, ops.tile(X[:1], (x.shape[0], 1, 1))]),
    "resize": lambda x: ops.image.resize(x[..., None], (5, 2)),
}


@pytest.mark.parametrize("function", LINEAR.values(), ids=LINEAR)
def test_linear_code_gets_its_norm_and_a_copy_that_saves(function, tmp_path):
    model = CustomModel(Custom(function))
    truth = singular_values(model, SHAPE)[0]
    assert klc.lipschitz_bound(model) == pytest.approx(truth, rel=3e-5)
    klc.to_inference_model(model).save(tmp_path / "frozen.keras")
    loaded = keras.saving.load_model(tmp_path / "frozen.keras")
    np.testing.assert_allclose(array(loaded(X)), array(model(X)), atol=1e-5)
    assert klc.lipschitz_bound(loaded) == klc.lipschitz_bound(model)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.gelu(x, approximate=True),
        lambda x: ops.celu(x, 3.0),
        lambda x: ops.elu(x, 3.0),
        lambda x: ops.squareplus(x, 0.1),
        lambda x: keras.activations.relu(x, 2.0, 1.0),
        lambda x: keras.activations.mish(x),
        lambda x: ops.norm(x, axis=-1),
    ],
)
def test_activations_as_functions_get_their_steepest_slope(function):
    points = np.r_[np.linspace(-12, 12, 48000), -1e-6].astype("float32")[:, None]
    steepest = np.abs(oracles.gradient(lambda x: ops.sum(function(x)), points)).max()
    bound = klc.lipschitz_bound(model_of((1,), layers.Lambda(function)))
    assert steepest <= bound * (1 + 1e-6) < 1.001 * steepest


class Louder(keras.Sequential):
    def call(self, inputs):
        return 100 * super().call(inputs)


class Quieter(klc.OrthogonalDense):
    def call(self, inputs):
        return super().call(inputs) / 4


class Penalized(layers.Conv1D):
    def call(self, x):
        self.add_loss(ops.sum(x**2))
        return 2 * super().call(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: model_of((4,), layers.Reshape((1, 4)), Penalized(3, 1)),
        lambda: model_of((4,), LouderDense(3)),
        lambda: model_of((4,), Quieter(3)),
        lambda: Louder([keras.Input((4,)), layers.Dense(3)]),
        lambda: model_of((4,), Louder([layers.Dense(3)])),
        lambda: model_of((4,), Weighted(lambda x, w: w * x, (4,))),
        lambda: model_of((4,), layers.Dense(3, lambda x: 7 * x)),
    ],
)
def test_a_subclass_is_bounded_by_what_it_does_and_not_by_its_parent(make):
    model = make()
    assert klc.lipschitz_bound(model) == pytest.approx(singular_values(model, (4,))[0], rel=1e-5)


def test_an_input_by_keyword():
    x = keras.Input((4,))
    model = keras.Model(x, layers.Flatten()(klc.OrthogonalDense(2)(inputs=x), training=False))
    assert klc.lipschitz_bound(model) == pytest.approx(1, abs=1e-5)


def test_a_fixed_batch_size():
    x = keras.Input(SHAPE, batch_size=2)
    model = keras.Model(x, 2 * ops.reshape(x, (2, -1)))
    assert klc.certify(model, X).lipschitz_bound == 2


def test_tracing_leaves_no_mark():
    model = CustomModel(layers.Dense(2))
    model(X)
    before = keras.Variable.__mul__, keras.activations.mish, dict(vars(keras.KerasTensor))
    klc.lipschitz_bound(model)
    assert before == (keras.Variable.__mul__, keras.activations.mish, dict(vars(keras.KerasTensor)))
    with pytest.raises(AttributeError):  # It still has no symbolic call.
        _ = model.parts[0].output


class Counting(keras.Layer):
    def __init__(self):
        super().__init__()
        self.count = self.add_weight((), "ones", trainable=False)

    def call(self, x):
        self.count.assign_add(1)
        return x * self.count


MIXES = "mixes the samples"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * x, "`multiply` with two operands that both vary"),
        (lambda x: 1 / x, "`divide` with a divisor that varies"),
        (lambda x: x @ ops.transpose(x, (0, 2, 1)), "`matmul`"),
        (lambda x: x**2, "`power`"),
        (lambda x: ops.exp(x), "`exp`"),
        (lambda x: ops.where(x > 0, x, 1.0), "`greater`"),
        (lambda x: ops.cast(ops.cast(x, "int32"), "float32"), "int32, which rounds"),
        (lambda x: ops.norm(x, 1, -1), "another norm"),
        (lambda x: x - ops.mean(x, 0, keepdims=True), MIXES),
        (lambda x: x - ops.max(x), MIXES),
        (lambda x: x[::-1, :], MIXES),
        (lambda x: ops.roll(x, 1), MIXES),
        (lambda x: ops.softmax(x, -3), MIXES),
        (lambda x: ops.reshape(ops.reshape(x, (-1, 4)), (-1, 3, 4)), MIXES),
        (lambda x: ops.swapaxes(ops.swapaxes(x, 0, 1), 0, 1), MIXES),
    ],
)
@pytest.mark.parametrize("bare", [True, False])
def test_an_op_without_a_rule_is_refused_by_name_and_still_freezes(function, message, bare):
    x = keras.Input(SHAPE)
    model = keras.Model(x, (function if bare else layers.Lambda(function, name="mine"))(x))
    with pytest.raises(NoBoundError, match=message if bare else f"'mine'.*{message}.*register"):
        klc.lipschitz_bound(model)
    np.testing.assert_array_equal(array(klc.to_inference_model(model)(X)), array(model(X)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Custom(lambda x: x if ops.sum(x) > 0 else -x), "does not run on symbolic"),
        (lambda: Custom(lambda x: x / ops.cast(ops.shape(x)[0], "float32")), "depend on the batch"),
        (Counting, "changes a variable"),
        (lambda: TracedOp("roll", {"shift": 1, "axis": 0}), MIXES),
        (lambda: layers.Resizing(2, 2), MIXES),
    ],
)
def test_other_code_that_has_no_bound(make, message):
    model = CustomModel(make())
    with pytest.raises(NoBoundError, match=message):
        klc.lipschitz_bound(model, SHAPE)


@oracles.tensorflow_only
def test_the_backends_own_functions_are_refused_with_the_cure():
    import tensorflow as tf

    with pytest.raises(NoBoundError, match=r"Custom.*Use `keras.ops`"):
        klc.lipschitz_bound(model_of(SHAPE, Custom(tf.nn.relu)))


def test_code_is_traced_for_one_size():
    double_if_long = layers.Lambda(lambda x: 2 * x if x.shape[1] == 4 else x, output_shape=(None,))
    model = model_of((None,), double_if_long)
    with pytest.raises(NoBoundError, match="input_shape"):
        klc.lipschitz_bound(model)
    assert [klc.certify(model, normal(2, n)).lipschitz_bound for n in (3, 4)] == [1, 2]


def test_a_convolution_with_its_batch_normalization_is_one_operator():
    parts = []
    for _ in range(6):
        parts += [layers.Conv2D(2, 3, padding="same"), layers.BatchNormalization(epsilon=1e-9)]
        parts += [layers.Dropout(0.5), klc.MaxMin()]
    model = model_of((4, 4, 2), *parts, layers.Flatten())
    for conv, normalization in zip(parts[::4], parts[1::4], strict=True):
        conv.kernel.assign(np.pad(np.diag([10, 0.1])[None, None], [(1, 1), (1, 1), (0, 0), (0, 0)]))
        normalization.moving_variance.assign([100, 0.01])
    x = normal(4, 4, 4, 2)
    certificate, top = klc.certify(model, x), np.sort(array(model(x)))
    assert certificate.lipschitz_bound == pytest.approx(1, abs=1e-5)
    # The allowance for rounding has to follow the joint bound, or it would take the whole margin.
    assert (certificate.radii > (top[:, -1] - top[:, -2]) / math.sqrt(2) - 0.05).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: [layers.Dense(5), layers.Dense(2), layers.Dense(3)],
        lambda: [layers.Rescaling([9.0, 0.1]), klc.layers.CircularConv2D(3), layers.Dense(2)],
        lambda: [klc.COCKConv2D(2, k=9), layers.Rescaling([9.0, 0.1]), layers.Conv2D(2, 1)],
        lambda: [layers.Rescaling([9.0, 0.1]), layers.Conv2D(4, 1, groups=2)],
    ],
)
def test_linear_runs_get_their_norm(make):
    model = randomized(model_of((5, 4, 2), *make()), (5, 4, 2))
    assert klc.lipschitz_bound(model) == pytest.approx(singular_values(model, (5, 4, 2))[0], 1e-5)


def test_separate_inputs_do_not_add_up():
    a, b = keras.Input((2,)), keras.Input((3,))
    joined = layers.Concatenate()([klc.OrthogonalDense(2)(a), b])
    assert klc.lipschitz_bound(keras.Model([a, b], joined)) == pytest.approx(1, abs=1e-5)
    assert klc.lipschitz_bound(keras.Model([a, b], [a, 1 * b])) == pytest.approx(1)
    assert klc.lipschitz_bound(keras.Model([a, b], a + b[:, 1:])) == pytest.approx(math.sqrt(2))


def test_halves_of_a_split_do_not_add_up_at_any_depth():
    x = inputs = keras.Input((8,))
    for _ in range(20):
        a, b = ops.split(x, 2, -1)
        c, d = ops.split(klc.OrthogonalDense(4)(b), 2, -1)
        x = ops.concatenate([ops.maximum(c, d), ops.minimum(c, d), a], -1)
    certificate = klc.certify(keras.Model(inputs, x), normal(4, 8))
    assert certificate.lipschitz_bound == pytest.approx(1, abs=1e-4)
    assert certificate.rounding_allowance < 1e-3
