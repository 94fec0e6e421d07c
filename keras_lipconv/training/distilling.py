"""The plan by which a smaller model learns to answer as the original does. It needs no labels."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.conversion.original import Original, run
from keras_lipconv.conversion.outputs import Outputs
from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import TrainingBatches, steps_per_epoch
from keras_lipconv.graph.inference import predictor
from keras_lipconv.ops.devices import float32_policy
from keras_lipconv.ops.tensors import split_by_sizes
from keras_lipconv.optimizers import StackedMuon
from keras_lipconv.training import recipes
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Shape, Tensor

BATCH_SIZE = 32
# The share of its own size by which a step moves each weight, at the peak.
LEARNING_RATE = 2e-3
# A student that starts with less output error than this takes steps that are as much smaller.
_LARGE_ERROR = 0.1
_USUAL_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class Feed:
    """How a batch of stored samples becomes a model's inputs.

    Attributes:
        stored_shape: That of a sample. Several inputs lie in it as in `joining.join`.
        shapes: Those of one sample of each input.
        scale: What the stored values are multiplied by, such as 255 for pixels.
    """

    stored_shape: Shape
    shapes: Sequence[Shape]
    scale: float = 1.0

    def __call__(self, batch: Tensor) -> list[Tensor]:
        rows = ops.reshape(self.scale * batch, (-1, math.prod(self.stored_shape)))
        parts = split_by_sizes(rows, [math.prod(shape) for shape in self.shapes], 1)
        pairs = zip(parts, self.shapes, strict=True)
        return [ops.reshape(part, (-1, *shape)) for part, shape in pairs]


def answering(
    model: keras.Model, feed: Feed, outputs: Outputs
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a compiled function from stored samples to the vectors of a model's outputs."""

    def vectors(batch: Tensor) -> Tensor:
        return outputs.vector(run(model, feed(batch)))

    return predictor(_as_model(vectors, feed, outputs.size, model))


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long and on what views a model is distilled. The fields are as in `compress`."""

    epochs: int
    batch_size: int
    learning_rate: float
    augment: str
    seed: int

    @classmethod
    def for_data(cls, data: ImageData, config: TrainConfig, epochs: int | None) -> "Schedule":
        """Decide what the user's options leave open."""
        batch_size = min(config.batch_size or BATCH_SIZE, len(data.train))
        if epochs is None:
            epochs = math.ceil(_USUAL_STEPS / steps_per_epoch(data.train, batch_size))
            epochs = min(max(epochs, 2), 30)
        are_images = len(data.image_shape) == 3
        augment = config.augment or ("shift" if are_images else "none")
        if augment != "none" and not are_images:
            raise arguments.invalid("augment", "'none' for samples that are no images", augment)
        if "color" in augment and not data.are_pixels:
            raise arguments.invalid("augment", "without colour for arrays in any units", augment)
        return cls(epochs, batch_size, config.learning_rate or LEARNING_RATE, augment, config.seed)


class Distilling:
    """A `Fittable` that trains `student` in place. The original answers each view as it comes.

    Both run as at inference, so the student starts from exactly the function that was fitted.

    Attributes:
        settings: What must stay the same for it to resume.
        start_error: The student's `validation_error` before any training.
    """

    def __init__(
        self,
        student: keras.Model,
        original: Original,
        data: ImageData,
        feed: Feed,
        schedule: Schedule,
    ):
        self.data = data
        self.epochs = schedule.epochs
        self.batch_size = schedule.batch_size
        self.steps_per_epoch = steps_per_epoch(data.train, self.batch_size)
        self.settings = dataclasses.asdict(schedule)
        self._schedule = schedule

        def distances(batch: Tensor) -> Tensor:
            inputs = feed(batch)
            found = original.outputs.vector(run(student, inputs))
            wanted = original.outputs.vector(run(original.model, inputs))
            return ops.sum(ops.square(found - wanted), 1, keepdims=True)

        self._model = _as_model(distances, feed, 1, student)
        self._distances = predictor(self._model)
        self.start_error = self.validation_error()

    def build(self, runtime: Runtime) -> keras.Model:
        """Return the compiled model whose output is each sample's loss."""
        peak = self._schedule.learning_rate * min(self.start_error / _LARGE_ERROR, 1)
        rate = recipes.cosine(peak, self.epochs * self.steps_per_epoch)
        optimizer = _RelativeMuon(rate, exclude_layers=())
        optimizer.build(self._model.trainable_variables)
        self._model.compile(optimizer, _own_output, jit_compile=runtime.xla)
        return self._model

    def batches(self, model: keras.Model, steps: int | None = None) -> TrainingBatches:
        """Return the batches, whose targets go unread."""
        how = self._schedule
        return TrainingBatches(self.data.train, how.batch_size, how.seed, how.augment, steps)

    def validation_error(self) -> float:
        """Return the student's present output error on the validation split."""
        batches = self.data.splits["validation"].batches(self.batch_size)
        distances = np.concatenate([self._distances(x) for x, _ in batches])
        return math.sqrt(distances.mean())

    def validation(self) -> list[keras.callbacks.Callback]:
        """Return the callback that logs that error."""

        def log(epoch: int, logs: Config) -> None:
            logs["val_output_error"] = self.validation_error()

        return [keras.callbacks.LambdaCallback(on_epoch_end=log)]

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        """Say how near the student has come."""
        return f"output error {logs['val_output_error']:.1%} on validation"


class _RelativeMuon(StackedMuon):
    """Muon on each whole kernel, by a share of its size, so that one rate suits any model.

    Adam's steps mostly follow the inputs' means, which no normalisation removes at inference.
    """

    def _muon_step(self, gradient: Tensor, mean: Tensor, variable: keras.Variable) -> Tensor:
        gradient, mean = (ops.reshape(x, (-1, variable.shape[-1])) for x in (gradient, mean))
        step = self._direction(gradient, mean)
        scale = ops.sqrt(ops.sum(ops.square(variable)) / min(gradient.shape))
        return scale * ops.reshape(step, variable.shape)


def _own_output(targets: Tensor, outputs: Tensor) -> Tensor:
    return outputs[:, 0]


class _Computed(keras.Layer):
    """A function as a layer, whose weights are those of one model. Only they can be loaded."""

    def __init__(self, function: Callable[[Tensor], Tensor], size: int, model: keras.Model):
        super().__init__()
        self.function = function
        self.size = size
        self.model = model
        self.built = True

    def call(self, batch: Tensor) -> Tensor:
        return self.function(batch)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.size)

    def get_config(self) -> Config:
        return {"name": self.name}


def _as_model(
    function: Callable[[Tensor], Tensor], feed: Feed, size: int, model: keras.Model
) -> keras.Model:
    with float32_policy():
        batch = keras.Input(feed.stored_shape)
        return keras.Model(batch, _Computed(function, size, model)(batch), name=model.name)
