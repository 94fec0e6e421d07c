"""An orthogonal network for rows of numbers in their own units."""

import keras
import numpy as np

from keras_lipconv import layers
from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, check_statistic, input_name
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

DEPTHS = range(1, 13)
SCALING = options.Option("divide each column by its deviation, or all by one", ("each", "shared"))


def LipMLP(
    depth: int = 3,
    *,
    width: int = 128,
    input_shape: Shape,
    classes: int = 1,
    head: str = "unit_row",
    mean: PerChannel = 0.0,
    std: PerChannel = 1.0,
    scaling: str = "each",
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build a network of `OrthogonalDense` and `MaxMin` layers, from rows of numbers to outputs.

    It scales its inputs itself. That counts in its bound, so radii are in the units of the rows.

    Args:
        depth: Number of hidden layers, from 1 to 12.
        width: Units in each, an even number.
        input_shape: (features,). A sample of more axes is flattened.
        classes: Number of outputs: logits, a critic's score, or values for regression.
        head: `"unit_row"` makes each output 1-Lipschitz in the scaled input, and `"orthogonal"`
            all of them together.
        mean: Subtracted first: one number, or one per feature.
        std: Then divided by, likewise. A feature whose deviation is 0 is ignored.
        scaling: `"each"` divides every feature by its own deviation, so the narrowest limits the
            radius. `"shared"` divides all by their root mean square, for features of one unit.
        include_top: Whether to add the last layer.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> from keras_lipconv import lipschitz_bound
        >>> round(lipschitz_bound(LipMLP(1, width=4, input_shape=(2,), std=[0.5, 100])), 2)
        2.0
    """
    arguments.integer("depth", depth, DEPTHS[0], DEPTHS[-1])
    parts.check_width(width)
    SCALING.check("scaling", scaling)
    if not np.ndim(input_shape) or not len(input_shape) or None in input_shape:
        raise arguments.invalid("input_shape", "fully known, as in (30,)", input_shape)
    check_statistic("mean", mean, input_shape[-1], "feature")
    check_statistic("std", std, input_shape[-1], "feature")
    if np.min(std) < 0 or np.max(std) == 0:
        raise arguments.invalid("std", "at least 0, and above 0 for some feature", std)

    inputs = keras.Input(input_shape, name=input_name(input_shape))
    x = _normalization(mean, std, scaling)(inputs)
    if len(input_shape) > 1:
        x = keras.layers.Flatten(name="flatten")(x)
    for number in range(1, depth + 1):
        x = layers.OrthogonalDense(width, name=f"dense_{number}")(x)
        x = layers.MaxMin(name=f"max_min_{number}")(x)
    if include_top:
        x = parts.logits(x, head, classes)
    return keras.Model(inputs, x, name=name or f"lipmlp_{depth}")


def _normalization(mean: PerChannel, std: PerChannel, scaling: str) -> keras.Layer:
    spread = np.asarray(std, float)
    if scaling != "each":
        spread = np.sqrt(np.mean(np.square(std)))
    scale = 1 / np.where(spread > 0, spread, np.inf)
    offset = -scale * np.asarray(mean)
    return keras.layers.Rescaling(
        scale.tolist(), offset.tolist(), name="normalize", dtype="float32"
    )


catalogue.register(
    catalogue.Family(
        name="lipmlp",
        builder=LipMLP,
        summary="orthogonal dense layers for tables of numbers, in their own units",
        depths=DEPTHS,
        options={
            "width": options.ORTHOGONAL["width"],
            "head": options.ORTHOGONAL["head"],
            "scaling": SCALING,
        },
        space={"learning_rate": (3e-3, 1e-3, 1e-2), "width": (128, 32, 256)},
        rows=True,
    )
)
