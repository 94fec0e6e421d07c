"""The zoo's most accurate network that is 1-Lipschitz up to its last layer."""

from collections.abc import Sequence
from typing import Any

from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import per_layer
from keras_lipconv.models.lazy import keras, parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

DEPTHS = range(4, 31, 2)
_ALL_MATRICES = 9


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
    mean: Any = 0.5,
    std: Any = 1.0,
    include_top: bool = True,
    name: str | None = None,
) -> "keras.Model":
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
    convolutions = parts.Convolutions("cock", k, t, mode, None)
    ks, ts = per_layer("k", k, depth), per_layer("t", t, depth)
    stage = depth // 2 - 1
    widths = [width, *[2 * width] * stage, *[4 * width] * (stage + 1)]
    inputs, x = parts.sized_input(input_shape, mean, std, "DeepLipNet")
    for index, filters in enumerate(widths):
        halves, matrices = index in (1, stage + 1, depth - 1), ks[index]
        # Up to 2x2 every frequency is real, so matrices for imaginary parts would go unused.
        if matrices is None and index < depth - 1 and max(x.shape[1:3]) > (4 if halves else 2):
            matrices = _ALL_MATRICES
        start = parts.SharedOrthogonal(identity=index > 0 and not halves)
        x = convolutions.apply(x, filters, 3, halves, matrices, ts[index], index + 1, start)
    if include_top:
        x = parts.dense_logits(parts.pooled(x, pooling), 12 * width, head, classes)
    return keras.Model(inputs, x, name=name or f"deeplipnet_{depth}")


catalogue.register(
    catalogue.Family(
        "deeplipnet",
        DeepLipNet,
        "a layer on the whole image, two stages and a dense layer",
        DEPTHS,
        options.ORTHOGONAL,
        "certified_deep",
        {"k": (9, 3, 5), "t": options.T_VALUES, "learning_rate": (0.1, 0.05, 0.2)},
        stages=lambda depth: [0, *[1] * (depth // 2 - 1), *[2] * (depth // 2 - 1), 3],
    )
)
