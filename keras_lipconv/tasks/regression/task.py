"""How numbers are trained for, and which module does each job with them."""

import dataclasses

import keras
import numpy as np

from keras_lipconv import losses
from keras_lipconv.data import ImageData
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.targets.jobs import REGRESSION
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.intervals import ExportedIntervals
from keras_lipconv.models import pixels
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.tasks.answers import Answers
from keras_lipconv.tasks.base import Question, Task
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.regression import attacking, estimates, scoring
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.tasks.scores import Scores
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config

# A model of rows learns its own slope, in a layer that moves this many times as fast as the others.
_PACE = 10.0
# What the square of that slope costs, beside the sum of all samples' squared errors.
_SLOPE_COST = 60.0
# A photograph's range is about this many deviations, so a denoiser starts with a slope near 1.
_MAP_SPREAD = 4.0


class Regression(Task):
    """Certified are an interval for each output, and so the most that the RMSE can become."""

    name = reads = REGRESSION
    losses = ("squared_error",)
    figure = "r2"
    figure_title = "R squared"
    has_margins = False

    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        refinement: Refinement,
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Scores:
        _refuse(threshold)
        return scoring.scores(model, data, epsilons, show_progress)

    def adapted(self, recipe: Recipe) -> Recipe:
        # A shift or a mirror changes a target such as a position or an angle.
        return dataclasses.replace(recipe, loss="squared_error", offset=None, augment="none")

    def loss(
        self,
        name: str,
        radius: float | None,
        temperature: float,
        frozen: keras.Model | None = None,
        targets: TargetFacts | None = None,
    ) -> keras.Loss:
        if radius is not None:
            raise ValueError("Regression has no margin to train for. Leave out `train_radius`.")
        if targets is None:
            return keras.losses.MeanSquaredError()
        return losses.ScaledSquaredError(targets.std)

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        return [keras.metrics.RootMeanSquaredError("rmse")]

    def finished(self, network: keras.Model, targets: TargetFacts | None) -> keras.Model:
        """Bring the outputs to the targets' units. That counts in the bound."""
        assert targets is not None, "A model of numbers is built from their facts."
        outputs = pixels.unlabelled_output(network)
        scale = np.array(targets.std)
        with float32_policy():
            if targets.are_maps:
                scale *= _MAP_SPREAD
            elif len(network.inputs[0].shape) == 2:
                outputs = _learnt_slope(network, targets)(outputs)
                scale *= _PACE
            to_units = keras.layers.Rescaling(scale.tolist(), list(targets.mean), name="to_targets")
            return keras.Model(network.input, to_units(outputs), name=network.name)

    def predict(self, model: keras.Model, samples: Unlabelled, question: Question) -> Answers:
        _refuse(question.threshold)
        question.require_global(self.name)
        return estimates.of(model, samples, question.epsilon_for(model))

    def attack(
        self, model: keras.Model, data: ImageData, attack: Attack, verbose: bool = False
    ) -> Robustness:
        _refuse(attack.threshold)
        attack.require_plain(self.name)
        attack, split = self.begin_attack(data, attack, verbose)
        return attacking.measure(model, data, split, attack, verbose)

    def exported_certificate(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> ExportedIntervals:
        _refuse(question.threshold)
        return ExportedIntervals(frozen, question.epsilon_for(model))

    def export_metadata(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> Config:
        answer = "Each output is a value in its target's own units."
        return {"task": self.name, "answer": answer, "outputs": ["values"]}


def _learnt_slope(network: keras.Model, targets: TargetFacts) -> keras.Layer:
    """Fewer samples support less slope, so it costs more beside their mean error."""
    (count,) = targets.output_shape
    cost = _SLOPE_COST * _PACE**2 / (targets.count * count)
    return keras.layers.Dense(
        count,
        use_bias=False,
        kernel_initializer=keras.initializers.Identity(1 / _PACE),
        kernel_regularizer=keras.regularizers.L2(cost),
        name=f"slope_{len(network.layers)}",  # A network with a new head may have one already.
    )


def _refuse(threshold: float | None) -> None:
    if threshold is not None:
        raise arguments.invalid("threshold", "left out for regression", threshold)
