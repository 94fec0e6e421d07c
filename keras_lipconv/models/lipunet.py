"""A U-Net that is 1-Lipschitz at every image size."""

from typing import Any

from keras_lipconv.models.common import image_input
from keras_lipconv.models.lazy import keras, layers
from keras_lipconv.utils.aliases import Shape


def LipUNet(
    depth: int = 3,
    *,
    width: int = 16,
    input_shape: Shape = (None, None, 3),
    classes: int = 2,
    conv: str = "compact",
    mean: Any = 0.5,
    name: str | None = None,
) -> "keras.Model":
    inputs, x = image_input(input_shape, mean, 1.0)

    def block(x, filters, strides=1):
        if conv == "sll":
            x = layers.SpaceToDepth(2)(x) if strides > 1 else x
            if x.shape[-1] != filters:
                x = layers.OrthogonalDense(filters)(x)
            return layers.SLLConv2D()(x)
        if conv == "aol":
            x = layers.SpaceToDepth(2)(x) if strides > 1 else x
            x = layers.AOLConv2D(filters)(x)
        elif conv == "bcop":
            x = layers.BCOPConv2D(filters, 3, strides, "same")(x)
        else:
            x = layers.COCKConv2D(
                filters, 3, strides, "same" if conv == "compact" else "circular", mode=conv
            )(x)
        return layers.MaxMin()(x)

    x, skips = block(x, width), []
    for level in range(depth):
        skip, x = layers.ChannelSplit()(x)
        skips.append(skip)
        x = block(x, 2 * skip.shape[-1] * 2, 2)
    x = block(x, x.shape[-1])
    for skip in skips[::-1]:
        x = layers.CropConcatenate()([skip, layers.DepthToSpace(2)(x)])
        x = block(x, x.shape[-1])
    x = layers.OrthogonalDense(classes)(x)
    return keras.Model(inputs, x)
