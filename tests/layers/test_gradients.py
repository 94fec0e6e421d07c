"""First and second derivatives of every layer against finite differences."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_lipconv import layers
from keras_lipconv.layers.dense import orthogonal_dense
from keras_lipconv.ops.bands import convolution
from keras_lipconv.ops.orthogonal import newton
from tests import oracles
from tests.oracles import array

IMAGE, SMALL, ROW = (4, 3, 4), (2, 2, 4), (6,)
LINE, VOLUME = (5, 4), (2, 3, 2, 2)
# Each name is a class, then what sets the case apart.
CASES = {
    "COCKConv2D": (IMAGE, {"filters": 3, "t": 5}),
    "COCKConv2D complex": (IMAGE, {"filters": 4, "k": 9, "t": 5}),
    "COCKConv2D separable": ((10, 7, 2), {"filters": 2, "k": 7, "t": 4, "padding": "same"}),
    "COCKConv2D long_rows": ((1, 96, 2), {"filters": 2, "t": 4}),
    "COCKConv2D wide": (SMALL, {"filters": 6, "t": 5}),
    "COCKConv2D tall": (SMALL, {"filters": 6, "strides": 2, "t": 5}),
    "COCKConv2D compact": (IMAGE, {"filters": 3, "k": 7, "t": 5, "mode": "compact"}),
    "COCKConv2D paper": (IMAGE, {"filters": 3, "t": 5, "mode": "paper"}),
    "COCKConv2D grouped": (
        IMAGE,
        {"filters": 4, "kernel_size": (2, 3), "k": 6, "groups": 2, "t": 4},
    ),
    "COCKConv1D": ((96, 2), {"filters": 2, "k": 3, "t": 4}),
    "COCKConv3D": (VOLUME, {"filters": 2, "k": 15, "t": 4}),
    "COCKConv1DTranspose": (LINE, {"filters": 2, "strides": 2, "padding": "valid"}),
    "COCKConv2DTranspose": (SMALL, {"filters": 1, "strides": 2}),
    "COCKConv3DTranspose": (VOLUME, {"filters": 1, "strides": (1, 2, 1), "mode": "compact"}),
    "PSDConv1D": (LINE, {"padding": "causal", "rank": 2, "compute": "factored"}),
    "PSDConv3D": (VOLUME, {"kernel_size": 2, "lipschitz": True}),
    "AOLConv2D": (IMAGE, {"filters": 3, "kernel_size": 2}),
    "SLLConv2D": (IMAGE, {"filters": 2, "kernel_size": (1, 3)}),
    "AOLDense": (ROW, {"units": 4}),
    "SLLDense": (ROW, {"units": 4}),
    "ChannelSplit": (ROW, {}),
    "DepthToSpace": (IMAGE, {}),
    "ScaledAveragePooling2D": (IMAGE, {}),
    **{
        name.format(dims): (shape, options)
        for dims, shape in ((1, LINE), (3, (2, 3, 2, 8)))
        for name, options in {
            "BandConv{}D": {"filters": 2, "k": 3},
            "ShiftConv{}D": {"filters": 2, "t": 4},
            "FixedShiftConv{}D": {"filters": 2, "padding": "same"},
            "CircularConv{}D": {"filters": 2, "kernel_size": 2},
            "SpaceToDepth{}D": {},
            "DepthToSpace{}D": {},
            "L2NormPooling{}D": {},
            "ScaledAveragePooling{}D": {},
        }.items()
    },
    "ShiftConv2D": (IMAGE, {"filters": 6, "padding": "same", "t": 5}),
    "FixedShiftConv2D": (IMAGE, {"filters": 2, "inner_filters": 5}),
    "BCOPConv2D": (IMAGE, {"filters": 4, "t": 5}),
    "CayleyConv2D": (IMAGE, {"filters": 3}),
    "SOCConv2D": (IMAGE, {"filters": 4, "terms": 6, "training_terms": 3}),
    "PSDConv2D direct": (IMAGE, {"compute": "direct", "use_bias": True}),
    "PSDConv2D factored": (IMAGE, {"rank": 2, "compute": "factored", "padding": "circular"}),
    "PSDConv2D lipschitz": (IMAGE, {"rank": 2, "lipschitz": True, "t": 5}),
    "LowRankConv2D direct": (IMAGE, {"rank": 2, "compute": "direct"}),
    "LowRankConv2D factored": (IMAGE, {"rank": 2, "compute": "factored"}),
    "SymmetricConv2D": (IMAGE, {}),
    "CircularConv2D": (IMAGE, {"filters": 2}),
    "BandConv2D": (IMAGE, {"filters": 2, "k": 9}),
    "FrequencyConv2D": (IMAGE, {"filters": 2}),
    "OrthogonalDense tall": (ROW, {"units": 4, "t": 5}),
    "OrthogonalDense wide": (ROW, {"units": 8, "t": 5}),
    "UnitRowDense": (ROW, {"units": 4}),
    "PSDDense": (ROW, {"rank": 3}),
    "SymmetricDense": (ROW, {}),
    "MaxMin": (ROW, {}),
    "GroupSort": (ROW, {"group_size": 3}),
    "Householder": (ROW, {}),
    "PairNorm": (ROW, {"keep": 2}),
    "LogCompression": (ROW, {"knee": 0.5}),
    "MelSpectrogram": (LINE, {"sample_rate": 8000, "window": 4, "bands": 2}),
    "SmoothHead": (ROW, {"units": 3, "hidden_units": 5}),
    "RadialReLU": (ROW, {"radius": 0.1}),
    "BatchCentering": (ROW, {}),
    "ConvexResidual": (ROW, {}),
    "CropConcatenate": (IMAGE, {}),
    "L2NormPooling2D": (IMAGE, {}),
    "SpaceToDepth": (IMAGE, {}),
    "Augmentation": (IMAGE, {}),
    "DataInfo": (ROW, {"class_names": "ab"}),
    "TracedOp": (ROW, {"function": "multiply", "constant_shape": ROW}),
}
SWITCHES_ON_TRAINING = (
    "COCKConv1D",
    "COCKConv2D",
    "COCKConv3D",
    "ShiftConv2D",
    "OrthogonalDense",
    "SOCConv2D",
    "BatchCentering",
)
WITH_PRODUCT = (
    "COCKConv2D wide",
    "COCKConv2D tall",
    "OrthogonalDense tall",
    "OrthogonalDense wide",
)
# Keras has float64 on TensorFlow alone.
DTYPE, STEP, TOLERANCE = (
    ("float64", 1e-6, 1e-6) if oracles.BACKEND == "tensorflow" else ("float32", 2e-3, 1e-2)
)
pytestmark = pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz")


def variants():
    for name, (_, options) in CASES.items():
        yield name, False, "eigh"
        if name.split()[0] in SWITCHES_ON_TRAINING:
            yield name, True, "eigh"
        if "t" in options:
            yield name, True, "newton"
        if name in WITH_PRODUCT:
            yield name, True, "product"


def force(monkeypatch, path):
    method = "newton" if path == "newton" else "eigh"
    monkeypatch.setattr(newton, "automatic_method", lambda steps: method)
    for module in (convolution, orthogonal_dense):
        monkeypatch.setattr(module, "product_pays", lambda *_: path == "product")


def loss_of(name, training):
    """Return a scalar function of the input and the trainable weights, and their first values."""
    shape, options = CASES[name]
    layer = getattr(layers, name.split()[0])(**options, dtype=DTYPE)
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(DTYPE)
    merges = {
        "ConvexResidual": lambda x: [x, x * x],
        "CropConcatenate": lambda x: [x[:, 1:], x * x],
    }
    inputs = merges.get(name, lambda x: x)
    layer(inputs(keras.Input(shape, dtype=DTYPE)))
    rest = [weight.value for weight in layer.non_trainable_variables]

    def loss(x, *weights):
        y, _ = layer.stateless_call(weights, rest, inputs(x), **context)
        y = ops.concatenate(y[::-1], -1) if isinstance(y, list) else y
        phases = np.random.default_rng(1).normal(size=y.shape)
        return ops.sum(ops.sin(y + ops.convert_to_tensor(phases, DTYPE)))

    context = {"training": training} if name.split()[0] in SWITCHES_ON_TRAINING else {}
    return loss, [x, *map(array, layer.trainable_weights)]


def moved(point, direction, step):
    return [(p + step * d).astype(DTYPE) for p, d in zip(point, direction, strict=True)]


def tensors(point):
    return [ops.convert_to_tensor(p, DTYPE) for p in point]


def assert_derivatives_match(loss, point, compiled=False):
    random = np.random.default_rng(2)
    direction = [random.normal(size=p.shape) / np.sqrt(p.size) for p in point]

    def slope(*point):
        pairs = zip(oracles.gradients(loss, point), tensors(direction), strict=True)
        return sum(ops.sum(g * d) for g, d in pairs)

    def flat(parts):
        return np.concatenate([array(part).ravel() for part in parts])

    # Along one argument at a time, so that a large derivative cannot hide a wrong small one.
    first = oracles.gradients(loss, tensors(point))
    for index, found in enumerate(first):
        along = [d * (i == index) for i, d in enumerate(direction)]
        ahead, behind = (array(loss(*tensors(moved(point, along, s)))) for s in (STEP, -STEP))
        scale = np.linalg.norm(array(found)) / np.sqrt(along[index].size)
        assert np.sum(array(found) * along[index]) == pytest.approx(
            (ahead - behind) / (2 * STEP), abs=TOLERANCE * max(scale, 0.3)
        )
    # The Hessian times the direction: a gradient penalty is its block in the input and a weight.
    curvature = oracles.compiled(oracles.gradients) if compiled else oracles.gradients
    second = curvature(slope, tensors(point))
    ahead, behind = (
        oracles.gradients(loss, tensors(moved(point, direction, s))) for s in (STEP, -STEP)
    )
    for found, high, low in zip(second, ahead, behind, strict=True):
        expected = (flat([high]) - flat([low])) / (2 * STEP)
        atol = TOLERANCE * max(np.abs(expected).max(), 0.1)
        np.testing.assert_allclose(flat([found]), expected, rtol=0, atol=atol)


def scattered(point):
    random = np.random.default_rng(3)
    return [point[0], *(0.5 * random.normal(size=p.shape) for p in point[1:])]


def test_every_layer_has_a_case():
    assert {name.split()[0] for name in CASES} == set(layers.__all__)


@pytest.mark.parametrize(("name", "training", "path"), list(variants()))
@pytest.mark.sampled(40)
def test_derivatives_at_random_weights(name, training, path, monkeypatch):
    force(monkeypatch, path)
    loss, point = loss_of(name, training)
    assert_derivatives_match(loss, scattered(point))


@pytest.mark.parametrize("path", ["eigh", "product"])
@pytest.mark.parametrize("name", ["COCKConv2D wide", "OrthogonalDense tall"])
@pytest.mark.sampled(2, cover=[])
def test_derivatives_in_a_compiled_step_at_the_start_where_eigenvalues_meet(
    name, path, monkeypatch
):
    force(monkeypatch, path)
    assert_derivatives_match(*loss_of(name, True), compiled=True)


@pytest.mark.parametrize("name", [name for name in CASES if "Conv" in name or "Dense" in name])
def test_gradients_at_zero_weights_are_finite_and_moderate(name):
    loss, (x, *weights) = loss_of(name, True)
    found = oracles.gradients(loss, tensors([x, *(w * (w.ndim == 0) for w in weights)]))
    assert all(np.abs(array(gradient)).max() < 1e4 for gradient in found)
