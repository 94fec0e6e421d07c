"""Swap each Conv2D for a PSDConv2D, the second of a quarter of the rank, and train as before."""

import keras

import keras_lipconv as klc

data = klc.data.load("digits")
model = keras.Sequential([keras.Input(data.image_shape)])
model.add(klc.PSDConv2D(16, 3, padding="same", activation="relu"))  # Both were Conv2D.
model.add(klc.PSDConv2D(32, 3, padding="same", activation="relu", rank_ratio=0.25))
model.add(keras.layers.Flatten())
model.add(keras.layers.Dense(10, activation="softmax"))

model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(*data.train.arrays(), epochs=5, verbose=2)
_, accuracy = model.evaluate(*data.test.arrays(), verbose=0)
weights = model.layers[1].count_params()
print(f"Test accuracy {accuracy:.1%}; the second layer has {weights:,} weights.")
