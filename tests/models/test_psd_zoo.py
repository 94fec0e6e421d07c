import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers, models
from tests import oracles
from tests.oracles import array, normal
from tests.sampling import exhaustive


def count(model, kind):
    return sum(type(layer) is kind for layer in model.layers)


@pytest.mark.parametrize(
    ("variant", "ratio", "millions"),
    [
        exhaustive("psd", None, (11.2, 21.3)),
        exhaustive("psd", 0.5, (8.0, 15.6)),
        ("psd", 0.25, (6.5, 12.8)),
        exhaustive("uv", 0.5, (11.2, 21.3)),
        ("uv", 0.25, (8.0, 15.6)),
    ],
)
def test_weights_match_table_3(variant, ratio, millions, monkeypatch):
    # Only the shapes count, and orthonormal starts of this size take a minute.
    zeros = keras.initializers.Zeros.__call__
    monkeypatch.setattr(klc.initializers.OrthonormalFactors, "__call__", zeros)
    monkeypatch.setattr(keras.initializers.VarianceScaling, "__call__", zeros)
    for build, published in zip((models.ResNet18, models.ResNet34), millions, strict=True):
        assert build(variant=variant, rank_ratio=ratio).count_params() / 1e6 == pytest.approx(
            published, abs=0.1
        )


@pytest.mark.parametrize("side", [32, 160])
@pytest.mark.parametrize(
    ("variant", "kind", "structured", "norms", "relus"),
    [
        ("psd", klc.PSDConv2D, 8, 20, 17),
        ("linear_psd", klc.PSDConv2D, 8, 12, 9),
        ("symmetric", layers.SymmetricConv2D, 8, 20, 17),
        ("uv", layers.LowRankConv2D, 8, 20, 17),
        ("baseline", keras.layers.Conv2D, 20, 20, 17),
    ],
)
@pytest.mark.sampled(5)
def test_resnet_variants(side, variant, kind, structured, norms, relus):
    model = models.ResNet18(variant=variant, width=2, input_shape=(side, side, 3), classes=7)
    assert (
        count(model, kind),
        count(model, keras.layers.BatchNormalization),
        count(model, keras.layers.ReLU),
    ) == (structured, norms, relus)
    assert model.get_layer("pool").input.shape[1] == {32: 4, 160: 5}[side]
    kernels = [array(layer.kernel) for layer in model.layers if hasattr(layer, "kernel")]
    assert float(sum(model.losses)) == pytest.approx(
        1e-5 * sum(np.sum(k**2) for k in kernels), rel=1e-4
    )


@pytest.mark.parametrize(
    ("build", "kind", "expected"),
    [
        (lambda **kw: models.ResNet18(**kw), klc.PSDConv2D, 8),
        exhaustive(lambda **kw: models.ResNet34(**kw), klc.PSDConv2D, 16),
        (lambda **kw: models.VGG(16, **kw), klc.PSDConv2D, 9),
        (lambda **kw: models.MobileNet(rank_ratio=0.25, **kw), klc.PSDConv2D, 8),
        (lambda **kw: models.MLP(7, **kw), klc.PSDDense, 4),
        (lambda **kw: models.MLP(7, variant="symmetric", **kw), layers.SymmetricDense, 4),
        (
            lambda **kw: models.LipConvNet(conv="cock_psd", k=3, t=7, rank_ratio=0.5, **kw),
            klc.PSDConv2D,
            2,
        ),
    ],
)
@pytest.mark.sampled(3, cover=[])
def test_inference_model_and_bound(build, kind, expected):
    model = build(width=2, input_shape=(8, 8, 3))
    x = np.abs(normal(2, 8, 8, 3))
    outputs = array(model(x))
    assert count(model, kind) == expected
    np.testing.assert_allclose(
        array(klc.to_inference_model(model)(x)), outputs, atol=1e-4 * np.abs(outputs).max()
    )
    assert oracles.jacobian_norm(model, x[0]) <= klc.lipschitz_bound(model)


def test_cock_psd_is_one_lipschitz():
    assert klc.lipschitz_bound(
        models.LipConvNet(conv="cock_psd", width=4, rank_ratio=0.25)
    ) == pytest.approx(1, abs=1e-3)


def test_mlp_has_the_papers_sizes():
    kernels = [
        tuple(layer.kernel.shape) for layer in models.MLP(5).layers if hasattr(layer, "kernel")
    ]
    assert kernels == [(3072, 1024), (1024, 512), (512, 512), (512, 512), (512, 10)]


@pytest.mark.parametrize(
    "options",
    [
        {"variant": "spd"},
        {"rank_ratio": 0.5, "variant": "baseline"},
        {"rank_ratio": 3},
        {"width": 0},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        models.ResNet18(**{"width": 2, **options})
