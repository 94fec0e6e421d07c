"""A certificate is about what the user's own `predict` gives, or the model is refused by name."""

import random
import sys
import threading

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from tests import oracles
from tests.oracles import array, model_of, normal, singular_values
from tests.random_graphs.code import Custom, CustomModel, Weighted

X = np.array([[0.5, 0.0]], "float32")


def identity(model_class=keras.Model):
    x = keras.Input((2,))
    return model_class(x, layers.Identity()(x), name="mine")


class Biased(keras.Model):
    def predict_step(self, *args):
        return super().predict_step(*args) + np.array([0, 1], "float32")


@pytest.mark.parametrize("job", [klc.certify, klc.predict])
def test_a_predict_step_that_changes_the_class(job):
    model = identity(Biased)
    if oracles.BACKEND == "tensorflow":
        assert model.predict(X, verbose=0).argmax() == 1 != array(model(X)).argmax()
    with pytest.raises(NoBoundError, match=r"'mine' \(Biased\).*overrides `predict_step`"):
        job(model, X)


@pytest.mark.parametrize(
    "method", ["predict", "predict_on_batch", "predict_step", "make_predict_function", "__call__"]
)
@pytest.mark.parametrize("on_instance", [False, True])
def test_every_method_on_the_way_from_predict_to_call(method, on_instance):
    def own(self, *args, **kwargs):
        return getattr(keras.Model, method)(self, *args, **kwargs)

    if on_instance:
        model = identity()
        klc.predict(model, X)  # What this keeps for the next call must not hide the change.
        setattr(model, method, own.__get__(model))
    else:
        parent = type("Parent", (keras.Model,), {method: own})
        model = identity(type("Child", (parent,), {}))
    for job in (klc.to_inference_model, lambda model: klc.predict(model, X)):
        with pytest.raises(NoBoundError, match=f"'mine'.*overrides `{method}`"):
            job(model)


def test_a_training_step_of_its_own_is_no_obstacle():
    trained_apart = type("Apart", (keras.Model,), {"train_step": None, "test_step": None})
    assert klc.certify(identity(trained_apart), X).predictions.tolist() == [0]


@pytest.mark.parametrize(
    "make",
    [
        lambda mixin: type("Mine", (mixin, layers.Identity), {})(name="mine"),
        lambda mixin: type("Mine", (mixin, Custom), {})(ops.copy),
        lambda mixin: type("Mine", (mixin, klc.OrthogonalDense), {})(1),
        lambda mixin: layers.Dense(1, type("Mine", (mixin, layers.Identity), {})()),
    ],
)
def test_a_layer_that_overrides_dunder_call(make):
    class NegatesLargeValues:
        def __call__(self, x):
            y = super().__call__(x)
            return y if isinstance(y, keras.KerasTensor) else ops.where(y > 50, -y, y)

    for model in (model_of((1,), make(NegatesLargeValues)), CustomModel(make(NegatesLargeValues))):
        with pytest.raises(NoBoundError, match=r"\(Mine\).*overrides `__call__`"):
            klc.certify(model, np.array([[49.0]]))


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda: layers.Conv1D(1, 1), "call"),
        (lambda: layers.Conv1D(1, 1), "convolution_op"),
        (lambda: klc.OrthogonalDense(1), "call"),
        (lambda: keras.Sequential([layers.ReLU()]), "call"),
    ],
)
def test_a_method_that_is_replaced_on_one_layer(make, method):
    layer = make()
    model = model_of((1, 1), layer)
    plain = getattr(layer, method)
    setattr(layer, method, lambda *args, **kwargs: ops.minimum(plain(*args, **kwargs), 1e3))
    with pytest.raises(NoBoundError, match=f"{layer.name!r}.*`{method}` is replaced"):
        klc.lipschitz_bound(model)


class TrainsByDefault(keras.Layer):
    def call(self, x, training=True):
        return ops.minimum(x, 50.0) if training else x


class WithoutTraining(CustomModel):
    def call(self, x):
        return self.parts[0](x)


