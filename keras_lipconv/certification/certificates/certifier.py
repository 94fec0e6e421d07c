"""From logits and a computed bound to certified radii."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import keras
import numpy as np

from keras_lipconv import graph
from keras_lipconv.certification import answers, head, samples
from keras_lipconv.certification import box as boxes
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.box import Box, Limits
from keras_lipconv.certification.certificates.certificate import Certificate
from keras_lipconv.certification.methods import Method, Radii, method_named
from keras_lipconv.certification.outputs import is_worst_case
from keras_lipconv.certification.samples import Batch, Labels, Samples, Signature
from keras_lipconv.graph.inference import freeze
from keras_lipconv.layers import DataInfo
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Nested, Shape

# So many samples are refined at a time: enough to be efficient, and few enough for a lively bar.
_CHUNK = 128


def certify(
    model: keras.Model,
    x: Samples,
    y: Labels = None,
    *,
    batch_size: int = 128,
    threshold: float | None = None,
    rounding: str = "modelled",
    task: TaskName | None = None,
    method: str = "global",
    box: Limits | None = None,
) -> Certificate:
    """Compute, for each sample, a radius within which no L2 change alters the prediction.

    The bound comes from the model's present weights. A final softmax or sigmoid is looked
    through, and a single logit is a binary classifier. A `SmoothHead`, or `Dense(softplus)` and
    `Dense` at the end, is certified by its curvature. The data pass through once, in batches.

    Args:
        model: Any Keras classifier with one output.
        x: An array of samples, or a `tf.data.Dataset` of (x, y) or of x alone. For several inputs,
            a dict or list as in `model.predict`. The radius is then for all of them together.
        y: Integer or one-hot labels, or -1 and 1 for two classes. Without labels, each radius is
            that of the prediction.
        batch_size: Samples per forward pass.
        threshold: For one output or a multi-label model, the value above which a label is 1. It is
            needed where the model's graph does not show the output to be a logit or its sigmoid.
        rounding: `"modelled"` covers every input on a runtime that sums the outputs of a matrix
            product in at most four different orders, as the usual ones do. `"worst_case"` lets
            each output have an order of its own, and gives smaller radii.
        task: `"classification"` if the largest output is the class, or `"multilabel"` if each is a
            label of its own. It is needed for several sigmoids, unless `y` or the loss tells.
        method: The way to certify. `"global"` uses bounds that hold for every input, and costs a
            forward pass. `"local"` then searches around each sample that is right, for a radius
            that is never smaller. That takes far longer, and shows a progress bar.
        box: For `"local"`, the `(low, high)` that no input can leave, such as `(0, 1)` for pixels.
            The radii then cover only changed inputs within it. Each limit is a number, which may
            be infinite, or an array that broadcasts to one sample. For several inputs, give one
            such tuple for all, or one for each in the structure of `x`.

    Returns:
        A `Certificate`, with a radius and a prediction for each sample.

    Raises:
        NoBoundError: A layer or an op has no known bound. The message names it.
        ValueError: A sample is outside `box`.

    Example:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(5.0)])
        >>> certificate = certify(model, np.array([[1.0, 0.0], [1.0, 0.0]]), [0, 1])
        >>> certificate.radii.round(3).tolist(), certificate.certified_accuracy(0.5)
        ([0.707, 0.0], 0.5)
    """
    certifier = Certifier(
        model, threshold=threshold, rounding=rounding, task=task, method=method, box=box
    )
    return certifier(x, y, batch_size=batch_size)


class Certifier:
    """`certify` for several data sets, with the bound worked out once.

    It keeps the weights that the model had at the first call, so make a new one after training.

    Example:
        >>> certifier = Certifier(keras.Sequential([keras.Input((1,)), keras.layers.Identity()]))
        >>> certifier(np.array([[-2.0]])).radii.round(3).tolist()
        [2.0]
    """

    def __init__(
        self,
        model: keras.Model,
        *,
        threshold: float | None = None,
        rounding: str = "modelled",
        task: TaskName | None = None,
        method: str = "global",
        box: Limits | None = None,
        _copies: "Copies | None" = None,
    ):
        graph.has_graph(model)  # It refuses what is no model.
        self._model = model
        self._threshold = threshold
        self._task = task
        self._worst_case = is_worst_case(rounding)
        self._method_name = method
        self._method = method_named(method)
        if box is not None and not self._method.refines():
            raise ValueError('`box` needs `method="local"`. A global radius holds outside any box.')
        self._limits = box
        self._by_shape = {} if _copies is None else _copies  # Other certifiers may share them.

    def logits_model(self, shape: Shape) -> keras.Model:
        """Return the model that the certificates of classes are about, for this sample shape."""
        task = self._task or "classification"
        return self._prepared(self._of_shape(shape), task, None).classifier.logits

    def inference_model(self, shape: Shape) -> keras.Model:
        """Return the fixed copy of the whole model that is certified, for this sample shape."""
        return self._of_shape(shape).frozen

    def column_factors(self, width: int) -> np.ndarray:
        """Return an f for each column of a row, such that a global radius r covers |d / f| < r."""
        return self._prepared(self._of_shape((width,)), self._task, None).method.column_factors

    def _of_shape(self, shape: Shape) -> "_Sized":
        shapes = (tuple(shape),)
        if shapes not in self._by_shape:
            self._by_shape[shapes] = _Sized(freeze(self._model, shape, strict=True))
        return self._by_shape[shapes]

    def __call__(
        self, x: Samples, y: Labels = None, *, batch_size: int = 128, count: int | None = None
    ) -> Certificate:
        """Do what `certify` does. `count` tells the progress bar how many samples a stream has."""
        is_shown = self._method.refines() and progress.is_watched()
        if is_shown and count is None:
            count = _count(self._model, x)
        with progress.bar("Certifying", count, is_shown, delay=progress.LONG) as bar:
            return self._certified(x, y, batch_size, np.array(math.inf), bar.update)

    def up_to(
        self, enough: float | np.ndarray, x: Samples, y: Labels = None, *, batch_size: int = 128
    ) -> Certificate:
        """Certify without a progress bar, and refine each radius only until it is above `enough`.

        That is one number, or one for each sample. Where it is negative, the radius stays global.
        """
        return self._certified(x, y, batch_size, np.asarray(enough, "float64"), lambda count: None)

    def _certified(
        self,
        x: Samples,
        y: Labels,
        batch_size: int,
        enough: np.ndarray,
        advance: Callable[[int], object],
    ) -> Certificate:
        signature = Signature.of(self._model, x)
        found = []
        refined = []
        labels = []
        methods = []
        task = self._task
        checks_range = takes_unit_pixels(self._model)
        done = 0
        with full_precision():
            for batch in signature.batches(x, y, batch_size):
                inputs = batch.inputs
                if checks_range:  # One warning is enough.
                    checks_range = warn_unless_unit_pixels(inputs, stacklevel=5)
                sized = self._sized(batch, signature)
                samples.check_integers(batch.arrays, sized.frozen)
                classifier, method = self._prepared(sized, task, batch.labels)
                task = classifier.answer.task  # Later batches may not tell.
                box = self._box(signature, batch, classifier, done)

                of_logits = method(inputs)
                seen = self._as_seen(of_logits, classifier, signature, batch)
                # A method's radius is that of the logits' answer, so it is of no use for another.
                counts = answers.agree(seen, of_logits.predictions)
                if batch.labels is not None:
                    labels.append(classifier.answer.labels(batch.labels))
                    counts &= answers.agree(labels[-1], seen)
                radii = np.where(counts, of_logits.radii, 0)
                by_label = _label_radii(of_logits, seen, labels[-1] if labels else seen)
                found.append(of_logits._replace(predictions=seen, radii=radii, by_label=by_label))
                methods.append(method)

                if method.refines():
                    wanted = np.where(counts, _of_batch(enough, done, len(inputs)), -1)
                    radii = _refined(method, inputs, found[-1], wanted, box, advance)
                refined.append(radii)
                done += len(inputs)
        if enough.ndim and len(enough) != done:
            raise _not_one_each(enough)
        return dataclasses.replace(
            _certificate(found, labels, methods),
            radii=np.concatenate(refined),
            method=self._method_name,
            box=self._limits,
        )

    def _box(
        self, signature: Signature, batch: Batch, classifier: head.Classifier, first_index: int
    ) -> Box | None:
        """Return the user's limits for a batch, which must lie within them."""
        if self._limits is None:
            return None
        box = boxes.for_batch(self._limits, signature, batch, classifier.logits.inputs[0].dtype)
        boxes.require_inside(box, batch.inputs, first_index)
        return box

    def _sized(self, batch: Batch, signature: Signature) -> "_Sized":
        if batch.shapes not in self._by_shape:
            self._by_shape[batch.shapes] = _Sized(signature.freeze(self._model, batch.arrays))
        return self._by_shape[batch.shapes]

    def _prepared(
        self, sized: "_Sized", task: TaskName | None, labels: np.ndarray | None
    ) -> "_Prepared":
        multilabel = head.is_multilabel(self._model, sized.frozen, task, labels)
        key = (multilabel, self._method)  # Certifiers of other methods may share `sized`.
        if key not in sized.prepared:
            classifier = head.read(self._model, sized.frozen, self._threshold, task, labels)
            method = self._method(classifier, self._worst_case)
            sized.prepared[key] = _Prepared(classifier, method)
        return sized.prepared[key]

    def _as_seen(
        self, found: Radii, classifier: head.Classifier, signature: Signature, batch: Batch
    ) -> np.ndarray:
        """Return the answers, from the outputs that the user sees where the logits may not tell."""
        if _computes_in_16_bits(self._model):
            outputs = _own_outputs(self._model, signature.pack(batch.arrays))
        elif classifier.answer.squash and not found.radii.all():
            outputs = classifier.whole(batch.inputs, training=False)
        else:
            return found.predictions
        return classifier.answer.of(to_float64(keras.tree.flatten(outputs)[0]))


