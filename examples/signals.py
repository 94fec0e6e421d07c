"""Classify time series with an orthogonal network, beside a stock `Conv1D` one.

    python examples/signals.py GunPoint_TRAIN.txt GunPoint_TEST.txt

The files are a set of the UCR archive: in each row a label, then the values. Without them, it
makes up noisy chirps that rise or fall.
"""

import sys

import keras
import numpy as np

import keras_lipconv as klc


def chirps(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random, time = np.random.default_rng(seed), np.linspace(0, 1, 128)
    labels = np.arange(count) % 2
    sweep = np.where(labels[:, None], time, 1 - time) ** 2
    waves = np.sin(2 * np.pi * (12 * sweep + random.random((count, 1))))
    return waves + 0.3 * random.normal(size=waves.shape), labels


def ucr(path: str) -> tuple[np.ndarray, np.ndarray]:
    rows = np.loadtxt(path)
    return rows[:, 1:], rows[:, 0].astype(int).astype(str)


paths = [word for word in sys.argv[1:] if word.endswith((".txt", ".tsv"))]
data = klc.data.load(tuple(map(ucr, paths)) or (chirps(128, 0), chirps(128, 1)), dims=1)
options = {"epochs": 100 if paths else 10, "batch_size": 16, "epsilons": 0.3, "verbose": False}

keras.utils.set_random_seed(0)
stock = keras.Sequential([keras.Input(data.image_shape)])
for filters in (32, 64, 64, 64):
    stock.add(keras.layers.Conv1D(filters, 9, 2, "same", activation="relu"))
stock.add(keras.layers.Flatten())
stock.add(keras.layers.Dense(len(data.class_names)))
stock.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

for name, model in (("Conv1D", stock), ("LipSignalNet", "lipsignalnet")):
    test = klc.train(model, data, **options).evaluation.test
    print(f"{name}: {test.accuracy:.1%} clean, {test.certified_accuracy(0.3):.1%} certified at 0.3")
