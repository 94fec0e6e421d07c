import keras
import numpy as np

from keras_lipconv.certification import certify_regression
from keras_lipconv.tasks.arrays import ArrayTask
from keras_lipconv.tasks.scores import Score, Scores


class Counting(ArrayTask):
    """The answer is the output, rounded to a whole number."""

    name = "counting"
    advice = "Call `keras_lipconv.evaluate(model, (x, counts), task='counting')`."

    def loss(self, name, radius, temperature, frozen=None, targets=None):
        return keras.losses.MeanAbsoluteError()

    def metrics(self, frozen=None):
        return ["mean_absolute_error"]

    def evaluate(self, model, data, epsilons, *, threshold=None, show_progress=False):
        def share_right(lower, upper):
            stays_right = (lower[:, 0] > data.y - 0.5) & (upper[:, 0] < data.y + 0.5)
            return float(np.mean(stays_right))

        found = {}
        certified = {}
        for name, epsilon in epsilons.items():
            intervals = certify_regression(model, data.x, epsilon=epsilon)
            found[name] = intervals
            certified[name] = share_right(intervals.lower, intervals.upper)
        clean = share_right(intervals.outputs, intervals.outputs)
        score = Score("accuracy", "counts right", clean, certified)
        return Scores(data, epsilons, [score], intervals.lipschitz_bound, found)
