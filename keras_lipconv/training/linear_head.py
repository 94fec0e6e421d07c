"""Softmax regression on fixed features, with logits that are calibrated on few labels."""

import dataclasses
from pathlib import Path

import numpy as np
from scipy import optimize, special

from keras_lipconv.utils import files

_FOLDS = 5
# Weights of the squared norm against the summed loss, for features of length 1. Strongest first.
_PENALTIES = (1.0, 0.1, 0.01, 0.001)
# The range of the factor that calibrates the logits.
_SHARPNESS = (0.1, 30.0)


@dataclasses.dataclass(frozen=True)
class LinearHead:
    """A linear map of each feature vector's direction from `centre`."""

    centre: np.ndarray
    # Its last row is the bias.
    kernel: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (_directions(features, self.centre) @ self.kernel).astype("float32")

    def save(self, path: Path) -> None:
        """Write the head as plain arrays."""
        with files.atomic(path) as partial:
            np.savez(partial, centre=self.centre, kernel=self.kernel)

    @classmethod
    def load(cls, path: Path) -> "LinearHead":
        """Read what `save` wrote."""
        with np.load(path, allow_pickle=False) as stored:
            return cls(stored["centre"], stored["kernel"])


def fit_head(views: np.ndarray, labels: np.ndarray, classes: int) -> LinearHead:
    """Fit a head to features of shape (views, samples, width).

    Cross-validation chooses the penalty, and then scales the logits to the least held-out loss.
    All views of a sample are in one fold.
    """
    centre = views.mean(axis=(0, 1), dtype="float64")
    x = _directions(views, centre)
    held_out = _held_out_logits(x, labels, classes)
    # A class of one sample is never in training while it is held out, so it would only add noise.
    judged = np.bincount(labels)[labels] > 1
    penalty, sharpness = _PENALTIES[1], 1.0
    if judged.any():
        found = [_calibrated(logits[:, judged], labels[judged]) for logits in held_out]
        best = int(np.argmin([loss for loss, _ in found]))
        penalty, sharpness = _PENALTIES[best], found[best][1]
    kernel = _regression(x, labels, penalty, np.zeros((x.shape[-1], classes)))
    return LinearHead(centre, kernel * sharpness)


def _directions(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return unit vectors, each followed by a 1 for the bias."""
    centred = features - centre
    lengths = np.linalg.norm(centred, axis=-1, keepdims=True)
    return np.concatenate([centred / np.maximum(lengths, 1e-12), np.ones_like(lengths)], axis=-1)


def _held_out_logits(x: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return for each penalty every view's logits, from a fit that did not see its sample."""
    folds = np.empty(len(labels), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    logits = np.empty((len(_PENALTIES), *x.shape[:2], classes))
    for fold in np.unique(folds):
        held = folds == fold
        kernel = np.zeros((x.shape[-1], classes))
        for index, penalty in enumerate(_PENALTIES):
            kernel = _regression(x[:, ~held], labels[~held], penalty, kernel)
            logits[index][:, held] = x[:, held] @ kernel
    return logits


def _regression(x: np.ndarray, labels: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
    """Return the kernel with the least penalised cross-entropy. A sample's views share its say."""
    views, _, width = x.shape
    rows = x.reshape(-1, width)
    targets = np.eye(start.shape[1])[np.tile(labels, views)]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(start.shape)
        log_shares = special.log_softmax(rows @ kernel, axis=1)
        loss = -np.sum(targets * log_shares) / views + penalty * (flat @ flat) / 2
        gradient = rows.T @ (np.exp(log_shares) - targets) / views + penalty * kernel
        return loss, gradient.ravel()

    found = optimize.minimize(
        loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}
    )
    return found.x.reshape(start.shape)


def _calibrated(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the least cross-entropy of a multiple of these logits, and its factor."""
    count, classes = logits.shape[1:]
    # As in Platt scaling, n right answers do not show an error rate below about 1 / n.
    doubt = 1 / (count + 2)
    targets = np.eye(classes)[labels] * (1 - doubt) + doubt / classes

    def loss(factor: float) -> float:
        log_shares = special.log_softmax(factor * logits, axis=-1)
        return -float(np.sum(targets * log_shares, axis=-1).mean())

    found = optimize.minimize_scalar(loss, bounds=_SHARPNESS, method="bounded")
    return float(found.fun), float(found.x)
