"""The zoo's most accurate certified network, which also ships trained."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import keras

from keras_lipconv import layers
from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, per_layer
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

DEPTHS = (3, 4, 5, 6)
_GRID = 4
_TRAINED = {
    name: Path(__file__).parent.parent / f"{name}.keras" for name in ("cifar10", "cifar10_small")
}


def SmoothLipNet(
    depth: int = 3,
    *,
    width: int = 64,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    conv: str = "cock",
    k: int | None = None,
    t: int | Sequence[int | None] | None = None,
    mean: PerChannel = 0.5,
    std: PerChannel = 1.0,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build a SmoothLipNet that maps pixels in [0, 1] to logits.

    Each COCK layer halves the sides, and `PairNorm` follows it. The last three have `width`,
    `2 * width` and `2 * width` channels, and any before them `width / 2`. Maps that are then above
    4x4 are pooled to that. A `SmoothHead` of `10 * width` units gives the logits. The defaults have
    1.44 M weights.

    Args:
        depth: Number of convolutions: 3 for sides up to 32 pixels, 4 for 64, 5 for 128, 6 for 224.
        width: Channels of the third convolution from the end, an even number.
        conv: `"cock"`, or `"shift"` for shift layers in place of the COCK layers.
        k: The most matrices in a convolution after the first, from 1 to 9. `None` is 9. The last
            has at most 5, and the first, whose matrices are small, has 49 in a 7x7 kernel. The
            other arguments are those of `LipConvNet`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range.

    Example:
        >>> SmoothLipNet(4, width=8, input_shape=(64, 48, 3)).output_shape
        (None, 10)
    """
    arguments.integer("depth", depth, DEPTHS[0], DEPTHS[-1])
    parts.check_width(width)
    parts.check_cock_or_shift(conv, k)
    most_matrices = arguments.optional_integer("k", k, 1, 9) or 9
    t_values = per_layer("t", t, depth)
    # Each layer's channels, and the eighths of them that `PairNorm` passes on unchanged.
    stages = [(max(width // 2, 2), 4)] * (depth - 3)
    stages += [(width, 2), (2 * width, 3), (2 * width, 4)]
    inputs, x = parts.sized_input(input_shape, mean, std, "SmoothLipNet")

    for number, (filters, eighths) in enumerate(stages, 1):
        strides = parts.halving_strides(x)
        shortest_side = math.ceil(min(x.shape[1:3]) / 2)
        side = 7 if conv == "cock" and number == 1 and shortest_side >= 7 else 3
        if number < depth and shortest_side > 2:
            matrices = side**2
        else:  # On small maps, further matrices would go unused.
            matrices = parts.least_k(x, strides, side, "circular") or 1
        if number > 1:
            matrices = min(matrices, most_matrices)
        x = parts.cock_or_shift(
            conv, x, filters, side, strides, k=matrices, t=t_values[number - 1], number=number
        )
        pairs = max(filters * (8 - eighths) // 16, 1)
        x = layers.PairNorm(filters - 2 * pairs, name=f"pair_norm_{number}")(x)
    if include_top:
        x = parts.pooled(x, "grid", _GRID)
        x = keras.layers.Flatten(name="flatten")(x)
        x = layers.SmoothHead(arguments.integer("classes", classes, 2), 10 * width, name="head")(x)
    return keras.Model(inputs, x, name=name or f"smoothlipnet_{depth}")


def preset_for(shape: Shape) -> str:
    """Return the name of the least deep model that halves such images down to the head's grid."""
    side = max(size or 1 for size in shape[:2])
    deep_enough = [depth for depth in DEPTHS if side <= _GRID * 2**depth]
    depth = min(deep_enough, default=DEPTHS[-1])
    if depth == DEPTHS[0]:
        return f"smoothlipnet-{depth}"
    return f"smoothlipnet_photo-{depth}"


_FAMILY = catalogue.register(
    catalogue.Family(
        name="smoothlipnet",
        builder=SmoothLipNet,
        summary="strided orthogonal layers and a smooth head; certifies the most",
        depths=DEPTHS,
        options={
            "width": options.ORTHOGONAL["width"],
            "k": dataclasses.replace(options.ORTHOGONAL["k"], per_layer=False),
            "t": options.ORTHOGONAL["t"],
            "conv": options.COCK_OR_SHIFT,
        },
        recipe="certified_smooth",
        space={
            "k": (9, 3, 5),
            "t": options.T_VALUES,
            "learning_rate": (0.1, 0.05, 0.2),
            "train_radius": (56 / 255, 112 / 255, 168 / 255, 224 / 255),
        },
        defaults={"k": 9},
        recommended=True,
        weights=_TRAINED,
    )
)
_PRESET = dataclasses.replace(_FAMILY, recommended=False, weights={})
catalogue.register(
    dataclasses.replace(
        _PRESET,
        name="smoothlipnet_photo",
        summary="SmoothLipNet for photographs of 64, 128 and 224 pixels",
        depths=DEPTHS[1:],
        recipe="certified_photo",
        space={**_FAMILY.space, "train_radius": (1.0, 2.0, 0.5)},
    )
)
catalogue.register(
    dataclasses.replace(
        _PRESET,
        name="smoothlipnet_large",
        summary="SmoothLipNet at width 192, with 12.7 M weights, for a GPU; not yet run",
        defaults={**_FAMILY.defaults, "width": 192},
    )
)
