"""Every rank, stride, dilation, grouping and size, against explicit matrices and NumPy."""

import itertools
import math
import random
import warnings

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, explicit_matrix, model_of, normal, randomized, singular_values
from tests.sampling import exhaustive

pytestmark = pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz")
# Small, past the dense transform, and long enough to be factored.
SIDES = {1: (1, 4, 7, 67, 96, 105), 2: (1, 2, 3, 5, 9), 3: (1, 2, 3, 5)}


def drawn(seed, transposed):
    """Return a layer's class name, its options and an input shape that its strides divide."""
    dice, dims = random.Random(seed), 1 + seed % 3

    def per_axis(values):
        return tuple(dice.choice(values) for _ in range(dims))

    groups = dice.choice([1, 1, 2, 3])
    options = {"kernel_size": per_axis(range(1, 6)), "strides": per_axis([1, 1, 2, 3])}
    options |= {"dilation_rate": per_axis([1, 1, 2, 3]), "groups": groups}
    options |= {"filters": groups * dice.randint(1, 3)}
    options |= {"k": dice.randint(1, math.prod(options["kernel_size"]))}
    steps = (1,) * dims if transposed else options["strides"]
    shape = (*np.multiply(per_axis(SIDES[dims]), steps).tolist(), groups * dice.randint(1, 2))
    if math.prod(shape) * math.prod(options["strides"]) ** transposed > 900:
        return drawn(seed + 3000, transposed)
    return f"COCKConv{dims}D{'Transpose' * transposed}", options, shape


def assert_bounded_and_frozen(layer, shape, most):
    model = model_of(shape, layer)
    x, bound = normal(2, *shape), klc.lipschitz_bound(model)
    assert singular_values(layer, shape)[0] <= bound * (1 + 1e-5) and bound <= most
    np.testing.assert_allclose(array(klc.to_inference_model(model)(x)), array(layer(x)), atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(36))
@pytest.mark.sampled(18, cover=["transposed"])
def test_a_circular_layer_is_orthogonal(seed, transposed):
    name, options, shape = drawn(seed, transposed)
    layer = getattr(layers, name)(**options)
    np.testing.assert_allclose(singular_values(layer, shape), 1, atol=1e-4)
    assert_bounded_and_frozen(layer, shape, 1 + 1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(100, 124))
@pytest.mark.sampled(6, cover=[])
def test_no_other_cock_layer_exceeds_its_bound(seed, transposed):
    name, options, shape = drawn(seed, transposed)
    dice = random.Random(seed)
    mode = dice.choice(["orthogonal", "compact", "compact", "paper"])
    layer = getattr(layers, name)(**options, padding=dice.choice(["same", "valid"]), mode=mode)
    shape = (*(n + dice.randint(0, 1) for n in shape[:-1]), shape[-1])
    try:
        size = math.prod(layer.compute_output_shape((1, *shape)))
    except ValueError:
        size = math.inf
    if size > 3000:  # Or too small an input for "valid".
        layer = getattr(layers, name)(**options, padding="circular", mode=mode)
    randomized(layer, shape, seed).bias.assign(np.arange(layer.filters) / 64)
    assert_bounded_and_frozen(layer, shape, math.inf if mode == "paper" else 1.01)


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("kind", ["COCKConv{}D", "COCKConv{}DTranspose", "PSDConv{}D"])
@pytest.mark.sampled(3)
def test_every_combination_is_accepted_and_has_the_shape_of_keras(dims, kind):
    transposed, shape = "Transpose" in kind, (None, *[14] * dims, 6)
    for side, stride, rate, groups, padding in itertools.product(
        range(1, 6), range(1, 4), range(1, 4), (1, 2, 3, 6), ("same", "valid")
    ):
        ours = getattr(layers, kind.format(dims))(
            6, side, stride, padding, dilation_rate=rate, groups=groups
        )
        # Keras refuses a stride with a dilation, but a kernel of that span has the same shapes.
        stock = getattr(keras.layers, f"Conv{dims}D{'Transpose' * transposed}")
        expected = stock(6, (side - 1) * rate + 1, stride, padding).compute_output_shape(shape)
        assert ours.compute_output_shape(shape) == tuple(expected)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("side", "extra"), [(3, 0), (3, 2), (4, 1), (2, 0)])
