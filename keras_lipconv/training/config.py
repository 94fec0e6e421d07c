"""Everything that decides the outcome of a training run."""

import dataclasses
import difflib
from typing import Any

from keras_lipconv.models import catalogue, stored
from keras_lipconv.models.recipes import RECIPES
from keras_lipconv.utils import arguments

TRIAL_EPOCHS = 5
_OPTIONS = ("width", "conv", "k", "t", "mode", "head", "variant", "rank_ratio")
FAMILIES = {
    name: (f.depths or (None,), tuple(f.options)) for name, f in catalogue.CATALOGUE.items()
}
MODEL_NAMES = catalogue.model_names()
CHOICES: dict[str, Any] = {
    **{name: option.words for name, option in catalogue.all_options().items() if option.words},
    "recipe": RECIPES.keys(),
    "loss": ("offset_cross_entropy", "epsilon_margin", "cross_entropy", "hkr"),
    "augment": arguments.AUGMENTATIONS,
    "precision": ("float32", "mixed_float16", "mixed_bfloat16"),
}


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The flags of `keras-lipconv train`. `None` leaves a value to the model or the recipe.

    `offset` holds `train_radius`, and `options` those of a family that have no field. A new field's
    default must mean what happened without it, since stored runs are read as having that default.

    Example:
        >>> TrainConfig(model="resnet18", rank_ratio=0.5).architecture
        ('resnet', 18)
    """

    model: str = catalogue.DEFAULT
    width: int | None = None
    conv: str | None = None
    k: int | list[int] | None = None
    t: int | list[int] | None = None
    mode: str | None = None
    head: str | None = None
    variant: str | None = None
    rank_ratio: float | list[float] | None = None
    recipe: str | None = None
    loss: str | None = None
    offset: float | None = None
    learning_rate: float | None = None
    augment: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    precision: str = "float32"
    seed: int = 0
    options: dict[str, Any] | None = None

    @classmethod
    def of(cls, **values: Any) -> "TrainConfig":
        """Make a configuration from fields and a family's options alike."""
        given = {name: value for name, value in values.items() if value is not None}
        fields = {f.name: given.pop(f.name) for f in dataclasses.fields(cls) if f.name in given}
        return cls(**{"options": given or None, **fields})

    def __post_init__(self) -> None:
        self.family.check(self.architecture[1], self.model_options)
        for name in ("recipe", "loss", "augment", "precision"):
            if getattr(self, name) is not None:
                arguments.choice(name, getattr(self, name), CHOICES[name])
        for name in ("epochs", "batch_size"):
            arguments.optional_integer(name, getattr(self, name))
        arguments.integer("seed", self.seed, 0, 2**31 - 1)
        if self.learning_rate is not None:
            arguments.number("learning_rate", self.learning_rate, positive=True)
        if self.offset is not None:
            arguments.number("train_radius", self.offset)
            if self.loss == "cross_entropy":
                raise arguments.invalid("train_radius", "left out for cross_entropy", self.offset)

    @property
    def family(self) -> catalogue.Family:
        """The model's entry in the catalogue."""
        return catalogue.find(self.model)[0]

    @property
    def architecture(self) -> tuple[str, Any]:
        """The model's family and depth."""
        return self.family.name, catalogue.find(self.model)[1]

    @property
    def model_options(self) -> dict[str, Any]:
        """The options that are set, for the family's builder."""
        values = {name: getattr(self, name) for name in _OPTIONS} | (self.options or {})
        return {name: value for name, value in values.items() if value is not None}


def check_values(model: str, name: str, values: list[Any]) -> None:
    """Raise unless the field `name` may take each of these values for this model."""
    option = catalogue.find(model)[0].options.get(name)
    for value in values:
        option.check(name, value) if option else TrainConfig.of(model=model, **{name: value})


def configure(model: Any, options: dict[str, Any]) -> TrainConfig:
    """Return the configuration for the options of `train`, and a name, a file or a model."""
    options = {name: value for name, value in options.items() if value is not None}
    if "offset" in options:
        raise ValueError("`offset` is a loss's margin. The radius to train for is `train_radius`.")
    if half := options.pop("mixed_precision", None):
        kinds = ("float16", "bfloat16")
        half = kinds[0] if half is True else arguments.choice("mixed_precision", half, kinds)
        options["precision"] = f"mixed_{half}"
    known = [field.name for field in dataclasses.fields(TrainConfig)]
    known += ["train_radius", *catalogue.all_options()]
    for name in options.keys() - known:
        close = "".join(f" Did you mean `{c}`?" for c in difflib.get_close_matches(name, known, 1))
        raise ValueError(f"There is no option `{name}`.{close}")
    named = model is None or (isinstance(model, str) and not stored.is_stored(model))
    options["offset"] = options.pop("train_radius", None)
    return TrainConfig.of(model=model if named else catalogue.OWN.name, **options)


def split_space(model: Any, options: dict[str, Any]) -> tuple[TrainConfig, dict[str, list[Any]]]:
    """Return what the options of `tune` fix, and the checked lists of what they search."""
    options = {name: value for name, value in options.items() if value is not None}
    searched = options.keys() & {"train_radius", "learning_rate", *catalogue.all_options()}
    space = {name: as_list(options.pop(name)) for name in sorted(searched)}
    for name in ("width", "head"):  # Stored searches have these among their fixed settings.
        if len(space.get(name, ())) == 1:
            (options[name],) = space.pop(name)
    config = configure(model, options)
    space = {{"train_radius": "offset"}.get(name, name): values for name, values in space.items()}
    for name, values in space.items():
        check_values(config.model, name, values)
    return config, space


def as_list(values: Any) -> list[Any]:
    """Return a list of values, or one value as a list."""
    return list(values) if isinstance(values, list | tuple | range) else [values]
