"""Teachers that first learn from the training split."""

import math
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import channel_statistics
from keras_lipconv.models.families import lipsoundnet
from keras_lipconv.training import trainer
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.training.teaching import keras_models
from keras_lipconv.training.teaching.base import Ready, Teacher
from keras_lipconv.utils import progress

_TREES = 200
_MOST_ROWS = 20_000
_BATCH_SIZE = 32
_WIDTH = 32
_MOST_WIDTH = 128
_MOST_STAGES = 6


class Learning(NamedTuple):
    """How a teacher is trained. Each field is the argument of `train`, for the teacher."""

    epochs: int | None
    seed: int
    xla: bool | None = None


class FromCatalogue(Teacher):
    """A model of the catalogue, trained as `train` would."""

    def __init__(self, model: str, learning: Learning):
        self._config = TrainConfig(model, epochs=learning.epochs, seed=learning.seed)
        self._xla = learning.xla
        self.name = f"{model}, trained on the labels"

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        return _trained(Plan.of(self._config, data), self.name, self._xla, folder, verbose)


class PlainNetwork(Teacher):
    """A small convolutional network with no constraint, for images and signals."""

    name = "an ordinary network, trained on the labels"

    def __init__(self, learning: Learning):
        self._learning = learning

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        config = TrainConfig(
            None,
            loss="cross_entropy",
            augment="crop_flip" if data.can_flip and not data.are_signals else "none",
            epochs=self._learning.epochs,
            batch_size=_BATCH_SIZE,
            seed=self._learning.seed,
        )
        keras.utils.set_random_seed(config.seed)
        own = OwnModel.of(_plain_network(data), config, data.image_shape, 1.0)
        return _trained(
            Plan.of(config, data, own=own), self.name, self._learning.xla, folder, verbose
        )


class Forest(Teacher):
    """Extremely randomised trees, for rows. They need no scaling and no tuning."""

    name = "scikit-learn's extra trees, fitted on the labels"

    def __init__(self, seed: int):
        self._seed = seed

    def open(self, data: ImageData, folder: Path, verbose: bool) -> Ready:
        from sklearn.ensemble import ExtraTreesClassifier

        split = data.train.sample(_MOST_ROWS)
        x, y = split.arrays()
        forest = ExtraTreesClassifier(_TREES, random_state=self._seed)
        forest.fit(x, y, split.weights(np.arange(len(split))))

        def answer(batch: np.ndarray) -> np.ndarray:
            probabilities = np.zeros((len(batch), len(data.class_names)))
            probabilities[:, forest.classes_] = forest.predict_proba(batch)
            return probabilities

        return Ready(answer, data.class_names)


def _trained(plan: Plan, name: str, xla: bool | None, folder: Path, verbose: bool) -> Ready:
    progress.say(f"Preparing the teacher: {name} for {plan.epochs} epoch(s).", verbose)
    model = trainer.train(plan, RunFolder(folder), Runtime(asks_for_xla=xla), verbose).model
    return keras_models.ready(model, plan.data)


def _plain_network(data: ImageData) -> keras.Model:
    *sizes, _ = data.image_shape
    convolution = (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)[len(sizes) - 1]
    kernel_size = 7 if len(sizes) == 1 else 3
    mean, deviation = channel_statistics(data.train)

    x = inputs = keras.Input(data.image_shape)
    if data.sample_rate:
        for layer in lipsoundnet.front_end(data.sample_rate, deviation[0]):
            x = layer(x)
    else:
        x = keras.layers.Normalization(mean=mean, variance=np.square(deviation).tolist())(x)
    longest = max(x.shape[1:-1])
    stages = min(max(math.ceil(math.log2(longest / 4)), 1), _MOST_STAGES)
    for stage in range(stages + 1):
        filters = min(_WIDTH * 2**stage, _MOST_WIDTH)
        is_halved = stage > 0 or longest > 32
        x = convolution(filters, kernel_size, 2 if is_halved else 1, "same", use_bias=False)(x)
        x = keras.layers.BatchNormalization(momentum=0.9)(x)
        x = keras.layers.ReLU()(x)
    x = keras.layers.Flatten()(x)
    x = keras.layers.Dropout(0.3)(x)
    return keras.Model(inputs, keras.layers.Dense(len(data.class_names))(x), name="teacher")