def test_a_layer_that_predict_leaves_in_training_mode():
    model = WithoutTraining(TrainsByDefault(name="mine"))
    assert model.predict_on_batch(200 * X).max() == 50
    with pytest.raises(NoBoundError, match=r"mine.*its default is training=True"):
        klc.certify(model, X)
    told = WithoutTraining(Custom(lambda x, part: part(x, training=False), TrainsByDefault()))
    for model in (told, CustomModel(TrainsByDefault())):
        assert model.predict_on_batch(200 * X).max() == 100
        assert array(klc.to_inference_model(model)(200 * X)).max() == 100


def negated_if(condition):
    return layers.Lambda(lambda x: -x if condition(x) else x, output_shape=(2,), name="mine")


@pytest.mark.parametrize(
    "condition",
    [
        lambda x: x.shape[0] == 1,
        lambda x: x.shape[0] == 128,
        lambda x: x.shape == (32, 2),
        lambda x: x.shape[0] in {7, 9},
        lambda x: ops.shape(x)[0] > 10_000,
        lambda x: not x.shape[0] % 64,
        lambda x: int(x.shape[0]) == 100,
        lambda x: x.shape[0] is None,
        lambda x: ops.greater(ops.shape(x)[0], 1000),
        lambda x: len(range(x.shape[0])) < 2,
    ],
)
def test_code_that_branches_on_the_batch_size(condition):
    model = model_of((2,), negated_if(condition))
    with pytest.raises(NoBoundError, match=r"'mine'.*branches on the batch size"):
        klc.lipschitz_bound(model)


def test_such_code_is_copied_whole_and_keeps_its_branch():
    frozen = klc.to_inference_model(model_of((2,), negated_if(lambda x: x.shape[0] == 1)))
    np.testing.assert_array_equal(array(frozen(X)), -X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.reshape(x, (x.shape[0] or -1, 2, 1)),
        lambda x: ops.reshape(x, (-1 if x.shape[0] is None else x.shape[0], 2, 1)),
        lambda x: ops.reshape(ops.flip(x, 1), ops.shape(x)),
        lambda x: x if x.shape == ops.relu(x).shape else 2 * x,
        lambda x: x[: ops.shape(x)[0], :] if x.shape[-1] == 2 else 2 * x,
        lambda x: layers.Dropout(0.5)(layers.Lambda(lambda y: -y)(x)),
    ],
)
def test_code_that_only_passes_the_batch_size_on(function):
    assert klc.lipschitz_bound(CustomModel(Custom(function)), (2,)) == 1


GENERATOR = np.random.default_rng(0)
RARELY = 1e-9


class HoldsAGenerator(keras.Layer):
    def __init__(self):
        super().__init__(name="mine")
        self.generator = np.random.RandomState(0)

    def call(self, x):
        return -x if self.generator.randn() > 9 else x


@pytest.mark.parametrize(
    "make",
    [
        lambda: negated_if(lambda x: np.random.rand() < RARELY),
        lambda: negated_if(lambda x: np.random.randn() > 9),
        lambda: negated_if(lambda x: random.random() < RARELY),
        lambda: negated_if(lambda x: random.uniform(0, 1) < RARELY),
        lambda: negated_if(lambda x: GENERATOR.random() < RARELY),
        lambda: negated_if(lambda x: np.random.default_rng().random() < RARELY),
        lambda: negated_if(lambda x: keras.random.uniform(()) < RARELY),
        lambda: layers.Lambda(lambda x: x + np.random.normal(0, 1e-6), name="mine"),
        HoldsAGenerator,
    ],
)
def test_code_that_draws_random_numbers(make):
    model = CustomModel(make())
    with pytest.raises(NoBoundError, match=r"mine'.*draws random numbers"):
        klc.lipschitz_bound(model, (2,))


@oracles.tensorflow_only
def test_code_that_draws_from_tensorflow():
    import tensorflow as tf

    model = model_of((2,), negated_if(lambda x: tf.random.uniform(()) < RARELY))
    with pytest.raises(NoBoundError, match=r"'mine'.*draws random numbers"):
        klc.lipschitz_bound(model)


