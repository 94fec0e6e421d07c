"""Pretrained teachers: their backbones, their heads, and what is refused."""

import numpy as np
import pytest
from scipy import special
from sklearn.datasets import load_sample_image

import keras_lipconv as klc
from keras_lipconv.models.backbones import backbone, repository
from keras_lipconv.training import pretrained
from keras_lipconv.training.linear_head import fit_head
from tests import backbones
from tests.sampling import exhaustive

pytest.importorskip("safetensors")
hub_settings = pytest.importorskip("huggingface_hub.constants")


def convolved(weights, conv, norm, x, stride):
    """PyTorch's convolution and batch normalisation, on one channels-last image."""
    kernel = weights[f"{conv}.weight"]
    sums = np.einsum("hwcij,fcij->hwf", windows(x, kernel.shape[-1], stride, 0.0), kernel)
    deviation = np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    scaled = (sums - weights[f"{norm}.running_mean"]) / deviation
    return scaled * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]


def windows(x, side, stride, fill):
    border = (side // 2, side // 2)
    padded = np.pad(x, (border, border, (0, 0)), constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (0, 1))
    return every[::stride, ::stride]


def resnet_in_numpy(weights, image):
    x = (image - backbones.MEAN) / backbones.DEVIATION
    x = convolved(weights, "conv1", "bn1", x, 2).clip(0)
    x = windows(x, 3, 2, -np.inf).max(axis=(3, 4))
    for name in sorted({key[:8] for key in weights if key.startswith("layer")}):
        halves = f"{name}.downsample.0.weight" in weights
        shortcut = x
        if halves:
            shortcut = convolved(weights, f"{name}.downsample.0", f"{name}.downsample.1", x, 2)
        is_bottleneck = f"{name}.conv3.weight" in weights
        strides = [1 + halves, 1]
        for number, stride in enumerate([1, *strides] if is_bottleneck else strides, 1):
            x = convolved(weights, f"{name}.conv{number}", f"{name}.bn{number}", x.clip(0), stride)
        x = (x + shortcut).clip(0)
    return x.mean(axis=(0, 1))


@pytest.mark.parametrize("architecture", ["resnet18", exhaustive("resnet50")])
def test_a_resnet_computes_what_numpy_does(tmp_path, architecture):
    config, weights = backbones.resnet(architecture)
    image = backbones.waves(96, 160)
    network = backbone.load(backbones.write(tmp_path / "net", config, weights), image.shape)
    found = network.features(image[None])[0]
    assert found == pytest.approx(resnet_in_numpy(weights, image), rel=1e-4, abs=1e-5)


def test_dinov2_computes_what_transformers_does(tmp_path):
    # The `pooler_output` of `Dinov2Model` in transformers 5.27, for these weights and this image.
    expected = [1.41663, -0.68723, 1.94809, 1.88697, -2.16923, 1.06434]
    image = backbones.waves(112, 168)
    network = backbone.load(backbones.write(tmp_path / "net", *backbones.dinov2()), image.shape)
    assert network.features(image[None])[0] == pytest.approx(expected, abs=1e-4)


def test_images_are_resized_in_proportion():
    assert backbone.working_size((32, 32, 3), 32) == (128, 128)
    assert backbone.working_size((16, 64, 1), 14) == (56, 224)
    assert backbone.working_size((480, 640, 3), 32) == (192, 256)
    assert backbone.working_size((1, 500, 3), 32)[0] == 32


@pytest.mark.parametrize("spread", [0.1, 0.3])
def test_a_head_is_as_sure_as_it_is_right(spread):
    random = np.random.default_rng(0)
    centres = random.normal(0, spread, (4, 60))
    labels = np.arange(4200) % 4
    features = centres[labels] + random.normal(size=(len(labels), 60))
    # Two equal views of a sample would make it too sure, if they fell into different folds.
    head = fit_head(np.stack([features[:200]] * 2), labels[:200], 4)
    shares = special.softmax(head(features[200:]), axis=1)
    accuracy = np.mean(shares.argmax(axis=1) == labels[200:])
    assert accuracy > 0.3 and shares.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)


