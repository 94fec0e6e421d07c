import keras
import numpy as np

from keras_lipconv.certification import certify_regression
from keras_lipconv.tasks.base import Task
from keras_lipconv.tasks.scores import Figures, Score, Scores


class Counting(Task):
    """The answer is the output, rounded to a whole number."""

    name = "counting"
    reads = "regression"

    def loss(self, name, radius, temperature, frozen=None, targets=None):
        return keras.losses.MeanAbsoluteError()

    def metrics(self, frozen=None):
        return ["mean_absolute_error"]

    def evaluate(self, model, data, epsilons, refinement, *, threshold=None, show_progress=False):
        x, counts = data.test.arrays()
        counts = counts.reshape(-1, 1)

        def share_right(lower, upper):
            return float(np.mean((lower > counts - 0.5) & (upper < counts + 0.5)))

        certified = {}
        for name, epsilon in epsilons.items():
            intervals = certify_regression(model, x, epsilon=epsilon)
            certified[name] = share_right(intervals.lower, intervals.upper)
        clean = share_right(intervals.outputs, intervals.outputs)
        figures = Figures(data.test, [Score("accuracy", "counts right", clean, certified)])
        return Scores(data, epsilons, {data.test_name: figures}, intervals.lipschitz_bound)
