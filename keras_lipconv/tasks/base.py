"""What every job must say of itself, so that no workflow asks which job it serves."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar, TypeAlias

import keras

from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.walk import Walk
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.images import photos
from keras_lipconv.data.readers.base import Labelled
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedCertificate
from keras_lipconv.graph.inference import freeze
from keras_lipconv.models import catalogue, pixels
from keras_lipconv.models.families import smoothlipnet
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.tasks import arrays, class_data
from keras_lipconv.tasks.answers import Answers
from keras_lipconv.tasks.epsilons import EPSILONS, for_data, for_linf
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.tasks.radii import size_of
from keras_lipconv.tasks.refining import GLOBAL, Refinement
from keras_lipconv.tasks.robustness import NORMS, Attack, Robustness
from keras_lipconv.tasks.validating import Validation
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config, Shape

# What a user gives as labelled data.
Source: TypeAlias = Labelled | ImageData

# On images this small, LipConvNet certifies as many as SmoothLipNet, in less time.
_TINY_SIDE = 8


@dataclasses.dataclass(frozen=True)
class Question:
    """The arguments of `predict` or `export_model` that say what to certify."""

    threshold: float | None = None
    epsilon: float | None = None
    method: str = "global"
    box: Limits | None = None
    norm: str = "l2"

    def epsilon_for(self, model: keras.Model) -> float:
        """Return the user's radius, or else the least that the model's run reported."""
        if self.epsilon is not None:
            return arguments.number("epsilon", self.epsilon)
        if self.norm != "l2":
            raise ValueError("Give `epsilon`: the most by which any value may change.")
        info = pixels.data_info(model)
        if info and info.epsilon is not None:
            return info.epsilon
        if pixels.gives_maps(model) or pixels.takes_pixels(model):
            return min(EPSILONS.values())
        raise ValueError("Give `epsilon`: the L2 size of the changes to certify against.")

    def require_global(self, task: str) -> None:
        """Raise if it asks for the local method."""
        if self.method != "global" or self.box is not None:
            raise _only_global(task)

    def refuse_epsilon(self, task: str) -> None:
        """Raise if there is a radius, where each answer gets its own."""
        if self.epsilon is not None:
            rule = f"left out for {task}, where each answer has a radius of its own"
            raise arguments.invalid("epsilon", rule, self.epsilon)


class Task(abc.ABC):
    """One job, such as classification. It holds no state, so one instance serves every run.

    Every task can be trained, tuned and evaluated. It gains `predict`, `attack` and a certificate
    in its exports by overriding the methods that refuse them here.

    Attributes:
        name: The value of `task=` and `--task`.
        reads: The job in `data.targets.jobs` whose targets it takes.
        losses: The values that the option `loss` may have.
        figure: The score by which a search ranks its trials. It is a share, and more is better.
        figure_title: Its name for a reader.
        has_margins: Whether its loss takes a `train_radius`.
        refines: Whether it has the local method.
    """

    name: ClassVar[str]
    reads: ClassVar[str]
    losses: ClassVar[tuple[str, ...]] = (
        "offset_cross_entropy",
        "epsilon_margin",
        "cross_entropy",
        "hkr",
    )
    figure: ClassVar[str] = "accuracy"
    figure_title: ClassVar[str] = "accuracy"
    has_margins: ClassVar[bool] = True
    refines: ClassVar[bool] = False

    # Labelled data, and what is certified on them.

    def read(
        self, model: keras.Model, source: Source, input_max: float | None, reading: Config
    ) -> tuple[keras.Model, ImageData]:
        """Read labelled data for a trained model.

        Args:
            model: The user's model.
            source: What the user gave as `data`.
            input_max: The value that the model takes for white, if the user said.
            reading: The fields of `data.Reading` that the user set.

        Returns:
            The model, made to take the data in their units, and the data.
        """
        if arrays.go_as_given(model, source, self.reads):
            return model, arrays.as_given(model, source, self.reads, input_max, reading)
        data = class_data.read(model, source, self.reads, reading)
        white = class_data.white_of(model, source, data, input_max)
        return class_data.on_data(model, data, white), data

    def describe(self, data: ImageData, in_full: bool = False) -> str:
        """Say what was read."""
        return class_data.describe(data, in_full)

    def default_epsilons(self, data: ImageData) -> dict[str, float]:
        """Return the radii to report, by their names, if the user gives none."""
        return for_data(data)

    @abc.abstractmethod
    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        refinement: Refinement,
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Evaluation:
        """Certify a model on the data. A task that `refines` adds local figures if asked to."""

    def require_method(self, refinement: Refinement) -> None:
        """Raise if the user asks for the local method, and the task has none."""
        if refinement.is_asked_for and not self.refines:
            raise _only_global(self.name)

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
        if data.train.has_maps:
            if data.are_signals:
                raise ValueError(
                    f"No model in the catalogue has outputs for each step of a {data.noun}. Give "
                    "your own."
                )
            return "lipunet"
        if data.are_signals:
            return catalogue.SIGNAL_DEFAULTS[data.noun]
        if max(data.image_shape[:2]) <= _TINY_SIDE:
            return "lipconvnet-5"
        if photos.are_few(data, unlabelled):
            return "widelipnet-3"
        best = [family for family in catalogue.CATALOGUE.values() if family.recommended][-1]
        if best.name == "smoothlipnet":
            return smoothlipnet.preset_for(data.image_shape)
        return best.name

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
        frozen = freeze(model, input_shape, strict=True)
        Walk(frozen)  # It refuses a layer that has no bound.
        return frozen

    def validation(
        self, data: ImageData, epsilon: float | None = None
    ) -> list[keras.callbacks.Callback]:
        """Return the callbacks that certify the validation split after each epoch, if any.

        Without `epsilon`, they take the smallest of the default radii.
        """
        if not data.validation:
            return []
        if epsilon is None:
            epsilon = min(self.default_epsilons(data).values())
        return [self._validation(data, data.validation, epsilon)]

    def _validation(
        self, data: ImageData, split: Split, epsilon: float
    ) -> keras.callbacks.Callback:
        held_out = dataclasses.replace(data, splits={"validation": split})

        def evaluate(model: keras.Model) -> Evaluation:
            return self.evaluate(model, held_out, {"": epsilon}, GLOBAL)

        return Validation(evaluate, self.figure)

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        """Say in a few words how well an epoch went."""
        figures = f"loss {logs['loss']:.3g}"
        if f"val_certified_{self.figure}" in logs:
            figures += f", validation {self.figure_title} {logs[f'val_{self.figure}']:.1%}"
            figures += f" ({logs[f'val_certified_{self.figure}']:.1%} certified)"
        return figures

    # A trained model in use.

    def predict(self, model: keras.Model, samples: Unlabelled, question: Question) -> Answers:
        """Return each sample's answer and its certificate."""
        raise self._refusal("`predict`")

    def attack(
        self, model: keras.Model, data: ImageData, attack: Attack, verbose: bool = False
    ) -> Robustness:
        """Attack the test samples, and try to break their certificates."""
        raise self._refusal("`attack`")

    def begin_attack(self, data: ImageData, attack: Attack, verbose: bool) -> tuple[Attack, Split]:
        """Return the attack with its radii in rising order, and the samples that it draws."""
        self.require_method(attack.refinement)
        defaults = self.default_epsilons(data)
        if attack.name == "fgsm":
            defaults = for_linf(defaults, size_of(data))
        epsilons = attack.epsilons or defaults
        rising = dict(sorted(epsilons.items(), key=lambda item: item[1]))
        split = data.test.sample(attack.count, attack.seed)
        how = f"{NORMS[attack.name]} {attack.name.upper()}"
        progress.say(f"Attacking {len(split):,} {data.noun}s with {how}.", verbose)
        return dataclasses.replace(attack, epsilons=rising), split

    def exported_certificate(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> ExportedCertificate:
        """Return the certificate as further outputs of `frozen`, the model's inference model."""
        raise self._refusal("An exported certificate")

    def export_metadata(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> Config:
        """Return what tells a program how the outputs of `frozen` become an answer."""
        return {}

    def _refusal(self, what: str) -> ValueError:
        return ValueError(f"{what} is not available for the task {self.name!r}.")


def _only_global(task: str) -> ValueError:
    return ValueError(
        f"The task {task!r} has only the global method. Leave out `method`, `refine_seconds` and "
        "`box`."
    )
