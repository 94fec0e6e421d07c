"""Searches over the catalogue's families."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import keras_tuner

from keras_lipconv.models import catalogue
from keras_lipconv.models.options import OptionValue
from keras_lipconv.training.config import TrainConfig, as_list, check_values
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.tuning.base import ACCURACY, CERTIFIED_ACCURACY, ZooHyperModel
from keras_lipconv.tuning.spaces import choose
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape


class FamilyHyperModel(ZooHyperModel):
    """Searches any family of the catalogue, by certified accuracy if it is made for that.

    Each trial is scored on the validation data with the bound computed from its weights, so none
    can win by inflating its Lipschitz constant.

    Args:
        model: A name in the catalogue.
        input_shape: (height, width, channels) of pixels in [0, 1].
        classes: Number of classes.
        space: Lists of values that replace or add to those of the family; one value fixes it. In
            t, `None` is enough steps to converge; in a LipConvNet's `rank_ratio`, no PSD layers.
        k_per: One k for each `"stage"`, each `"layer"`, or the whole `"model"`.
        rank_per: One `rank_ratio` for the whole `"model"`, or for each `"layer"`.
        **options: `epsilon`, the radius that is scored (36/255); `max_epochs`, which a remote
            Hyperband worker needs; `seed`; `xla`; and fields of `TrainConfig`, such as `width`.

    Example:
        >>> hypermodel = FamilyHyperModel("widelipnet-3", (8, 8, 1), space={"k": [2, 5]}, width=2)
        >>> hypermodel.build(keras_tuner.HyperParameters()).output_shape, hypermodel.objective.name
        ((None, 10), 'val_certified_accuracy')
    """

    guards_settings = True

    def __init__(
        self,
        model: str,
        input_shape: Shape = (32, 32, 3),
        classes: int = 10,
        *,
        space: Config | None = None,
        k_per: str = "stage",
        rank_per: str = "model",
        **options: Any,
    ):
        super().__init__(input_shape, classes, model=model, **options)
        self.family, self.depth = catalogue.find(model)
        self.objective = CERTIFIED_ACCURACY if self.family.lipschitz else ACCURACY
        self.k_per = arguments.choice("k_per", k_per, ("stage", "layer", "model"))
        self.rank_per = arguments.choice("rank_per", rank_per, ("model", "layer"))
        if rank_per == "layer" and not self.family.ranks:
            raise arguments.invalid("rank_per", f"left out for {model}", rank_per)
        given = {}
        for name, value in options.items():
            if value is not None and (name == "conv" or name in self.family.space):
                given[name] = [value]
        given.update(space or {})
        self.space: dict[str, list[OptionValue]] = {}
        for name, values in {**self.family.space, **given}.items():
            field = "offset" if name == "train_radius" else name
            self.space[field] = as_list(values)
        for name, values in self.space.items():  # Now, and not in some later trial.
            check_values(model, name, values)
            if name in given and name != "rank_ratio":
                self._require_a_use(name)

    def _require_a_use(self, name: str) -> None:
        """Raise if the other options leave no trial in which this one applies."""
        for other, usable in self._conditions(name).items():
            if not usable:
                rule = f"left out for {other}={self.space[other]}"
                raise arguments.invalid(name, rule, self.space[name])

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        if self.guards_settings:
            self._guard(hp)
        return super().build(hp)

    def _guard(self, hp: keras_tuner.HyperParameters) -> None:
        """Store with each trial what is fixed, since other values would load its weights too."""
        fixed = dict(self._fixed)
        for name, values in self.space.items():
            if len(values) == 1:
                fixed[name] = values[0]
        names = sorted(name for name in self.family.options if name != "width")
        settings = [f"{name}={fixed[name]}" for name in names if fixed.get(name) is not None]
        now = " ".join(settings) or "nothing"
        then = hp.Fixed("fixed", now)
        if then != now:
            raise keras_tuner.errors.FatalValueError(
                f"This trial was run with {then} fixed, and this hypermodel fixes {now}. "
                "Give it the same arguments, or search in another directory."
            )

    def _conditions(self, name: str) -> dict[str, list[OptionValue]]:
        """Return, for each searched option that this one depends on, the values that it needs."""
        if name not in self.family.options:
            return {}
        conditions = {}
        for other, allowed in self.family.options[name].only_with.items():
            if other in self.space:
                conditions[other] = [value for value in self.space[other] if value in allowed]
        return conditions

    def _searched(self, hp: keras_tuner.HyperParameters) -> Config:
        drawn: Config = {}
        # An option is drawn after those that it depends on.
        for name in sorted(self.space, key=lambda name: bool(self._conditions(name))):
            conditions = self._conditions(name)
            if not all(conditions.values()):  # It applies in no trial.
                continue
            with contextlib.ExitStack() as scopes:
                for other, usable in conditions.items():
                    if usable != self.space[other]:
                        scopes.enter_context(hp.conditional_scope(other, usable))
                value = self._choose(hp, name)
            if all(drawn[other] in usable for other, usable in conditions.items()):
                drawn[name] = value
        return self.family.complete(drawn)

    def _choose(
        self, hp: keras_tuner.HyperParameters, name: str
    ) -> OptionValue | list[OptionValue]:
        values = self.space[name]
        if name == "rank_ratio" and self.rank_per == "layer" and self.family.ranks:
            layers = range(self.family.ranks(self.depth))
            return [choose(hp, f"rank_layer_{layer + 1}", values) for layer in layers]
        if name == "k" and self.family.stages:
            stages = enumerate(self.family.stages(self.depth))
            return [choose(hp, self._name_of_k(layer, stage), values) for layer, stage in stages]
        return choose(hp, name, values)

    def _name_of_k(self, layer: int, stage: int) -> str:
        """Return the hyperparameter that holds a layer's k. Layers of one name share a value."""
        if self.k_per == "layer":
            return f"k_layer_{layer + 1}"
        if self.k_per == "stage":
            return f"k_stage_{stage + 1}"
        return "k"


