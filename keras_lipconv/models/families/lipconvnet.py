"""LipConvNet, the standard network for certified L2 robustness."""

from collections.abc import Collection, Sequence

import keras

from keras_lipconv import layers
from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, per_layer
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape

STAGES = 5
DEPTHS = range(5, 41, STAGES)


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
    pooling: str = "flatten",
    mean: PerChannel = 0.5,
    std: PerChannel = 1.0,
    include_top: bool = True,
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
            each two stages where the map is larger than 1x1; `"shift"`; or a baseline: `"soc"`,
            `"bcop"` or `"cayley"`.
        k: One value for all 3x3 layers, or one per layer. `None` gives each layer the least k
            with a matrix for every conjugate class that its map has.
        t: Newton steps: one value, or one per layer.
        mode: As in `COCKConv2D`.
        rank_ratio: Of the PSD layers. Each takes the t of the layer before it.
        kernel_size: Side of every kernel but the last.
        padding: `"circular"` or `"same"`. `None` is the first, but for SOC, which is orthogonal
            with zeros.
        head: `"orthogonal"` (`OrthogonalDense`) or `"unit_row"` (`UnitRowDense`).
        pooling: `"grid"` gives the head the L2 norms of the last maps in at most 2x2 cells, so that
            its size does not grow with the image. `"flatten"` gives it the maps.
        mean: Subtracted from the pixels inside the model: one number, or one per channel.
        std: Divides them after that, which multiplies the Lipschitz bound by `1 / min(std)`.
        include_top: `False` ends the model at its last feature map, for a head of your own.
        name: The model's name.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> LipConvNet(5, width=4, input_shape=(28, 28, 1), k=[5, 5, 3, 2, 1]).output_shape
        (None, 10)
    """
    if depth not in DEPTHS:
        raise arguments.invalid("depth", "one of 5, 10, 15, 20, 25, 30, 35, 40", depth)
    parts.check_width(width)
    convolutions = parts.Convolutions(conv, k, t, mode, padding)
    if conv != "cock_psd" and rank_ratio is not None:
        raise arguments.invalid("rank_ratio", "left out unless conv='cock_psd'", rank_ratio)
    k_values = per_layer("k", k, depth)
    t_values = per_layer("t", t, depth)
    if not isinstance(k, Collection):
        k_values[-1] = 1  # The last kernel is 1x1.
    inputs, x = parts.sized_input(input_shape, mean, std, "LipConvNet")

    stage_length = depth // STAGES
    for index in range(depth):
        stage, position = divmod(index, stage_length)
        ends_stage = position == stage_length - 1
        is_last = index == depth - 1
        filters = width * 2**stage
        if ends_stage:
            filters *= 2
        x = convolutions.apply(
            x,
            filters,
            side=1 if is_last else kernel_size,
            halve=ends_stage,
            k=k_values[index],
            t=t_values[index],
            number=index + 1,
        )
        if conv == "cock_psd" and ends_stage and not is_last and max(x.shape[1:3]) > 1:
            x = layers.PSDConv2D(
                kernel_size=kernel_size,
                padding=convolutions.padding,
                rank_ratio=rank_ratio,
                lipschitz=True,
                t=t_values[index],
                use_bias=True,
                name=f"psd_{stage + 1}",
            )(x)
            x = layers.MaxMin(name=f"psd_max_min_{stage + 1}")(x)
    if include_top:
        x = parts.pooled(x, pooling)
        x = keras.layers.Flatten(name="flatten")(x)
        x = parts.logits(x, head, classes)
    return keras.Model(inputs, x, name=name or f"lipconvnet_{depth}")


def _complete(drawn: Config) -> Config:
    """A rank stands for the PSD layers. The last layer is 1x1, which leaves no choice of k."""
    conv = "cock_psd" if drawn.get("rank_ratio") else "cock"
    completed = {"conv": conv, **drawn}
    if "k" in drawn:
        completed["k"] = [*drawn["k"], 1]
    return completed


catalogue.register(
    catalogue.Family(
        name="lipconvnet",
        builder=LipConvNet,
        summary="five stages of orthogonal convolutions; the standard certified network",
        depths=DEPTHS,
        options={
            **options.ORTHOGONAL,
            "conv": options.CONV,
            "head": options.Option("the last layer", ("orthogonal", "unit_row")),
            "rank_ratio": options.RANK_RATIO,
        },
        space={
            "k": options.K_VALUES,
            "t": options.T_VALUES,
            "rank_ratio": (None, 0.5, 1.0),
            "mode": ("orthogonal", "compact"),
            "train_radius": (72 / 255, 36 / 255, 108 / 255),
            "learning_rate": (3e-3, 1e-3, 1e-2),
        },
        defaults={"width": 16},
        stages=lambda depth: [layer * STAGES // depth for layer in range(depth - 1)],
        complete=_complete,
    )
)