class _Prepared(NamedTuple):
    classifier: head.Classifier
    method: Method


@dataclasses.dataclass
class _Sized:
    """The inference model for samples of one shape, prepared by method, as multi-label or not."""

    frozen: keras.Model
    prepared: dict[tuple[bool, type[Method]], _Prepared] = dataclasses.field(default_factory=dict)


# The inference models of one model, by the shapes of its inputs.
Copies: TypeAlias = dict[tuple[Shape, ...], _Sized]


def _count(model: keras.Model, x: Samples) -> int | None:
    """Return how many samples there are, or `None` for a stream."""
    if hasattr(x, "batches"):  # A split from `keras_lipconv.data`.
        return len(x)
    if not hasattr(x, "shape") and not isinstance(x, list | tuple | Mapping):
        return None
    sizes = np.shape(Signature.of(model, x).unpack(x)[0])
    return sizes[0] if sizes else None


def _of_batch(enough: np.ndarray, start: int, count: int) -> np.ndarray:
    if not enough.ndim:
        return enough
    own = enough[start : start + count]
    if own.shape != (count,):
        raise _not_one_each(enough)
    return own


def _not_one_each(enough: np.ndarray) -> ValueError:
    return ValueError(
        f"`enough` must be one number, or one for each sample. Received: shape {enough.shape}"
    )


