"""The catalogue's families as hypermodels for KerasTuner's own tuners."""

from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner

from keras_lipconv import tasks
from keras_lipconv.callbacks import Certify
from keras_lipconv.data import Split
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.models import catalogue
from keras_lipconv.models.options import OptionValue
from keras_lipconv.models.recipes import BATCH_SIZE
from keras_lipconv.training.blueprint import Blueprint
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.data_facts import DataFacts
from keras_lipconv.training.fit import StopOnDivergence
from keras_lipconv.tuning import fit_options, objectives
from keras_lipconv.tuning.family_space import FamilySpace, pinned
from keras_lipconv.utils.aliases import Config, Nested, Shape


class FamilyHyperModel(keras_tuner.HyperModel):
    """Searches any family of the catalogue, by certified accuracy if it is made for that.

    Each trial is scored on the validation data with the bound computed from its weights, so none
    can win by inflating its Lipschitz constant. `tuner.search` takes the arguments of `Model.fit`,
    and needs `validation_data` or `validation_split`. The data may also be splits from `klc.data`.

    Args:
        model: A name in the catalogue.
        input_shape: (height, width, channels) of pixels in [0, 1].
        classes: Number of classes.
        space: Lists of values that replace or add to those of the family; one value fixes it. In
            t, `None` is enough steps to converge; in a LipConvNet's `rank_ratio`, no PSD layers.
        k_per: One k for each `"stage"`, each `"layer"`, or the whole `"model"`.
        rank_per: One `rank_ratio` for the whole `"model"`, or for each `"layer"`.
        epsilon: The radius that is scored.
        max_epochs: That of a Hyperband tuner. Only a remote worker needs it.
        seed: Gives every trial the same start.
        xla: `jit_compile` for `compile`.
        **options: Options of `train` that are the same in every trial, such as `width`.

    Attributes:
        objective: Pass this to the tuner. A tuner without one minimises 1 minus the same figure.
        space: The values that are tried, by option.

    Example:
        >>> hypermodel = FamilyHyperModel("widelipnet-3", (8, 8, 1), space={"k": [2, 5]}, width=2)
        >>> hypermodel.build(keras_tuner.HyperParameters()).output_shape, hypermodel.objective.name
        ((None, 10), 'val_certified_accuracy')
    """

    def __init__(
        self,
        model: str,
        input_shape: Shape = (32, 32, 3),
        classes: int = 10,
        *,
        space: Config | None = None,
        k_per: str = "stage",
        rank_per: str = "model",
        epsilon: float = 36 / 255,
        max_epochs: int | None = None,
        seed: int | None = None,
        xla: bool | str = "auto",
        **options: OptionValue,
    ):
        super().__init__()
        family, _ = catalogue.find(model)
        lists = pinned(family, options)
        fixed = {name: value for name, value in options.items() if name not in lists}
        lists.update(space or {})
        self._space = FamilySpace(TrainConfig(model).updated(fixed), lists, k_per, rank_per)
        self._facts = DataFacts(input_shape, [str(index) for index in range(classes)])
        self.space = self._space.lists
        self.objective = objectives.chosen(family)
        self.epsilon = epsilon
        self.max_epochs = max_epochs
        self.seed = seed
        self.xla = xla

    def config(self, hp: keras_tuner.HyperParameters) -> TrainConfig:
        """Return the options of `train` that these hyperparameters stand for."""
        return self._space.draw(hp)

    def _blueprint(self, hp: keras_tuner.HyperParameters) -> Blueprint:
        return Blueprint.of(self.config(hp), tasks.find(), self._facts)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        self._guard(hp)
        if self.seed is not None:
            keras.utils.set_random_seed(self.seed)
        # `fit` lays out the schedule, since only it knows the data.
        return self._blueprint(hp).build(steps=1, xla=self.xla)

    def _guard(self, hp: keras_tuner.HyperParameters) -> None:
        """Store with each trial what is fixed, since other values would load its weights too."""
        fixed = self._space.fixed_options()
        settings = [f"{name}={fixed[name]}" for name in sorted(fixed) if name != "width"]
        now = " ".join(settings) or "nothing"
        then = hp.Fixed("fixed", now)
        if then != now:
            raise keras_tuner.errors.FatalValueError(
                f"This trial was run with {then} fixed, and this hypermodel fixes {now}. "
                "Give it the same arguments, or search in another directory."
            )

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        x: Nested,
        y: Nested = None,
        **options: Any,
    ) -> keras.callbacks.History | dict[str, float]:
        blueprint = self._blueprint(hp)
        tuners_callbacks = options.pop("callbacks", [])
        options.update(x=x, y=y)
        validation = fit_options.take_validation_data(options)
        epochs = range(options.get("initial_epoch", 0), options.get("epochs", 1))
        self._arrange_batches(options, blueprint, epochs)
        steps = fit_options.steps_per_epoch(options)

        last_epoch = epochs.stop
        if "tuner/epochs" in hp.values:
            last_epoch = self.max_epochs or fit_options.hyperbands_last_epoch(tuners_callbacks)
        # A trial that Hyperband promotes goes on along the same schedule, with its momentum.
        state = [variable.numpy() for variable in model.optimizer.variables]
        blueprint.compile(model, last_epoch * steps, self.xla)
        model.optimizer.set_weights(state)
        model.optimizer.iterations.assign(epochs.start * steps)

        certify = Certify(*validation, epsilon=self.epsilon, task="classification")
        ours = [StopOnDivergence(), certify]
        if not fit_options.tuner_lacks_objective(tuners_callbacks):
            return model.fit(**options, callbacks=[*ours, *tuners_callbacks])
        ours.append(keras.callbacks.LambdaCallback(on_epoch_end=self._log_default_objective))
        logs = model.fit(**options, callbacks=[*ours, *tuners_callbacks]).history
        scores = logs[self.objective.name]
        best_epoch = scores.index(max(scores))
        return {name: values[best_epoch] for name, values in logs.items()}

    def _arrange_batches(self, options: Config, blueprint: Blueprint, epochs: range) -> None:
        """Give `fit`'s options the usual batch size, and batches in place of a split."""
        x = options["x"]
        usual_size = blueprint.config.batch_size or BATCH_SIZE
        if isinstance(x, Split):
            size = options.pop("batch_size", None) or usual_size
            augment = blueprint.config.augment or blueprint.recipe.augment
            batches = TrainingBatches(x, min(size, len(x)), self.seed or 0, augment)
            options.update(batches.fit_arguments(epochs))
        elif hasattr(x, "shape"):
            options.setdefault("batch_size", usual_size)

    def _log_default_objective(self, epoch: int, logs: dict[str, float]) -> None:
        logs[fit_options.DEFAULT_OBJECTIVE] = 1 - logs[self.objective.name]


class LipConvNetHyperModel(FamilyHyperModel):
    """`FamilyHyperModel` for a LipConvNet, with each list of its `space` as an argument.

    Example:
        >>> LipConvNetHyperModel((8, 8, 1), width=2, k=(2, 5), k_per="model").space["k"]
        [2, 5]
    """

    objective = objectives.CERTIFIED_ACCURACY

    def __init__(
        self, input_shape: Shape = (32, 32, 3), classes: int = 10, *, depth: int = 5, **options: Any
    ):
        names = ("k", "t", "rank_ratio", "mode", "train_radius", "learning_rate")
        space = _taken(options, names)
        super().__init__(f"lipconvnet-{depth}", input_shape, classes, space=space, **options)


class PSDResNetHyperModel(FamilyHyperModel):
    """`FamilyHyperModel` for a ResNet, with each list of its `space` as an argument.

    Example:
        >>> hypermodel = PSDResNetHyperModel(width=4, variant=("psd", "baseline"))
        >>> hypermodel.build(keras_tuner.HyperParameters()).name, hypermodel.objective.name
        ('resnet18_psd', 'val_accuracy')
    """

    objective = objectives.ACCURACY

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
