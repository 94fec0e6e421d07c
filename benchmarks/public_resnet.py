"""Turn a trained ResNet of Idelbayev's `akamaster/pytorch_resnet_cifar10` into a Keras model.

It takes one of that repository's `pretrained_models/*.th`, and needs no PyTorch. Those networks
saw the 50,000 training images of CIFAR-10 and nothing else.
"""

import argparse
import collections
import pickle
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

_MEAN = np.array([0.485, 0.456, 0.406])
_DEVIATION = np.array([0.229, 0.224, 0.225])
_WIDTHS = (16, 32, 64)


class _Stored(NamedTuple):
    """Where a tensor's values lie in the file, and its shape."""

    key: str
    shape: tuple[int, ...]


def _stored(key: str, _offset: int, shape: tuple[int, ...], *_: object) -> _Stored:
    return _Stored(key, tuple(shape))


class _Index(pickle.Unpickler):
    """Reads the table of tensors. It knows three names, so the file can run no code."""

    def find_class(self, module: str, name: str) -> object:
        known = {
            "OrderedDict": collections.OrderedDict,
            "FloatStorage": None,
            "_rebuild_tensor": _stored,
            "_rebuild_tensor_v2": _stored,
        }
        if name not in known:
            raise pickle.UnpicklingError(f"The file asks for {module}.{name}.")
        return known[name]

    def persistent_load(self, storage: tuple[str, ...]) -> str:
        return storage[2]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of a file in PyTorch's first format, by name."""
    with open(path, "rb") as file:
        _magic, _version, _system, content, keys = (_Index(file).load() for _ in range(5))
        values = {}
        for key in keys:
            count = int.from_bytes(file.read(8), "little")
            values[key] = np.frombuffer(file.read(4 * count), "<f4")
    return {
        name.removeprefix("module."): values[stored.key].reshape(stored.shape)
        for name, stored in content["state_dict"].items()
    }


def _normalised_conv(
    x: keras.KerasTensor, arrays: dict[str, np.ndarray], block: str, number: int, strides: int = 1
) -> keras.KerasTensor:
    kernel = arrays[f"{block}conv{number}.weight"].transpose(2, 3, 1, 0)
    name = block.replace(".", "_")
    padding = "same"
    if strides > 1:  # PyTorch pads both sides, where "same" would pad only the far one.
        x = layers.ZeroPadding2D(1)(x)
        padding = "valid"
    conv = layers.Conv2D(
        kernel.shape[-1], 3, strides, padding, use_bias=False, name=f"{name}conv{number}"
    )
    norm = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}norm{number}")
    x = norm(conv(x))
    conv.set_weights([kernel])
    parts = ("weight", "bias", "running_mean", "running_var")
    norm.set_weights([arrays[f"{block}bn{number}.{part}"] for part in parts])
    return x


def load(path: Path) -> keras.Model:
    """Return the network in `path`, which maps pixels in [0, 1] to logits."""
    arrays = read_arrays(path)
    blocks = sum(name.startswith("layer1.") and "conv1" in name for name in arrays)
    inputs = keras.Input((32, 32, 3))
    x = layers.Rescaling((1 / _DEVIATION).tolist(), (-_MEAN / _DEVIATION).tolist())(inputs)
    x = layers.ReLU()(_normalised_conv(x, arrays, "", 1))
    for stage, width in enumerate(_WIDTHS, 1):
        for number in range(blocks):
            block = f"layer{stage}.{number}."
            shortcut = x
            strides = 1 if x.shape[-1] == width else 2
            if strides > 1:
                new_channels = (width // 4, width // 4)
                shortcut = layers.AveragePooling2D(1, strides)(x)
                shortcut = keras.ops.pad(shortcut, [(0, 0), (0, 0), (0, 0), new_channels])
            x = layers.ReLU()(_normalised_conv(x, arrays, block, 1, strides))
            x = _normalised_conv(x, arrays, block, 2)
            x = layers.ReLU()(layers.Add()([x, shortcut]))
    head = layers.Dense(10, name="logits")
    logits = head(layers.GlobalAveragePooling2D()(x))
    head.set_weights([arrays["linear.weight"].T, arrays["linear.bias"]])
    return keras.Model(inputs, logits, name=f"resnet_{6 * blocks + 2}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="a .th file")
    parser.add_argument("out", type=Path, help="the .keras file to write")
    given = parser.parse_args()
    load(given.weights).save(given.out)


if __name__ == "__main__":
    main()
