"""Radii from bounds that look at where each sample lies."""

import functools

import numpy as np

from keras_lipconv.certification.box import Box
from keras_lipconv.certification.local.bound import LocalBound, Margins
from keras_lipconv.certification.methods import lipschitz
from keras_lipconv.certification.methods.base import Radii
from keras_lipconv.certification.methods.global_method import GlobalMethod
from keras_lipconv.certification.outputs import Outputs

# Behind a smooth head, a local radius is seldom more than this many times the global one.
_USUAL_GAIN = 4.0


class LocalMethod(GlobalMethod):
    """The global radii, and then a search for larger ones.

    A sample's radius is the least of its margins'. So margins are searched from the nearest on, and
    only while their global radii are below the least local one.
    """

    @functools.cached_property
    def bound(self) -> LocalBound:
        """The model as steps. It is made when it is first needed."""
        return LocalBound(self.logits, self.worst_case, self.curvature)

    def refined(
        self, inputs: np.ndarray, found: Radii, enough: np.ndarray, box: Box | None
    ) -> np.ndarray:
        radii = self._by_margin(inputs, found)
        order = np.argsort(radii, axis=1)
        wanted = enough.astype("float64")
        start = 0
        while start < order.shape[1]:
            # Each round takes twice as many margins of each sample as all rounds before it.
            next_margins = order[:, start : 3 * start + 1]
            start += next_margins.shape[1]
            known = np.take_along_axis(radii, next_margins, axis=1)
            samples, places = np.nonzero((known <= wanted[:, None]) & np.isfinite(known))
            if not len(samples):
                break
            rivals = next_margins[samples, places]
            margins = self._margins(inputs[samples], found.predictions[samples], rivals)
            local = self.bound.radii(margins, wanted[samples], box)
            radii[samples, rivals] = np.maximum(radii[samples, rivals], local)
            np.minimum.at(wanted, samples, radii[samples, rivals])
        return np.maximum(found.radii, radii.min(1))

    def _by_margin(self, inputs: np.ndarray, found: Radii) -> np.ndarray:
        """Return the global radius of each rival, or of each label."""
        answer = self.answer
        predicted = found.predictions
        if self.curvature is None:
            logits = _padded(self.logits, inputs)
            return lipschitz.by_margin(self.logits, answer, inputs, logits, predicted)
        features = _padded(self.curvature.body, inputs)
        logits = _padded(self.curvature.top, features)
        plain = lipschitz.by_margin(self.logits, answer, inputs, logits, predicted)
        curved = self.curvature.by_rival(inputs, features, predicted, found.runners_up, _USUAL_GAIN)
        if answer.outputs == 1:
            curved = curved.min(1, keepdims=True)
        return np.fmax(plain, curved)

    def _margins(self, inputs: np.ndarray, predicted: np.ndarray, rivals: np.ndarray) -> Margins:
        """Return the margins that keep each answer against one rival, or keep one label."""
        rows = np.arange(len(rivals))
        weights = np.zeros((len(rivals), self.answer.outputs))
        if self.answer.threshold is None:
            weights[rows, predicted] += 1
            weights[rows, rivals] -= 1
        else:
            is_on = predicted.reshape(weights.shape)[rows, rivals]
            weights[rows, rivals] = np.where(is_on, 1, -1)
        return Margins(inputs, weights, np.full(len(rivals), self.answer.tie))


def _padded(model: Outputs, inputs: np.ndarray) -> np.ndarray:
    """Run a model on a batch whose size is a power of two, since backends keep code for each."""
    size = 1 << (len(inputs) - 1).bit_length()
    return model(inputs[np.arange(size) % len(inputs)])[: len(inputs)]