@pytest.mark.sampled(4)
def test_output_padding_gives_the_shape_of_keras(padding, side, extra):
    options = {"padding": padding, "output_padding": extra, "data_format": "channels_first"}
    ours = layers.COCKConv1DTranspose(2, side, 3, **options)
    expected = keras.layers.Conv1DTranspose(2, side, 3, **options).compute_output_shape((1, 2, 5))
    assert tuple(ours(normal(1, 2, 5)).shape) == tuple(expected)
    assert_bounded_and_frozen(ours, (2, 5), 1 + 1e-4)


@pytest.mark.parametrize("size", [8, 9, 70, 96, 105])
@pytest.mark.parametrize(("side", "rate"), [(3, 1), (5, 2), (4, 1), (2, 3)])
@pytest.mark.sampled(8)
def test_one_dimension_equals_a_loop_over_the_fft(size, side, rate):
    layer = layers.COCKConv1D(2, side, k=side, t=4, dilation_rate=rate, use_bias=False)
    proxy, x = array(randomized(layer, (size, 3)).proxy), array(normal(2, size, 3))
    spectrum = np.fft.rfft(x, axis=1)
    result = np.zeros((*spectrum.shape[:2], 2), complex)
    for u in range(spectrum.shape[1]):
        cycles = np.fft.fftfreq(size)[u * rate % size]
        p = math.ceil(abs(cycles) * side - 0.5 - 1e-9)
        is_real = cycles in (0, -0.5) or p == 0 or 2 * p == side
        z = proxy[p] + (0 if is_real else 1j * np.sign(cycles) * proxy[side // 2 + p])
        result[:, u] = spectrum[:, u] @ oracles.oni_by_svd(z, 4)
    np.testing.assert_allclose(array(layer(x)), np.fft.irfft(result, size, 1), atol=2e-5)


@pytest.mark.parametrize("size", [(3, 4, 2), (4, 6, 5), (2, 3, 96), (2, 96, 3), (128, 2, 3)])
def test_three_dimensions_commute_with_shifts(size):
    layer, x = randomized(klc.COCKConv3D(2, k=27), (*size, 2)), normal(1, *size, 2)
    shifted = array(layer(np.roll(x, (1, 2, 1), (1, 2, 3))))
    np.testing.assert_allclose(shifted, np.roll(array(layer(x)), (1, 2, 1), (1, 2, 3)), atol=1e-5)


@pytest.mark.parametrize("kind", [layers.COCKConv2D, layers.COCKConv2DTranspose])
@pytest.mark.parametrize("mode", ["orthogonal", "compact"])
def test_groups_are_separate_layers_side_by_side(kind, mode):
    options = {"strides": 2, "k": 7, "mode": mode, "use_bias": False}
    whole, x = randomized(kind(6, groups=2, **options), (6, 4, 4)), normal(2, 6, 4, 4)
    for group in range(2):
        part = randomized(kind(3, **options), (6, 4, 2))
        part.proxy.assign(array(whole.proxy)[:, group])
        expected = array(part(x[..., 2 * group : 2 * group + 2]))
        np.testing.assert_allclose(array(whole(x))[..., 3 * group :][..., :3], expected, atol=1e-5)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda **kw: klc.COCKConv1D(2, 4, mode="compact", **kw),
        lambda **kw: klc.PSDConv1D(None, 2, compute="factored", **kw),
        lambda **kw: klc.PSDConv1D(None, 3, **kw),
    ],
)
@pytest.mark.sampled(3)
def test_a_causal_layer_sees_the_present_and_no_future(make, stride):
    layer = randomized(make(strides=stride, padding="causal", dilation_rate=2), (11, 2))
    reach = np.abs(explicit_matrix(layer, (11, 2))).reshape(11, 2, -1, 2).max((1, 3)) > 1e-5
    assert [int(np.flatnonzero(column).max()) for column in reach.T] == list(range(0, 11, stride))
    assert_bounded_and_frozen(layer, (11, 2), math.inf)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sampled(6, cover=[])
