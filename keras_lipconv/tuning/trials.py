"""The trials of `tune`. Each is a plan of its own, built and fitted as in `train`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import keras_tuner

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.training import fit
from keras_lipconv.training.data_facts import DataFacts
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.teaching.course import Course
from keras_lipconv.tuning import spacing, stepwise
from keras_lipconv.tuning.family_space import FamilySpace
from keras_lipconv.tuning.objectives import Goal
from keras_lipconv.tuning.reuse import Models, new_session
from keras_lipconv.tuning.scoring import Scoring

# Makes the user's model for a trial, and says which value it takes for white.
MakeOwn = Callable[[keras_tuner.HyperParameters], tuple[keras.Model, float]]


class Trials(keras_tuner.HyperModel):
    """Turns hyperparameters into a plan, and carries that out.

    Attributes:
        first: The plan with the default of each hyperparameter. All trials share its data and
            batches.
        hyperparameters: Those that made it.
        callbacks: They watch every trial.
        models: Those that the trials train.
    """

    def __init__(
        self,
        space: FamilySpace,
        data: ImageData,
        task: tasks.Task,
        epsilon: float,
        goal: Goal,
        runtime: Runtime,
        make_own: MakeOwn | None = None,
        course: Course | None = None,
    ):
        super().__init__()
        self._space = space
        self._data = data
        self._task = task
        self._epsilon = epsilon
        self._goal = goal
        self.models = Models(runtime)
        self._make_own = make_own
        self._course = course
        self._facts: DataFacts | None = None
        self._weights: dict[str, int] = {}
        self.callbacks: list[keras.callbacks.Callback] = []
        self.hyperparameters = keras_tuner.HyperParameters()
        self.first = self.plan(self.hyperparameters)
        self._facts = self.first.blueprint.facts

    def label(self, folder: Path, verbose: bool) -> None:
        """Get the teacher's labels, which all trials share, from `folder` or into it."""
        self.first = self.first.with_labels(folder, verbose)

    def plan(self, hp: keras_tuner.HyperParameters) -> Plan:
        """Return the plan of a trial. The user's model in it is at its seeded start."""
        if self._make_own:
            keras.utils.set_random_seed(self._space.config.seed)
            model, white = self._make_own(hp)
            config = self._space.draw(hp)
            own = OwnModel.of(model, config, self._data.image_shape, white)
        else:
            config = self._space.draw(hp)
            own = None
        if stepwise.SHORT in hp.values:
            config = dataclasses.replace(config, epochs=hp.values[stepwise.SHORT])
        plan = Plan.of(config, self._data, self._task, own, self._facts, self._course)
        return dataclasses.replace(plan, validation_epsilon=self._epsilon)

    def count_weights(self, hp: keras_tuner.HyperParameters) -> int:
        """Return how many weights a trial's model would have."""
        blueprint = self.plan(hp).blueprint
        if blueprint.own:
            return blueprint.count_weights()
        options = repr(blueprint.config.model_options)  # Trials that differ in training share it.
        if options not in self._weights:
            self._weights[options] = blueprint.count_weights()
        return self._weights[options]

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        if self._make_own:
            new_session()
        return self.models.for_plan(self.plan(hp))

    def scoring(self) -> list[Scoring]:
        """Return the callback that logs the objective, unless the task's validation does."""
        if self._goal.metric is None:
            return []
        return [Scoring(self._goal.metric, self._goal.objective.name, self.first)]

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: keras.Model,
        *,
        callbacks: Sequence[keras.callbacks.Callback],
        epochs: int,
        initial_epoch: int = 0,
    ) -> keras.callbacks.History:
        # A trial that Hyperband promotes has the state of its best epoch, perhaps not its last.
        model.optimizer.iterations.assign(initial_epoch * self.first.steps_per_epoch)
        trained = range(initial_epoch, epochs)
        validated = spacing.validated_epochs(trained, stepwise.SHORT in hp.values)
        validation = spacing.Spaced([*self.first.validation(), *self.scoring()], validated)
        every_callback = [validation, *callbacks, *self.callbacks]
        try:
            return fit.fit(model, spacing.Unvalidated.like(self.first), trained, every_callback)
        except fit.DivergedError:
            raise
        except Exception:  # The next trial may need their memory.
            self.models.forget()
            raise
