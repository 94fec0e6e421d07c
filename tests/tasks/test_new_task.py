"""The worked example of the contributing page: one file and one entry make a task."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import tasks
from tests.oracles import model_of
from tests.tasks.counting import Counting


def test_a_new_task_is_evaluated_reported_and_refused_elsewhere(monkeypatch, tmp_path):
    monkeypatch.setitem(tasks.TASKS, "counting", Counting())
    doubling = model_of((1,), keras.layers.Rescaling(2.0))
    x = np.float32([[0.5], [1.1], [1.7], [2.4]])  # The outputs miss by 0, 0.2, 0.4 and 0.8.

    run = klc.evaluate(
        doubling, (x, [1, 2, 3, 4]), task="counting", epsilons=[0.1, 0.2], out=tmp_path
    )

    certified = {"0.1": 0.5, "0.2": 0.25}
    assert run.metrics["test"] == {"count": 4, "accuracy": 0.75, "certified_accuracy": certified}
    assert "counts right" in str(run) and "counts right" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="`predict` is not available for the task 'counting'"):
        klc.predict(doubling, x, task="counting")
