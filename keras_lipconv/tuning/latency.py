"""How long a trial's model takes to predict."""

import time

import keras
import numpy as np

from keras_lipconv.graph.inference import freeze, predictor
from keras_lipconv.utils.aliases import Shape

BATCH = 32
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 50
_SECONDS = 0.5


def measure(model: keras.Model, input_shape: Shape) -> float:
    """Return the milliseconds in which the inference model predicts a batch, at its fastest.

    Other work on the machine only ever adds time, so the least is the steadiest figure.
    """
    predict = predictor(freeze(model, input_shape))
    batch = np.random.default_rng(0).random((BATCH, *input_shape), "float32")
    times: list[float] = []
    predict(batch)
    while len(times) < _FEWEST_ROUNDS or (len(times) < _MOST_ROUNDS and sum(times) < _SECONDS):
        start = time.perf_counter()
        predict(batch)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)
