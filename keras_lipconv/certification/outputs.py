"""A fixed model with all that every certificate rests on: its bounds, and its rounding."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import head, samples
from keras_lipconv.certification.rounding import Allowance
from keras_lipconv.certification.walk import Walk
from keras_lipconv.graph.agreement import SAMPLES
from keras_lipconv.graph.cpu_pass import CpuPass
from keras_lipconv.graph.inference import freeze
from keras_lipconv.ops.devices import full_precision
from keras_lipconv.utils import arguments


class _ClassVectors(NamedTuple):
    """A weighted sum w of the outputs has a slope of at most gain (|w vectors| + error |w|)."""

    vectors: np.ndarray
    gain: float
    error: float = 0.0


class Outputs:
    """An inference model of one input and one output, for samples of one shape.

    Args:
        model: The model.
        worst_case: Whether each output of a matrix product may be summed in an order of its own.
        whole: The walk over a model that this one is a part of, whose work is then reused.

    Attributes:
        bound: Its Lipschitz bound in exact arithmetic.
        allowance: How far rounding can move its output.
    """

    def __init__(self, model: keras.Model, worst_case: bool, whole: Walk | None = None):
        self.model = model
        self.walk = Walk(model) if whole is None else whole.part(model)
        self.bound = self.walk.bound
        self.allowance = Allowance(self.walk, worst_case)
        self._checked = False
        self._class_vectors = [*_of_last_layers(self.walk), *_of_last_chain(self.walk)]

    @functools.cached_property
    def _predict(self) -> Callable[[np.ndarray], np.ndarray]:
        """It is traced at the first call, since a model that is run in parts never gets one."""
        return CpuPass(self.model).predictor()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the outputs in float64."""
        dtype = self.model.inputs[0].dtype
        cast = inputs.astype(dtype, copy=False)
        if "float" not in dtype and not np.array_equal(cast, inputs):
            raise ValueError(f"The model takes {dtype}, but `x` holds values that are not {dtype}.")
        outputs = self._predict(cast)
        if not self._checked:
            with full_precision():
                self.allowance.check(cast[:SAMPLES], outputs[:SAMPLES])
            self._checked = True
        return outputs

    def reach(self, inputs: np.ndarray, epsilon: float) -> np.ndarray:
        """Bound the L2 change of each sample's computed output, rounded at both ends."""
        return (self.bound + self.allowance.slope) * epsilon + 2 * self.allowance(inputs)

    def margin_slopes(self, classes: np.ndarray) -> np.ndarray:
        """Bound the Lipschitz constant of the margin from each of these outputs to every one."""
        count = self.model.outputs[0].shape[-1]
        slopes = np.full((len(classes), count), math.sqrt(2) * self.bound)
        for vectors, gain, error in self._class_vectors:
            distances = head.distances_from(vectors, classes) + math.sqrt(2) * error
            slopes = np.fmin(slopes, gain * distances)
        return slopes

    def slopes(self, centred: bool = False) -> np.ndarray:
        """Bound each output's own Lipschitz constant, or that of its lead over their mean."""
        count = self.model.outputs[0].shape[-1]
        slopes = np.full(count, self.bound * (1 + 1e-11))
        if centred:
            slopes *= np.sqrt(1 - 1 / count)
        if len(self.model.outputs[0].shape) != 2:
            return slopes
        for vectors, gain, error in self._class_vectors:
            # This outweighs the cancellation between close vectors.
            error += 1e-11 * float(np.linalg.norm(vectors))
            if centred:
                vectors = vectors - vectors.mean(0)
            slopes = np.fmin(slopes, gain * (np.linalg.norm(vectors, axis=1) + error))
        return slopes


