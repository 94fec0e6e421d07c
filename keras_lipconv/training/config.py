"""The options of a training run, checked, but with all left open that the user left open."""

import dataclasses
import difflib
from collections.abc import Collection, Sequence

from keras_lipconv.models import catalogue, stored
from keras_lipconv.models.options import OptionValue
from keras_lipconv.models.recipes import RECIPES
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

TRIAL_EPOCHS = 5
CHOICES: dict[str, Collection[str]] = {
    "recipe": RECIPES.keys(),
    "loss": ("offset_cross_entropy", "epsilon_margin", "cross_entropy", "hkr", "squared_error"),
    "augment": arguments.AUGMENTATIONS,
    "precision": ("float32", "mixed_float16", "mixed_bfloat16"),
}
# The fields that go to a family's builder, and those that decide the optimiser and the loss.
_MODEL_FIELDS = ("width", "conv", "k", "t", "mode", "head", "variant", "rank_ratio")
RECIPE_FIELDS = ("recipe", "loss", "train_radius", "learning_rate")


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The flags of `keras-lipconv train`. `None` leaves a value to the model or the recipe.

    A new field's default must mean what happened without it, since stored runs are read as having
    that default.

    Attributes:
        model: A name in the catalogue, or `None` for a model that the user has built or stored.
        options: Those options of the model's family that have no field.

    Example:
        >>> config = TrainConfig(model="resnet18", rank_ratio=0.5)
        >>> config.family.name, config.depth, config.model_options
        ('resnet', 18, {'rank_ratio': 0.5})
    """

    model: str | None = catalogue.MOST_OPTIONS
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
    train_radius: float | None = None
    learning_rate: float | None = None
    augment: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    precision: str = "float32"
    seed: int = 0
    options: Config | None = None

    def __post_init__(self) -> None:
        self._check_model_options()
        for name, allowed in CHOICES.items():
            if getattr(self, name) is not None:
                arguments.choice(name, getattr(self, name), allowed)
        arguments.optional_integer("epochs", self.epochs)
        arguments.optional_integer("batch_size", self.batch_size)
        arguments.integer("seed", self.seed, 0, 2**31 - 1)
        if self.learning_rate is not None:
            arguments.number("learning_rate", self.learning_rate, positive=True)
        if self.train_radius is not None:
            arguments.number("train_radius", self.train_radius)
            if self.loss == "cross_entropy":
                rule = "left out for cross_entropy"
                raise arguments.invalid("train_radius", rule, self.train_radius)

    def _check_model_options(self) -> None:
        given = self.model_options
        if self.family:
            self.family.check(self.depth, given)
        elif given:
            name = next(iter(given))
            raise arguments.invalid(name, "left out for your own model", given[name])

    def updated(self, values: Config) -> "TrainConfig":
        """Return it with these values, of fields and of a family's options alike."""
        defaults = field_defaults()
        fields: Config = {}
        options = dict(self.options or {})
        for name, value in values.items():
            if name in defaults:
                fields[name] = defaults[name] if value is None else value
            elif value is None:
                options.pop(name, None)
            else:
                options[name] = value
        fields.setdefault("options", options or None)
        return dataclasses.replace(self, **fields)

    @property
    def family(self) -> catalogue.Family | None:
        """The model's entry in the catalogue, or `None` for the user's own model."""
        if self.model is None:
            return None
        return catalogue.find(self.model)[0]

    @property
    def depth(self) -> int | None:
        """The model's depth, if its family has several."""
        if self.model is None:
            return None
        return catalogue.find(self.model)[1]

    @property
    def model_options(self) -> Config:
        """The options that are set, for the family's builder."""
        values = {name: getattr(self, name) for name in _MODEL_FIELDS}
        values.update(self.options or {})
        return {name: value for name, value in values.items() if value is not None}

    @property
    def asks_for_recipe(self) -> bool:
        """Whether it sets anything that `compile` would."""
        return any(getattr(self, name) is not None for name in RECIPE_FIELDS)


def field_defaults() -> Config:
    """Return the default of each field of `TrainConfig`."""
    return {field.name: field.default for field in dataclasses.fields(TrainConfig)}


def configure(model: object, options: Config) -> TrainConfig:
    """Return the configuration for the options of `train`, and a name, a file or a model.

    Without a model, the options are checked against the one that takes the most.
    """
    given = {name: value for name, value in options.items() if value is not None}
    half = given.pop("mixed_precision", False)
    if half is True:
        half = "float16"
    if half:
        arguments.choice("mixed_precision", half, ("float16", "bfloat16"))
        given["precision"] = f"mixed_{half}"
    _refuse_unknown(given)
    return TrainConfig(_name_in_catalogue(model)).updated(given)


def _name_in_catalogue(model: object) -> str | None:
    if model is None:
        return catalogue.MOST_OPTIONS
    if isinstance(model, str) and not stored.is_stored(model):
        return model
    return None


def _refuse_unknown(options: Config) -> None:
    known = [*field_defaults(), *catalogue.all_options()]
    unknown = [name for name in options if name not in known]
    if not unknown:
        return
    message = f"There is no option `{unknown[0]}`."
    close = difflib.get_close_matches(unknown[0], known, 1)
    if close:
        message += f" Did you mean `{close[0]}`?"
    raise ValueError(message)


def split_space(model: object, options: Config) -> tuple[TrainConfig, dict[str, list[OptionValue]]]:
    """Return what the options of `tune` fix, and the checked lists of what they search."""
    searchable = ("train_radius", "learning_rate", *catalogue.all_options())
    fixed: Config = {}
    lists = {}
    for name, given in sorted(options.items()):
        if given is None:
            continue
        values = as_list(given)
        if name not in searchable:
            fixed[name] = given
        elif name in ("width", "head") and len(values) == 1:  # They are seldom searched.
            fixed[name] = values[0]
        else:
            lists[name] = values
    config = configure(model, fixed)
    for name, values in lists.items():
        check_values(config.model, name, values)
    return config, lists


def check_values(model: str | None, name: str, values: Sequence[OptionValue]) -> None:
    """Raise unless the option `name` may take each of these values for this model."""
    config = TrainConfig(model)
    for value in values:
        if config.family and name in config.family.options:
            config.family.options[name].check(name, value)
        else:
            config.updated({name: value})


def as_list(values: OptionValue | Sequence[OptionValue]) -> list[OptionValue]:
    """Return a list of values, or one value as a list."""
    if isinstance(values, Sequence) and not isinstance(values, str):
        return list(values)
    return [values]
