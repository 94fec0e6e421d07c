"""Any Keras metric scores a trial, and gets the labels and outputs that it is made for."""

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import keras_lipconv as klc
from keras_lipconv import tasks
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.own_model import OwnModel
from keras_lipconv.training.plan import Plan
from keras_lipconv.tuning.objectives import Goal
from keras_lipconv.tuning.scoring import Scoring

M = keras.metrics
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 4)).astype("float32")


def goal(given, direction=None, task="classification"):
    return Goal.of(given, direction, None, tasks.find(task))


@pytest.mark.parametrize(
    ("given", "name", "direction"),
    [
        ("val_accuracy", "val_accuracy", "max"),
        ("certified_accuracy", "val_certified_accuracy", "max"),
        ("mean_radius", "val_mean_radius", "max"),
        ("val_loss", "val_loss", "min"),
        ("AUC", "val_auc", "max"),
        ("mae", "val_mean_absolute_error", "min"),
        (M.AUC(), "val_auc", "max"),
        (M.FalsePositives(), "val_false_positives", "min"),
        (M.KLDivergence(), "val_kl_divergence", "min"),
        (M.MeanIoU(3, name="overlap"), "val_overlap", "max"),
        (M.SparseTopKCategoricalAccuracy(2, name="accuracy"), "val_own_accuracy", "max"),
        (M.sparse_categorical_crossentropy, "val_sparse_categorical_crossentropy", "min"),
    ],
)
def test_an_objectives_direction_is_found(given, name, direction):
    objective = goal(given).objective
    assert (objective.name, objective.direction) == (name, direction)


def test_what_cannot_be_an_objective_is_refused():
    with pytest.raises(ValueError, match="`direction` must be 'max'"):
        goal("clean", "min")
    with pytest.raises(ValueError, match="needs a bound"):
        goal(klc.metrics.MeanRadius())
    with pytest.raises(ValueError, match="needs no arguments"):
        goal("MeanIoU")
    assert goal(M.Precision(0.3)).setting == goal(M.Precision(0.3)).setting
    assert goal(M.Precision(0.3)).setting != goal(M.Precision(0.4)).setting


def scored(given, x, y, outputs, task="classification", activation=None):
    """Return an untrained model's score, with the targets and outputs that it is about."""
    keras.utils.set_random_seed(0)
    data = klc.data.load((x, y), task=task, validation=0.5, dims=x.ndim - 2)
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(outputs, activation)])
    config = TrainConfig(None, batch_size=16)
    plan = Plan.of(config, data, own=OwnModel.of(model, config, x.shape[1:], 1.0))
    inputs, targets = next(data.validation.batches(len(x)))
    score = Scoring(goal(given, task=task).metric, "", plan).score(model)
    return score, targets, keras.ops.convert_to_numpy(model(inputs))


@pytest.mark.parametrize(
    ("given", "oracle"),
    [
        ("F1Score", lambda y, p: metrics.f1_score(y, p.argmax(1), average="macro")),
        ("sparse_categorical_crossentropy", metrics.log_loss),
        (M.sparse_categorical_crossentropy, metrics.log_loss),
        (M.CategoricalCrossentropy(from_logits=True), metrics.log_loss),
        (M.SparseTopKCategoricalAccuracy(2), metrics.top_k_accuracy_score),
        (M.MeanIoU(3), lambda y, p: metrics.jaccard_score(y, p.argmax(1), average="macro")),
    ],
)
def test_metrics_of_several_classes_agree_with_scikit_learn(given, oracle):
    score, labels, logits = scored(given, X, X[:, :3].argmax(1), 3)
    assert score == pytest.approx(oracle(labels, special.softmax(logits, 1)), abs=1e-5)


@pytest.mark.parametrize(("outputs", "activation"), [(2, None), (1, None), (1, "sigmoid")])
def test_a_binary_metric_is_about_the_second_class(outputs, activation):
    score, labels, given = scored("Recall", X, (X[:, 0] > 0) * 1, outputs, activation=activation)
    answers = given.argmax(1) if outputs == 2 else given[:, 0] > (0.5 if activation else 0)
    assert score == pytest.approx(metrics.recall_score(labels, answers))


def test_the_other_tasks_take_metrics_too():
    score, targets, outputs = scored("mae", X, X.sum(1), 1, "regression")
    assert score == pytest.approx(metrics.mean_absolute_error(targets, outputs), rel=1e-5)

    score, targets, logits = scored("Precision", X, (X[:, :3] > 0) * 1, 3, "multilabel")
    assert score == pytest.approx(metrics.precision_score(targets, logits > 0, average="micro"))

    masks = RANDOM.choice(np.array([0, 1, 2, 255], "uint8"), (10, 4, 4))
    images = RANDOM.random((10, 4, 4, 3), "float32")
    score, targets, logits = scored(M.Accuracy(), images, masks, 3, "segmentation")
    assert score == pytest.approx(np.mean((logits.argmax(-1) == targets)[targets != 255]))
