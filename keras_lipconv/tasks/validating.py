"""A task's figures on the validation split, after each epoch."""

from collections.abc import Callable

import keras

from keras_lipconv.callbacks import Certify
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.utils.aliases import Logs


class Validation(Certify):
    """Logs each clean figure, and the certified twin of the one that ranks a search's trials.

    Args:
        evaluate: Certifies a model on the validation split alone, at one radius.
        figure: The name of that figure.
    """

    def __init__(self, evaluate: Callable[[keras.Model], Evaluation], figure: str):
        super().__init__()
        self._evaluate = evaluate
        self._figure = figure

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        with self._final_weights():
            metrics = self._evaluate(self.model).metrics()
        if logs is None:
            return
        figures = metrics["validation"]
        logs["lipschitz_bound"] = metrics["lipschitz_bound"]
        for name, value in figures.items():
            if f"certified_{name}" in figures:
                logs[f"val_{name}"] = value
        for certified in figures.get(f"certified_{self._figure}", {}).values():
            logs[f"val_certified_{self._figure}"] = certified
