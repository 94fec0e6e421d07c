"""A number for each sample, or a row or an image of numbers."""

import keras
import numpy as np

from keras_lipconv.certification import Intervals
from keras_lipconv.certification.certificates.intervals import intervals_at
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.tasks.arrays import Arrays, ArrayTask
from keras_lipconv.tasks.scores import Score, Scores
from keras_lipconv.utils import arguments
from keras_lipconv.utils.tables import bound_text


class Regression(ArrayTask):
    """Certified are an interval for each output, and so the most that the RMSE can become."""

    name = "regression"
    advice = (
        "In Python, `keras_lipconv.evaluate(model, (x, y), task='regression')` certifies a model "
        "on arrays, and `keras_lipconv.certification.certify_regression` gives an interval for "
        "each output. To train one, such as a `models.LipMLP`, call `compile_with_recipe` with "
        "that task, and then `fit`."
    )

    def evaluate(
        self,
        model: keras.Model,
        data: Arrays,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Scores:
        if threshold is not None:
            raise arguments.invalid("threshold", "left out for regression", threshold)
        at_each = intervals_at(model, data.x, data.y, list(epsilons.values()))
        found = dict(zip(epsilons, at_each, strict=True))
        first = at_each[0]  # The clean figures are the same at every radius.
        assert first.rmse is not None
        worst = {}
        for name, intervals in found.items():
            assert intervals.certified_rmse is not None
            worst[name] = intervals.certified_rmse
        return Scores(
            data,
            epsilons,
            scores=[Score("rmse", "RMSE", first.rmse, worst, bound_text)],
            lipschitz_bound=first.lipschitz_bound,
            certificates=found,
            columns=_columns(data, first, found),
        )

    def loss(
        self,
        name: str,
        radius: float | None,
        temperature: float,
        frozen: keras.Model | None = None,
        targets: TargetFacts | None = None,
    ) -> keras.Loss:
        if radius is not None:
            raise ValueError(
                "Regression has no margin to train for. Leave out `train_radius`, and choose a "
                "recipe without one, such as 'certified'."
            )
        return keras.losses.MeanSquaredError()

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        return [keras.metrics.RootMeanSquaredError("rmse")]


def _columns(data: Arrays, first: Intervals, found: dict[str, Intervals]) -> dict[str, list[float]]:
    """Return a lone output's intervals. Of several, return how far they can move together."""
    count = len(data.x)
    outputs = first.outputs.reshape(count, -1)
    targets = data.y.reshape(count, -1)
    if outputs.shape[1] > 1:
        columns = {"rmse": np.sqrt(np.mean((outputs - targets) ** 2, 1)).tolist()}
        for name, intervals in found.items():
            columns[f"largest L2 change at {name}"] = intervals.reach.tolist()
        return columns
    columns = {"target": targets.ravel().tolist(), "output": outputs.ravel().tolist()}
    for name, intervals in found.items():
        columns[f"lower at {name}"] = intervals.lower.ravel().tolist()
        columns[f"upper at {name}"] = intervals.upper.ravel().tolist()
    return columns
