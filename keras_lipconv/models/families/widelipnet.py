"""A 1-Lipschitz network that spends few weights well."""

from collections.abc import Sequence

import keras

from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, per_layer
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

STAGES = 3
DEPTHS = range(3, 31, STAGES)
CONVS = ("cock", "shift", "soc", "bcop", "cayley")


def WideLipNet(
    depth: int = 3,
    *,
    width: int = 64,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    conv: str = "cock",
    k: int | Sequence[int | None] | None = None,
    t: int | Sequence[int | None] | None = None,
    mode: str = "orthogonal",
    head: str = "unit_row",
    pooling: str = "flatten",
    mean: PerChannel = 0.5,
    std: PerChannel = 1.0,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build a WideLipNet that maps pixels in [0, 1] to logits.

    Its three stages have `width`, `2 * width` and `2 * width` channels. Each halves the sides in
    its first 3x3 convolution. An `OrthogonalDense` of `8 * width` units comes before the head, and
    `MaxMin` follows every layer but that head. The defaults have 1.55 M weights.

    Args:
        depth: Number of convolutions: 3, 6, ..., 30.
        width: Channels of the first stage, an even number.
        conv: `"cock"`, `"shift"`, or a baseline: `"soc"`, `"bcop"` or `"cayley"`. The other
            arguments are those of `LipConvNet`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> WideLipNet(6, width=4, input_shape=(28, 28, 1)).output_shape
        (None, 10)
    """
    if depth not in DEPTHS:
        raise arguments.invalid("depth", "one of 3, 6, ..., 30", depth)
    parts.check_width(width)
    convolutions = parts.Convolutions(arguments.choice("conv", conv, CONVS), k, t, mode)
    k_values = per_layer("k", k, depth)
    t_values = per_layer("t", t, depth)
    inputs, x = parts.sized_input(input_shape, mean, std, "WideLipNet")
    for index in range(depth):
        stage, position = divmod(index, depth // STAGES)
        x = convolutions.apply(
            x,
            width if stage == 0 else 2 * width,
            side=3,
            halve=position == 0,
            k=k_values[index],
            t=t_values[index],
            number=index + 1,
        )
    if include_top:
        x = parts.pooled(x, pooling)
        x = parts.dense_logits(x, 8 * width, head, classes)
    return keras.Model(inputs, x, name=name or f"widelipnet_{depth}")


catalogue.register(
    catalogue.Family(
        name="widelipnet",
        builder=WideLipNet,
        summary="three wide orthogonal stages and a dense layer; quick to train",
        depths=DEPTHS,
        options={**options.ORTHOGONAL, "conv": options.Option(options.CONV.help, CONVS)},
        recipe="certified_muon",
        space={"k": (5, 2, 3, 9), "t": options.T_VALUES, "learning_rate": (0.15, 0.07, 0.3)},
        stages=lambda depth: [layer * STAGES // depth for layer in range(depth)],
    )
)