@pytest.mark.parametrize("labels", [[0, 2], [0, 0, 2], [0, 0, 0, 2, 2, 2]])
def test_a_head_takes_classes_with_one_sample_or_none(labels):
    features = np.eye(3)[labels]
    logits = fit_head(features[None], np.array(labels), 3)(features)
    assert logits.shape == (len(labels), 3) and logits.argmax(axis=1).tolist() == labels


def dark_and_bright(shape=(6, 9, 1)):
    y = np.arange(40) % 2
    noise = np.random.default_rng(0).random((len(y), *shape))
    return klc.data.load(((noise.T + y).T / 2, y), dims=len(shape) - 1)


def test_a_stored_head_is_not_fitted_again(tmp_path, monkeypatch):
    source = backbones.write(tmp_path / "net", *backbones.resnet())
    data = dark_and_bright()
    x, y = data.test.arrays()
    first = pretrained.fit_pretrained(data, source, tmp_path / "run", False)(x)
    monkeypatch.setattr(pretrained, "fit_head", None)
    again = pretrained.fit_pretrained(data, source, tmp_path / "run", False)(x)
    assert np.array_equal(first.argmax(axis=1), y) and np.array_equal(first, again)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", b"\x80\x04N.", "model.safetensors is damaged"),
        ("config.json", b"[1", "config.json is damaged"),
        ("config.json", b'{"model_type": "bert"}', "of a kind that cannot be loaded"),
        ("config.json", b'{"architecture": "resnet18"}', "lacks 'pretrained_cfg'"),
    ],
)
def test_a_bad_folder_is_refused_with_the_cause(tmp_path, file, content, message):
    source = backbones.write(tmp_path / "net", *backbones.resnet())
    path = tmp_path / "net" / file
    if content is None:
        path.rename(path.with_name("pytorch_model.bin"))
    else:
        path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        backbone.load(source, (8, 8, 3))


@pytest.mark.parametrize("shape", [(5,), (6, 6, 5)])
def test_only_grey_and_colour_images_are_taken(tmp_path, shape):
    with pytest.raises(ValueError, match="reads grey or colour images"):
        pretrained.fit_pretrained(dark_and_bright(shape), None, tmp_path, False)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(repository, "_MODULES", ("not_installed",))
    with pytest.raises(ValueError, match=r"pip install .*\[pretrained\]"):
        backbone.load("any/name", (8, 8, 3))


def test_without_the_hub_a_folder_is_suggested(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_settings, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub_settings, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConnectionError, match="pretrained:FOLDER"):
        backbone.load(pretrained.DEFAULT_BACKBONE, (8, 8, 3))
    with pytest.raises(ValueError, match="neither a folder nor a model"):
        backbone.load(str(tmp_path / "missing"), (8, 8, 3))


@pytest.mark.slow
@pytest.mark.hub
def test_the_default_backbone_from_the_hub_teaches():
    x, y = klc.data.load("digits").train.arrays()
    x = x[:, :, 1:]  # Grey, and not square.
    splits = (x[:50], y[:50]), (x[50:100], y[50:100])
    options = {"epochs": 1, "width": 4, "validation": 0.3, "augment": "none", "verbose": False}
    run = klc.train("mlp-3", splits, teacher="pretrained", unlabeled=x[100:120], **options)
    assert pretrained.DEFAULT_BACKBONE in run.teacher["name"]
    assert run.teacher["scores"]["validation"]["accuracy"] >= 0.5

    # With its own last layer, the network must know ImageNet's class 985, the daisy.
    flower = load_sample_image("flower.jpg") / 255
    features = backbone.load(pretrained.DEFAULT_BACKBONE, flower.shape).features(flower[None])[0]
    stored = repository.read_weights(pretrained.DEFAULT_BACKBONE)
    assert 985 in np.argsort(stored["fc.weight"] @ features + stored["fc.bias"])[-5:]