def test_a_psd_layer_has_psd_taps_in_each_group_and_stays_under_one(seed):
    name, options, shape = drawn(seed, False)
    del options["k"], options["filters"]
    padding = ("same", "circular")[seed % 2]
    layer = getattr(layers, name.replace("COCK", "PSD"))(**options, padding=padding, lipschitz=True)
    kernel = array(randomized(layer, shape).kernel)
    for taps in np.split(kernel, layer.groups, -1):
        np.testing.assert_allclose(taps, taps.swapaxes(-1, -2), atol=1e-6)
        assert np.linalg.eigvalsh(taps).min() > -1e-6
    assert_bounded_and_frozen(layer, shape, 1.01)


@pytest.mark.parametrize("compute", ["direct", "factored"])
@pytest.mark.parametrize("padding", ["same", "valid", "circular"])
def test_a_stride_with_a_dilation_equals_the_loop(compute, padding):
    layer = klc.PSDConv2D(None, (2, 3), (2, 3), padding, dilation_rate=(3, 2), compute=compute)
    x, kernel = normal(2, 9, 8, 2), array(randomized(layer, (9, 8, 2)).kernel)
    expected = oracles.conv_by_loop(x, kernel, (2, 3), padding, (3, 2))
    np.testing.assert_allclose(array(layer(x)), expected, atol=1e-4)


def mask_after(layer):
    """Return the mask that a layer hands on, and whether Keras warned that it is lost."""
    seen = []

    class Probe(keras.layers.Identity):
        def call(self, inputs, mask=None):
            seen.append(None if mask is None else array(mask).tolist())
            return inputs

    x = normal(1, 4, 2)
    x[:, 2:] = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Probe()(layer(keras.layers.Masking()(x)))
    return seen[-1], any("mask" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "kind", [layers.COCKConv1D, layers.COCKConv1DTranspose, layers.PSDConv1D, layers.CircularConv1D]
)
def test_a_kernel_of_size_one_treats_a_mask_as_conv1d_does(kind):
    assert mask_after(keras.layers.Dense(2)) == ([[1, 1, 0, 0]], False)  # The probe sees masks.
    assert mask_after(kind(2, 1)) == mask_after(keras.layers.Conv1D(2, 1))


def open_model(dims):
    kind, up = (getattr(layers, f"COCKConv{dims}D{end}") for end in ("", "Transpose"))
    x = keras.Input((*[None] * dims, 2))
    skip, rest = layers.ChannelSplit()(kind(4, 2 + dims % 2, k=2**dims, dilation_rate=2)(x))
    rest = kind(4, 3, padding="same", k=3**dims, groups=2, activation=klc.MaxMin())(rest)
    y = up(2, strides=2)(kind(8, strides=2)(keras.layers.Concatenate()([skip, rest])))
    return keras.Model(x, getattr(layers, f"ScaledAveragePooling{dims}D")(None)(y)), y


@pytest.mark.parametrize(
    "sizes",
    [
        [(2, 1), (13, 11)],
        exhaustive([(2, 1), (13, 11), (8, 10)]),
        exhaustive([(1,), (12,), (101,)]),
        exhaustive([(5, 4, 6)]),
    ],
)
def test_one_model_runs_trains_and_certifies_at_any_size(sizes):
    model, maps = open_model(len(sizes[0]))
    body, frozen = keras.Model(model.input, maps), klc.to_inference_model(model)
    bound, forward, slope = klc.lipschitz_bound(model), body, None
    assert 1 <= bound < 1.001

    def gradients(x):
        return oracles.gradients(lambda x: keras.ops.sum(body(x, training=True) ** 3), [x])[0]

    if oracles.BACKEND == "tensorflow":  # Only there can a graph leave the size open.
        import tensorflow as tf

        traced = {"input_signature": [tf.TensorSpec(model.input.shape)], "autograph": False}
        forward, slope = (tf.function(f, **traced) for f in (lambda x: body(x), gradients))
    for size in sizes:
        x = keras.ops.convert_to_tensor(normal(2, *size, 2))
        np.testing.assert_allclose(array(forward(x)), array(body(x)), atol=2e-5)
        np.testing.assert_allclose(array((slope or gradients)(x)), array(gradients(x)), atol=2e-4)
        np.testing.assert_allclose(array(frozen(x)), array(model(x)), atol=2e-5)
    x = array(x).astype("float32")
    radii = klc.certify(model, x).radii
    np.testing.assert_allclose(klc.certify(frozen, x).radii, radii, rtol=1e-4)
    assert oracles.jacobian_norm(model, x[0]) <= bound and radii.min() > 0


