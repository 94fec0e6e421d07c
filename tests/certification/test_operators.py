"""Each linear rule's operator, and each pooling's windows, against the layer itself."""

import math

import keras
import numpy as np
import pytest
from keras import layers, ops, tree

import keras_lipconv as klc
from keras_lipconv import graph
from keras_lipconv import layers as own
from keras_lipconv.certification.local.operators import Gather, base
from keras_lipconv.certification.rules import Role, Rule, lookup, rule_of
from keras_lipconv.certification.rules.lookup import rule_for
from keras_lipconv.layers import TracedOp
from keras_lipconv.ops.tensors import to_float64
from tests.oracles import BACKEND, model_of

FORMATS = ["channels_last", "channels_first"]
SIZES = {1: (9,), 2: (5, 6), 3: (4, 3, 5)}
IMAGE = (4, 5, 3)
# JAX computes in float32 unless it is set up otherwise.
WIDEST, TIGHTEST = ("float32", 2e-5) if BACKEND == "jax" else ("float64", 1e-12)


def random(*shape, seed=0):
    """Values that float32 holds exactly."""
    return np.random.default_rng(seed).normal(size=shape).astype("float32").astype("float64")


def image_shape(sizes, channels, data_format):
    if data_format == "channels_last":
        return (*sizes, channels)
    return (channels, *sizes)


def built(layer, shape):
    """Return the rule of a layer with random weights, for a sample's shape or a list of them."""
    if isinstance(shape, list):
        layer([keras.Input(each, dtype=layer.compute_dtype) for each in shape])
        input_shape = [(None, *each) for each in shape]
    else:
        layer(keras.Input(shape, dtype=layer.compute_dtype))
        input_shape = (None, *shape)
    for seed, weight in enumerate(layer.weights):
        values = 0.3 * random(*weight.shape, seed=seed)
        weight.assign(1 + np.abs(values) if "variance" in weight.name else values)
    return rule_for(layer, input_shape)


def sizes_of(rule):
    return [math.prod(shape[1:]) for shape in rule.shapes]


def outputs_of(rule, rows):
    parts = np.split(rows.astype(rule.layer.compute_dtype), np.cumsum(sizes_of(rule))[:-1], 1)
    inputs = [
        ops.convert_to_tensor(part.reshape(-1, *shape[1:]))
        for part, shape in zip(parts, rule.shapes, strict=True)
    ]
    outputs = rule.layer(inputs if isinstance(rule.input_shape, list) else inputs[0])
    return np.hstack([to_float64(y).reshape(len(rows), -1) for y in tree.flatten(outputs)])


def check(rule, tolerance=2e-5):
    operator = rule.operator()
    size = sum(sizes_of(rule))
    x = random(3, size)
    outputs = outputs_of(rule, np.vstack([np.zeros(size), x]))
    y = random(*outputs[1:].shape, seed=1)
    forward = operator(x)
    backward = operator.transposed(y)
    np.testing.assert_allclose(forward, outputs[1:] - outputs[0], rtol=0, atol=tolerance)
    np.testing.assert_allclose(forward @ y.T, x @ backward.T, rtol=1e-12, atol=1e-12)
    assert forward.dtype == backward.dtype == np.float64

    for apply, rows, exact in [(operator, x, forward), (operator.transposed, y, backward)]:
        given = rows.astype("float32")
        result = apply(given)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, exact, rtol=0, atol=2e-5)
        np.testing.assert_array_equal(given, rows)

    matrix = operator(np.eye(size))
    assert np.linalg.norm(matrix, 2) <= rule.bound() * (1 + 1e-14)


def check_windows(rule, reduce):
    x = random(3, sum(sizes_of(rule)))
    expected = outputs_of(rule, x)
    windows = rule.windows()(x).reshape(*expected.shape, -1)
    np.testing.assert_allclose(reduce(windows, axis=-1), expected, rtol=1e-6)
    assert rule.operator() is None


def op(function, constant=None, constant_first=False, **options):
    return TracedOp(function, options, constant, constant_first)


