"""The PSD paper's variants, as the layers that its networks are built from."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import keras

from keras_lipconv import layers
from keras_lipconv.models import options
from keras_lipconv.models.common import per_layer
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

VARIANTS = ("psd", "linear_psd", "symmetric", "uv", "baseline")
OPTIONS = {
    "width": options.WIDTH,
    "variant": options.Option("the structure of the square layers", VARIANTS),
    "rank_ratio": options.RANK_RATIO,
}
SPACE: dict[str, Sequence[options.OptionValue]] = {
    "variant": ("psd", "linear_psd"),
    "learning_rate": (0.1, 0.03, 0.01),
    "rank_ratio": options.RANK_RATIOS,
}


class Variant:
    """Makes the convolutions of one variant, each with its L2 penalty on the kernel.

    Attributes:
        ratios: Yields the `rank_ratio` of each of the `count` structured layers in turn.
    """

    def __init__(
        self,
        name: str,
        rank_ratio: float | Sequence[float | None] | None,
        l2: float,
        count: int,
        allowed: Sequence[str] = VARIANTS,
    ):
        self.name = arguments.choice("variant", name, allowed)
        if rank_ratio is not None and name in ("symmetric", "baseline"):
            raise arguments.invalid("rank_ratio", f"left out for the {name} variant", rank_ratio)
        self.ratios: Iterator[float | None]
        if isinstance(rank_ratio, Collection):
            ratios: list[float | None] = per_layer("rank_ratio", rank_ratio, count)
            self.ratios = iter(ratios)
        else:
            self.ratios = itertools.repeat(rank_ratio)
        self.penalty = None
        if arguments.number("l2", l2) > 0:
            self.penalty = keras.regularizers.L2(l2)

    def conv(self, x: Tensor, filters: int, size: int, name: str, strides: int = 1) -> Tensor:
        """Apply an ordinary convolution and batch normalisation."""
        x = keras.layers.Conv2D(
            filters,
            size,
            strides,
            "same",
            use_bias=False,
            kernel_initializer="he_normal",
            kernel_regularizer=self.penalty,
            name=name,
        )(x)
        return batch_norm(x, name)

    def square_conv(self, x: Tensor, size: int, name: str) -> Tensor:
        """Apply the variant's own convolution, and batch normalisation unless it is linear."""
        if self.name == "baseline":
            return self.conv(x, x.shape[-1], size, name)
        shared: Config = {"kernel_size": size, "kernel_regularizer": self.penalty, "name": name}
        if self.name == "symmetric":
            x = layers.SymmetricConv2D(**shared)(x)
        elif self.name == "uv":
            x = layers.LowRankConv2D(rank_ratio=next(self.ratios), **shared)(x)
        else:
            x = layers.PSDConv2D(rank_ratio=next(self.ratios), **shared)(x)
        if self.name == "linear_psd":
            return x
        return batch_norm(x, name)

    def after_square(self, x: Tensor, name: str) -> Tensor:
        """Apply the ReLU that follows the variant's own convolution, unless it is linear."""
        if self.name == "linear_psd":
            return x
        return relu(x, name)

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
