"""The PSD paper's deep multi-layer perceptron."""

import dataclasses
from collections.abc import Sequence

import keras

from keras_lipconv import layers
from keras_lipconv.models import catalogue
from keras_lipconv.models.common import PerChannel, image_input
from keras_lipconv.models.families import variants
from keras_lipconv.models.families.variants import Variant
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape

_VARIANTS = ("psd", "symmetric", "baseline")
_VARIANT_OPTION = dataclasses.replace(variants.OPTIONS["variant"], values=_VARIANTS)


def MLP(
    depth: int = 10,
    *,
    variant: str = "psd",
    rank_ratio: float | Sequence[float | None] | None = None,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    width: int = 512,
    mean: PerChannel = 0.5,
    std: PerChannel = 0.25,
    l2: float = 0.0,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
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
    make = Variant(variant, rank_ratio, l2, count=depth - 3, allowed=_VARIANTS)
    inputs, x = image_input(input_shape, mean, std)
    x = keras.layers.Flatten(name="flatten")(x)
    for index in range(1, depth):
        shared: Config = {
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
    if include_top:
        x = make.classifier(x, classes)
    return keras.Model(inputs, x, name=name or f"mlp{depth}_{variant}")


catalogue.register(
    catalogue.Family(
        name="mlp",
        builder=MLP,
        summary="dense ReLU layers, the square ones PSD",
        depths=range(3, 1001),
        options={**variants.OPTIONS, "variant": _VARIANT_OPTION},
        recipe="psd_paper_mlp",
        space={**variants.SPACE, "variant": ("psd",), "learning_rate": (1e-4, 3e-4, 1e-3)},
        lipschitz=False,
        ranks=lambda depth: depth - 3,
    )
)
