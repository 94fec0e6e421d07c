"""A U-Net that is 1-Lipschitz at every image size."""

import keras

from keras_lipconv import layers
from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, image_input
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

DEPTHS = range(1, 7)
CONVS = {"bcop": layers.BCOPConv2D, "shift": layers.ShiftConv2D}


def LipUNet(
    depth: int = 3,
    *,
    width: int = 16,
    input_shape: Shape = (None, None, 3),
    classes: int = 2,
    conv: str = "bcop",
    mean: PerChannel = 0.5,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build a U-Net from pixels in [0, 1] to `classes` outputs per pixel, with a bound of 1.

    On the way down, each level sets half its channels aside, and convolves the rest to half the
    size and twice the channels. The way up joins them again. Nothing is copied, so the skips do
    not raise the bound. The convolutions are local, and take any size.

    Args:
        depth: How often the image is halved, from 1 to 6.
        width: Channels at full size, an even number.
        input_shape: (height, width, channels). Sides may be odd, or `None` for any size.
        classes: Outputs per pixel: logits for segmentation, or an image's channels.
        conv: `"bcop"` for `BCOPConv2D`, or `"shift"` for `ShiftConv2D`.
        mean: Subtracted first: one number, or one per channel.
        include_top: Whether to add the last layer.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> LipUNet(1, width=4, input_shape=(15, 20, 1), classes=3).output_shape
        (None, 15, 20, 3)
    """
    arguments.integer("depth", depth, DEPTHS[0], DEPTHS[-1])
    arguments.integer("classes", classes)
    parts.check_width(width)
    convolution = CONVS[arguments.choice("conv", conv, CONVS)]

    def block(x: Tensor, filters: int, strides: int, name: str) -> Tensor:
        x = convolution(filters, 3, strides, "same", name=name)(x)
        return layers.MaxMin(name=f"{name}_max_min")(x)

    inputs, x = image_input(input_shape, mean, 1.0)
    x = block(x, width, 1, "stem")
    skips = []
    for level in range(1, depth + 1):
        skip, x = layers.ChannelSplit(name=f"split_{level}")(x)
        skips.append(skip)
        x = block(x, width * 2**level, 2, f"down_{level}")
    x = block(x, x.shape[-1], 1, "bottom")
    for level in range(depth, 0, -1):
        x = layers.DepthToSpace(2, name=f"double_{level}")(x)
        x = layers.CropConcatenate(name=f"join_{level}")([skips.pop(), x])
        x = block(x, x.shape[-1], 1, f"up_{level}")
    if include_top:
        x = layers.OrthogonalDense(classes, name="logits")(x)
    return keras.Model(inputs, x, name=name or f"lipunet_{depth}")


catalogue.register(
    catalogue.Family(
        name="lipunet",
        builder=LipUNet,
        summary="an orthogonal U-Net, with outputs for each pixel: masks or images",
        depths=DEPTHS,
        options={
            "width": options.ORTHOGONAL["width"],
            "conv": options.Option(options.CONV.help, tuple(CONVS)),
        },
        recipe="certified_maps",
        space={"learning_rate": (1e-2, 3e-3, 3e-2), "width": (16, 8, 32)},
        maps=True,
    )
)
