"""The zoo's most accurate network that is 1-Lipschitz up to its last layer."""

from collections.abc import Sequence

import keras

from keras_lipconv.initializers import SharedOrthogonal
from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, per_layer
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

DEPTHS = range(4, 31, 2)
_ALL_MATRICES = 9
_WIDTH_MULTIPLES = (1, 2, 4, 4)  # By stage.


def DeepLipNet(
    depth: int = 8,
    *,
    width: int = 32,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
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
    """Build a DeepLipNet that maps pixels in [0, 1] to logits.

    A 3x3 COCK layer of `width` channels acts on the whole image. Two stages of `2 * width` and
    `4 * width` channels follow. Each halves the sides in its first layer, and its other layers
    start at the identity. One more strided layer and an `OrthogonalDense` of `12 * width` units
    come before the head. `MaxMin` follows every layer but that head. The defaults have 1.86 M
    weights.

    Args:
        depth: Number of convolutions: 4, 6, ..., 30.
        width: Channels of the first layer, an even number.
        k: One value, or one per convolution. `None` is 9, except in the last convolution and on
            maps of at most 2x2. The other arguments are those of `LipConvNet`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> DeepLipNet(6, width=2, input_shape=(28, 28, 1)).output_shape
        (None, 10)
    """
    if depth not in DEPTHS:
        raise arguments.invalid("depth", "one of 4, 6, ..., 30", depth)
    parts.check_width(width)
    convolutions = parts.Convolutions("cock", k, t, mode)
    k_values = per_layer("k", k, depth)
    t_values = per_layer("t", t, depth)
    stages = _stages(depth)
    inputs, x = parts.sized_input(input_shape, mean, std, "DeepLipNet")

    for index, stage in enumerate(stages):
        halves = index > 0 and stage != stages[index - 1]
        # Up to 2x2 every frequency is real, so matrices for imaginary parts would go unused.
        ends_above_2x2 = max(x.shape[1:3]) > (4 if halves else 2)
        matrices = k_values[index]
        if matrices is None and index < depth - 1 and ends_above_2x2:
            matrices = _ALL_MATRICES
        x = convolutions.apply(
            x,
            width * _WIDTH_MULTIPLES[stage],
            side=3,
            halve=halves,
            k=matrices,
            t=t_values[index],
            number=index + 1,
            start=SharedOrthogonal(identity=index > 0 and not halves),
        )
    if include_top:
        x = parts.pooled(x, pooling)
        x = parts.dense_logits(x, 12 * width, head, classes)
    return keras.Model(inputs, x, name=name or f"deeplipnet_{depth}")


def _stages(depth: int) -> list[int]:
    """Return each convolution's stage. The first and the last convolution have their own."""
    length = depth // 2 - 1
    return [0] + [1] * length + [2] * length + [3]


catalogue.register(
    catalogue.Family(
        name="deeplipnet",
        builder=DeepLipNet,
        summary="a layer on the whole image, two stages and a dense layer",
        depths=DEPTHS,
        options=options.ORTHOGONAL,
        recipe="certified_deep",
        space={"k": (9, 3, 5), "t": options.T_VALUES, "learning_rate": (0.1, 0.05, 0.2)},
        stages=_stages,
    )
)
