"""The zoo's most accurate certified network, which also ships trained."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import per_layer
from keras_lipconv.models.lazy import keras, layers, parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

DEPTHS = (3, 4, 5, 6)
_GRID = 4


def SmoothLipNet(
    depth: int = 3,
    *,
    width: int = 64,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    k: int | None = None,
    t: int | Sequence[int | None] | None = None,
    mean: Any = 0.5,
    std: Any = 1.0,
    include_top: bool = True,
    name: str | None = None,
) -> "keras.Model":
    """Build a SmoothLipNet that maps pixels in [0, 1] to logits.

    Each COCK layer halves the sides, and `PairNorm` follows it. The last three have `width`,
    `2 * width` and `2 * width` channels, and any before them `width / 2`. Maps that are then above
    4x4 are pooled to that. A `SmoothHead` of `10 * width` units gives the logits. The defaults have
    1.44 M weights.

    Args:
        depth: Number of convolutions: 3 for sides up to 32 pixels, 4 for 64, 5 for 128, 6 for 224.
        width: Channels of the third convolution from the end, an even number.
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
    most, ts = arguments.optional_integer("k", k, 1, 9) or 9, per_layer("t", t, depth)
    # Each layer's channels, and the eighths of them that `PairNorm` passes on unchanged.
    stages = [*[(max(width // 2, 2), 4)] * (depth - 3), (width, 2), (2 * width, 3), (2 * width, 4)]
    inputs, x = parts.sized_input(input_shape, mean, std, "SmoothLipNet")
    for number, (filters, eighths) in enumerate(stages, 1):
        strides = (min(x.shape[1], 2), min(x.shape[2], 2))
        shortest = min(-(-size // 2) for size in x.shape[1:3])
        side = 7 if number == 1 and shortest >= 7 else 3
        # On small maps, further matrices would go unused.
        least = parts.least_k(x, strides, side, "circular") or 1
        matrices = side**2 if number < depth and shortest > 2 else least
        matrices = matrices if number == 1 else min(matrices, most)
        own: Any = {"k": matrices, "t": ts[number - 1], "name": f"conv_{number}"}
        x = layers.COCKConv2D(filters, side, strides, **own)(x)
        pairs = max(filters * (8 - eighths) // 16, 1)
        x = layers.PairNorm(filters - 2 * pairs, name=f"pair_norm_{number}")(x)
    if include_top:
        x = keras.layers.Flatten(name="flatten")(parts.pooled(x, "grid", _GRID))
        x = layers.SmoothHead(arguments.integer("classes", classes, 2), 10 * width, name="head")(x)
    return keras.Model(inputs, x, name=name or f"smoothlipnet_{depth}")


def preset_for(shape: Shape) -> str:
    """Return the name of the least deep model that halves such images down to the head's grid."""
    side = max(size or 1 for size in shape[:2])
    depth = next((depth for depth in DEPTHS if side <= _GRID * 2**depth), DEPTHS[-1])
    return f"smoothlipnet{'_photo' * (depth > 3)}-{depth}"


_FAMILY = catalogue.register(
    catalogue.Family(
        "smoothlipnet",
        SmoothLipNet,
        "strided orthogonal layers and a smooth head; certifies the most",
        DEPTHS,
        {
            "width": options.ORTHOGONAL["width"],
            "k": dataclasses.replace(options.ORTHOGONAL["k"], per_layer=False),
            "t": options.ORTHOGONAL["t"],
        },
        "certified_smooth",
        {"k": (9, 3, 5), "t": options.T_VALUES, "learning_rate": (0.1, 0.05, 0.2)},
        recommended=True,
        weights={"cifar10": Path(__file__).with_name("cifar10.keras")},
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
    )
)
catalogue.register(
    dataclasses.replace(
        _PRESET,
        name="smoothlipnet_large",
        summary="SmoothLipNet at width 192, with 12.7 M weights, for a GPU; not yet run",
        defaults={"width": 192},
    )
)
