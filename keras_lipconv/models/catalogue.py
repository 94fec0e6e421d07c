"""The families of models. Flags, checks, searches, the docs and the tests all read this."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence

import keras

from keras_lipconv.models.options import Option, OptionValue
from keras_lipconv.models.recipes import RECIPES
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

# The model for images if the user names none, and gives an option that the best one lacks.
MOST_OPTIONS = "lipconvnet-5"
SIGNAL_DEFAULTS = {
    "row": "lipmlp",
    "sequence": "lipsignalnet",
    "sound": "lipsoundnet",
    "volume": "lipsignalnet",
}
CATALOGUE: dict[str, "Family"] = {}


@dataclasses.dataclass(frozen=True)
class Family:
    """All that the library knows of one kind of model.

    Attributes:
        name: In lower-case letters. A model is called `name-depth`, or `name` for the usual depth.
        builder: Takes the depth, if there are `depths`, then `input_shape`, `classes` and the
            options by name. It returns a Functional model from pixels in [0, 1] to logits.
        summary: One line for `keras-lipconv models`.
        depths: Those that it can build. The usual one is the builder's default.
        options: The builder's arguments that users can set, by name.
        recipe: A key of `RECIPES`.
        space: What `tune` tries, by an option's name, `learning_rate` or `train_radius`.
        lipschitz: Whether it is made for certificates. If not, searches score clean accuracy, and
            the builder gets the data's `mean` and `std` and the recipe's `l2`, if it takes them.
        defaults: Values that training uses in place of the builder's defaults.
        stages: From the depth, the stage of each layer whose k is searched.
        complete: Turns the values that a trial drew into options.
        recommended: Whether it is the best for images. The last such family is their default.
        weights: Files of trained models, by the name that `load` and the commands take.
        signals: Whether it is made for sequences and volumes. For those, the builder gets the
            data's `mean` and `std`, and names its input `signal`.
        ranks: From the depth, the number of layers that have a `rank_ratio` of their own.
        rows: Whether it is made for rows of numbers. The builder then gets each column's `mean`
            and `std`, and names its input `features`.
        maps: Whether it gives `classes` outputs for each pixel, and not for each sample.

    Example:
        >>> CATALOGUE["resnet"].names, CATALOGUE["resnet"].recipe
        ('resnet-18, -34', 'psd_paper')
    """

    name: str
    builder: Callable[..., keras.Model]
    summary: str = ""
    depths: Sequence[int] = ()
    options: Mapping[str, Option] = dataclasses.field(default_factory=dict)
    recipe: str = "certified"
    space: Mapping[str, Sequence[OptionValue]] = dataclasses.field(default_factory=dict)
    lipschitz: bool = True
    defaults: Mapping[str, object] = dataclasses.field(default_factory=dict)
    stages: Callable[..., Sequence[int]] | None = None
    complete: Callable[[Config], Config] = dict
    recommended: bool = False
    weights: Mapping[str, str | os.PathLike] = dataclasses.field(default_factory=dict)
    signals: bool = False
    ranks: Callable[..., int] | None = None
    rows: bool = False
    maps: bool = False

    @property
    def names(self) -> str:
        """The names of its models, in short."""
        endings = [f"-{depth}" for depth in self.depths]
        if len(endings) > 4:
            endings = [*endings[:2], "...", endings[-1]]
        return self.name + ", ".join(endings)

    @property
    def takes(self) -> str:
        """What it is made for: `"rows"`, `"signals"` or `"images"`."""
        if self.rows:
            return "rows"
        if self.signals:
            return "signals"
        return "images"

    @property
    def usual_depth(self) -> int | None:
        """The depth that the bare name stands for."""
        if not self.depths:
            return None
        parameters = list(inspect.signature(self.builder).parameters.values())
        if parameters[0].default in self.depths:
            return parameters[0].default
        return self.depths[0]

    def check(self, depth: int | None, given: Mapping[str, object]) -> None:
        """Raise unless it can build this combination of options."""
        for name, value in given.items():
            if name not in self.options:
                takes = ", ".join(self.options) or "no options"
                raise arguments.invalid(name, f"left out: {self.name} takes {takes}", value)
            self._check_value(name, value, depth)
            self._check_that_it_applies(name, given)

    def _check_value(self, name: str, value: object, depth: int | None) -> None:
        option = self.options[name]
        takes_list = option.per_layer and (name != "rank_ratio" or self.ranks is not None)
        if not takes_list or not isinstance(value, list | tuple):
            option.check(name, value)
            return
        count = depth
        if name == "rank_ratio" and self.ranks:
            count = self.ranks(depth)
        if count is not None and len(value) != count:
            rule = f"one value, or one for each of the {count} layers"
            raise arguments.invalid(name, rule, value)
        for item in value:
            option.check(name, item)

    def _check_that_it_applies(self, name: str, given: Mapping[str, object]) -> None:
        option = self.options[name]
        if option.words and given[name] == option.words[0]:  # The default goes with anything.
            return
        obstacle = self._obstacle(name, given)
        if obstacle:
            raise arguments.invalid(name, f"left out for {obstacle}", given[name])

    def _obstacle(self, name: str, given: Mapping[str, object]) -> str | None:
        """Return the other option and its value, if there is one with which this has no meaning."""
        if name not in self.options:
            return None
        for other, allowed in self.options[name].only_with.items():
            if other not in self.options:
                continue
            chosen = given.get(other, self.options[other].words[0])
            if chosen not in allowed:
                return f"{other}={chosen!r}"
        return None

    def with_defaults(self, given: Mapping[str, object]) -> Config:
        """Return these options, and those of `defaults` that go with them."""
        options = {**self.defaults, **given}
        unused = [name for name in self.defaults if self._obstacle(name, options)]
        kept = {name: value for name, value in options.items() if name not in unused}
        return {**kept, **given}


def register(family: Family) -> Family:
    """Add a family to the catalogue, for `train`, `tune` and the commands of this process.

    Returns:
        The family.

    Raises:
        ValueError: Its name is taken or not in lower-case letters, or its recipe is unknown.

    Example:
        >>> from keras_lipconv.models import MLP
        >>> register(Family("slim", MLP, depths=(3, 4), lipschitz=False)).usual_depth
        3
        >>> del CATALOGUE["slim"]
    """
    if not re.fullmatch("[a-z]+(_[a-z]+)*", family.name) or family.name in CATALOGUE:
        raise arguments.invalid("name", "a new one, in lower-case letters", family.name)
    arguments.choice("recipe", family.recipe, RECIPES)
    CATALOGUE[family.name] = family
    return family


def find(model: str) -> tuple[Family, int | None]:
    """Return the family and the depth that a name stands for."""
    match = re.fullmatch(r"([a-z_]+?)[-_]?(\d+)?", model.lower())
    if match and match[1] in CATALOGUE:
        family = CATALOGUE[match[1]]
        depth = int(match[2]) if match[2] else family.usual_depth
        if depth is None or depth in family.depths:
            return family, depth
    raise arguments.invalid("model", f"one of {model_names()}", model)


def model_names() -> str:
    """Return the names of all models, in short."""
    return "; ".join(family.names for family in CATALOGUE.values())


def all_options() -> dict[str, Option]:
    """Return the options of all families, each with the words that any of them allows."""
    merged: dict[str, Option] = {}
    for family in CATALOGUE.values():
        for name, option in family.options.items():
            earlier = merged.get(name, option)
            words = tuple(dict.fromkeys([*earlier.words, *option.words]))
            merged[name] = dataclasses.replace(
                option,
                values=words or option.values,
                per_layer=earlier.per_layer or option.per_layer,
            )
    return merged
