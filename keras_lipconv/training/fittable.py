"""What the one training path asks of a plan."""

from collections.abc import Mapping
from typing import Protocol

import keras

from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.utils.aliases import Config


class Fittable(Protocol):
    """A `Plan`, which documents these members, or a `Distilling`."""

    @property
    def data(self) -> ImageData: ...

    @property
    def epochs(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def settings(self) -> Config: ...

    def build(self, runtime: Runtime) -> keras.Model: ...

    def batches(self, model: keras.Model, steps: int | None = None) -> TrainingBatches: ...

    def validation(self) -> list[keras.callbacks.Callback]: ...

    def epoch_figures(self, logs: Mapping[str, float]) -> str: ...
