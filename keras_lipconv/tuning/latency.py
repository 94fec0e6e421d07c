"""How long a model takes to predict."""

import keras
import numpy as np

from keras_lipconv.graph.inference import freeze, predictor
from keras_lipconv.utils.aliases import Shape
from keras_lipconv.utils.timing import BATCH, fastest


def measure(model: keras.Model, input_shape: Shape) -> float:
    """Return the milliseconds in which the inference model predicts a batch, at its fastest."""
    predict = predictor(freeze(model, input_shape))
    batch = np.random.default_rng(0).random((BATCH, *input_shape), "float32")
    return fastest([lambda: predict(batch)])[0]