def _refined(
    method: Method,
    inputs: np.ndarray,
    found: Radii,
    enough: np.ndarray,
    box: Box | None,
    advance: Callable[[int], object],
) -> np.ndarray:
    """Return a batch's radii, with those refined that are not above `enough` yet."""
    radii = found.radii.astype("float64")
    rows = np.flatnonzero(np.isfinite(radii) & (radii <= enough))
    advance(len(radii) - len(rows))
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        larger = method.refined(inputs[chunk], found.of(chunk), enough[chunk], box)
        radii[chunk] = np.fmax(radii[chunk], larger)
        advance(len(chunk))
    return radii


def _label_radii(found: Radii, seen: np.ndarray, true: np.ndarray) -> np.ndarray | None:
    """Return each label's radius, which is at least that of all together, or 0 if it is wrong."""
    if found.by_label is None:
        return None
    counts = (seen == found.predictions) & (seen == true)
    return np.where(counts, np.fmax(found.by_label, found.radii[:, None]), 0)


def _certificate(
    found: list[Radii], labels: list[np.ndarray], methods: list[Method]
) -> Certificate:
    """Join the batches. Where their shapes differ, the bounds are those of the loosest."""
    loosest = max(methods, key=lambda method: method.logits.bound)
    shapes = {method.logits.model.inputs[0].shape[1:] for method in methods}
    by_label = [each.by_label for each in found if each.by_label is not None]
    return Certificate(
        radii=np.concatenate([each.radii for each in found]),
        predictions=np.concatenate([each.predictions for each in found]),
        labels=np.concatenate(labels) if labels else None,
        lipschitz_bound=loosest.logits.bound,
        rounding_allowance=max(each.allowance for each in found),
        input_size=max(map(math.prod, shapes)),
        layers=tuple(loosest.logits.walk.rows()),
        runners_up=np.concatenate([each.runners_up for each in found]),
        feature_bound=loosest.feature_bound,
        label_radii=np.concatenate(by_label) if by_label else None,
    )


def _computes_in_16_bits(model: keras.Model) -> bool:
    return any(layer.compute_dtype in ("float16", "bfloat16") for layer in graph.all_layers(model))


def _own_outputs(model: keras.Model, inputs: Nested) -> Nested:
    """Run the user's model, compiled if it can be: an eager call takes three times as long."""
    strategy = getattr(model, "distribute_strategy", None)
    if strategy and strategy.num_replicas_in_sync > 1:  # Every replica would answer for the batch.
        return model(inputs, training=False)
    return model.predict_on_batch(inputs)


def takes_unit_pixels(model: keras.Model) -> bool:
    """Whether the commands trained this model, and nothing was put before it."""
    informed = any(isinstance(layer, DataInfo) for layer in model.layers)
    return informed and graph.has_graph(model) and model.inputs[0].name == "pixels"


def warn_unless_unit_pixels(inputs: np.ndarray, stacklevel: int = 4) -> bool:
    """Return whether a batch is about in [0, 1], after a warning if it is not."""
    low = inputs.min()
    high = inputs.max()
    if low >= -0.5 and high <= 1.5:  # Noise or an attack may step a little outside.
        return True
    warnings.warn(
        f"This model was trained on pixels in [0, 1], but `x` runs from {low:.4g} to {high:.4g}. "
        "Its classes and radii mean little for such input. Divide pixels in 0 to 255 by 255.",
        stacklevel=stacklevel,
    )
    return False