def test_code_that_drifts_from_call_to_call():
    steps = iter(range(100))
    model = model_of((2,), layers.Lambda(lambda x: x + 1e-7 * next(steps), name="mine"))
    with pytest.raises(NoBoundError, match=r"'mine'.*something else each time"):
        klc.lipschitz_bound(model)


class NoisyInTraining(keras.Layer):
    def build(self, input_shape):
        self.shift = np.random.rand()

    def call(self, x, training=False):
        return x + np.random.rand() if training else x + self.shift


def test_draws_for_weights_or_in_training_are_no_obstacle():
    assert klc.lipschitz_bound(CustomModel(NoisyInTraining()), (2,)) == 1


def in_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_another_threads_draws_are_not_put_down_to_the_model():
    def passes(x):
        in_another_thread(np.random.rand)
        return x

    assert klc.lipschitz_bound(model_of((2,), layers.Lambda(passes, output_shape=(2,)))) == 1


def outcome(function):
    try:
        return type(function())
    except Exception as error:
        return type(error)


def test_tracing_leaves_other_threads_tensors_and_arrays_alone():
    symbolic = keras.Input((2,), batch_size=61)
    weight = keras.Variable(X)
    tensor = ops.convert_to_tensor(X)

    def look():
        layer = keras.Layer()
        layer.add_loss(ops.sum(tensor))
        return {
            "losses": len(layer.losses),
            "products": [outcome(lambda a=a: a * symbolic) for a in (X, weight, tensor)],
            "values": array(weight * tensor - tensor / 2).tolist(),
            "batch": type(symbolic.shape[0]),
            "mish": keras.activations.mish,
            "call": keras.Layer.__call__,
        }

    seen = []

    def product(x, weight):
        if isinstance(x, keras.KerasTensor):
            seen.append(in_another_thread(look))
        return weight * x

    expected = look()
    hook = sys.gettrace()
    klc.lipschitz_bound(model_of((2,), Weighted(product, (2,))))
    assert seen and all(each == expected for each in seen)
    assert look() == expected and sys.gettrace() is hook


@pytest.mark.parametrize(
    "outputs",
    [
        lambda x: [ops.maximum(x, ops.stop_gradient(x)), ops.minimum(x, 6.0)],
        lambda x: [ops.minimum(x, 6.0), ops.maximum(x, ops.stop_gradient(x))],
        lambda x: [layers.Minimum()([x, x]), ops.maximum(x, -6.0)],
    ],
)
def test_a_maximum_and_a_minimum_of_different_pairs_add_up(outputs):
    x = keras.Input((1,))
    total = layers.Dense(1, kernel_initializer="ones")
    model = keras.Model(x, total(ops.concatenate(outputs(x), -1)))
    assert np.diff(array(model(np.array([[0.0], [1.0]]))).ravel()) == 2
    assert klc.lipschitz_bound(model) >= 2


def there_and_back(dtype):
    return lambda x: ops.cast(ops.cast(x, dtype), "float32")


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"])
@pytest.mark.parametrize("bare", [True, False])
def test_a_cast_that_rounds_has_no_bound_and_stays_in_the_copy(dtype, bare):
    x = keras.Input((2,))
    step = there_and_back(dtype) if bare else layers.Lambda(there_and_back(dtype))
    model = keras.Model(x, step(x))
    with pytest.raises(NoBoundError, match=f"casts to {dtype}, which rounds"):
        klc.lipschitz_bound(model)
    samples = normal(4, 2)
    assert (array(model(samples)) != samples).all()
    frozen = klc.to_inference_model(model)
    np.testing.assert_array_equal(array(frozen(samples)), array(model(samples)))


