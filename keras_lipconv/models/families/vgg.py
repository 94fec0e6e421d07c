"""VGG with structured square convolutions."""

from collections.abc import Sequence

import keras

from keras_lipconv.models import catalogue
from keras_lipconv.models.common import PerChannel, image_input
from keras_lipconv.models.families import variants
from keras_lipconv.models.families.variants import Variant
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

_LAYERS_PER_STAGE = {
    11: (1, 1, 2, 2, 2),
    13: (2, 2, 2, 2, 2),
    16: (2, 2, 3, 3, 3),
    19: (2, 2, 4, 4, 4),
}


def VGG(
    depth: int = 16,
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
) -> keras.Model:
    """Build VGG-11, 13, 16 or 19 with batch normalisation and a one-layer head.

    Every convolution with as many outputs as inputs is of the `variant`. The other arguments
    are those of `ResNet18`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> VGG(11, width=4).output_shape
        (None, 10)
    """
    if depth not in _LAYERS_PER_STAGE:
        raise arguments.invalid("depth", "11, 13, 16 or 19", depth)
    arguments.integer("width", width)
    squares = _squares(depth)
    if isinstance(input_shape, Sequence) and width in input_shape[-1:]:
        squares += 1  # The very first convolution is square too.
    make = Variant(variant, rank_ratio, l2, count=squares)
    inputs, x = image_input(input_shape, mean, std)
    for stage, count in enumerate(_LAYERS_PER_STAGE[depth]):
        for index in range(count):
            x = make.unit(x, width * min(2**stage, 8), 3, f"conv_{stage + 1}_{index + 1}")
        x = keras.layers.MaxPooling2D(2, padding="same", name=f"pool_{stage + 1}")(x)
    if include_top:
        x = make.classifier(x, classes)
    return keras.Model(inputs, x, name=name or f"vgg{depth}_{variant}")


def _squares(depth: int) -> int:
    return sum(_LAYERS_PER_STAGE[depth]) - 4  # The first of each of four stages changes the width.


catalogue.register(
    catalogue.Family(
        name="vgg",
        builder=VGG,
        summary="PSD layers for every square convolution",
        depths=tuple(_LAYERS_PER_STAGE),
        options=variants.OPTIONS,
        recipe="psd_paper",
        space=variants.SPACE,
        lipschitz=False,
        ranks=_squares,
    )
)
