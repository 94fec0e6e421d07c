"""Local radii of three models from the SDP-CROWN paper, on its 200 test images.

It takes a checkout of that paper's repository, `thomasdeltort/SDP-CROWN` at commit c0ee99b.
"""

import argparse
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

import keras_lipconv as klc
from benchmarks import harness

_CIFAR_MEAN = np.array([125.3, 123.0, 113.9]) / 255
_CIFAR_DEVIATION = 0.225


class Case(NamedTuple):
    """A model's file, its data, its radius, and the share that the paper certifies."""

    file: str
    data: str
    epsilon: float
    published: float


CASES = {
    "MNIST MLP": Case("mnist_mlp", "mnist", 1.0, 0.325),
    "MNIST ConvSmall": Case("mnist_convsmall", "mnist", 0.3, 0.815),
    "CIFAR-10 CNN-A": Case("cifar10_cnn_a", "cifar", 24 / 255, 0.49),
}


def build(case: Case, shape: tuple[int, ...]) -> keras.Model:
    """Return the paper's network, for pixels in [0, 1]."""
    model = keras.Sequential([keras.Input(shape)])
    if case.data == "cifar":
        offsets = (-_CIFAR_MEAN / _CIFAR_DEVIATION).tolist()
        model.add(layers.Rescaling(1 / _CIFAR_DEVIATION, offsets))
    if case.file == "mnist_mlp":
        model.add(layers.Flatten())
        model.add(layers.Dense(100, activation="relu"))
    else:
        model.add(layers.Conv2D(16, 4, 2, "same", activation="relu"))
        model.add(layers.Conv2D(32, 4, 2, "same", activation="relu"))
        model.add(layers.Permute((3, 1, 2)))  # PyTorch flattens the channels first.
        model.add(layers.Flatten())
    model.add(layers.Dense(100, activation="relu"))
    model.add(layers.Dense(10))
    return model


def load_weights(model: keras.Model, path: Path) -> None:
    """Read the raw arrays of a PyTorch file, which lie in the order of the model's weights."""
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if "/data/" in name)
        arrays = [np.frombuffer(archive.read(name), "float32") for name in names]
    for weight, array in zip(model.weights, arrays, strict=True):
        if len(weight.shape) == 4:
            height, width, inputs, outputs = weight.shape
            weight.assign(array.reshape(outputs, inputs, height, width).transpose(2, 3, 1, 0))
        else:
            weight.assign(array.reshape(weight.shape[::-1]).T)


def measure(name: str, folder: Path) -> tuple[list[str], int]:
    """Return a row of the table, and how many radii an attack broke."""
    case = CASES[name]
    x = np.load(folder / "datasets/sdp" / case.data / "X_sdp.npy").astype("float32")
    y = np.load(folder / "datasets/sdp" / case.data / "y_sdp.npy")
    model = build(case, x.shape[1:])
    load_weights(model, folder / "models" / f"{case.file}.pth")

    start = time.process_time()
    local = klc.certify(model, x, y, method="local")
    seconds = (time.process_time() - start) / len(x)
    boxed = klc.certify(model, x, y, method="local", box=(0, 1))

    attacker = klc.attacks.Attacker(model)
    standing = attacker.predict(attacker.pgd_l2(x, y, case.epsilon, steps=100)) == y
    broken = len(attacker.audit(x, local.radii, steps=100).broken)
    broken += len(attacker.audit(x, boxed.radii, steps=100, clip=(0, 1)).broken)
    shares = [
        local.accuracy,
        np.mean(local.global_radii > case.epsilon),
        case.published,
        local.certified_accuracy(case.epsilon),
        boxed.certified_accuracy(case.epsilon),
        np.mean(standing),
    ]
    percents = [f"{100 * share:.1f}" for share in shares]
    return [name, f"{case.epsilon:.3g}", *percents, f"{seconds:.2f}"], broken


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    folder = parser.parse_args().checkout
    rows, broken = zip(*(measure(name, folder) for name in CASES), strict=True)
    header = ["model", "radius", "clean", "global", "SDP-CROWN", "local", "in the box"]
    print(harness.hardware())
    print(harness.markdown([*header, "under PGD", "CPU seconds an image"], list(rows)))
    print(f"\nPGD broke {sum(broken)} radii.")
    return int(sum(broken) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
