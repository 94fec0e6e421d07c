"""MobileNet with structured pointwise convolutions."""

from collections.abc import Sequence

import keras

from keras_lipconv.models import catalogue
from keras_lipconv.models.common import PerChannel, image_input
from keras_lipconv.models.families import variants
from keras_lipconv.models.families.variants import Variant, batch_norm, is_small, relu
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

# Each block's channels, as a multiple of the width, and its stride.
_BLOCKS = ((2, 1), (4, 2), (4, 1), (8, 2), (8, 1), (16, 2), *[(16, 1)] * 5, (32, 2), (32, 1))
_SQUARES = 8


def MobileNet(
    *,
    variant: str = "psd",
    rank_ratio: float | Sequence[float | None] | None = None,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    width: int = 32,
    mean: PerChannel = 0.5,
    std: PerChannel = 0.25,
    l2: float = 1e-5,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build MobileNet (version 1), whose eight square 1x1 convolutions are of the `variant`.

    The stem has stride 1 on images of up to 64 pixels a side. The arguments are those of
    `ResNet18`; width 32 is the published network.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> MobileNet(width=2).output_shape
        (None, 10)
    """
    arguments.integer("width", width)
    make = Variant(variant, rank_ratio, l2, count=_SQUARES)
    inputs, x = image_input(input_shape, mean, std)
    x = make.conv(x, width, 3, "stem", strides=1 if is_small(x) else 2)
    x = relu(x, "stem")
    for index, (multiple, strides) in enumerate(_BLOCKS, 1):
        label = f"depthwise_{index}"
        x = keras.layers.DepthwiseConv2D(
            3, strides, "same", use_bias=False, depthwise_initializer="he_normal", name=label
        )(x)
        x = relu(batch_norm(x, label), label)
        x = make.unit(x, width * multiple, 1, f"pointwise_{index}")
    if include_top:
        x = make.classifier(x, classes)
    return keras.Model(inputs, x, name=name or f"mobilenet_{variant}")


catalogue.register(
    catalogue.Family(
        name="mobilenet",
        builder=MobileNet,
        summary="PSD layers for every square 1x1 convolution",
        options=variants.OPTIONS,
        recipe="psd_paper",
        space=variants.SPACE,
        lipschitz=False,
        ranks=lambda _: _SQUARES,
    )
)