LAYERS = {
    "dense": lambda: layers.Dense(4),
    "einsum_dense": lambda: layers.EinsumDense("abcd,cde->abe", (4, 2), bias_axes="e"),
    "einsum_blocks": lambda: layers.EinsumDense("abcd,bde->aecb", (2, 5, 4)),
    "einsum_dots": lambda: op("einsum", (2, 5), True, subscripts="ji,...ik->...jk"),
    "einsum_sums": lambda: op("einsum", (3, 2), subscripts="abcd,de->aec"),
    "rescaling": lambda: layers.Rescaling([1.0, -2.0, 0.5], 1.0),
    "normalization": lambda: layers.Normalization(mean=[1.0, 2, 3], variance=[4.0, 1, 2]),
    "batch_normalization": lambda: layers.BatchNormalization(axis=2),
    "batch_centering": own.BatchCentering,
    "negative": lambda: op("negative"),
    "cast": lambda: op("cast"),
    "subtract_from": lambda: op("subtract", (5, 1), True),
    "divide": lambda: op("divide", ()),
    "identity": layers.Identity,
    "dropout": lambda: layers.Dropout(0.5),
    "reshape": lambda: layers.Reshape((6, 10)),
    "expand_dims": lambda: op("expand_dims", axis=2),
    "flatten": layers.Flatten,
    "flatten_channels_first": lambda: layers.Flatten("channels_first"),
    "permute": lambda: layers.Permute((3, 1, 2)),
    "space_to_depth": own.SpaceToDepth,
    "depth_to_space": lambda: own.DepthToSpace((3, 1)),
    "zero_padding": lambda: layers.ZeroPadding2D(((1, 0), (2, 1))),
    "cropping": lambda: layers.Cropping2D(((1, 0), (2, 1))),
    "center_crop": lambda: layers.CenterCrop(3, 2),
    "upsampling": lambda: layers.UpSampling2D((2, 3)),
    "nearest": lambda: layers.Resizing(7, 3, "nearest"),
    "nearest_padded": lambda: layers.Resizing(
        8, 5, "nearest", pad_to_aspect_ratio=True, fill_value=1.0
    ),
    "slice": lambda: op("get_item", key=[[None, None, None], 1, [None, None, -2]]),
    "take": lambda: op("take", indices=[2, 0, 2], axis=2),
    "tile": lambda: op("tile", repeats=[1, 2, 1, 2]),
    "roll": lambda: op("roll", shift=2, axis=2),
    "reflect": lambda: op("pad", pad_width=[[0, 0], [2, 1], [0, 3], [0, 0]], mode="reflect"),
    "pad_with_ones": lambda: op(
        "pad", pad_width=[[0, 0], [2, 1], [0, 3], [0, 0]], mode="constant", constant_values=1.0
    ),
    "sum": lambda: op("sum", axis=[-1, 1]),
    "mean": lambda: op("mean", axis=2, keepdims=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_ops(name):
    check(built(LAYERS[name](), IMAGE))


@pytest.mark.parametrize("function", ["multiply", "add"])
def test_a_constant_that_broadcasts_the_input(function):
    check(built(op(function, (4, 1, 3)), (1, 5, 1)))


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: layers.Concatenate(1), [(2, 3), (4, 3), (1, 3)]),
        (lambda: op("stack", axis=-1), [(2, 3), (2, 3)]),
        (own.CropConcatenate, [(3, 2, 2), (4, 4, 1)]),
        (layers.Identity, [(2, 3), (4,)]),
    ],
)
def test_several_inputs_are_one_row(make, shapes):
    check(built(make(), shapes))


@pytest.mark.sampled(16)
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("padding", ["same", "valid", "circular"])
@pytest.mark.parametrize(
    ("taps", "strides", "dilation"), [(1, 1, 1), (2, 1, 2), (3, 1, 1), (3, 2, 1), (2, 3, 1)]
)
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("data_format", FORMATS)
def test_convolutions(dims, padding, taps, strides, dilation, groups, data_format):
    if padding == "circular":
        kind = getattr(own, f"CircularConv{dims}D")
    else:
        kind = getattr(layers, f"Conv{dims}D")
    layer = kind(
        6, taps, strides, padding, dilation_rate=dilation, groups=groups, data_format=data_format
    )
    check(built(layer, image_shape(SIZES[dims], 4, data_format)))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: layers.Conv1D(2, 3, 2, "causal"), (8, 3)),
        (lambda: layers.Conv1D(2, 3, 1, "causal", dilation_rate=2), (8, 3)),
        (lambda: layers.Conv2D(2, (2, 4), (1, 2), "same"), IMAGE),
        (lambda: own.CircularConv2D(2, (6, 5)), (2, 3, 2)),
        (lambda: own.CircularConv2D(2, 3, (2, 1), dilation_rate=(2, 3)), IMAGE),
        (lambda: own.LowRankConv2D(None, 3, 2, "circular", rank=2, compute="factored"), IMAGE),
        (lambda: own.PSDConv2D(5, rank=2, dilation_rate=2, compute="factored"), IMAGE),
        (lambda: own.PSDConv1D(2, 3, 2, "causal", rank=2, compute="factored"), (7, 3)),
        (lambda: own.PSDDense(rank=2), (3, 7)),
    ],
)
def test_other_geometries_and_factored_taps(make, shape):
    check(built(make(), shape))


