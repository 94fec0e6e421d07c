"""LipConvNet, the standard network for certified L2 robustness."""

from collections.abc import Collection, Sequence
from typing import Any

import keras

from keras_lipconv import arguments, layers
from keras_lipconv.aliases import Pair, Shape, Tensor
from keras_lipconv.models.common import image_input, per_layer
from keras_lipconv.ops.band_plan import smallest_equivalent_k
from keras_lipconv.ops.padding import torus_size

STAGES = 5
DEPTHS = range(5, 41, STAGES)
# Each kind of convolution, and those of k, t and mode that it takes.
CONVS: dict[str, tuple[type, tuple[str, ...]]] = {
    "cock": (layers.COCKConv2D, ("k", "t", "mode")),
    "cock_psd": (layers.COCKConv2D, ("k", "t", "mode")),
    "soc": (layers.SOCConv2D, ()),
    "bcop": (layers.BCOPConv2D, ("t",)),
    "cayley": (layers.CayleyConv2D, ()),
}
HEADS = {"orthogonal": layers.OrthogonalDense, "unit_row": layers.UnitRowDense}


def LipConvNet(
    depth: int = 5,
    *,
    width: int = 32,
    input_shape: Shape = (32, 32, 3),
    classes: int = 10,
    conv: str = "cock",
    k: int | Sequence[int | None] | None = None,
    t: int | Sequence[int | None] | None = None,
    mode: str = "orthogonal",
    rank_ratio: float | None = None,
    kernel_size: int = 3,
    padding: str | None = None,
    head: str = "orthogonal",
    mean: Any = 0.5,
    std: Any = 1.0,
    name: str | None = None,
) -> keras.Model:
    """Build a LipConvNet that maps pixels in [0, 1] to logits.

    It has five stages of `depth / 5` convolutions, each followed by `MaxMin`. A stage's last
    layer halves the sides and doubles the channels, and the very last one is 1x1.

    Args:
        depth: Number of convolutions: 5, 10, ..., 40.
        width: Channels of the first stage, an even number. 32 is the published network.
        input_shape: (height, width, channels), of any size. A side of 1 is not halved again.
        classes: Number of logits.
        conv: `"cock"`; `"cock_psd"`, which adds a 1-Lipschitz `PSDConv2D` and a `MaxMin` between
            each two stages where the map is larger than 1x1; or a baseline: `"soc"`, `"bcop"` or
            `"cayley"`.
        k: One value for all 3x3 layers, or one per layer. `None` gives each layer the least k
            with a matrix for every conjugate class that its map has.
        t: Newton steps: one value, or one per layer.
        mode: As in `COCKConv2D`.
        rank_ratio: Of the PSD layers. Each takes the t of the layer before it.
        kernel_size: Side of every kernel but the last.
        padding: `"circular"` or `"same"`. `None` is the first, but for SOC, which is orthogonal
            with zeros.
        head: `"orthogonal"` (`OrthogonalDense`) or `"unit_row"` (`UnitRowDense`).
        mean: Subtracted from the pixels inside the model: one number, or one per channel.
        std: Divides them after that, which multiplies the Lipschitz bound by `1 / min(std)`.
        name: The model's name.

    Example:
        >>> LipConvNet(5, width=4, input_shape=(28, 28, 1), k=[5, 5, 3, 2, 1]).output_shape
        (None, 10)
    """
    if depth not in DEPTHS:
        raise arguments.invalid("depth", "one of 5, 10, 15, 20, 25, 30, 35, 40", depth)
    if arguments.integer("width", width, 2) % 2:
        raise arguments.invalid("width", "even, because MaxMin pairs the channels", width)
    if arguments.choice("conv", conv, CONVS) != "cock_psd" and rank_ratio is not None:
        raise arguments.invalid("rank_ratio", "left out unless conv='cock_psd'", rank_ratio)
    conv_class, takes = CONVS[conv]
    for option, value, default in (("k", k, None), ("t", t, None), ("mode", mode, "orthogonal")):
        if option not in takes and value is not default and str(value) != default:
            raise arguments.invalid(option, f"left out for conv={conv!r}", value)
    padding = padding or ("same" if conv == "soc" else "circular")
    arguments.choice("padding", padding, ("circular", "same"))
    head_class = HEADS[arguments.choice("head", head, HEADS)]
    ks, ts = per_layer("k", k, depth), per_layer("t", t, depth)
    if not isinstance(k, Collection):
        ks[-1] = 1
    inputs, x = image_input(input_shape, mean, std)
    if None in input_shape:
        raise arguments.invalid("input_shape", "fully known in LipConvNet", input_shape)

    for index in range(depth):
        stage, position = divmod(index, depth // STAGES)
        reduces = position == depth // STAGES - 1
        side = 1 if index == depth - 1 else kernel_size
        strides = (min(x.shape[1], 2), min(x.shape[2], 2)) if reduces else (1, 1)
        own = {"k": ks[index], "t": ts[index], "mode": mode}
        if "k" in takes and ks[index] is None and mode == "orthogonal":
            own["k"] = _least_k(x, strides, side, padding)
        filters, options = width * 2 ** (stage + reduces), {option: own[option] for option in takes}
        x = conv_class(filters, side, strides, padding, name=f"conv_{index + 1}", **options)(x)
        x = layers.MaxMin(name=f"max_min_{index + 1}")(x)
        if conv == "cock_psd" and reduces and stage < STAGES - 1 and max(x.shape[1:3]) > 1:
            x = layers.PSDConv2D(
                kernel_size=kernel_size,
                padding=padding,
                rank_ratio=rank_ratio,
                lipschitz=True,
                t=ts[index],
                use_bias=True,
                name=f"psd_{stage + 1}",
            )(x)
            x = layers.MaxMin(name=f"psd_max_min_{stage + 1}")(x)
    x = keras.layers.Flatten(name="flatten")(x)
    logits = head_class(arguments.integer("classes", classes), name="logits")(x)
    return keras.Model(inputs, logits, name=name or f"lipconvnet_{depth}")


def _least_k(x: Tensor, strides: Pair, side: int, padding: str) -> int | None:
    kernel_size = arguments.pair("kernel_size", side)
    if not all(size % 2 for size in kernel_size):
        return None  # The layer explains an even size.
    folded = (-(-x.shape[1] // strides[0]), -(-x.shape[2] // strides[1]))
    return smallest_equivalent_k(torus_size(folded, kernel_size, padding), kernel_size)
