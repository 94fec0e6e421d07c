"""Bound a Wasserstein-1 distance from below with a 1-Lipschitz critic.

The two sets of images differ by a shift of L2 length 2, which is their true distance.
"""

import keras
import numpy as np

import keras_lipconv as klc

first, _ = klc.data.load("digits").test.arrays()
shift = np.random.default_rng(0).normal(size=first.shape[1:]).astype("float32")
second = first + 2 * shift / np.linalg.norm(shift)

critic = keras.Sequential([keras.Input(first.shape[1:])])
critic.add(klc.COCKConv2D(8, strides=2))
critic.add(klc.MaxMin())
critic.add(keras.layers.Flatten())
critic.add(klc.OrthogonalDense(1))

# Kantorovich and Rubinstein: the distance is the largest gap in means of a 1-Lipschitz function.
critic.compile(keras.optimizers.Adam(0.01), lambda side, score: -side * score)
sides = np.repeat([[1.0], [-1.0]], len(first), axis=0)
critic.fit(np.concatenate([first, second]), sides, batch_size=len(sides), epochs=100, verbose=0)

gap = np.mean(critic.predict(first, verbose=0) - critic.predict(second, verbose=0))
print(f"The distance is at least {gap / klc.lipschitz_bound(critic):.3f}; the truth is 2.")
