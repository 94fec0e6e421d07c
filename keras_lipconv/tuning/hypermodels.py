"""The search spaces of LipConvNet and the PSD ResNets."""

from collections.abc import Sequence
from typing import Any

import keras_tuner

from keras_lipconv import arguments
from keras_lipconv.aliases import Shape
from keras_lipconv.models.lipconvnet import STAGES
from keras_lipconv.training.config import check_values
from keras_lipconv.tuning import spaces
from keras_lipconv.tuning.base import ZooHyperModel
from keras_lipconv.tuning.spaces import choose

_WITH_RANK = ("psd", "linear_psd", "uv")


class LipConvNetHyperModel(ZooHyperModel):
    """Searches a LipConvNet for certified accuracy on the validation data.

    Each trial is scored with the bound computed from its weights, so none can win by inflating
    its Lipschitz constant. Each searched argument is a list of values; one value fixes it.

    Args:
        input_shape: (height, width, channels) of pixels in [0, 1].
        classes: Number of classes.
        depth: As in `LipConvNet`.
        k: Values of k.
        k_per: One k for each `"stage"`, each `"layer"`, or the whole `"model"`.
        t: Newton steps; `None` is enough to converge.
        rank_ratio: Rank of the PSD layers of `conv="cock_psd"`; `None` is a model without them.
        mode: Modes of `COCKConv2D`.
        offset: The radius whose margin the loss asks for.
        learning_rate: The peak of the one-cycle schedule.
        **options: `epsilon`, the radius that is scored (36/255); `max_epochs`, which a remote
            Hyperband worker needs; `seed`; `xla`; and fields of `TrainConfig` such as `width` (16).

    Example:
        >>> hypermodel = LipConvNetHyperModel((8, 8, 1), width=2, k=(2, 5), k_per="model")
        >>> hypermodel.build(keras_tuner.HyperParameters()).output_shape, hypermodel.objective.name
        ((None, 10), 'val_certified_accuracy')
    """

    objective = keras_tuner.Objective("val_certified_accuracy", "max")

    def __init__(
        self,
        input_shape: Shape = (32, 32, 3),
        classes: int = 10,
        *,
        depth: int = 5,
        k: Sequence[int] = spaces.K_VALUES,
        k_per: str = "stage",
        t: Sequence[int | None] = spaces.T_VALUES,
        rank_ratio: Sequence[float | None] = (None, 0.5, 1.0),
        mode: Sequence[str] = ("orthogonal", "compact"),
        offset: Sequence[float] = (72 / 255, 36 / 255, 108 / 255),
        learning_rate: Sequence[float] = (3e-3, 1e-3, 1e-2),
        **options: Any,
    ):
        super().__init__(input_shape, classes, model=f"lipconvnet-{depth}", **options)
        self.depth, self.k_per = (
            depth,
            arguments.choice("k_per", k_per, ("stage", "layer", "model")),
        )
        self.space = _checked(
            f"lipconvnet-{depth}",
            k=k,
            t=t,
            rank_ratio=rank_ratio,
            mode=mode,
            offset=offset,
            learning_rate=learning_rate,
        )

    def _searched(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        names = {
            "model": lambda layer: "k",
            "stage": lambda layer: f"k_stage_{layer * STAGES // self.depth + 1}",
            "layer": lambda layer: f"k_layer_{layer + 1}",
        }[self.k_per]
        # The last layer is 1x1, which leaves no choice.
        ks = [spaces.choose_k(hp, names(layer), self.space["k"]) for layer in range(self.depth - 1)]
        values = {
            name: choose(hp, name, listed) for name, listed in self.space.items() if name != "k"
        }
        return {**values, "k": [*ks, 1], "conv": "cock_psd" if values["rank_ratio"] else "cock"}


class PSDResNetHyperModel(ZooHyperModel):
    """Searches a PSD ResNet for accuracy on the validation data, with the paper's recipe.

    Args:
        input_shape: (height, width, channels) of pixels in [0, 1].
        classes: Number of classes.
        depth: 18 or 34.
        variant: Variants of `ResNet18`.
        rank_ratio: Ranks, for the variants that have one.
        learning_rate: The peak of the cosine schedule.
        **options: As in `LipConvNetHyperModel`.

    Example:
        >>> hypermodel = PSDResNetHyperModel(width=4, variant=("psd", "baseline"))
        >>> hypermodel.build(keras_tuner.HyperParameters()).name, hypermodel.objective.name
        ('resnet18_psd', 'val_accuracy')
    """

    objective = keras_tuner.Objective("val_accuracy", "max")

    def __init__(
        self,
        input_shape: Shape = (32, 32, 3),
        classes: int = 10,
        *,
        depth: int = 18,
        variant: Sequence[str] = ("psd", "linear_psd"),
        rank_ratio: Sequence[float] = spaces.RANK_RATIOS,
        learning_rate: Sequence[float] = (0.1, 0.03, 0.01),
        **options: Any,
    ):
        super().__init__(input_shape, classes, model=f"resnet-{depth}", **options)
        self.space = _checked(
            f"resnet-{depth}", variant=variant, rank_ratio=rank_ratio, learning_rate=learning_rate
        )

    def _searched(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        variants = self.space["variant"]
        values = {name: choose(hp, name, self.space[name]) for name in ("variant", "learning_rate")}
        with_rank = [variant for variant in variants if variant in _WITH_RANK]
        if len(with_rank) == len(variants):
            values["rank_ratio"] = choose(hp, "rank_ratio", self.space["rank_ratio"])
        elif with_rank:
            with hp.conditional_scope("variant", with_rank):
                ratio = choose(hp, "rank_ratio", self.space["rank_ratio"])
            values["rank_ratio"] = ratio if values["variant"] in with_rank else None
        return values


def _checked(model: str, **space: Any) -> dict[str, list[Any]]:
    """Return each entry as a list, after checking every value now and not in some later trial."""
    listed = {
        name: list(v) if isinstance(v, list | tuple | range) else [v] for name, v in space.items()
    }
    for name, values in listed.items():
        check_values(model, name, values)
    return listed
