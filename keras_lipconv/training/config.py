"""Everything that decides the outcome of a training run."""

import dataclasses
import re
from typing import Any

from keras_lipconv import arguments

# Each family's depths, and the options that only some families take.
FAMILIES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "lipconvnet": (range(5, 41, 5), ("conv", "k", "t", "mode", "head", "rank_ratio")),
    "widelipnet": (range(3, 31, 3), ("conv", "k", "t", "mode", "head")),
    "deeplipnet": (range(4, 31, 2), ("k", "t", "mode", "head")),
    "resnet": ((18, 34), ("variant", "rank_ratio")),
    "vgg": ((11, 13, 16, 19), ("variant", "rank_ratio")),
    "mobilenet": ((None,), ("variant", "rank_ratio")),
    "mlp": (range(3, 1001), ("variant", "rank_ratio")),
}
MODEL_NAMES = (
    "lipconvnet-5 to -40, widelipnet-3 to -30, deeplipnet-4 to -30, resnet-18, resnet-34, "
    "vgg-11, -13, -16, -19, mobilenet, mlp-DEPTH"
)
CHOICES = {
    "conv": ("cock", "cock_psd", "soc", "bcop", "cayley"),
    "mode": ("orthogonal", "compact", "paper"),
    "head": ("orthogonal", "unit_row"),
    "variant": ("psd", "linear_psd", "symmetric", "uv", "baseline"),
    "recipe": ("certified", "certified_muon", "certified_deep", "psd_paper", "psd_paper_mlp"),
    "loss": ("offset_cross_entropy", "epsilon_margin", "cross_entropy"),
    "augment": ("none", "flip", "crop", "crop_flip", "shift", "shift_flip"),
    "precision": ("float32", "mixed_float16", "mixed_bfloat16"),
}


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The flags of `keras-lipconv train`. `None` leaves a value to the model or the recipe.

    Example:
        >>> TrainConfig(model="resnet18", rank_ratio=0.5).architecture
        ('resnet', 18)
    """

    model: str = "lipconvnet-5"
    width: int | None = None
    conv: str | None = None
    k: int | list[int] | None = None
    t: int | list[int] | None = None
    mode: str | None = None
    head: str | None = None
    variant: str | None = None
    rank_ratio: float | None = None
    recipe: str | None = None
    loss: str | None = None
    offset: float | None = None
    learning_rate: float | None = None
    augment: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    precision: str = "float32"
    seed: int = 0

    def __post_init__(self) -> None:
        family, _ = self.architecture
        for name in {name for _, names in FAMILIES.values() for name in names}:
            if getattr(self, name) is not None and name not in FAMILIES[family][1]:
                raise arguments.invalid(name, f"left out for {self.model}", getattr(self, name))
        for name, options in CHOICES.items():
            if getattr(self, name) is not None:
                arguments.choice(name, getattr(self, name), options)
        for name in ("width", "epochs", "batch_size"):
            arguments.optional_integer(name, getattr(self, name))
        for name, high in (("k", 9), ("t", 100)):
            values = getattr(self, name)
            for value in values if isinstance(values, list | tuple) else [values]:
                arguments.optional_integer(name, value, 1, high)
        arguments.integer("seed", self.seed, 0, 2**31 - 1)
        for name in ("learning_rate", "rank_ratio", "offset"):
            if getattr(self, name) is not None:
                arguments.number(name, getattr(self, name), positive=name != "offset")
        if self.offset is not None and self.loss == "cross_entropy":
            raise arguments.invalid("offset", "left out for plain cross-entropy", self.offset)

    @property
    def architecture(self) -> tuple[str, Any]:
        """The model's family and depth."""
        match = re.fullmatch(r"([a-z]+)[-_]?(\d+)?", self.model.lower())
        family, depth = (match[1], match[2] and int(match[2])) if match else ("", None)
        if family not in FAMILIES or depth not in FAMILIES[family][0]:
            raise arguments.invalid("model", f"one of {MODEL_NAMES}", self.model)
        return family, depth


def check_values(model: str, name: str, values: list[Any]) -> None:
    """Raise unless the field `name` may take each of these values for this model."""
    for value in values:
        TrainConfig(model=model, **{name: value})