@pytest.mark.sampled(6)
@pytest.mark.parametrize("kind", ["Depthwise", "Separable"])
@pytest.mark.parametrize("dims", [1, 2])
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("strides", "dilation"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("data_format", FORMATS)
def test_convolutions_by_channel(kind, dims, padding, strides, dilation, data_format):
    filters = [4] if kind == "Separable" else []
    layer = getattr(layers, f"{kind}Conv{dims}D")(
        *filters,
        kernel_size=3,
        strides=strides,
        padding=padding,
        dilation_rate=dilation,
        depth_multiplier=2,
        data_format=data_format,
    )
    check(built(layer, image_shape(SIZES[dims], 3, data_format)))


@pytest.mark.sampled(10)
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("taps", [1, 2, 3, 4])
@pytest.mark.parametrize(("strides", "extra"), [(1, None), (2, None), (3, None), (2, 1), (3, 2)])
@pytest.mark.parametrize("data_format", FORMATS)
def test_transposed_convolutions(dims, padding, taps, strides, extra, data_format):
    kind = getattr(layers, f"Conv{dims}DTranspose")
    layer = kind(3, taps, strides, padding, output_padding=extra, data_format=data_format)
    check(built(layer, image_shape((3, 2, 2)[:dims], 2, data_format)))


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_dilated_transposed_convolutions(padding):
    check(built(layers.Conv2DTranspose(2, (2, 3), padding=padding, dilation_rate=(3, 2)), IMAGE))


@pytest.mark.sampled(12)
@pytest.mark.parametrize("sizes", [(7,), (100,), (5, 6), (9, 8), (4, 4, 5)])
@pytest.mark.parametrize(("taps", "dilation"), [(2, 1), (3, 1), (2, 3)])
@pytest.mark.parametrize("bands", ["one", "two", "all"])
@pytest.mark.parametrize("padding", ["circular", "same", "valid"])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("data_format", FORMATS)
def test_bands_to_float64_accuracy(sizes, taps, dilation, bands, padding, groups, data_format):
    layer = getattr(own, f"BandConv{len(sizes)}D")(
        6,
        taps,
        padding=padding,
        k={"one": 1, "two": 2, "all": taps ** len(sizes)}[bands],
        dilation_rate=dilation,
        groups=groups,
        data_format=data_format,
        dtype=WIDEST,
    )
    check(built(layer, image_shape(sizes, 2 * groups, data_format)), TIGHTEST)


def test_bands_that_were_built_for_any_size():
    layer = own.BandConv2D(3, k=9)
    built(layer, (None, None, 2))
    check(rule_for(layer, (None, 2, 5, 2)))


def test_bands_use_the_transform_as_the_layer_rounds_it():
    rule = built(own.BandConv1D(1, k=2), (7, 1))
    plan = rule.layer.plan
    stage = plan.stages[0].astype("float32").astype("float64")
    gains = np.repeat([to_float64(matrix).item() for matrix in rule.layer.matrices], plan.sizes)
    expected = stage.T @ np.diag(gains) @ stage
    np.testing.assert_allclose(rule.operator()(np.eye(7)), expected, rtol=0, atol=1e-15)


def test_factored_taps_are_exact_products():
    rule = built(own.LowRankConv2D(None, 1, rank=2, compute="factored"), (1, 1, 3))
    left, right = to_float64(rule.layer.factors)[:, 0, 0]
    np.testing.assert_allclose(rule.operator()(np.eye(3)), left @ right.T, rtol=0, atol=1e-15)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("sizes", "taps"), [((2, 2), 1), ((4, 5), 3), ((5, 4), 2)])
@pytest.mark.parametrize("padding", ["circular", "same", "valid"])
@pytest.mark.parametrize("data_format", FORMATS)
def test_frequencies_to_float64_accuracy(sizes, taps, padding, data_format):
    layer = own.FrequencyConv2D(3, taps, padding=padding, data_format=data_format, dtype=WIDEST)
    check(built(layer, image_shape(sizes, 2, data_format)), TIGHTEST)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("filters", [2, 4])
@pytest.mark.parametrize("padding", ["circular", "same", "valid"])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("data_format", FORMATS)
def test_the_series_of_soc(filters, padding, dilation, data_format):
    layer = own.SOCConv2D(
        filters, padding=padding, dilation_rate=dilation, data_format=data_format, terms=3
    )
    check(built(layer, image_shape((5, 6), 3, data_format)))


