"""A family in one file, as a user would write it."""

import keras

import keras_lipconv as klc


def Slab(depth=1, *, input_shape, classes, units=8):
    x = inputs = keras.Input(input_shape)
    x = keras.layers.Flatten()(x)
    for _ in range(depth):
        x = klc.OrthogonalDense(units, activation=klc.MaxMin())(x)
    return keras.Model(inputs, klc.OrthogonalDense(classes)(x))


OPTIONS = {"units": klc.models.Option("of each hidden layer", range(2, 100, 2))}
klc.models.register(
    klc.models.Family("slab", Slab, "dense", (1, 2), OPTIONS, space={"units": (4, 6)})
)
