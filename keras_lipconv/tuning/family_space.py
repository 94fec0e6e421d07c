"""The values that a search tries for a model's options, and how a trial draws them."""

import contextlib
import inspect
import typing

import keras_tuner

from keras_lipconv.models import catalogue
from keras_lipconv.models.options import OptionValue
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.training import migrations
from keras_lipconv.training.config import TrainConfig, as_list, check_values
from keras_lipconv.tuning.spaces import choose
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

_RADIUS_LOSS = "offset_cross_entropy"
# That of this loss, where a recipe names none.
_USUAL_RADIUS = 72 / 255


class FamilySpace:
    """A family's own lists of values, with the user's in their place.

    Args:
        config: The model, and what is fixed. An option that it sets is not searched.
        lists: The user's values, by option.
        k_per: As in `FamilyHyperModel`, like `rank_per`.
        usual: The lists to take for the family's own.

    Attributes:
        config: As it was given.
        lists: The values to try, by option.
    """

    def __init__(
        self,
        config: TrainConfig,
        lists: Config | None = None,
        k_per: str = "stage",
        rank_per: str = "model",
        usual: Config | None = None,
    ):
        self.config = config
        self._family = config.family
        self._k_per = arguments.choice("k_per", k_per, ("stage", "layer", "model"))
        self._rank_per = arguments.choice("rank_per", rank_per, ("model", "layer"))
        if rank_per == "layer" and not (self._family and self._family.ranks):
            rule = f"left out for {config.model or 'your own model'}"
            raise arguments.invalid("rank_per", rule, rank_per)

        if usual is None:
            usual = dict(self._family.space) if self._family else {}
        given = {**pinned(self._family, config.model_options), **(lists or {})}
        self.lists = {name: as_list(values) for name, values in {**usual, **given}.items()}
        for name, values in self.lists.items():  # Now, and not in some later trial.
            check_values(config.model, name, values)
            if name in given and name != "rank_ratio":
                self._require_a_use(name)

    def draw(self, hp: keras_tuner.HyperParameters) -> TrainConfig:
        """Return the configuration that these hyperparameters stand for."""
        drawn: Config = {}
        # An option is drawn after those that it depends on.
        for name in sorted(self.lists, key=lambda name: bool(self._conditions(name))):
            conditions = self._conditions(name)
            if not all(conditions.values()):  # It applies in no trial.
                continue
            with contextlib.ExitStack() as scopes:
                for other, usable in conditions.items():
                    if usable != self.lists[other]:
                        scopes.enter_context(hp.conditional_scope(other, usable))
                value = self._choose(hp, name)
            if all(drawn[other] in usable for other, usable in conditions.items()):
                drawn[name] = value
        if self._family:
            drawn = self._family.complete(drawn)
        return self.config.updated(drawn)

    def fixed_options(self) -> Config:
        """Return those of the model's options that are the same in every trial."""
        fixed = self.config.model_options
        for name, values in self.lists.items():
            is_models = self._family is not None and name in self._family.options
            if is_models and len(values) == 1 and values[0] is not None:
                fixed[name] = values[0]
        return fixed

    def _require_a_use(self, name: str) -> None:
        """Raise if the other options leave no trial in which this one applies."""
        for other, usable in self._conditions(name).items():
            if not usable:
                rule = f"left out for {other}={self.lists[other]}"
                raise arguments.invalid(name, rule, self.lists[name])

    def _conditions(self, name: str) -> dict[str, list[OptionValue]]:
        """Return, for each searched option that this one depends on, the values that it needs."""
        if not self._family or name not in self._family.options:
            return {}
        conditions = {}
        for other, allowed in self._family.options[name].only_with.items():
            if other in self.lists:
                conditions[other] = [value for value in self.lists[other] if value in allowed]
        return conditions

    def _choose(
        self, hp: keras_tuner.HyperParameters, name: str
    ) -> OptionValue | list[OptionValue]:
        values = self.lists[name]
        family = self._family
        if family is None:
            return choose(hp, name, values)
        if name == "rank_ratio" and self._rank_per == "layer" and family.ranks:
            layers = range(family.ranks(self.config.depth))
            return [choose(hp, f"rank_layer_{layer + 1}", values) for layer in layers]
        if name == "k" and family.stages:
            stages = enumerate(family.stages(self.config.depth))
            return [choose(hp, self._name_of_k(layer, stage), values) for layer, stage in stages]
        return choose(hp, migrations.hyperparameter_name(name, hp), values)

    def _name_of_k(self, layer: int, stage: int) -> str:
        """Return the hyperparameter that holds a layer's k. Layers of one name share a value."""
        if self._k_per == "layer":
            return f"k_layer_{layer + 1}"
        if self._k_per == "stage":
            return f"k_stage_{stage + 1}"
        return "k"


def led_by_defaults(family: catalogue.Family, recipe: Recipe) -> Config:
    """Return a family's lists of values, each with the value that `train` would take in front."""
    lists = {}
    for name, values in family.space.items():
        if name == "train_radius" and recipe.offset is None and recipe.loss != _RADIUS_LOSS:
            continue  # The family's radii go with its own loss.
        default = _default_of(name, family, recipe)
        lists[name] = [default, *(value for value in values if value != default)]
    return lists


def _default_of(name: str, family: catalogue.Family, recipe: Recipe) -> OptionValue:
    if name == "learning_rate":
        return recipe.learning_rate
    if name == "train_radius":
        if recipe.offset is None and _USUAL_RADIUS in family.space[name]:
            return _USUAL_RADIUS
        return recipe.offset
    parameter = inspect.signature(family.builder).parameters.get(name)
    if name in family.defaults:
        default = family.defaults[name]
    elif parameter and parameter.default is not parameter.empty:
        default = parameter.default
    else:
        default = family.space[name][0]
    if name == "rank_ratio" and default is None and family.ranks:
        return 1.0  # That is full rank too.
    return typing.cast(OptionValue, default)


def pinned(family: catalogue.Family | None, values: Config) -> Config:
    """Return, each as a list of one, those of some fixed values that belong in a family's space."""
    if family is None:
        return {}
    names = (*family.space, "conv")  # Other options depend on `conv`.
    return {name: [value] for name, value in values.items() if name in names and value is not None}