@pytest.mark.slow
@oracles.tensorflow_only
@pytest.mark.parametrize("xla", [False, exhaustive(True)])
@pytest.mark.exhaustive
def test_fit_on_batches_of_changing_sizes_then_save_and_export(tmp_path, xla):
    import tensorflow as tf

    model = model_of((None, None, 2), klc.COCKConv2D(2, k=7), layers.L2NormPooling2D(None))
    sizes = tf.data.Dataset.from_tensor_slices([5, 7, 12])
    batches = sizes.map(lambda n: (tf.random.stateless_normal((4, n, n + 6, 2), (n, 0)), [0] * 4))
    model.compile(keras.optimizers.Adam(0.1), klc.losses.OffsetCrossEntropy(), jit_compile=xla)
    losses = model.fit(batches, epochs=6, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert klc.export_model(loaded, tmp_path / "saved", input_shape=(13, 17, 2)) < 1e-4


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_space_to_depth_is_the_numpy_transpose_and_depth_to_space_undoes_it(dims):
    block, end = (2, 3, 2)[:dims], f"{dims}D" * (dims != 2)
    x = normal(2, *(2 * b for b in block), 4)
    split = x.reshape(2, *(n for b in block for n in (2, b)), 2, 2)
    order = (0, *range(1, 2 * dims, 2), 2 * dims + 1, *range(2, 2 * dims + 1, 2), 2 * dims + 2)
    folded = array(getattr(layers, f"SpaceToDepth{end}")(block, groups=2)(x))
    np.testing.assert_array_equal(folded, split.transpose(order).reshape(folded.shape))
    np.testing.assert_array_equal(
        array(getattr(layers, f"DepthToSpace{end}")(block, groups=2)(folded)), x
    )
    windows, axes = x.reshape(*split.shape[:-2], 4), tuple(range(2, 2 * dims + 1, 2))
    for name, expected in {
        "L2Norm": np.sqrt((windows**2).sum(axes)),
        "ScaledAverage": windows.sum(axes) / math.prod(block) ** 0.5,
    }.items():
        pooled = getattr(layers, f"{name}Pooling{dims}D")(block)(x)
        np.testing.assert_allclose(array(pooled), expected, atol=1e-5)


def test_a_slice_of_an_open_axis_does_not_count_as_a_split():
    x = keras.Input((None, 2))
    keys = ([[None] * 3, [None, 1, None]], [[None] * 3, [-3, None, None]])
    ends = [layers.TracedOp("get_item", {"key": key})(x) for key in keys]
    model = keras.Model(x, keras.layers.Concatenate(1)(ends))
    assert (
        klc.lipschitz_bound(model) >= oracles.jacobian_norm(model, normal(2, 2)) * (1 - 1e-6) > 1.4
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: klc.COCKConv1D(2, padding="causal"), "mode='compact' can be causal"),
        (lambda: layers.BCOPConv2D(2, groups=2), "COCKConv2D has groups"),
        (lambda: layers.SOCConv2D(2, 2), "COCKConv2D takes any"),
        (lambda: layers.SLLConv2D(strides=2), "add SpaceToDepth"),
        (lambda: klc.COCKConv1D(4, groups=2)(keras.Input((4, 3))), "divisor of the 3 input"),
        (lambda: klc.COCKConv1D(1)(normal(1, 4099, 1)), "multiple of 128"),
        (lambda: layers.DepthToSpace()(keras.Input((2, 2, 6))), "multiple of 4 channels"),
        (lambda: layers.ChannelSplit((1, 2))(keras.Input((4,))), "split of the 4 channels"),
    ],
)
def test_what_is_refused_names_what_works(make, message):
    with pytest.raises(ValueError, match=message):
        make()
