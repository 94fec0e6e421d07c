"""PSD layers in a plain six-convolution network, trained from nothing."""

import argparse
import itertools
from typing import Any

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness

WIDTHS = (16, 16, 32, 32, 64, 64)
# Which convolutions are PSD, and at what share of the full rank.
NETWORKS = {
    "all `Conv2D`": ((), None),
    "every second PSD": ((1, 3, 5), None),
    "all six PSD": (range(6), None),
    "every second PSD, rank N/4": ((1, 3, 5), 0.25),
}

Arrays = tuple[np.ndarray, np.ndarray]


def network(
    shape: tuple[int, ...], classes: int, psd: Any, rank_ratio: float | None, normalized: bool
) -> keras.Model:
    """Return three stages of two 3x3 convolutions and a max-pool, then one dense layer."""
    layers = [keras.Input(shape)]
    for index, width in enumerate(WIDTHS):
        options = {"padding": "same", "activation": None if normalized else "relu"}
        if index in psd:
            options.update(rank_ratio=rank_ratio, factors_initializer="centered")
        layers.append((klc.PSDConv2D if index in psd else keras.layers.Conv2D)(width, 3, **options))
        if normalized:
            layers += [keras.layers.BatchNormalization(), keras.layers.ReLU()]
        if index % 2:
            layers.append(keras.layers.MaxPooling2D())
    return keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(classes)])


def fitted(model: keras.Model, train: Arrays, epochs: int) -> keras.Model:
    """Train with Keras's defaults."""
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*train, batch_size=64, epochs=epochs, verbose=0)
    return model


def accuracy(model: keras.Model, test: Arrays) -> float:
    """Return the % correct."""
    return 100 * float(np.mean(model.predict(test[0], 250, verbose=0).argmax(1) == test[1]))


def from_nothing(sizes: Any, train: Arrays, test: Arrays, seeds: int, normalized: bool) -> str:
    """Return each network's accuracy by seed."""
    found: dict[str, list[float]] = {name: [] for name in NETWORKS}
    for name, seed in itertools.product(NETWORKS, range(seeds)):
        keras.backend.clear_session()
        keras.utils.set_random_seed(seed)
        model = fitted(network(*sizes, *NETWORKS[name], normalized), train, 6)
        found[name].append(accuracy(model, test))
    rows = [
        [name, f"{np.mean(each):.1f}", ", ".join(f"{one:.1f}" for one in each)]
        for name, each in found.items()
    ]
    return harness.markdown(["convolutions", "mean", "seeds"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.psd_drop_in", description=__doc__)
    parser.add_argument("--data", required=True, help="as in `keras-lipconv train`")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--normalized", action="store_true", help="add batch normalisation")
    flags = parser.parse_args()
    data = klc.data.load(flags.data)
    train, test = data.train.sample(10_000).arrays(), data.test.sample(4000).arrays()
    sizes = data.image_shape, int(train[1].max()) + 1
    print(from_nothing(sizes, train, test, flags.seeds, flags.normalized))


if __name__ == "__main__":
    main()