def nested_with_input(dtype):
    x = keras.Input((2,), dtype=dtype)
    return keras.Model(x, ops.cast(x, "float32"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: model_of((2,), layers.Identity(dtype=keras.DTypePolicy("float8_e4m3fn"))),
        lambda: model_of((2,), layers.Flatten(dtype="int32")),
        lambda: model_of((2,), nested_with_input("float8_e5m2")),
        lambda: model_of((2,), nested_with_input("float16")),
        lambda: nested_with_input("float8_e5m2"),
    ],
)
def test_the_casts_that_keras_makes_for_a_dtype(make):
    model = make()
    with pytest.raises(NoBoundError, match="which rounds"):
        klc.lipschitz_bound(model)


def test_a_cast_to_the_dtype_of_mixed_precision_is_part_of_that_policy():
    keras.config.set_dtype_policy("mixed_float16")
    x = keras.Input((2,))
    model = keras.Model(x, layers.Rescaling(2.0)(ops.cast(x, "float16")))
    assert klc.lipschitz_bound(model) == 2


@pytest.mark.parametrize(("outer", "inner"), [((3, 1), (3,)), ((3,), (3, 1))])
@pytest.mark.parametrize("subclassed", [False, True])
def test_a_nested_model_whose_input_keras_squeezes_or_expands(outer, inner, subclassed):
    x = keras.Input(inner)
    nested = keras.Model(x, layers.Dense(2)(layers.Flatten()(x)))
    x = keras.Input(outer)
    model = CustomModel(nested) if subclassed else keras.Model(x, nested(x))
    samples = normal(4, *outer)
    certificate = klc.certify(model, samples)
    assert certificate.lipschitz_bound == pytest.approx(singular_values(model, outer)[0], rel=1e-5)
    np.testing.assert_array_equal(certificate.predictions, array(model(samples)).argmax(1))


class MasksZeros(keras.Layer):
    def call(self, x):
        return x + 0

    def compute_mask(self, x, mask=None):
        return ops.any(ops.not_equal(x, 0), -1)


class VouchedFor(MasksZeros):
    pass


klc.register_bound(VouchedFor, lambda layer: 1.0)


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize(
    ("masking", "make"),
    [
        (layers.Masking, lambda: klc.OrthogonalDense(2, bias_initializer="ones")),
        (layers.Masking, lambda: klc.OrthogonalDense(2, activation=klc.MaxMin())),
        (layers.Masking, lambda: klc.PSDDense(activation=lambda x: x + 1)),
        (layers.Masking, lambda: klc.COCKConv1D(2)),
        (layers.Masking, lambda: ops.tanh),
        (layers.Masking, lambda: ops.stop_gradient),
        (MasksZeros, lambda: ops.tanh),
        (VouchedFor, lambda: layers.Dense(2)),
    ],
)
def test_a_model_with_a_mask_has_no_bound_and_a_true_copy(masking, make):
    x = keras.Input((4, 2))
    model = keras.Model(x, layers.GlobalAveragePooling1D()(make()(masking(name="mine")(x))))
    with pytest.raises(NoBoundError, match=r"'mine'.*makes a mask"):
        klc.lipschitz_bound(model)
    padded = normal(3, 4, 2)
    padded[:, 1:3] = 0
    frozen = klc.to_inference_model(model)
    np.testing.assert_allclose(array(frozen(padded)), array(model(padded)), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*mask")
def test_the_copy_of_an_embedding_that_masks_zeros():
    x = keras.Input((3,), dtype="int32")
    steps = klc.OrthogonalDense(2)(layers.Embedding(5, 2, mask_zero=True)(x))
    model = keras.Model(x, layers.GlobalAveragePooling1D()(steps))
    tokens = np.array([[3, 0, 0], [1, 2, 0]])
    frozen = klc.to_inference_model(model)
    np.testing.assert_allclose(array(frozen(tokens)), array(model(tokens)), atol=1e-6)


def test_a_model_that_goes_by_the_order_of_a_dict():
    model = CustomModel(Custom(lambda x: ops.concatenate(list(x.values()), -1)))
    with pytest.raises(NoBoundError, match="order of the keys"):
        klc.lipschitz_bound(model, {"z": (1,), "a": (1,)})
