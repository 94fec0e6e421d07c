"""ResNet-18 and ResNet-34 with a structured second convolution in every block."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_lipconv.models import catalogue
from keras_lipconv.models.common import PerChannel, image_input
from keras_lipconv.models.families import variants
from keras_lipconv.models.families.variants import Variant, is_small, relu
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def ResNet18(
    *,
    variant: str = "psd",
    rank_ratio: float | Sequence[float | None] | None = None,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    width: int = 64,
    mean: PerChannel = 0.5,
    std: PerChannel = 0.25,
    l2: float = 1e-5,
    include_top: bool = True,
    name: str | None = None,
    depth: int = 18,
) -> keras.Model:
    """Build the PSD paper's ResNet-18, from pixels in [0, 1] to logits.

    Images of up to 64 pixels a side get a 3x3 stem. Larger ones, like the paper's 160x160, and
    unknown sizes get a 7x7 stem of stride 2 and max pooling.

    Args:
        variant: The second convolution of each block: `"psd"`, `"linear_psd"` (without the batch
            normalisation and ReLU after it), `"symmetric"`, `"uv"` or `"baseline"`.
        rank_ratio: Its rank as a fraction of its channels, for the PSD and UV variants: one
            value, or one for each such layer.
        input_shape: (height, width, channels).
        classes: Number of logits.
        width: Channels of the first stage. 64 is the published network.
        mean: Subtracted from the pixels inside the model: one number, or one per channel.
        std: Divides them after that.
        l2: Weight of the L2 penalty on every kernel.
        include_top: `False` ends the model at its last feature map, for a head of your own.
        name: The model's name.
        depth: 34 gives `ResNet34`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> ResNet18(rank_ratio=0.5, width=8).output_shape
        (None, 10)
    """
    if depth not in _BLOCKS:
        raise arguments.invalid("depth", "18 or 34", depth)
    make = Variant(variant, rank_ratio, l2, count=sum(_BLOCKS[depth]))
    inputs, x = image_input(input_shape, mean, std)
    x = _body(x, _BLOCKS[depth], make, width)
    if include_top:
        x = make.classifier(x, classes)
    return keras.Model(inputs, x, name=name or f"resnet{depth}_{variant}")


def ResNet34(**options: Any) -> keras.Model:
    """Build the PSD paper's ResNet-34. The arguments are those of `ResNet18`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> ResNet34(variant="symmetric", width=4, input_shape=(160, 160, 3)).output_shape
        (None, 10)
    """
    return ResNet18(depth=34, **options)


def _body(x: Tensor, blocks: Sequence[int], variant: Variant, width: int) -> Tensor:
    arguments.integer("width", width)
    if is_small(x):
        x = relu(variant.conv(x, width, 3, "stem"), "stem")
    else:
        x = relu(variant.conv(x, width, 7, "stem", strides=2), "stem")
        x = keras.layers.MaxPooling2D(3, 2, "same", name="stem_pool")(x)
    for stage, count in enumerate(blocks):
        for block in range(count):
            strides = 2 if stage > 0 and block == 0 else 1
            x = _block(x, variant, width * 2**stage, strides, f"block_{stage + 1}_{block + 1}")
    return x


def _block(x: Tensor, variant: Variant, filters: int, strides: int, name: str) -> Tensor:
    shortcut = x
    if strides > 1:
        shortcut = variant.conv(x, filters, 1, f"{name}_shortcut", strides)
    x = variant.conv(x, filters, 3, f"{name}_conv_1", strides)
    x = relu(x, f"{name}_conv_1")
    x = variant.square_conv(x, 3, f"{name}_conv_2")
    x = keras.layers.Add(name=f"{name}_add")([shortcut, x])
    return variant.after_square(x, name)


catalogue.register(
    catalogue.Family(
        name="resnet",
        builder=lambda depth, **given: ResNet18(depth=depth, **given),
        summary="a PSD layer as the second convolution of every block",
        depths=tuple(_BLOCKS),
        options=variants.OPTIONS,
        recipe="psd_paper",
        space=variants.SPACE,
        lipschitz=False,
        ranks=lambda depth: sum(_BLOCKS[depth]),
    )
)
