"""What every job must say of itself, so that no workflow asks which job it serves."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeAlias, TypeVar

import keras

from keras_lipconv.certification import lipschitz_bound
from keras_lipconv.certification.box import Limits
from keras_lipconv.data import ImageData, MaskedImages
from keras_lipconv.data.readers.base import Labelled
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedRadius
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.prediction import Prediction
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.utils.aliases import Config, Shape

# What a user gives as labelled data.
Source: TypeAlias = Labelled | ImageData | MaskedImages
Data = TypeVar("Data")


class Task(abc.ABC, Generic[Data]):
    """One job, such as classification. It holds no state, so one instance serves every run.

    Every task can be compiled for and evaluated. It gains `train`, `predict`, `attack` and a
    radius in its exports by overriding the methods that refuse them here.

    Attributes:
        name: The value of `task=` and `--task`.
        advice: What a user can do today, which ends each refusal.
        losses: The values that the option `loss` may have.
    """

    name: ClassVar[str]
    advice: ClassVar[str] = ""
    losses: ClassVar[tuple[str, ...]] = (
        "offset_cross_entropy",
        "epsilon_margin",
        "cross_entropy",
        "hkr",
    )

    # Labelled data, and what is certified on them.

    @abc.abstractmethod
    def read(
        self, model: keras.Model, source: Source, input_max: float | None, reading: Config
    ) -> tuple[keras.Model, Data]:
        """Read labelled data for a trained model.

        Args:
            model: The user's model.
            source: What the user gave as `data`.
            input_max: The value that the model takes for white, if the user said.
            reading: The fields of `data.Reading` that the user set.

        Returns:
            The model, made to take the data in their units, and the data.
        """

    @abc.abstractmethod
    def describe(self, data: Data, in_full: bool = False) -> str:
        """Say what was read."""

    @abc.abstractmethod
    def default_epsilons(self, data: Data) -> dict[str, float]:
        """Return the radii to report, by their names, if the user gives none."""

    @abc.abstractmethod
    def evaluate(
        self,
        model: keras.Model,
        data: Data,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Evaluation:
        """Certify a model on the data, with the global method."""

    def evaluate_refined(
        self,
        model: keras.Model,
        data: Data,
        epsilons: dict[str, float],
        refinement: Refinement,
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Evaluation:
        """Do what `evaluate` does, and add local figures if the task has any."""
        if refinement.is_asked_for:
            raise ValueError(
                f"The task {self.name!r} has only the global method. Leave out `method`, "
                "`refine_seconds` and `box`."
            )
        return self.evaluate(
            model, data, epsilons, threshold=threshold, show_progress=show_progress
        )

    # What to compile with.

    def adapted(self, recipe: Recipe) -> Recipe:
        """Return a recipe, which was made for classes, as it suits this job."""
        return recipe

    @abc.abstractmethod
    def loss(
        self,
        name: str,
        radius: float | None,
        temperature: float,
        frozen: keras.Model | None = None,
        targets: TargetFacts | None = None,
    ) -> keras.Loss:
        """Return the loss of a recipe.

        Args:
            name: The recipe's loss, or the one that the user chose.
            radius: The radius to train for, or `None` for the loss's default.
            temperature: The recipe's temperature.
            frozen: The inference model of a user's model, which may have one output or end in a
                softmax. `None` stands for a model of the catalogue.
            targets: What is known of the training targets, if they are no classes.
        """

    @abc.abstractmethod
    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        """Return the metrics to compile with. `frozen` is as in `loss`."""

    # What `train` and `tune` need besides.

    def default_model(self, data: ImageData, unlabelled: int = 0) -> str:
        """Return the catalogue's best model for these data, and so many unlabelled samples."""
        raise self.refusal("`train`")

    def finished(self, network: keras.Model, targets: TargetFacts | None) -> keras.Model:
        """Return a network whose last layer is fresh, with whatever the job needs after that."""
        return network

    def require_outputs(self, shape: Shape, targets: TargetFacts) -> None:
        """Raise unless a user's model, with outputs of this shape, can learn these targets."""
        if (shape or (1,)) != targets.output_shape:
            raise ValueError(
                f"The model gives outputs of shape {shape} for a sample, and the targets need "
                f"{targets.output_shape}."
            )

    def own_loss(self, loss: keras.Loss | str, outputs: int) -> keras.Loss | str:
        """Return the loss that a user compiled with, made to take this task's batches."""
        return loss

    def require_bound(self, model: keras.Model, input_shape: Shape) -> keras.Model:
        """Return the inference model, or raise if the model cannot be certified."""
        lipschitz_bound(model, input_shape)
        return freeze(model, input_shape)

    def validation(
        self, data: ImageData, epsilon: float | None = None
    ) -> list[keras.callbacks.Callback]:
        """Return the callbacks that certify the validation split after each epoch, if any.

        Without `epsilon`, they take the smallest of the default radii.
        """
        raise self.refusal("`train`")

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        """Say in a few words how well an epoch went."""
        return f"loss {logs['loss']:.3g}"

    # A trained model in use.

    def predict(
        self,
        model: keras.Model,
        samples: Unlabelled,
        threshold: float | None,
        method: str,
        box: Limits | None,
    ) -> Prediction:
        """Return each sample's answer and its certificate."""
        raise self.refusal("`predict`")

    def attack(
        self, model: keras.Model, data: Data, attack: Attack, verbose: bool = False
    ) -> Robustness:
        """Attack the test samples, and try to break their certificates."""
        raise self.refusal("`attack`")

    def exported_radius(
        self, model: keras.Model, frozen: keras.Model, threshold: float | None
    ) -> ExportedRadius:
        """Return the certificate as a second output of `frozen`, the model's inference model."""
        raise self.refusal("An exported radius")

    def refusal(self, what: str) -> ValueError:
        """Return the error for something that this task cannot do."""
        message = f"{what} is not available for the task {self.name!r}. {self.advice}"
        return ValueError(message.rstrip())
