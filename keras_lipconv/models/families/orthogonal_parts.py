"""The choice of convolution and head that the 1-Lipschitz models share."""

import math

import keras

from keras_lipconv import layers
from keras_lipconv.models.common import PerChannel, image_input
from keras_lipconv.models.options import COCK_OR_SHIFT, ORTHOGONAL
from keras_lipconv.ops.bands.plan import smallest_equivalent_k
from keras_lipconv.ops.padding import torus_size
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor

# Each kind of convolution, and those of k, t and mode that it takes.
CONVS: dict[str, tuple[type, tuple[str, ...]]] = {
    "cock": (layers.COCKConv2D, ("k", "t", "mode")),
    "cock_psd": (layers.COCKConv2D, ("k", "t", "mode")),
    "shift": (layers.ShiftConv2D, ("t",)),
    "soc": (layers.SOCConv2D, ()),
    "bcop": (layers.BCOPConv2D, ("t",)),
    "cayley": (layers.CayleyConv2D, ()),
}
_COCK_LAYERS = {1: layers.COCKConv1D, 2: layers.COCKConv2D, 3: layers.COCKConv3D}
_SHIFT_LAYERS = {1: layers.ShiftConv1D, 2: layers.ShiftConv2D, 3: layers.ShiftConv3D}
HEADS = {"orthogonal": layers.OrthogonalDense, "unit_row": layers.UnitRowDense}


class Convolutions:
    """A checked kind of convolution, with its mode and padding."""

    def __init__(self, conv: str, k: object, t: object, mode: str, padding: str | None = None):
        self._class, self._takes = CONVS[arguments.choice("conv", conv, CONVS)]
        rule = f"left out for conv={conv!r}"
        if k is not None and "k" not in self._takes:
            raise arguments.invalid("k", rule, k)
        if t is not None and "t" not in self._takes:
            raise arguments.invalid("t", rule, t)
        if mode != "orthogonal" and "mode" not in self._takes:
            raise arguments.invalid("mode", rule, mode)
        if not padding:
            padding = "same" if conv == "soc" else "circular"
        self._mode = mode
        self.padding = arguments.choice("padding", padding, ("circular", "same"))

    def apply(
        self,
        x: Tensor,
        filters: int,
        side: int,
        *,
        halve: bool,
        k: int | None,
        t: int | None,
        number: int,
        start: keras.Initializer | None = None,
    ) -> Tensor:
        """Return `x` after the convolution of this `number`, and `MaxMin`."""
        strides = halving_strides(x) if halve else (1, 1)
        if "k" in self._takes and k is None and self._mode == "orthogonal":
            k = least_k(x, strides, side, self.padding)
        kernel_size: Shape = arguments.pair("kernel_size", side)
        if self._class is layers.ShiftConv2D:
            kernel_size = _shift_kernel(x, kernel_size, strides)
        given = {"k": k, "t": t, "mode": self._mode}
        options = {name: given[name] for name in self._takes}
        convolution = self._class(
            filters,
            kernel_size,
            strides,
            self.padding,
            proxy_initializer=start,
            name=f"conv_{number}",
            **options,
        )
        return layers.MaxMin(name=f"max_min_{number}")(convolution(x))


def check_cock_or_shift(conv: str, k: object, mode: str = "orthogonal") -> None:
    """Raise unless `conv` is one of these two, and takes the other arguments."""
    Convolutions(arguments.choice("conv", conv, COCK_OR_SHIFT.words), k, None, mode)


def cock_or_shift(
    conv: str,
    x: Tensor,
    filters: int,
    side: int,
    strides: Shape,
    *,
    k: int | None,
    t: int | None,
    number: int,
    mode: str = "orthogonal",
) -> Tensor:
    """Return `x` after the circular convolution of this `number`, in its own dimensions."""
    dims = len(strides)
    name = f"conv_{number}"
    if conv == "shift":
        kernel_size = _shift_kernel(x, (side,) * dims, strides)
        return _SHIFT_LAYERS[dims](filters, kernel_size, strides, t=t, name=name)(x)
    return _COCK_LAYERS[dims](filters, side, strides, k=k, t=t, mode=mode, name=name)(x)


def _shift_kernel(x: Tensor, kernel_size: Shape, strides: Shape) -> Shape:
    """Return the kernel size, but 1 along an axis that leaves the channels nowhere to move."""
    axes = zip(x.shape[1:-1], kernel_size, strides, strict=True)
    return tuple(side if size > stride else 1 for size, side, stride in axes)


def halving_strides(x: Tensor) -> Pair:
    """Return the strides that halve the sides of these maps. A side of 1 is not halved."""
    return min(x.shape[1], 2), min(x.shape[2], 2)


def check_width(width: int) -> None:
    """Raise unless `MaxMin` can pair this many channels."""
    ORTHOGONAL["width"].check("width", arguments.integer("width", width, 2))


def sized_input(
    input_shape: Shape, mean: PerChannel, std: PerChannel, model: str
) -> tuple[Tensor, Tensor]:
    """Return `image_input` for a model that needs to know the size."""
    inputs, x = image_input(input_shape, mean, std)
    if None in input_shape:
        raise arguments.invalid("input_shape", f"fully known in {model}", input_shape)
    return inputs, x


def pooled(x: Tensor, pooling: str, side: int = 2) -> Tensor:
    """Return the last maps as they are, or for `"grid"` their L2 norms in side x side cells."""
    if arguments.choice("pooling", pooling, ORTHOGONAL["pooling"].words) == "flatten":
        return x
    window = tuple(math.ceil(size / side) for size in x.shape[1:3])
    if window == (1, 1):
        return x
    return layers.L2NormPooling2D(window, name="pool")(x)


def logits(x: Tensor, head: str, classes: int) -> Tensor:
    """Return the last layer's output."""
    head_class = HEADS[arguments.choice("head", head, HEADS)]
    return head_class(arguments.integer("classes", classes), name="logits")(x)


def dense_logits(x: Tensor, units: int, head: str, classes: int) -> Tensor:
    """Return the head's output after one hidden `OrthogonalDense` on the flattened maps."""
    x = keras.layers.Flatten(name="flatten")(x)
    x = layers.OrthogonalDense(units, name="dense")(x)
    x = layers.MaxMin(name="dense_max_min")(x)
    return logits(x, head, classes)


def least_k(x: Tensor, strides: Pair, side: int, padding: str) -> int | None:
    """Return the least k with which a layer on `x` is as free as with one matrix per class."""
    kernel_size = arguments.pair("kernel_size", side)
    if not all(size % 2 for size in kernel_size):
        return None  # The layer explains an even size.
    folded = (math.ceil(x.shape[1] / strides[0]), math.ceil(x.shape[2] / strides[1]))
    return smallest_equivalent_k(torus_size(folded, kernel_size, padding), kernel_size)
