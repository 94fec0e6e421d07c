"""Searches over the catalogue's families."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import keras_tuner

from keras_lipconv.models import catalogue
from keras_lipconv.training.config import TrainConfig, as_list, check_values
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.tuning.base import ACCURACY, CERTIFIED_ACCURACY, ZooHyperModel
from keras_lipconv.tuning.spaces import choose
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape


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
        space: dict[str, Any] | None = None,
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
        given = {name: value for name, value in options.items() if value is not None}
        given = {n: [v] for n, v in given.items() if n in ("conv", *self.family.space)} | (
            space or {}
        )
        self.space = {
            {"train_radius": "offset"}.get(name, name): as_list(v)
            for name, v in {**self.family.space, **given}.items()
        }
        for name, values in self.space.items():  # Now, and not in some later trial.
            check_values(model, name, values)
            for other, usable in self._conditions(name).items():
                if name in given and not usable and name != "rank_ratio":
                    raise arguments.invalid(
                        name, f"left out for {other}={self.space[other]}", values
                    )

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        if self.guards_settings:
            self._guard(hp)
        return super().build(hp)

    def _guard(self, hp: keras_tuner.HyperParameters) -> None:
        """Store with each trial what is fixed, since other values would load its weights too."""
        fixed = self._fixed | {n: values[0] for n, values in self.space.items() if len(values) == 1}
        names = sorted(fixed.keys() & self.family.options.keys() - {"width"})
        now = " ".join(f"{name}={fixed[name]}" for name in names if fixed[name] is not None)
        if (then := hp.Fixed("fixed", now or "nothing")) != (now or "nothing"):
            raise keras_tuner.errors.FatalValueError(
                f"This trial was run with {then} fixed, and this hypermodel fixes "
                f"{now or 'nothing'}. Give it the same arguments, or search in another directory."
            )

    def _conditions(self, name: str) -> dict[str, list[Any]]:
        """Return, for each searched option that this one depends on, the values that it needs."""
        needs = self.family.options[name].only_with if name in self.family.options else {}
        return {
            key: [v for v in self.space[key] if v in needs[key]]
            for key in needs
            if key in self.space
        }

    def _searched(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in sorted(self.space, key=lambda name: bool(self._conditions(name))):
            if all((conditions := self._conditions(name)).values()):
                with contextlib.ExitStack() as scopes:
                    for other, usable in conditions.items():
                        if usable != self.space[other]:
                            scopes.enter_context(hp.conditional_scope(other, usable))
                    value = self._choose(hp, name)
                if all(values[other] in usable for other, usable in conditions.items()):
                    values[name] = value
        return self.family.complete(values)

    def _choose(self, hp: keras_tuner.HyperParameters, name: str) -> Any:
        if name == "rank_ratio" and self.rank_per == "layer" and self.family.ranks:
            layers = range(1, self.family.ranks(self.depth) + 1)
            return [choose(hp, f"rank_layer_{layer}", self.space[name]) for layer in layers]
        if name != "k" or not self.family.stages:
            return choose(hp, name, self.space[name])
        names = (
            {"model": "k", "stage": f"k_stage_{stage + 1}", "layer": f"k_layer_{layer + 1}"}
            for layer, stage in enumerate(self.family.stages(self.depth))
        )
        return [choose(hp, name[self.k_per], self.space["k"]) for name in names]


class OwnHyperModel(FamilyHyperModel):
    """Searches the models of a user's `build(hp)`, with any optimiser and loss that they have."""

    def __init__(
        self,
        build: Callable[[Any], keras.Model],
        input_max: Callable[[keras.Model], float],
        **options: Any,
    ):
        super().__init__(catalogue.OWN.name, **options)
        self._users_build, self._input_max = build, input_max

    def own(self, hp: keras_tuner.HyperParameters) -> OwnModel:
        """Return the user's model for these hyperparameters, at its seeded start."""
        keras.utils.set_random_seed(self.seed or 0)
        model, config = self._users_build(hp), TrainConfig.of(**self._fixed, **self._searched(hp))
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
        space = _taken(
            options, ["k", "t", "rank_ratio", "mode", "train_radius", "offset", "learning_rate"]
        )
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


def _taken(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}
