"""The PSD paper's variants, as the layers that its networks are built from."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import per_layer
from keras_lipconv.models.lazy import keras, layers
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

VARIANTS = ("psd", "linear_psd", "symmetric", "uv", "baseline")


def register(
    name: str,
    builder: Any,
    summary: str,
    depths: Any,
    variants: Any = VARIANTS,
    recipe: str = "psd_paper",
    *,
    ranks: Callable[[Any], int] | None = None,
    **space: Any,
) -> None:
    """Put one of the paper's networks in the catalogue, with the options that they all take."""
    variant = options.Option("the structure of the square layers", variants)
    takes = {"width": options.WIDTH, "variant": variant, "rank_ratio": options.RANK_RATIO}
    space = {"variant": VARIANTS[:2], "learning_rate": (0.1, 0.03, 0.01), **space}
    space["rank_ratio"] = options.RANK_RATIOS
    catalogue.register(
        catalogue.Family(name, builder, summary, depths, takes, recipe, space, False, ranks=ranks)
    )


class Variant:
    """Makes the convolutions of one variant, each with its L2 penalty on the kernel.

    Attributes:
        ratios: Yields the `rank_ratio` of each of the `count` structured layers in turn.
    """

    def __init__(
        self, name: str, rank_ratio: Any, l2: float, allowed: Any = VARIANTS, count: int = 0
    ):
        self.name = arguments.choice("variant", name, allowed)
        if rank_ratio is not None and name in ("symmetric", "baseline"):
            raise arguments.invalid("rank_ratio", f"left out for the {name} variant", rank_ratio)
        self.rank_ratio = rank_ratio
        self.ratios = (
            iter(per_layer("rank_ratio", rank_ratio, count))
            if isinstance(rank_ratio, Collection)
            else itertools.repeat(rank_ratio)
        )
        self.penalty = keras.regularizers.L2(l2) if arguments.number("l2", l2) else None

    def conv(self, x: Tensor, filters: int, size: int, name: str, strides: int = 1) -> Tensor:
        """Apply an ordinary convolution and batch normalisation."""
        shared = {"kernel_initializer": "he_normal", "kernel_regularizer": self.penalty}
        x = keras.layers.Conv2D(
            filters, size, strides, "same", use_bias=False, name=name, **shared
        )(x)
        return batch_norm(x, name)

    def square_conv(self, x: Tensor, size: int, name: str) -> Tensor:
        """Apply the variant's own convolution, and batch normalisation unless it is linear."""
        if self.name == "baseline":
            return self.conv(x, x.shape[-1], size, name)
        shared: Any = {"kernel_size": size, "kernel_regularizer": self.penalty, "name": name}
        if self.name == "symmetric":
            x = layers.SymmetricConv2D(**shared)(x)
        else:
            factored = layers.LowRankConv2D if self.name == "uv" else layers.PSDConv2D
            x = factored(rank_ratio=next(self.ratios), **shared)(x)
        return x if self.name == "linear_psd" else batch_norm(x, name)

    def after_square(self, x: Tensor, name: str) -> Tensor:
        """Apply the ReLU that follows the variant's own convolution, unless it is linear."""
        return x if self.name == "linear_psd" else relu(x, name)

    def unit(self, x: Tensor, filters: int, size: int, name: str) -> Tensor:
        """Apply a convolution, the variant's own if it is square, with what follows it."""
        if x.shape[-1] == filters:
            return self.after_square(self.square_conv(x, size, name), name)
        return relu(self.conv(x, filters, size, name), name)

    def classifier(self, x: Tensor, classes: int) -> Tensor:
        """Average over the image, if there is one, and return the logits."""
        if len(x.shape) == 4:
            x = keras.layers.GlobalAveragePooling2D(name="pool")(x)
        return keras.layers.Dense(
            arguments.integer("classes", classes), kernel_regularizer=self.penalty, name="logits"
        )(x)


def batch_norm(x: Tensor, name: str) -> Tensor:
    """Apply batch normalisation whose statistics settle within a short run."""
    return keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_norm")(x)


def relu(x: Tensor, name: str) -> Tensor:
    """Apply a named ReLU."""
    return keras.layers.ReLU(name=f"{name}_relu")(x)


def is_small(x: Tensor) -> bool:
    """Whether images are small enough to start at full resolution, as on CIFAR."""
    return None not in x.shape[1:3] and min(x.shape[1:3]) <= 64
