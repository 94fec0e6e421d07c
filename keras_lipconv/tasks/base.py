"""What every job must say of itself, so that no workflow asks which job it serves."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import keras

from keras_lipconv.data import ImageData
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.utils.aliases import Shape


class Task(abc.ABC):
    """One job, such as classification. It holds no state, so one instance serves every run.

    Attributes:
        name: The value of `task=` and `--task`, and what a run records.
    """

    name: ClassVar[str]

    @abc.abstractmethod
    def default_model(self, data: ImageData) -> str:
        """Return the name in the catalogue of the model to train if the user names none."""

    @abc.abstractmethod
    def loss(
        self, name: str, radius: float | None, temperature: float, frozen: keras.Model | None = None
    ) -> keras.Loss:
        """Return the loss of a recipe.

        Args:
            name: The recipe's loss, or the one that the user chose.
            radius: The radius to train for, or `None` for the loss's default.
            temperature: The recipe's temperature.
            frozen: The inference model of a user's model, which may have one output or end in a
                softmax. `None` stands for a model of the catalogue.
        """

    @abc.abstractmethod
    def own_loss(self, loss: keras.Loss | str, outputs: int) -> keras.Loss | str:
        """Return the loss that a user compiled with, made to take this task's batches."""

    @abc.abstractmethod
    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        """Return the metrics to compile with. `frozen` is as in `loss`."""

    @abc.abstractmethod
    def require_bound(self, model: keras.Model, input_shape: Shape) -> None:
        """Raise before training, and not after it, if the model cannot be certified."""

    @abc.abstractmethod
    def validation(self, data: ImageData) -> list[keras.callbacks.Callback]:
        """Return the callbacks that certify the validation split after each epoch, if any."""

    @abc.abstractmethod
    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        """Say in a few words how well an epoch went."""

    @abc.abstractmethod
    def default_epsilons(self, data: ImageData) -> dict[str, float]:
        """Return the radii to report, by their names, if the user gives none."""

    @abc.abstractmethod
    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Evaluation:
        """Certify a model on every split."""
