"""Seeded random models of every layer that has a bound, for tests and the long run."""

import math

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.activations import SLOPES


class _Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def up_to(self, high):
        return int(self.random.integers(1, high + 1))

    def geometry(self, x, paddings=("same", "valid")):
        size = (self.up_to(4), self.up_to(3))
        strides, dilation = self.pick((1, 1), (1, 1), (2, 1), (3, 1), (1, 2))
        fits = all((s - 1) * dilation < n for s, n in zip(size, x.shape[1:3], strict=True))
        padding = self.pick(*paddings) if fits else paddings[0]
        return {
            "kernel_size": size,
            "strides": strides,
            "dilation_rate": dilation,
            "padding": padding,
        }

    def pooling(self, x):
        size = tuple(self.up_to(min(n, 3)) for n in x.shape[1:3])
        return {"pool_size": size, "strides": self.up_to(3), "padding": self.pick("same", "valid")}

    def activation(self):
        return self.pick(None, self.pick(*SLOPES, "log_softmax"))


def _keeps_shape(dice, x):
    channels = x.shape[-1]
    makers = [
        lambda: layers.Conv2D(
            channels, dice.up_to(3), padding="same", activation=dice.activation()
        ),
        lambda: layers.Dense(channels, dice.activation()),
        lambda: layers.Activation(dice.pick(*SLOPES)),
        lambda: dice.pick(
            layers.LeakyReLU(2.5),
            layers.ELU(3.0),
            layers.PReLU(),
            layers.ReLU(1.0, 0.3),
            layers.Softmax(1),
        ),
        lambda: layers.BatchNormalization(scale=dice.pick(True, False)),
        lambda: layers.Normalization(
            mean=[1.0] * channels,
            variance=dice.random.uniform(0.1, 3, channels).tolist(),
            invert=dice.pick(True, False),
        ),
        lambda: layers.Rescaling(dice.random.normal(size=channels).tolist(), 0.3),
        lambda: dice.pick(
            layers.Dropout(0.5),
            layers.GaussianNoise(1.0),
            layers.Identity(),
            own.BatchCentering(),
            own.GroupSort(None),
        ),
        lambda: own.COCKConv2D(
            channels,
            k=dice.up_to(9),
            t=dice.up_to(8),
            padding=dice.pick("circular", "same"),
            mode=dice.pick("orthogonal", "compact", "paper"),
        ),
        lambda: dice.pick(
            own.PSDDense(),
            own.SymmetricDense(),
            own.SymmetricConv2D(),
            own.OrthogonalDense(channels),
            own.UnitRowDense(channels),
        ),
        lambda: dice.pick(own.MaxMin(), own.Householder()) if channels % 2 == 0 else layers.ReLU(),
    ]
    return dice.pick(*makers)()


def _changes_shape(dice, x):
    _, height, width, channels = x.shape
    makers = [
        lambda: layers.Conv2D(dice.up_to(4), activation=dice.activation(), **dice.geometry(x)),
        lambda: layers.Conv2D(2 * channels, groups=channels, **dice.geometry(x)),
        lambda: layers.DepthwiseConv2D(depth_multiplier=dice.up_to(2), **dice.geometry(x)),
        lambda: layers.SeparableConv2D(
            dice.up_to(3), depth_multiplier=dice.up_to(2), **dice.geometry(x)
        ),
        lambda: layers.Conv2DTranspose(
            dice.up_to(2), dice.up_to(4), dice.up_to(2), dice.pick("same", "valid")
        ),
        lambda: own.CircularConv2D(dice.up_to(3), **dice.geometry(x, ["circular"])),
        lambda: dice.pick(own.PSDConv2D, own.LowRankConv2D)(
            rank=dice.up_to(channels),
            compute=dice.pick("direct", "factored"),
            **dice.geometry(x, ["same", "valid", "circular"]),
        ),
        lambda: own.COCKConv2D(dice.up_to(4), strides=2, mode=dice.pick("orthogonal", "compact")),
        lambda: dice.pick(own.SOCConv2D, own.BCOPConv2D, own.CayleyConv2D)(
            dice.up_to(4), 3, dice.up_to(2), dice.pick("same", "circular")
        ),
        lambda: layers.AveragePooling2D(**dice.pooling(x)),
        lambda: layers.MaxPooling2D(**dice.pooling(x)),
        lambda: dice.pick(layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D)(keepdims=True),
        lambda: layers.UpSampling2D(
            (dice.up_to(2), 2), interpolation=dice.pick("nearest", "bilinear", "bicubic")
        ),
        lambda: layers.Resizing(dice.up_to(7), dice.up_to(7), antialias=dice.pick(True, False)),
        lambda: dice.pick(
            layers.ZeroPadding2D(((1, 0), (0, 2))),
            layers.Cropping2D(((int(height > 1), 0), (0, 0))),
        ),
        lambda: dice.pick(layers.Permute((2, 1, 3)), layers.Reshape((height * width, 1, channels))),
        lambda: dice.pick(own.SpaceToDepth(), own.L2NormPooling2D(), own.RadialReLU(0.5)),
    ]
    return dice.pick(*makers)()


def _block(dice, x):
    kind = dice.pick("plain", "plain", "keep", "merge", "shared", "nested", "broadcast")
    if kind == "plain":
        return _changes_shape(dice, x)(x)
    layer = _keeps_shape(dice, x)
    if kind == "keep":
        return layer(x)
    if kind == "shared":
        return layer(layer(x))
    if kind == "nested":
        inner = keras.Input(x.shape[1:])
        return dice.pick(
            keras.Model(inner, layers.Add()([inner, layer(inner)])), keras.Sequential([layer])
        )(x)
    if kind == "broadcast":
        return dice.pick(layers.Add, layers.Maximum, layers.Average)()(
            [layer(x), layers.GlobalMaxPooling2D(keepdims=True)(x)]
        )
    merge = dice.pick(
        layers.Add,
        layers.Subtract,
        layers.Average,
        layers.Maximum,
        layers.Minimum,
        layers.Concatenate,
        own.ConvexResidual,
    )
    return merge()([dice.pick(x, _keeps_shape(dice, x)(x)), layer(x)])


def random_model(seed):
    """Return a small model with random weights, and a sample for it."""
    dice = _Dice(seed)
    x = inputs = keras.Input((dice.up_to(7), dice.up_to(7), dice.up_to(4)))
    # Short models come close to their bounds, which is where a wrong rule shows.
    for _ in range(dice.pick(1, 1, 2, 3, 4)):
        if x is inputs or math.prod(x.shape[1:]) <= 200:
            x = _block(dice, x)
    model = keras.Model(inputs, x)
    sign = dice.pick(np.abs, np.positive)  # Taps of one sign add up, as the bounds fear.
    for weight in model.weights:
        value = dice.random.normal(size=weight.shape)
        weight.assign(np.abs(value) + 0.05 if "variance" in weight.name else sign(value))
    return model, dice.random.normal(size=inputs.shape[1:]).astype("float32")