class OwnHyperModel(FamilyHyperModel):
    """Searches the models of a user's `build(hp)`, with any optimiser and loss that they have."""

    def __init__(
        self,
        build: Callable[[keras_tuner.HyperParameters], keras.Model],
        input_max: Callable[[keras.Model], float],
        **options: Any,
    ):
        super().__init__(catalogue.OWN.name, **options)
        self._users_build = build
        self._input_max = input_max

    def own(self, hp: keras_tuner.HyperParameters) -> OwnModel:
        """Return the user's model for these hyperparameters, at its seeded start."""
        keras.utils.set_random_seed(self.seed or 0)
        model = self._users_build(hp)
        config = TrainConfig.of(**self._fixed, **self._searched(hp))
        return OwnModel.of(model, config, self._input_max(model))

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        own = self.own(hp)
        self.keeps_compile = own.as_compiled
        return own.build(self.config(hp), self.task, 1, self.xla)


class LipConvNetHyperModel(FamilyHyperModel):
    """`FamilyHyperModel` for a LipConvNet, with each list of its `space` as an argument.

    Example:
        >>> LipConvNetHyperModel((8, 8, 1), width=2, k=(2, 5), k_per="model").space["k"]
        [2, 5]
    """

    objective = CERTIFIED_ACCURACY

    def __init__(
        self, input_shape: Shape = (32, 32, 3), classes: int = 10, *, depth: int = 5, **options: Any
    ):
        names = ("k", "t", "rank_ratio", "mode", "train_radius", "offset", "learning_rate")
        space = _taken(options, names)
        super().__init__(f"lipconvnet-{depth}", input_shape, classes, space=space, **options)


class PSDResNetHyperModel(FamilyHyperModel):
    """`FamilyHyperModel` for a ResNet, with each list of its `space` as an argument.

    Example:
        >>> hypermodel = PSDResNetHyperModel(width=4, variant=("psd", "baseline"))
        >>> hypermodel.build(keras_tuner.HyperParameters()).name, hypermodel.objective.name
        ('resnet18_psd', 'val_accuracy')
    """

    objective = ACCURACY

    def __init__(
        self,
        input_shape: Shape = (32, 32, 3),
        classes: int = 10,
        *,
        depth: int = 18,
        **options: Any,
    ):
        space = _taken(options, ("variant", "rank_ratio", "learning_rate"))
        super().__init__(f"resnet-{depth}", input_shape, classes, space=space, **options)


def _taken(options: Config, names: Sequence[str]) -> Config:
    return {name: options.pop(name) for name in names if name in options}
