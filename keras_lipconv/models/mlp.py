"""The PSD paper's deep multi-layer perceptron."""

from collections.abc import Sequence
from typing import Any

from keras_lipconv.models import variants
from keras_lipconv.models.common import image_input
from keras_lipconv.models.lazy import keras, layers
from keras_lipconv.models.variants import Variant
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

_VARIANTS = ("psd", "symmetric", "baseline")


def MLP(
    depth: int = 10,
    *,
    variant: str = "psd",
    rank_ratio: float | Sequence[float | None] | None = None,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    width: int = 512,
    mean: Any = 0.5,
    std: Any = 0.25,
    l2: float = 0.0,
    include_top: bool = True,
    name: str | None = None,
) -> "keras.Model":
    """Build a ReLU network of sizes (pixels, 2 * width, width, width, ..., classes).

    Args:
        depth: Number of dense layers, at least 3. All but the first two and the last are square.
        variant: The square layers: `"psd"`, `"symmetric"` or `"baseline"`. The other arguments
            are those of `ResNet18`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> MLP(6, width=16).output_shape
        (None, 10)
    """
    arguments.integer("depth", depth, 3)
    arguments.integer("width", width)
    make = Variant(variant, rank_ratio, l2, allowed=_VARIANTS, count=depth - 3)
    inputs, x = image_input(input_shape, mean, std)
    x = keras.layers.Flatten(name="flatten")(x)
    for index in range(1, depth):
        shared: Any = {
            "activation": "relu",
            "use_bias": True,
            "kernel_regularizer": make.penalty,
            "name": f"dense_{index}",
        }
        if index <= 2 or variant == "baseline":
            units = 2 * width if index == 1 else width
            x = keras.layers.Dense(units, kernel_initializer="he_normal", **shared)(x)
        elif variant == "symmetric":
            x = layers.SymmetricDense(**shared)(x)
        else:
            x = layers.PSDDense(rank_ratio=next(make.ratios), **shared)(x)
    x = make.classifier(x, classes) if include_top else x
    return keras.Model(inputs, x, name=name or f"mlp{depth}_{variant}")


_SUMMARY = "dense ReLU layers, the square ones PSD"
_SPACE = {"variant": ("psd",), "learning_rate": (1e-4, 3e-4, 1e-3)}
variants.register(
    "mlp",
    MLP,
    _SUMMARY,
    range(3, 1001),
    _VARIANTS,
    "psd_paper_mlp",
    ranks=lambda n: n - 3,
    **_SPACE,
)
