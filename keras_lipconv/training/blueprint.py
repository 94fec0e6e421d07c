"""How to make a compiled model, whether it is the catalogue's or the user's own."""

import dataclasses
import functools
import inspect

import keras

from keras_lipconv import tasks
from keras_lipconv.models import catalogue, pixels
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.training import recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.data_facts import DataFacts
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.teaching import soft_targets
from keras_lipconv.utils.aliases import Config


@dataclasses.dataclass(frozen=True, eq=False)
class Blueprint:
    """All that decides a compiled model, but for the length of its schedule. It holds no data.

    Attributes:
        config: The options. Those of the family that it leaves open are the builder's to choose.
        task: The job, which chooses the loss and the metrics.
        facts: What the model must know of its data.
        recipe: The recipe, with the values that `config` sets.
        own: The user's model, if `config` names none.
        soft: Whether its targets are probabilities, and not classes.
    """

    config: TrainConfig
    task: tasks.Task
    facts: DataFacts
    recipe: Recipe
    own: OwnModel | None
    soft: bool = False

    @classmethod
    def of(
        cls, config: TrainConfig, task: tasks.Task, facts: DataFacts, own: OwnModel | None = None
    ) -> "Blueprint":
        """Look up the recipe of a configuration."""
        return cls(config, task, facts, recipes.recipe_for(config, task), own)

    @property
    def as_compiled(self) -> bool:
        """Whether the user's optimiser and loss take the place of the recipe's."""
        return self.own is not None and self.own.as_compiled

    def require_bound(self) -> None:
        """Raise now, and not after training, if the user's model cannot be certified."""
        _ = self._frozen

    @functools.cached_property
    def _frozen(self) -> keras.Model | None:
        """The user's inference model at the start, which shows what kind of outputs it has."""
        if self.own is None:
            return None
        return self.task.require_bound(self.own.network, self.facts.input_shape)

    def build(
        self, steps: int, xla: bool | str = "auto", epsilon: float | None = None
    ) -> keras.Model:
        """Return the model with its `DataInfo`, compiled for this many steps."""
        model = self.facts.label(self._network(), self.task.name, epsilon)
        self.compile(model, steps, xla)
        return model

    def count_weights(self) -> int:
        """Return how many weights the model has, without the work of compiling it."""
        return self._network().count_params()

    def compile(self, model: keras.Model, steps: int, xla: bool | str = "auto") -> None:
        """Give a model from `build` its loss, its metrics, and a fresh optimiser that is built."""
        if self.own and self.own.as_compiled:
            optimizer = self.own.fresh_optimizer()
            loss = self.task.own_loss(self.own.model.loss, model.output_shape[-1])
        else:
            optimizer = recipes.make_optimizer(model, self.config, self.recipe, steps)
            loss = recipes.make_loss(
                model, self.task, self.recipe, self._frozen, self.facts.targets
            )
        if self.soft:
            loss = soft_targets.for_rows(loss)
        optimizer.build(model.trainable_variables)
        model.compile(optimizer, loss, metrics=self.task.metrics(self._frozen), jit_compile=xla)

    def renew_metrics(self, model: keras.Model) -> None:
        """Let a trained model's metrics take classes again, after they have had probabilities."""
        metrics = self.task.metrics(self._frozen)
        model.compile(model.optimizer, model.loss, metrics=metrics, jit_compile=model.jit_compile)

    def _network(self) -> keras.Model:
        if self.own:
            return self._own_network(self.own)
        family = self.config.family
        assert family, "A configuration without a model's name needs the user's model."
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.config.precision)
        try:
            network = self._call_builder(family)
        finally:
            keras.config.set_dtype_policy(previous)
        network = pixels.on_pixels(network, self.facts.input_shape)
        return self.task.finished(network, self.facts.targets)

    def _own_network(self, own: OwnModel) -> keras.Model:
        if self.facts.targets is None:
            own.require_classes(len(self.facts.class_names))
            return own.network
        network = own.network
        if self.facts.has_maps:  # So that `predict` gives it files at the size that it learnt.
            network = pixels.of_one_size(network, self.facts.input_shape)
        self.task.require_outputs(tuple(network.outputs[0].shape[1:]), self.facts.targets)
        return network

    def _call_builder(self, family: catalogue.Family) -> keras.Model:
        options = {**self._normalizing(family), **family.with_defaults(self.config.model_options)}
        options["input_shape"] = self.facts.input_shape
        options["classes"] = len(self.facts.class_names)
        if family.depths:
            return family.builder(self.config.depth, **options)
        return family.builder(**options)

    def _normalizing(self, family: catalogue.Family) -> Config:
        """Return the statistics, weight decay and sample rate, as far as the builder takes them."""
        are_images = len(self.facts.input_shape) == 3
        if family.lipschitz and are_images:
            return {}
        offered = {"mean": self.facts.mean, "std": self.facts.std, "l2": self.recipe.l2}
        if self.facts.sample_rate:
            offered["sample_rate"] = self.facts.sample_rate
        parameters = inspect.signature(family.builder).parameters
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return offered
        return {name: value for name, value in offered.items() if name in parameters}