@pytest.mark.sampled(8)
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize(("window", "strides"), [(2, None), (3, 1), (3, 2), (2, 3)])
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("data_format", FORMATS)
def test_sliding_poolings(dims, window, strides, padding, data_format):
    def rule(kind):
        layer = getattr(layers, f"{kind}Pooling{dims}D")(window, strides, padding, data_format)
        return built(layer, image_shape(SIZES[dims], 2, data_format))

    check(rule("Average"))
    check_windows(rule("Max"), np.max)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize(
    ("scope", "arguments"), [("Global", []), ("Adaptive", [2]), ("Adaptive", [3])]
)
@pytest.mark.parametrize("data_format", FORMATS)
def test_global_and_adaptive_poolings(dims, scope, arguments, data_format):
    def rule(kind):
        layer = getattr(layers, f"{scope}{kind}Pooling{dims}D")(*arguments, data_format=data_format)
        return built(layer, image_shape(SIZES[dims], 2, data_format))

    check(rule("Average"))
    check_windows(rule("Max"), np.max)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("window", [None, 2, 3])
@pytest.mark.parametrize("data_format", FORMATS)
def test_this_librarys_poolings(dims, window, data_format):
    def rule(kind):
        layer = getattr(own, f"{kind}Pooling{dims}D")(window, data_format)
        return built(layer, image_shape(SIZES[dims], 2, data_format))

    check(rule("ScaledAverage"))
    check_windows(rule("L2Norm"), np.linalg.norm)


@pytest.mark.parametrize("axis", [2, [-1, 1]])
@pytest.mark.parametrize(
    ("function", "reduce"), [("max", np.max), ("min", np.min), ("norm", np.linalg.norm)]
)
def test_the_windows_of_ops(function, reduce, axis):
    check_windows(built(op(function, axis=axis), IMAGE), reduce)


def frames_rule(*inner):
    model = model_of((2, *IMAGE), layers.TimeDistributed(model_of(IMAGE, *inner)))
    [call] = graph.calls(klc.to_inference_model(model))
    return rule_of(call)


def test_linear_layers_on_each_frame():
    check(frames_rule(layers.Conv2D(2, 2), layers.Flatten(), layers.Dense(3)))


def test_frames_that_bend_have_no_operator():
    assert frames_rule(layers.Dense(2, "relu")).operator() is None
    assert frames_rule(layers.Dense(2), layers.MaxPooling2D()).operator() is None


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (layers.Maximum, [(3,), (3,)]),
        (lambda: op("minimum"), [(3,), (3,)]),
        (lambda: layers.UpSampling2D(interpolation="bilinear"), IMAGE),
        (lambda: layers.CenterCrop(5, 5), IMAGE),
    ],
)
def test_what_picks_by_value_or_interpolates_has_no_operator(make, shape):
    assert built(make(), shape).operator() is None


def test_an_operator_leaves_the_activation_out():
    x = random(2, 3)
    np.testing.assert_array_equal(built(layers.Activation("relu"), (3,)).operator()(x), x)


@pytest.mark.parametrize(
    "make", [lambda: layers.Conv2D(2, 3, padding="same"), lambda: own.BandConv2D(2, k=9)]
)
def test_many_rows_are_taken_in_parts(make, monkeypatch):
    monkeypatch.setattr(base, "_VALUES_AT_ONCE", 130)
    check(built(make(), IMAGE))


def test_a_gather_of_several_outputs_and_of_many_places():
    size = 2**16 + 4
    gather = Gather.of(own.ChannelSplit(), (None, size // 2, 2))
    np.testing.assert_array_equal(gather.indices, [*range(0, size, 2), *range(1, size, 2)])


def test_a_gather_counts_copies_and_not_constants():
    np.testing.assert_array_equal(Gather(np.array([2, -1, 2, 0]), 4).counts, [1, 0, 2, 0])


def test_a_gather_of_nothing():
    gather = Gather.of(lambda x: x[:, :0], (None, 3))
    np.testing.assert_array_equal(gather.transposed(gather(random(2, 3))), np.zeros((2, 3)))


@pytest.mark.parametrize("function", [ops.relu, ops.negative, lambda x: ops.max(x, 1)])
def test_a_gather_refuses_a_function_that_computes(function):
    with pytest.raises(ValueError, match="does more than move"):
        Gather.of(function, (None, 20))


def test_every_linear_rule_has_an_operator():
    """A linear layer passes logits on or makes them, so its role tells it from most others."""
    entries = {kind.__name__: rule for kind, rule in lookup._BY_CLASS.items()}
    for (function, has_constant), rule in lookup._BY_FUNCTION.items():
        entries[function + " a constant" * has_constant] = rule
    lacking = {
        name
        for name, rule in entries.items()
        if rule.role not in (Role.BENDS, Rule.role)
        and rule.operator is Rule.operator
        and rule.__module__.startswith("keras_lipconv.")  # Other tests enter rules of their own.
    }
    sums = {"Add", "Subtract", "Average", "ConvexResidual", "add", "subtract"}
    assert lacking - sums == {"RadialReLU"}
