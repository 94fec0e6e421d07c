"""Random layers with a bound, for a batch of images."""

import keras
import numpy as np
from keras import layers

from keras_lipconv import layers as own
from keras_lipconv.certification.rules.activations import SLOPES


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def up_to(self, high):
        return int(self.random.integers(1, high + 1))

    def chance(self, share):
        return self.random.random() < share

    def numbers(self, *shape):
        """Multiples of 1/8, which every dtype holds exactly."""
        return (self.random.integers(1, 25, shape) * self.random.choice([-1, 1], shape)) / 8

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
        makers = [
            lambda: None,
            lambda: None,
            lambda: self.pick(*SLOPES, "log_softmax"),
            lambda: self.pick(layers.PReLU(), own.GroupSort(None), own.SymmetricDense()),
            lambda: self.pick(own.PSDConv2D(lipschitz=True), lambda x: 3 * keras.ops.tanh(x)),
        ]
        return self.pick(*makers)()


def keeps_shape(dice, x):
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
            variance=np.abs(dice.numbers(channels)).tolist(),
            invert=dice.pick(True, False),
        ),
        lambda: layers.Rescaling(dice.numbers(channels).tolist(), 0.25),
        lambda: dice.pick(
            layers.Dropout(0.5),
            layers.GaussianNoise(1.0),
            layers.Identity(),
            own.BatchCentering(),
            own.GroupSort(None),
            layers.SpatialDropout2D(0.5),
        ),
        lambda: dice.pick(
            layers.RandomFlip(),
            layers.RandomGaussianBlur(),
            layers.RandomErasing(),
            layers.Pipeline([layers.RandomZoom(0.5), layers.Rescaling(-2.0)]),
        ),
        lambda: layers.SpectralNormalization(
            dice.pick(layers.Dense(channels), layers.Conv2D(channels, 2, padding="same"))
        ),
        lambda: layers.TimeDistributed(
            dice.pick(
                layers.Conv1D(channels, 2, padding="causal", activation="relu"),
                own.OrthogonalDense(channels),
                keras.Sequential([layers.Dense(channels), layers.BatchNormalization()]),
            )
        ),
        lambda: layers.EinsumDense(
            dice.pick("abcd,de->abce", "abcd,bde->abce", "abcd,be->aecd", "abcd,cd->abcd"),
            x.shape[1:],
            activation=dice.pick(None, "tanh"),
        ),
        lambda: own.COCKConv2D(
            channels,
            k=dice.up_to(9),
            t=dice.up_to(8),
            padding=dice.pick("circular", "same"),
            mode=dice.pick("orthogonal", "compact", "paper"),
            activation=dice.activation(),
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
    layer = dice.pick(*makers)()
    if type(layer) is layers.Normalization:
        layer.build(x.shape)  # Keras cannot do so while it infers the shape of a custom layer.
    return layer


def shifts(dice, x):
    """Return a shift layer, or two with nothing between them."""
    first = own.ShiftConv2D(dice.up_to(9), **dice.geometry(x, ["same", "valid", "circular"]))
    second = own.ShiftConv2D(dice.up_to(4), t=dice.up_to(8), activation=dice.activation())
    return dice.pick(first, second, keras.Sequential([first, second]))


def changes_shape(dice, x):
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
        lambda: (
            own.CircularConv2D(dice.up_to(3), **dice.geometry(x, ["circular"]))
            if dice.chance(0.4)
            else shifts(dice, x)
        ),
        lambda: dice.pick(own.PSDConv2D, own.LowRankConv2D)(
            rank=dice.up_to(channels),
            compute=dice.pick("direct", "factored"),
            **dice.geometry(x, ["same", "valid", "circular"]),
        ),
        lambda: own.COCKConv2D(dice.up_to(4), strides=2, mode=dice.pick("orthogonal", "compact")),
        lambda: dice.pick(own.SOCConv2D, own.BCOPConv2D, own.CayleyConv2D)(
            dice.up_to(4), 3, dice.up_to(2), dice.pick("same", "circular")
        ),
        lambda: own.PairNorm(channels % 2) if channels > 1 else layers.Identity(),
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
        lambda: layers.CenterCrop(dice.up_to(7), dice.up_to(7)),
        lambda: layers.Resizing(
            dice.up_to(7),
            dice.up_to(7),
            **dice.pick({"crop_to_aspect_ratio": True}, {"pad_to_aspect_ratio": True}),
        ),
        lambda: (
            dice.pick(layers.AdaptiveAveragePooling2D, layers.AdaptiveMaxPooling2D)(
                (1 + dice.up_to(height - 1), 1 + dice.up_to(width - 1))
            )
            if min(height, width) > 1
            else layers.Identity()
        ),
        lambda: dice.pick(own.SpaceToDepth(), own.L2NormPooling2D(), own.RadialReLU(0.5)),
    ]
    return dice.pick(*makers)()
