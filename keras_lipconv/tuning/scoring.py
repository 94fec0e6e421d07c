"""A Keras metric on the validation split, after each epoch of a trial."""

import keras
import numpy as np
from keras import ops

from keras_lipconv.callbacks import Certify
from keras_lipconv.certification.head import gives_probabilities
from keras_lipconv.data.targets import jobs
from keras_lipconv.graph.inference import freeze
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.teaching import soft_targets
from keras_lipconv.utils.aliases import Logs

# These compare one probability with a threshold, so of two classes they are about the second.
_BINARY = (
    keras.metrics.AUC,
    keras.metrics.BinaryAccuracy,
    keras.metrics.BinaryCrossentropy,
    keras.metrics.BinaryIoU,
    keras.metrics.FalseNegatives,
    keras.metrics.FalsePositives,
    keras.metrics.Precision,
    keras.metrics.PrecisionAtRecall,
    keras.metrics.Recall,
    keras.metrics.RecallAtPrecision,
    keras.metrics.SensitivityAtSpecificity,
    keras.metrics.SpecificityAtSensitivity,
    keras.metrics.TrueNegatives,
    keras.metrics.TruePositives,
)


class Scoring(Certify):
    """Logs a metric under `key`. One with a value for each class gives their mean.

    Keras's own metrics get the form of labels and outputs that they are made for. Any other gets
    the targets and the outputs as they are, as it would from `compile`.

    Args:
        metric: A Keras metric, or any string for the model's loss.
        key: Its name in the logs.
        plan: The data and the task.
    """

    def __init__(self, metric: keras.Metric | str, key: str, plan: Plan):
        super().__init__()
        self._metric = metric
        self._key = key
        self._plan = plan

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if logs is not None:
            with self._final_weights():
                logs[self._key] = self.score(self.model)

    def score(self, model: keras.Model) -> float:
        """Return a compiled model's figure."""
        validation = self._plan.data.validation
        assert validation, "A search has a validation split."
        is_squashed = bool(self._plan.blueprint.own) and gives_probabilities(
            freeze(model, validation.image_shape)
        )
        metric = keras.metrics.Mean() if isinstance(self._metric, str) else self._metric
        metric.reset_state()
        for inputs, targets in validation.batches(self._plan.batch_size):
            outputs = ops.cast(model(inputs, training=False), "float32")
            if isinstance(self._metric, str):
                metric.update_state(self._loss(model, targets, outputs), len(inputs))
                continue
            outputs = ops.convert_to_numpy(outputs)
            if _is_of_keras(metric):
                targets, outputs = _fitted(metric, self._plan, targets, outputs, is_squashed)
            metric.update_state(ops.convert_to_tensor(targets), ops.convert_to_tensor(outputs))
        return float(ops.mean(metric.result()))

    def _loss(self, model: keras.Model, targets: np.ndarray, outputs: object) -> object:
        if self._plan.blueprint.soft and soft_targets.takes_rows(model) and targets.ndim == 1:
            targets = ops.one_hot(targets, model.output_shape[-1])
        loss = keras.losses.get(keras.tree.flatten(model.loss)[0])
        return ops.mean(loss(ops.convert_to_tensor(targets), outputs))


def _is_of_keras(metric: keras.Metric) -> bool:
    maker = type(metric)
    if maker is keras.metrics.MeanMetricWrapper:
        function = metric.get_config()["fn"]
        return str(function["module"]).partition(".")[0] == "keras"
    return maker.__module__.partition(".")[0] == "keras"


def _fitted(
    metric: keras.Metric, plan: Plan, targets: np.ndarray, outputs: np.ndarray, is_squashed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's targets and outputs in the forms that one of Keras's metrics expects."""
    job = plan.task.reads
    if job == jobs.REGRESSION:
        return targets.reshape(outputs.shape), outputs
    config = metric.get_config()
    if job == jobs.MULTILABEL:
        if not is_squashed and not config.get("from_logits"):
            outputs = ops.convert_to_numpy(ops.sigmoid(outputs))
        return targets.astype("float32"), outputs

    labels = targets.reshape(-1).astype("int32")
    outputs = outputs.reshape(len(labels), -1)
    if job == jobs.SEGMENTATION:
        outputs = outputs[labels != jobs.VOID]
        labels = labels[labels != jobs.VOID]
    scores = _probabilities(outputs, is_squashed)
    classes = scores.shape[1]

    if isinstance(metric, _BINARY) and classes == 2 and not _picks_classes(config):
        if config.get("from_logits"):
            return labels[:, None], np.diff(_logarithms(scores))
        return labels[:, None], scores[:, 1:]
    if config.get("from_logits"):
        scores = _logarithms(scores)
    takes_answers = isinstance(metric, keras.metrics.Accuracy) or config.get("sparse_y_pred")
    if takes_answers:
        scores = scores.argmax(1).astype("int32")
    is_sparse = "sparse" in f"{type(metric).__name__} {config.get('fn')}".lower()
    if is_sparse or config.get("sparse_y_true", takes_answers):
        return labels, scores
    return np.eye(classes, dtype="float32")[labels], scores


def _picks_classes(config: dict[str, object]) -> bool:
    """Whether a binary metric was told how to read a column for each class."""
    has_a_class = config.get("class_id") is not None
    return has_a_class or bool(config.get("top_k") or config.get("multi_label"))


def _probabilities(outputs: np.ndarray, is_squashed: bool) -> np.ndarray:
    """Return a column for each class, though one output may stand for two."""
    if outputs.shape[1] > 1:
        return outputs if is_squashed else ops.convert_to_numpy(ops.softmax(outputs))
    second = outputs if is_squashed else ops.convert_to_numpy(ops.sigmoid(outputs))
    return np.hstack([1 - second, second])


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo("float32").tiny))