def _of_last_layers(walk: Walk) -> Iterator[_ClassVectors]:
    """Yield the weights of the linear layers in which a model ends, if it does."""
    vectors = walk.nodes[-1].rule.class_vectors()
    body = walk.calls[-1].inputs
    run = walk.runs.get(id(walk.model.outputs[0]))
    if run and run.operator.kernel.ndim == 2:  # Linear layers in a row are one head.
        vectors = run.operator.kernel.T
        body = run.step.sources
    if vectors is not None:
        yield _ClassVectors(vectors, walk.gains(body)[0])


def _of_last_chain(walk: Walk) -> Iterator[_ClassVectors]:
    """Yield the ellipsoid of the chain of dense layers in which a model ends, if it does."""
    chained = walk.chains.get(id(walk.model.outputs[0]))
    if chained and chained.chain.is_tighter:
        ellipsoid = chained.chain.ellipsoid
        yield _ClassVectors(ellipsoid.factor.T, chained.gain * ellipsoid.scale, ellipsoid.error)


def is_worst_case(rounding: str) -> bool:
    """Check the argument `rounding`."""
    return arguments.choice("rounding", rounding, ("modelled", "worst_case")) == "worst_case"


class Prepared:
    """A user's model, which is frozen and bounded when it first meets samples of a shape.

    Args:
        model: It has one input and one output.
        rounding: As in `certify`.
        ending: Makes the model to certify from the inference model.

    Attributes:
        bound: The largest Lipschitz bound among the shapes so far.
    """

    def __init__(
        self,
        model: keras.Model,
        rounding: str = "modelled",
        ending: Callable[[keras.Model], keras.Model] = lambda frozen: frozen,
    ):
        self._model = model
        self._worst_case = is_worst_case(rounding)
        self._ending = ending
        self._last: Outputs | None = None
        self.bound = 0.0

    def for_batch(self, inputs: np.ndarray) -> Outputs:
        """Return the bounded model for samples like these. Only the last one is kept."""
        if self._last and tuple(self._last.model.inputs[0].shape[1:]) == inputs.shape[1:]:
            return self._last
        model = self._model
        if len(getattr(model, "inputs", None) or [0]) > 1:
            raise ValueError(f"The model must have one input. Received: {model.input_shape}")
        frozen = freeze(model, inputs.shape[1:], inputs, strict=True)
        if len(frozen.outputs) > 1:
            raise ValueError(f"The model must have one output. Received: {frozen.output_shape}")
        with full_precision():
            self._last = Outputs(self._ending(frozen), self._worst_case)
        self.bound = max(self.bound, self._last.bound)
        return self._last


def of_one_shape(
    model: keras.Model, x: samples.Samples, y: samples.Labels, batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield batches of inputs and targets, and refuse samples that differ in shape."""
    shape = None
    for inputs, targets in samples.batches(x, y, samples.sample_shape_of(model), batch_size):
        shape = shape or inputs.shape[1:]
        if inputs.shape[1:] != shape:
            raise ValueError(
                f"The samples have the shapes {shape} and {inputs.shape[1:]}. Make a call for each."
            )
        yield inputs, targets


def run(
    model: keras.Model,
    x: samples.Samples,
    y: samples.Labels,
    batch_size: int,
    rounding: str,
    ending: Callable[[keras.Model], keras.Model] = lambda frozen: frozen,
) -> Iterator[tuple[Outputs, np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yield the bounded model, and each batch's inputs, outputs and targets.

    `ending` makes the model to certify from the inference model.
    """
    for bounded, inputs, targets in batches(model, x, y, batch_size, rounding, ending):
        yield bounded, inputs, bounded(inputs), targets


def batches(
    model: keras.Model,
    x: samples.Samples,
    y: samples.Labels,
    batch_size: int,
    rounding: str,
    ending: Callable[[keras.Model], keras.Model],
) -> Iterator[tuple[Outputs, np.ndarray, np.ndarray | None]]:
    """Do what `run` does, without computing the outputs."""
    prepared = Prepared(model, rounding, ending)
    for inputs, targets in of_one_shape(model, x, y, batch_size):
        yield prepared.for_batch(inputs), inputs, targets
